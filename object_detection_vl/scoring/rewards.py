"""The built-in geometry rewards. docs/rewards.md gives their formulas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.scoring.matching import Assignment, PairwiseOverlap, solve_assignment


class GeometryResult(NamedTuple):
    """A geometry reward from 0 to 1, its K matched pairs, and their scores of shape (K,)."""

    value: float
    assignment: Assignment
    pair_scores: FloatArray


GeometryReward = Callable[[PairwiseOverlap], GeometryResult]
"""An entry of `registries.REWARDS`. It is called with at least one prediction and one ground-truth box."""


def sum_matched_scores(scores: FloatArray, denominator: float) -> GeometryResult:
    """Match on `scores`, of shape (N, M), and divide the sum over the matched pairs by `denominator`."""
    assignment = solve_assignment(scores)
    pair_scores = scores[assignment]
    return GeometryResult(sum(pair_scores.tolist()) / denominator, assignment, pair_scores)


def compute_smooth_reward(overlap: PairwiseOverlap) -> GeometryResult:
    """Reward IoU, proximity without overlap, and the label, averaged over max(N, M) boxes."""
    localization = np.maximum(overlap.iou, 0.1 * overlap.center_proximity)
    classification = 0.3 + 0.7 * overlap.label_similarity
    return sum_matched_scores(0.8 * localization + 0.2 * classification, max(localization.shape))


def compute_strict_reward(overlap: PairwiseOverlap) -> GeometryResult:
    """Reward IoU and the label, averaged over the matched pairs only."""
    assignment = solve_assignment(overlap.iou + 0.5 * overlap.label_similarity)
    pair_scores = (0.7 * overlap.iou + 0.3 * overlap.label_similarity)[assignment]
    return GeometryResult(float(pair_scores.mean()), assignment, pair_scores)


def compute_soft_f1_reward(
    overlap: PairwiseOverlap,
    iou_weight: float = 0.05,
    proximity_weight: float = 0.001,
    ramp_start: float = 0.475,
    ramp_width: float = 0.5,
) -> GeometryResult:
    """Reward a continuous F1 over IoU 0.5 to 0.95. The constants are parameters so that the audit can vary them."""
    ramp = ((overlap.iou - ramp_start) / ramp_width).clip(0, 1)
    ramp_weight = 1 - iou_weight - proximity_weight
    scores = ramp_weight * ramp + iou_weight * overlap.iou + proximity_weight * overlap.center_proximity
    return sum_matched_scores(scores * overlap.label_similarity, sum(scores.shape) / 2)
