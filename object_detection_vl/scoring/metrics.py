"""Detection metrics. They accompany every reward and have no weight in it."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.scoring.matching import IOU_TOLERANCE, MATCH_IOU_THRESHOLD, PairwiseOverlap, solve_assignment

_IOU_THRESHOLDS = np.linspace(MATCH_IOU_THRESHOLD, 0.95, 10) - IOU_TOLERANCE
_DUPLICATE_IOU = 0.9


class DetectionCounts(NamedTuple):
    """Box counts of one image or, summed, of a run. A ratio whose denominator is 0 is NaN."""

    true_positives: float = 0
    predictions: float = 0
    ground_truth: float = 0

    @property
    def precision(self) -> float:
        """True positives over predictions."""
        return self.true_positives / self.predictions if self.predictions else math.nan

    @property
    def recall(self) -> float:
        """True positives over ground-truth boxes."""
        return self.true_positives / self.ground_truth if self.ground_truth else math.nan

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return compute_f1(*self) if self.predictions or self.ground_truth else math.nan


def compute_f1(true_positives: Any, prediction_count: Any, ground_truth_count: Any) -> Any:
    """Return F1 from counts, which may be scalars or arrays."""
    return 2 * true_positives / (prediction_count + ground_truth_count)


def sum_counts(counts: Iterable[DetectionCounts]) -> DetectionCounts:
    """Pool the counts of several images."""
    return DetectionCounts(*map(sum, zip(*counts)))


def count_detections(overlap: PairwiseOverlap) -> DetectionCounts:
    """Return the counts at IoU 0.5."""
    return DetectionCounts(len(overlap.match_at_threshold().rows), *overlap.iou.shape)


def compute_metrics(overlap: PairwiseOverlap, *, has_answer: bool) -> dict[str, float]:
    """Return the metrics of one image. With no boxes on either side, the ratios are 1 if the reply `has_answer`."""
    prediction_count, ground_truth_count = overlap.iou.shape
    count_metrics = {
        "count_error": float(abs(prediction_count - ground_truth_count)),
        "duplicates": float(_count_duplicates(overlap.predictions)),
    }
    if not prediction_count or not ground_truth_count:
        is_correct = has_answer and prediction_count == ground_truth_count
        return dict.fromkeys(("precision", "recall", "f1", "f1_50_95", "mean_iou"), float(is_correct)) | count_metrics
    iou = overlap.same_label_iou
    true_positives = _count_true_positives(iou)
    counts = DetectionCounts(true_positives[0], prediction_count, ground_truth_count)
    matched_iou = iou[solve_assignment(iou)]
    return {
        "precision": counts.precision,
        "recall": counts.recall,
        "f1": counts.f1,
        "f1_50_95": compute_f1(fmean(true_positives), prediction_count, ground_truth_count),
        "mean_iou": float(matched_iou.sum()) / max(1, int(np.count_nonzero(matched_iou))),
    } | count_metrics


def _count_true_positives(iou: FloatArray) -> list[int]:
    """Return the size of the largest matching at each IoU threshold."""
    rows, columns = np.nonzero(iou >= _IOU_THRESHOLDS[0])
    is_one_to_one = len(rows) == len(set(rows.tolist())) == len(set(columns.tolist()))
    if is_one_to_one:
        return (iou[rows, columns] >= _IOU_THRESHOLDS[:, None]).sum(axis=1).tolist()
    candidate_masks = (iou >= threshold for threshold in _IOU_THRESHOLDS)
    return [int(mask[solve_assignment(mask)].sum()) for mask in candidate_masks]


def _count_duplicates(boxes: Boxes) -> int:
    rows, columns = np.nonzero(PairwiseOverlap(boxes, boxes).same_label_iou >= _DUPLICATE_IOU)
    return len(np.unique(rows[rows > columns]))
