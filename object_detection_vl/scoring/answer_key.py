"""`AnswerKey`: everything that is required to score a reply, as plain data."""

from typing import Self

import msgspec

from object_detection_vl.config import RewardConfig
from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes, BoxRecord
from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.core.sample import Sample, Tile
from object_detection_vl.dialects import parse
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring.scorer import LabelComparison, Score, score

_DEFAULT_REWARD_CONFIG = RewardConfig()
_MIN_PERFECT_REWARD = 0.999


class AnswerKey(msgspec.Struct, frozen=True, omit_defaults=True):
    """The ground truth of a sample and how its prompt was built. Traces and trainers' rows store it.

    Attributes:
        ground_truth: The records of the boxes and the ignore regions.
        categories: The requested categories.
        dialect: A key of `registries.DIALECTS`.
        image_size: The size of the image that was sent.
        query: See `Sample`.
        query_type: See `Sample`.
        has_captions: See `Sample`.
        tile: See `Sample`.
    """

    ground_truth: list[BoxRecord] = msgspec.field(name="truth")
    categories: list[str]
    dialect: str
    image_size: ImageSize
    query: str | None = None
    query_type: str = ""
    has_captions: bool = False
    tile: Tile | None = None

    @classmethod
    def from_sample(cls, sample: Sample, dialect: str, image_size: ImageSize) -> Self:
        """Create the key of `sample`, whose image is sent at `image_size`."""
        records = sample.boxes.to_records(with_ignored=True)
        categories = list(sample.categories)
        return cls(
            records, categories, dialect, image_size, sample.query, sample.query_type, sample.has_captions, sample.tile
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Decode the result of `to_json`."""
        return msgspec.json.decode(text, type=cls)

    def to_json(self) -> str:
        """Encode the key as JSON."""
        return msgspec.json.encode(self).decode()

    @property
    def boxes(self) -> Boxes:
        """The ground truth."""
        return Boxes.from_records(self.ground_truth)

    @property
    def label_comparison(self) -> LabelComparison:
        """How labels are compared. A query's prompt names no label, so labels count only if its objects differ."""
        if self.query:
            label_count = len(deduplicate_labels(record["label"] for record in self.ground_truth))
            return "similarity" if label_count > 1 else "none"
        return "similarity" if self.has_captions else "equality"

    def format_answer(self, *, exact: bool = False) -> str:
        """Return the ground truth as a clean answer in reading order, rounded as models write unless `exact`."""
        boxes = self.boxes.sort_in_reading_order()
        return DIALECTS[self.dialect].format_answer(boxes, self.categories, self.image_size, exact=exact)

    def score(
        self, reply: str | None, config: RewardConfig = _DEFAULT_REWARD_CONFIG, *, truncated: bool = False
    ) -> Score:
        """Parse and score `reply`. `truncated` is whether the server reported that it reached its token limit."""
        parse_result = parse(reply, self.categories, self.dialect, self.image_size, truncated=truncated)
        return score(parse_result, self.boxes, labels=self.label_comparison, **config.get_reward_options())

    def is_max_reward_attainable(self) -> bool:
        """Return whether the dialect can express the ground truth well enough for a reward of 1."""
        result = self.score(self.format_answer(exact=True))
        has_coordinate_tokens = DIALECTS[self.dialect].max_coordinate is not None
        return result.total > _MIN_PERFECT_REWARD or (has_coordinate_tokens and result.metrics["f1"] == 1)
