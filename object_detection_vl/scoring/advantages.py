"""Per-box and per-token advantages within a group of replies to one sample. docs/training.md gives the method."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import BoolArray, FloatArray, IndexArray, compute_sizes
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.scoring.matching import MATCH_IOU_THRESHOLD
from object_detection_vl.scoring.scorer import Score

UNMATCHED = -1
_STD_EPSILON = 1e-4
_MAX_COORDINATE_ERROR = 1.0
# A digit that follows a letter or `_`, as in `bbox_2d`, is not a coordinate. PaliGemma's `<loc0256>` is one.
_COORDINATE_PATTERN = re.compile(r"(?:(?<![\w.])|(?<=<loc))\d+(?:\.\d+)?")


class BoxOutcomes(NamedTuple):
    """How each of the N scored predictions of one reply relates to the ground truth.

    Attributes:
        scores: Shape (N,): the pair score under the reward's matching, and 0 if unmatched.
        targets: Shape (N,): the index of the matched ground-truth box if they overlap, else `UNMATCHED`.
        is_correct: Shape (N,): whether the match has the same label and IoU 0.5.
        coordinate_errors: Shape (N, 4): each coordinate's distance from the target's, in units of the target's size.
    """

    scores: FloatArray
    targets: IndexArray
    is_correct: BoolArray
    coordinate_errors: FloatArray


class BoxAdvantages(NamedTuple):
    """The advantages of N predictions.

    Attributes:
        boxes: Shape (N,): that of each box.
        coordinates: Shape (N, 4): that of each coordinate.
        continuations: Shape (N,): that of writing this box instead of ending the list. It is 1 if this box or a
            later one is correct, -1 if none of them has a target, and else 0.
    """

    boxes: FloatArray
    coordinates: FloatArray
    continuations: FloatArray


def get_box_outcomes(result: Score) -> BoxOutcomes:
    """Extract the per-box results of a built-in reward."""
    overlap = result.overlap
    count = len(overlap.predictions)
    outcomes = BoxOutcomes(
        np.zeros(count), np.full(count, UNMATCHED), np.zeros(count, dtype=bool), np.zeros((count, 4))
    )
    if result.matches is None:
        return outcomes
    rows, columns = result.matches.assignment
    targets = overlap.ground_truth.xyxy[columns]
    errors = np.abs(overlap.predictions.xyxy[rows] - targets) / np.tile(compute_sizes(targets), 2).clip(min=1e-6)
    outcomes.scores[rows] = result.matches.pair_scores
    outcomes.targets[rows] = np.where(overlap.iou[rows, columns] > 0, columns, UNMATCHED)
    outcomes.is_correct[rows] = overlap.same_label_iou[rows, columns] >= MATCH_IOU_THRESHOLD
    outcomes.coordinate_errors[rows] = errors.clip(max=_MAX_COORDINATE_ERROR)
    return outcomes


def compute_box_advantages(group: Sequence[BoxOutcomes]) -> list[BoxAdvantages]:
    """Return the advantages of each reply in `group`, standardized over all boxes of the group.

    A box that overlaps its target is compared with the group's mean score on that target, and any other box with the
    mean score of all boxes. An incorrect box never gets more than a correct box of the same reply. A coordinate is
    compared with the same coordinate of the other boxes that have its target.
    """
    scores, targets, is_correct, errors = (np.concatenate(arrays) for arrays in zip(*group))
    if not len(scores):
        return [BoxAdvantages(np.zeros(0), np.zeros((0, 4)), np.zeros(0)) for _ in group]
    has_target = targets != UNMATCHED
    bins = targets - UNMATCHED
    target_means = np.bincount(bins, weights=scores) / len(group)
    differences = scores - np.where(has_target, target_means[bins], scores.mean())
    box_advantages = differences / (_compute_rms(differences) + _STD_EPSILON)

    error_sums = np.zeros((bins.max() + 1, 4))
    np.add.at(error_sums, bins, errors)
    improvements = np.where(has_target[:, None], error_sums[bins] / np.bincount(bins)[bins, None] - errors, 0.0)
    coordinate_advantages = improvements / (_compute_rms(improvements) + _STD_EPSILON)

    results = []
    start = 0
    for reply in group:
        rows = slice(start, start + len(reply.scores))
        ceiling = box_advantages[rows][is_correct[rows]].min(initial=np.inf)
        capped = np.where(is_correct[rows], box_advantages[rows], np.minimum(box_advantages[rows], ceiling))
        results.append(BoxAdvantages(capped, coordinate_advantages[rows], _compute_continuation_advantages(reply)))
        start = rows.stop
    return results


def assign_token_advantages(
    reply: str,
    token_spans: Sequence[Span],
    box_spans: Sequence[Span],
    advantages: BoxAdvantages,
    reply_advantage: float,
    *,
    reply_weight: float,
    coordinate_weight: float,
    continuation_weight: float,
) -> FloatArray:
    """Return the advantage of each of T tokens, of shape (T,).

    A token inside a box gets the box's advantage plus `reply_weight` times `reply_advantage`, and a token of a
    coordinate also gets `coordinate_weight` times that coordinate's advantage. Every other token, including one that
    ends a box and continues or closes the list, gets `reply_advantage`. Those between two boxes also get
    `continuation_weight` times the second box's continuation advantage, which teaches when to stop.

    Args:
        reply: The decoded text.
        token_spans: The characters of each token in `reply`, in order.
        box_spans: The characters of each of N boxes in `reply`.
        advantages: Those of the N boxes, with the coordinates in the order written.
        reply_advantage: The advantage of the whole reply.
        reply_weight: See above.
        coordinate_weight: See above.
        continuation_weight: See above.
    """
    starts, ends = np.array(token_spans, dtype=np.intp).reshape(-1, 2).T
    values = np.full(len(starts), reply_advantage, dtype=np.float64)
    for (start, end), box_advantage, coordinate_advantages in zip(
        box_spans, advantages.boxes, advantages.coordinates, strict=True
    ):
        first_token = np.searchsorted(starts, start)
        last_token = np.searchsorted(ends, end, side="right")
        values[first_token:last_token] = box_advantage + reply_weight * reply_advantage
        numbers = list(_COORDINATE_PATTERN.finditer(reply, start, end))
        if len(numbers) != 4:  # A label with digits makes the coordinates ambiguous.
            continue
        for number, coordinate_advantage in zip(numbers, coordinate_advantages):
            tokens = slice(np.searchsorted(ends, number.start(), side="right"), np.searchsorted(starts, number.end()))
            values[tokens] += coordinate_weight * coordinate_advantage
    for ((_, previous_end), (start, _)), continuation in zip(pairwise(box_spans), advantages.continuations[1:]):
        if not _COORDINATE_PATTERN.search(reply, previous_end, start):  # An ignored box may lie between them.
            tokens = slice(np.searchsorted(ends, previous_end, side="right"), np.searchsorted(starts, start))
            values[tokens] += continuation_weight * continuation
    return values


def _compute_continuation_advantages(reply: BoxOutcomes) -> FloatArray:
    has_later_correct = np.logical_or.accumulate(reply.is_correct[::-1])[::-1]
    has_later_target = np.logical_or.accumulate(reply.targets[::-1] != UNMATCHED)[::-1]
    return np.select([has_later_correct, has_later_target], [1.0, 0.0], default=-1.0)


def _compute_rms(values: FloatArray) -> float:
    return float(np.sqrt(np.square(values).mean()))
