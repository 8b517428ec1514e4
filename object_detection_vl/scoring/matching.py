"""Pairwise overlap between predictions and ground truth, and their optimal one-to-one assignment."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import BoolArray, FloatArray, IndexArray, compute_intersection_areas, compute_iou
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label

MATCH_IOU_THRESHOLD = 0.5
MATCH_LABEL_SIMILARITY = 0.5
"""A caption with at least this similarity counts as the same label in metrics."""
IOU_TOLERANCE = 1e-12
_PROXIMITY_SCALE = 200.0
_MIN_FRACTION_IN_REGION = 0.5
_NEAR_MISS_IOU = 0.25
_TIGHT_IOU = 0.75

LabelSimilarity = Callable[[str, str], float]
"""Compares a predicted and a ground-truth label, from 0 to 1."""


class Assignment(NamedTuple):
    """K matched pairs: the index of each pair's prediction and of its ground-truth box."""

    rows: IndexArray
    columns: IndexArray


class PairwiseOverlap:
    """Matrices of shape (N, M) that compare N predictions with M ground-truth boxes.

    Attributes:
        predictions: The N predictions.
        ground_truth: The M ground-truth boxes.
        iou: The IoU of each pair.
        label_similarity: From 0 to 1 for each pair, or the scalar 1.0 if all labels agree.
    """

    __slots__ = ("ground_truth", "iou", "label_similarity", "predictions")

    def __init__(self, predictions: Boxes, ground_truth: Boxes, similarity: LabelSimilarity | None = None) -> None:
        """Compare labels with `similarity`, or by equality without it."""
        self.predictions = predictions
        self.ground_truth = ground_truth
        self.iou = compute_iou(predictions.xyxy, ground_truth.xyxy)
        self.label_similarity = compare_labels(predictions.labels, ground_truth.labels, similarity)

    @property
    def center_proximity(self) -> FloatArray:
        """exp(-d / 200), where d is the distance between the centers on 0-1000."""
        # Viewed as complex numbers, the two corners of a box sum to twice its center.
        first = np.ascontiguousarray(self.predictions.xyxy).view(np.complex128)
        second = np.ascontiguousarray(self.ground_truth.xyxy).view(np.complex128)
        doubled_offsets = (first[:, :1] + first[:, 1:]) - (second[:, 0] + second[:, 1])
        return np.exp(np.abs(doubled_offsets) * (-0.5 / _PROXIMITY_SCALE))

    @property
    def same_label_iou(self) -> FloatArray:
        """The IoU where the labels agree, and 0 elsewhere."""
        return np.where(self.label_similarity >= MATCH_LABEL_SIMILARITY, self.iou, 0.0)

    def match_at_threshold(self, threshold: float = MATCH_IOU_THRESHOLD) -> Assignment:
        """Return the most same-label pairs that reach the IoU `threshold`. The higher total IoU breaks ties."""
        iou = self.same_label_iou
        is_candidate = iou >= threshold - IOU_TOLERANCE
        rows, columns = solve_assignment(np.where(is_candidate, min(iou.shape) + 1 + iou, 0.0))
        is_matched = is_candidate[rows, columns]
        return Assignment(rows[is_matched], columns[is_matched])


def solve_assignment(scores: FloatArray | BoolArray) -> Assignment:
    """Return the min(N, M) pairs that maximize the sum of `scores`, of shape (N, M)."""
    import scipy.optimize  # Importing it takes 0.3 s, which would delay the first request of an evaluation.

    return Assignment(*scipy.optimize.linear_sum_assignment(scores, maximize=True))


def compare_labels(
    predicted: Sequence[str], expected: Sequence[str], similarity: LabelSimilarity | None = None
) -> FloatArray | float:
    """Return the similarity of each pair of labels, of shape (N, M), or 1.0 if all are equal. See `PairwiseOverlap`."""
    if similarity is not None:
        values = {(first, second): similarity(first, second) for first in set(predicted) for second in set(expected)}
        matrix = [values[first, second] for first in predicted for second in expected]
        return np.array(matrix, dtype=np.float64).reshape(len(predicted), len(expected))
    labels = {*predicted, *expected}
    if len(labels) <= 1:
        return 1.0
    codes_by_key: dict[str, int] = {}
    codes = {label: codes_by_key.setdefault(normalize_label(label), len(codes_by_key)) for label in labels}
    rows = np.array([codes[label] for label in predicted])
    columns = np.array([codes[label] for label in expected])
    return (rows[:, None] == columns).astype(np.float64)


def find_predictions_in_regions(
    predictions: Boxes, regions: Boxes, similarity: LabelSimilarity | None = None
) -> BoolArray:
    """Return a mask of shape (N,) of the predictions with at least half of their area inside a same-label region."""
    is_same_label = compare_labels(predictions.labels, regions.labels, similarity) >= MATCH_LABEL_SIMILARITY
    area_in_region = np.where(is_same_label, compute_intersection_areas(predictions.xyxy, regions.xyxy), 0.0).max(
        axis=1
    )
    return (area_in_region > 0) & (area_in_region >= _MIN_FRACTION_IN_REGION * predictions.areas)


def discount_near_misses(
    overlap: PairwiseOverlap, regions: Boxes, similarity: LabelSimilarity | None
) -> PairwiseOverlap:
    """Return a copy of `overlap` in which predictions inside `regions` get no IoU or label credit below IoU 0.5."""
    is_near_miss = overlap.iou.max(axis=1) < MATCH_IOU_THRESHOLD
    is_discounted = (is_near_miss & find_predictions_in_regions(overlap.predictions, regions, similarity))[:, None]
    discounted = copy.copy(overlap)
    discounted.iou = np.where(is_discounted, 0.0, overlap.iou)
    discounted.label_similarity = np.where(is_discounted, 0.0, overlap.label_similarity)
    return discounted


def find_ignored_predictions(
    predictions: Boxes, ground_truth: Boxes, similarity: LabelSimilarity | None = None
) -> BoolArray:
    """Return a mask of shape (N,) of the predictions to exclude from scoring.

    A prediction is excluded if at least half of its area is inside a same-label region of `ground_truth.ignored`,
    unless it is a guess at a ground-truth box. Otherwise a grid over the region would find those boxes at no cost.
    A prediction is a guess if its IoU with the box is at least 0.25, or is above 0 while no prediction has found the
    box with IoU 0.75. A prediction that matches the region itself is a guess only if it matches the box as well.
    """
    if not ground_truth.ignored:
        return np.zeros(len(predictions), dtype=bool)
    regions = PairwiseOverlap(predictions, ground_truth.ignored, similarity)
    is_in_region = find_predictions_in_regions(predictions, ground_truth.ignored, similarity)
    object_iou = PairwiseOverlap(predictions, ground_truth, similarity).same_label_iou
    best_object_iou = object_iou.max(axis=1, initial=0)
    is_unfound = object_iou.max(axis=0, initial=0) < _TIGHT_IOU
    is_guess = (best_object_iou >= _NEAR_MISS_IOU) | (object_iou[:, is_unfound] > 0).any(axis=1)
    matches_region = regions.same_label_iou.max(axis=1) >= MATCH_IOU_THRESHOLD
    is_guess = np.where(matches_region, best_object_iou >= MATCH_IOU_THRESHOLD, is_guess)
    return is_in_region & ~is_guess
