"""`AnswerKey`: everything that is required to score a reply, as plain data."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from object_detection_vl.config import RewardConfig
from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.sample import Sample, Tile
from object_detection_vl.core.target import Target
from object_detection_vl.dialects import parse
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring.scorer import Score, score

_DEFAULT_REWARD_CONFIG = RewardConfig()
_MIN_PERFECT_REWARD = 0.999


@dataclass(frozen=True, kw_only=True)
class AnswerKey(Target):
    """A `Target`, and how its prompt was built. Traces and trainers' rows store it.

    Attributes:
        dialect: A key of `registries.DIALECTS`.
        image_size: The size of the image that was sent.
        tile: See `Sample`.
    """

    dialect: str
    image_size: ImageSize
    tile: Tile | None = None

    @classmethod
    def from_sample(cls, sample: Sample, dialect: str, image_size: ImageSize) -> Self:
        """Create the key of `sample`, whose image is sent at `image_size`."""
        return cls(**sample.get_target_fields(), dialect=dialect, image_size=image_size, tile=sample.tile)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Decode the result of `to_dict`."""
        size, tile = msgspec.convert([stored["image_size"], stored.get("tile")], tuple[ImageSize, Tile | None])
        return cls(
            **Target.from_dict(stored).get_target_fields(), dialect=stored["dialect"], image_size=size, tile=tile
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Decode the result of `to_json`."""
        return cls.from_dict(msgspec.json.decode(text))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data."""
        tile = {"tile": msgspec.to_builtins(self.tile)} if self.tile else {}
        return super().to_dict() | {"dialect": self.dialect, "image_size": list(self.image_size), **tile}

    def to_json(self) -> str:
        """Encode the key as JSON."""
        return msgspec.json.encode(self.to_dict()).decode()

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
