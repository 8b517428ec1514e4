"""Which classes a model confuses, and whether it gives every image the same box."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.scoring import Score
from object_detection_vl.scoring.matching import MATCH_IOU_THRESHOLD, solve_assignment

BACKGROUND = "(background)"
NOT_REQUESTED = "(not requested)"
_GRID_STEP = 20
_MIN_SAMPLE_COUNT = 5
_MIN_CONSTANT_FRACTION = 0.8

Confusion = Counter[tuple[str, str]]
"""The number of boxes with each pair of a true and a predicted class."""


def count_confusions(result: Score, categories: Sequence[str]) -> Confusion:
    """Match the boxes of one class first, and then the rest regardless of class. An unmatched box has `BACKGROUND`."""
    overlap = result.overlap
    names = {normalize_label(name): name for name in categories}
    predicted, expected = (
        [names.get(normalize_label(label), NOT_REQUESTED) for label in boxes.labels]
        for boxes in (overlap.predictions, overlap.ground_truth)
    )
    rows, columns = overlap.match_at_threshold()
    other_iou = np.where(overlap.iou >= MATCH_IOU_THRESHOLD, overlap.iou, 0.0)
    other_iou[rows] = 0
    other_iou[:, columns] = 0
    pairs = dict(zip(rows.tolist(), columns.tolist()))
    pairs |= {int(row): int(column) for row, column in zip(*solve_assignment(other_iou)) if other_iou[row, column]}
    confusion = Counter(
        (expected[pairs[row]] if row in pairs else BACKGROUND, name) for row, name in enumerate(predicted)
    )
    matched_columns = set(pairs.values())
    return confusion + Counter(
        (name, BACKGROUND) for column, name in enumerate(expected) if column not in matched_columns
    )


class ConstantBoxFinder:
    """Finds a box that is predicted for nearly every sample, although the ground truth has no such box."""

    def __init__(self) -> None:
        self._sample_count = 0
        self._predicted: Counter[tuple[int, ...]] = Counter()
        self._expected: Counter[tuple[int, ...]] = Counter()

    def add_sample(self, predictions: Boxes, ground_truth: Boxes) -> None:
        """Count the boxes of one sample."""
        self._sample_count += 1
        for counts, boxes in ((self._predicted, predictions), (self._expected, ground_truth)):
            counts.update(set(map(tuple, (np.rint(boxes.xyxy / _GRID_STEP) * _GRID_STEP).astype(int).tolist())))

    def format_warning(self) -> str | None:
        """Return a warning about the most frequent such box, or `None`."""
        for box, count in self._predicted.most_common(1):
            is_constant = count >= max(_MIN_SAMPLE_COUNT, _MIN_CONSTANT_FRACTION * self._sample_count)
            if is_constant and 2 * self._expected[box] < count:
                return (
                    f"The model gives the same box, about {list(box)} on 0-1000, to {count} of {self._sample_count} "
                    "images, so it may not be looking at them."
                )
        return None
