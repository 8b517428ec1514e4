"""Per-box and per-token advantages within a group of replies to one sample. docs/training.md gives the method."""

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
            later one is correct, -1 if none of them has a target, and else 0. It is 0 in a tied group.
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

    is_tied = all(np.array_equal(reply.scores, group[0].scores) for reply in group)
    results = []
    start = 0
    for reply in group:
        rows = slice(start, start + len(reply.scores))
        ceiling = box_advantages[rows][is_correct[rows]].min(initial=np.inf)
        capped = np.where(is_correct[rows], box_advantages[rows], np.minimum(box_advantages[rows], ceiling))
        continuations = np.zeros(len(capped)) if is_tied else _compute_continuation_advantages(reply)
        results.append(BoxAdvantages(capped, coordinate_advantages[rows], continuations))
        start = rows.stop
    return results


def assign_token_advantages(
    token_spans: Sequence[Span],
    result: Score,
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
        token_spans: The characters of each token of the reply, in order.
        result: The reply's score.
        advantages: Those of its scored boxes.
        reply_advantage: The advantage of the whole reply.
        reply_weight: See above.
        coordinate_weight: See above.
        continuation_weight: See above.
    """
    starts, ends = np.array(token_spans, dtype=np.intp).reshape(-1, 2).T
    values = np.full(len(starts), reply_advantage, dtype=np.float64)
    box_spans = result.parse_result.find_spans()
    coordinate_spans = result.parse_result.find_coordinate_spans()
    indices = result.scored_indices.tolist()
    for row, index in enumerate(indices):
        start, end = box_spans[index]
        inner_tokens = slice(np.searchsorted(starts, start), np.searchsorted(ends, end, side="right"))
        values[inner_tokens] = advantages.boxes[row] + reply_weight * reply_advantage
        for span, advantage in zip(coordinate_spans[index], advantages.coordinates[row]):
            values[find_tokens(starts, ends, span)] += coordinate_weight * advantage
    for (previous, index), continuation in zip(pairwise(indices), advantages.continuations[1:]):
        if index == previous + 1:  # An ignored box may lie between them.
            separator = box_spans[previous][1], box_spans[index][0]
            values[find_tokens(starts, ends, separator)] += continuation_weight * continuation
    return values


def find_tokens(starts: IndexArray, ends: IndexArray, span: Span) -> slice:
    """Return the tokens that overlap the characters `span`, given where each token `starts` and `ends`."""
    return slice(np.searchsorted(ends, span[0], side="right"), np.searchsorted(starts, span[1]))


def _compute_continuation_advantages(reply: BoxOutcomes) -> FloatArray:
    has_later_correct = np.logical_or.accumulate(reply.is_correct[::-1])[::-1]
    has_later_target = np.logical_or.accumulate(reply.targets[::-1] != UNMATCHED)[::-1]
    return np.select([has_later_correct, has_later_target], [1.0, 0.0], default=-1.0)


def _compute_rms(values: FloatArray) -> float:
    return float(np.sqrt(np.square(values).mean()))
