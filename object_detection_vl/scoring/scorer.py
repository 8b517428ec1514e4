"""`score`: the reward of one parsed reply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from object_detection_vl.config import DEFAULT_FORMAT_WEIGHT, DEFAULT_GEOMETRY_WEIGHT, DEFAULT_REWARD
from object_detection_vl.core.box_ops import IndexArray
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import compute_token_f1
from object_detection_vl.core.target import LabelComparison
from object_detection_vl.dialects import ParseResult
from object_detection_vl.errors import InputError
from object_detection_vl.registries import REWARDS
from object_detection_vl.scoring.custom import call_label_similarity, call_user_function
from object_detection_vl.scoring.matching import (
    LabelSimilarity,
    PairwiseOverlap,
    discount_near_misses,
    find_ignored_predictions,
)
from object_detection_vl.scoring.metrics import DetectionCounts, compute_metrics, count_detections
from object_detection_vl.scoring.rewards import GeometryResult
from object_detection_vl.utils.imports import get_import_path

UNCLEAN_FORMAT_REWARD = 0.5

_LABEL_SIMILARITIES: dict[LabelComparison, LabelSimilarity | None] = {
    "equality": None,
    "similarity": compute_token_f1,
    "none": lambda predicted, expected: 1.0,
}


@dataclass
class Score:
    """The reward of one reply.

    Attributes:
        total: `format_weight * format + geometry_weight * geometry`.
        format: 1 for a clean answer, 0.5 for an unclean one, else 0.
        geometry: The geometry reward.
        parse_result: The reply.
        overlap: The scored predictions against the ground truth.
        is_ignored: A mask over `parse_result.boxes` of the predictions on ignore regions, or `None` without regions.
        matches: The reward's assignment, whose rows index `overlap.predictions`, and its pair scores. `None` if
            either side has no boxes or the reward is user-defined.
    """

    total: float
    format: float
    geometry: float
    parse_result: ParseResult = field(repr=False)
    overlap: PairwiseOverlap = field(repr=False, compare=False)
    is_ignored: np.ndarray | None = field(repr=False, compare=False)
    matches: GeometryResult | None = field(repr=False, compare=False)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The metrics of this image. docs/rewards.md defines them."""
        flags = {"clean": float(self.parse_result.clean), "truncated": float(self.parse_result.truncated)}
        return compute_metrics(self.overlap, has_answer=self.parse_result.has_answer) | flags

    @cached_property
    def counts(self) -> DetectionCounts:
        """The counts at IoU 0.5, from which a run's precision, recall and F1 are pooled."""
        return count_detections(self.overlap)

    @property
    def scored_indices(self) -> IndexArray:
        """The index in `parse_result.boxes` of each box in `overlap.predictions`."""
        if self.is_ignored is None:
            return np.arange(len(self.parse_result.boxes))
        return np.flatnonzero(~self.is_ignored)


def score(
    parse_result: ParseResult,
    ground_truth: Boxes,
    reward: str | Callable[[Boxes, Boxes], float] = DEFAULT_REWARD,
    format_weight: float = DEFAULT_FORMAT_WEIGHT,
    geometry_weight: float = DEFAULT_GEOMETRY_WEIGHT,
    *,
    labels: LabelComparison = "equality",
    label_similarity: str | LabelSimilarity | None = None,
) -> Score:
    """Score a parsed reply against the ground truth.

    Args:
        parse_result: The result of `parse`.
        ground_truth: The ground truth, with its ignore regions.
        reward: A key of `registries.REWARDS`, or a function of the predictions and the ground truth, or its import
            path. A function is called for every reply that has an answer, also if either side has no boxes.
        format_weight: The weight of the format reward.
        geometry_weight: The weight of the geometry reward.
        labels: How labels are compared. `similarity` is for captions.
        label_similarity: With `similarity`, replaces token F1 in the reward. The metrics always use token F1.

    Raises:
        RewardError: A user-defined function raised an exception or returned a non-finite value.
    """
    reward_name: str = get_import_path(reward)
    builtin_reward = None if ":" in reward_name else REWARDS[reward_name]
    if not (format_weight >= 0 and geometry_weight >= 0):
        raise InputError(
            f"format_weight and geometry_weight must be at least 0, got {format_weight}, {geometry_weight}."
        )
    similarity = _LABEL_SIMILARITIES[labels]
    predictions = parse_result.boxes
    is_ignored = None
    if ground_truth.ignored:
        is_ignored = find_ignored_predictions(predictions, ground_truth, similarity)
        predictions = predictions.select(~is_ignored)
    overlap = PairwiseOverlap(predictions, ground_truth, similarity)

    matches = None
    if not parse_result.has_answer:
        geometry = 0.0
    elif builtin_reward is None:
        geometry = call_user_function(reward_name, predictions, ground_truth)
    elif predictions.labels and ground_truth.labels:
        reward_overlap = overlap
        if label_similarity is not None and labels == "similarity":
            user_similarity = partial(call_label_similarity, get_import_path(label_similarity))
            reward_overlap = PairwiseOverlap(predictions, ground_truth, user_similarity)
        if ground_truth.ignored and len(predictions) < len(parse_result.boxes):  # Its unscored boxes were free guesses.
            reward_overlap = discount_near_misses(reward_overlap, ground_truth.ignored, similarity)
        matches = builtin_reward(reward_overlap)
        geometry = min(1.0, matches.value)
    else:
        geometry = float(not predictions and not ground_truth)
    format_reward = _compute_format_reward(parse_result)
    total = format_weight * format_reward + geometry_weight * geometry
    return Score(total, format_reward, geometry, parse_result, overlap, is_ignored, matches)


def _compute_format_reward(parse_result: ParseResult) -> float:
    if parse_result.clean:
        return 1.0
    return UNCLEAN_FORMAT_REWARD if parse_result.has_answer else 0.0
