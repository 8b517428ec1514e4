"""Select the rollouts to show, and bound what each one adds to the page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from PIL import Image

from object_detection_vl.config import DEFAULT_IMAGE_SIZE
from object_detection_vl.core.box_ops import ImageSize, convert_from_xyxy
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import decode_data_url, encode_jpeg
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import Run
from object_detection_vl.evaluation.statistics import F1_COLUMN, Comparison, RunStatistics, SampleKey
from object_detection_vl.scoring import Score
from object_detection_vl.scoring.error_analysis import ErrorAnalysis, ErrorType, classify_errors
from object_detection_vl.scoring.metrics import DetectionCounts

MAX_CARDS = 200
MAX_PAIRS = 60
_MAX_IMAGE_BYTES = 44_000
_JPEG_QUALITIES = (85, 65, 45, 25, 10)
_MAX_TEXT_LENGTH = 3000
_MAX_SAMPLE_ID_LENGTH = 200
_MAX_LABEL_LENGTH = 60
_MAX_TAG_LENGTH = 20
_MAX_TAGS = 40
_MAX_SHAPES_PER_CLASS = 300

ShapeClass = Literal["ground-truth", "false-negative", "true-positive", "false-positive"]
"""The CSS classes of the boxes, in drawing order."""
Shape = tuple[int, int, int, int, str]
"""x, y, width and height on 0-1000, and a tooltip."""
Tag = tuple[int, int, str, str]
"""The top left corner of a box on 0-1000, its class, and the text to show there."""


@dataclass(frozen=True)
class Card:
    """One rollout as the page shows it. `image_index` refers to the result of `Gallery.load_images`."""

    run_name: str
    sample_id: str
    style: str
    image_index: int
    image_size: ImageSize
    reward: float
    f1: float
    counts: DetectionCounts
    shapes: dict[ShapeClass, list[Shape]]
    tags: list[Tag]
    classes: list[str]
    error_types: list[str]
    problems: tuple[str, ...]
    query: str | None
    prompt: str
    reply: str


class Gallery:
    """Builds cards, and then loads each of their images once."""

    def __init__(self) -> None:
        self._image_indices: dict[SampleKey, int] = {}
        self._runs: dict[str, Run] = {}
        self._requests: dict[str, dict[int, int]] = defaultdict(dict)  # By run name: rollout index to image index.

    def build_cards(self, statistics: RunStatistics, max_count: int) -> list[Card]:
        """Return cards, worst first. A long run shows each sample's worst rollout: the worst half, then a spread."""

        def get_rank(index: int) -> tuple[float, float]:
            return statistics.rollout_f1[index], statistics.run.rollouts[index].reward

        indices: Sequence[int] = range(len(statistics.rollout_f1))
        if len(indices) > max_count:
            indices = [min(group, key=get_rank) for group in statistics.rollouts_by_sample.values()]
        ranked = sorted(indices, key=get_rank)
        worst_count = max_count // 2
        selected = ranked[:worst_count] + _select_evenly(ranked[worst_count:], max_count - worst_count)
        return [self._build_card(statistics, index) for index in selected]

    def build_pairs(self, comparison: Comparison, max_count: int) -> list[tuple[float, Card, Card]]:
        """Return the largest gains and losses in F1, each with the rollouts that are closest to the sample's mean."""
        gains = comparison.f1_gains
        ranked = sorted(gains, key=gains.__getitem__, reverse=True)
        if len(ranked) > max_count:
            ranked = ranked[: max_count // 2] + ranked[-(max_count // 2) :]

        def build_typical_card(statistics: RunStatistics, sample: SampleKey) -> Card:
            mean_f1 = statistics.compute_sample_means(sample)[F1_COLUMN]
            indices = statistics.rollouts_by_sample[sample]
            typical_index = min(indices, key=lambda index: abs(statistics.rollout_f1[index] - mean_f1))
            return self._build_card(statistics, typical_index)

        return [
            (gains[sample], build_typical_card(comparison.before, sample), build_typical_card(comparison.after, sample))
            for sample in ranked
        ]

    def load_images(self) -> list[str]:
        """Return the thumbnails of all cards built so far, as data URLs."""
        thumbnails = [""] * len(self._image_indices)
        for run_name, image_indices in self._requests.items():
            for rollout_index, url in self._runs[run_name].iterate_images(list(image_indices)):
                thumbnails[image_indices[rollout_index]] = _encode_thumbnail(url)
        return thumbnails

    def _build_card(self, statistics: RunStatistics, index: int) -> Card:
        run = statistics.run
        rollout = run.rollouts[index]
        sample = (rollout.id, rollout.digest)
        if sample not in self._image_indices:
            self._image_indices[sample] = len(self._image_indices)
            self._runs.setdefault(run.name, run)
            self._requests[run.name][index] = self._image_indices[sample]
        result = rollout.rescore()
        analysis = classify_errors(result)
        shapes = _build_shapes(result.overlap.ground_truth, analysis.ground_truth, "ground-truth", "false-negative")
        shapes |= _build_shapes(result.overlap.predictions, analysis.predictions, "true-positive", "false-positive")
        error_types: list[str] = sorted(set(filter(None, analysis.predictions + analysis.ground_truth)))
        labels = (*result.overlap.ground_truth.labels, *result.overlap.predictions.labels[:_MAX_SHAPES_PER_CLASS])
        return Card(
            run_name=run.name,
            sample_id=rollout.id[-_MAX_SAMPLE_ID_LENGTH:],
            style=rollout.style,
            image_index=self._image_indices[sample],
            image_size=rollout.get_key().image_size,
            reward=rollout.reward,
            f1=statistics.rollout_f1[index],
            counts=statistics.rollout_counts[index],
            shapes={name: list(dict.fromkeys(shapes[name]))[:_MAX_SHAPES_PER_CLASS] for name in get_args(ShapeClass)},
            tags=_build_tags(result, analysis),
            classes=sorted({normalize_label(label)[:_MAX_LABEL_LENGTH] for label in labels}),
            error_types=error_types if result.parse_result.clean else [*error_types, "unclean"],
            problems=result.parse_result.problems,
            query=_shorten_text(rollout.get_key().query or ""),
            prompt=_shorten_text(rollout.prompt),
            reply=_shorten_text(rollout.reply),
        )


def _build_shapes(
    boxes: Boxes, error_types: list[ErrorType | None], matched_class: ShapeClass, unmatched_class: ShapeClass
) -> defaultdict[ShapeClass, list[Shape]]:
    shapes = defaultdict(list)
    rectangles = np.rint(convert_from_xyxy(boxes.xyxy, "xywh")).astype(int).tolist()
    for (x, y, width, height), label, error_type in zip(rectangles, boxes.labels, error_types):
        tooltip = f"{label[:_MAX_LABEL_LENGTH]}: {error_type or 'true positive'}"
        shapes[unmatched_class if error_type else matched_class].append((x, y, width, height, tooltip))
    return shapes


def _build_tags(result: Score, analysis: ErrorAnalysis) -> list[Tag]:
    """Label each prediction, and each object that no prediction is near."""
    overlap = result.overlap
    is_missed = [error not in (None, ErrorType.LOCALIZATION) for error in analysis.ground_truth]
    predictions = overlap.predictions.select(slice(_MAX_TAGS))
    missed = overlap.ground_truth.select(np.flatnonzero(is_missed)[:_MAX_TAGS])
    tags = []
    for boxes, y_column in ((predictions, 1), (missed, 3)):  # A missed object's tag is at its bottom.
        for record in boxes.to_records():
            confidence = f" {record['confidence']:.2f}" if "confidence" in record else ""
            x, y = round(record["bbox_2d"][0]), round(record["bbox_2d"][y_column])
            tags.append((x, y, record["label"][:_MAX_LABEL_LENGTH], record["label"][:_MAX_TAG_LENGTH] + confidence))
    return list(dict.fromkeys(tags))


def _shorten_text(text: str) -> str:
    omitted_count = len(text) - _MAX_TEXT_LENGTH
    return text if omitted_count <= 0 else f"{text[:_MAX_TEXT_LENGTH]} … and {omitted_count:,} more characters"


def _select_evenly(values: list[int], max_count: int) -> list[int]:
    if len(values) <= max_count:
        return values
    return [values[index] for index in np.linspace(0, len(values) - 1, max_count).astype(int)]


def _encode_thumbnail(url: str) -> str:
    """Always encode the image again, so that no URL from a run's file reaches the page."""
    try:
        image = decode_data_url(url, DEFAULT_IMAGE_SIZE)
    except (InputError, ValueError):
        image = Image.new("RGB", (8, 8), "gray")
    for quality in _JPEG_QUALITIES:
        encoded = encode_jpeg(image, quality)
        if len(encoded.data) <= _MAX_IMAGE_BYTES:
            break
    return encoded.to_data_url()
