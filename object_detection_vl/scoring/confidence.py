"""The confidence of each box, from its tokens' log-probabilities, and its calibration. See docs/confidence.md."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from object_detection_vl.core.box_ops import COORDINATE_MAX, BoolArray, FloatArray
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.dialects import ParseResult
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.scoring.advantages import find_tokens
from object_detection_vl.scoring.metrics import compute_f1

MIN_CALIBRATION_BOXES = 10
_MAX_LEAD_CHARACTERS = 32
"""The text before a box that counts as the decision to write it. Earlier text may be prose or reasoning."""
_LATER_TOKEN_WEIGHT = 0.25
"""Each further token of a coordinate is a less significant digit, and counts this much less."""
_EPSILON = 1e-6
_PRIOR_WEIGHT = 0.1
_MIN_SLOPE = 0.05
_MIN_THRESHOLD_BOXES = 50
_MIN_THRESHOLD_GAIN = 0.01


class BoxEvidence(NamedTuple):
    """The log-probabilities behind N boxes.

    Attributes:
        decisions: Shape (N,): that of the tokens that start the box and give its label.
        coordinates: Shape (N, 4): that of each coordinate, weighted towards its leading digit.
    """

    decisions: FloatArray
    coordinates: FloatArray


def collect_evidence(parse_result: ParseResult, token_spans: Sequence[Span], logprobs: Sequence[float]) -> BoxEvidence:
    """Assign the log-probability of each token to a box's decision or to one of its coordinates."""
    starts, ends = np.array(token_spans, dtype=np.intp).reshape(-1, 2).T
    unassigned = np.array(logprobs, dtype=np.float64)
    box_spans = parse_result.find_spans()
    evidence = BoxEvidence(np.zeros(len(box_spans)), np.zeros((len(box_spans), 4)))
    for row, coordinate_spans in enumerate(parse_result.find_coordinate_spans()):
        for column, span in enumerate(coordinate_spans):
            values = unassigned[find_tokens(starts, ends, span)]
            evidence.coordinates[row, column] = values @ _LATER_TOKEN_WEIGHT ** np.arange(len(values))
            values[:] = 0
    previous_end = 0
    for row in sorted(range(len(box_spans)), key=box_spans.__getitem__):
        start, end = box_spans[row]
        first_token = np.searchsorted(ends, max(previous_end, start - _MAX_LEAD_CHARACTERS), side="right")
        # A token that ends this box and starts the next one is the next one's decision.
        evidence.decisions[row] = unassigned[first_token : np.searchsorted(ends, end, side="right")].sum()
        previous_end = end
    return evidence


def add_confidence(parse_result: ParseResult, token_spans: Sequence[Span], logprobs: Sequence[float] | None) -> Boxes:
    """Return the boxes of a reply, with their uncalibrated confidence unless `logprobs` is `None`."""
    if logprobs is None or not parse_result.boxes:
        return parse_result.boxes
    evidence = collect_evidence(parse_result, token_spans, logprobs)
    return replace(parse_result.boxes, confidence=np.exp(evidence.decisions + evidence.coordinates.min(axis=1)))


def measure_attention(parse_result: ParseResult, token_spans: Sequence[Span], attention: FloatArray) -> FloatArray:
    """Return the mean share of attention that each box's tokens put on the cells that it overlaps.

    `attention` has the shape (tokens, rows, columns), and starts at the reply's second token.
    """
    starts, ends = np.array(token_spans, dtype=np.intp).reshape(-1, 2)[1:].T
    cell_counts = np.array(attention.shape[:0:-1] * 2)
    cells = parse_result.boxes.xyxy * cell_counts / COORDINATE_MAX
    bounds = np.hstack([np.floor(cells[:, :2]), np.ceil(cells[:, 2:])]).astype(int)
    shares = []
    for (left, top, right, bottom), span in zip(bounds, parse_result.find_spans()):
        box_attention = attention[find_tokens(starts, ends, span)]
        shares.append(box_attention[:, top:bottom, left:right].sum() / max(1, len(box_attention)))
    return np.array(shares, dtype=np.float64).clip(0, 1)


def find_confident_boxes(boxes: Boxes, min_confidence: float) -> BoolArray:
    """Return the mask of the boxes that reach `min_confidence`. A box whose confidence is unknown is kept."""
    return np.ones(len(boxes), dtype=bool) if boxes.confidence is None else ~(boxes.confidence < min_confidence)


class Calibration(NamedTuple):
    """Platt scaling: a line through the log-odds of the confidence. It keeps the order of the boxes."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, confidence: FloatArray, is_correct: BoolArray) -> Self:
        """Fit the probability that a box is correct. Platt's smoothed targets keep it short of 0 and 1."""
        from scipy.optimize import minimize

        log_odds = _compute_log_odds(confidence)
        correct_count = is_correct.sum()
        targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / ((~is_correct).sum() + 2))

        def compute_loss(parameters: FloatArray) -> float:
            scores = parameters[0] * log_odds + parameters[1]
            return (np.logaddexp(0, scores) - targets * scores).sum() + _PRIOR_WEIGHT * (parameters[0] - 1) ** 2

        return cls(*minimize(compute_loss, [1.0, 0.0], bounds=[(_MIN_SLOPE, None), (None, None)]).x.round(4).tolist())

    def apply(self, confidence: FloatArray) -> FloatArray:
        """Return the calibrated confidence."""
        return np.exp(-np.logaddexp(0, -(self.slope * _compute_log_odds(confidence) + self.intercept)))


def choose_threshold(confidence: FloatArray, is_correct: BoolArray, ground_truth_count: int) -> float:
    """Return the minimum confidence with the highest F1, or 0 without clear evidence that any helps."""
    if len(confidence) < _MIN_THRESHOLD_BOXES:
        return 0.0
    candidates = np.arange(100) / 100
    is_kept = confidence >= candidates[:, None]
    f1 = compute_f1((is_kept & is_correct).sum(axis=1), is_kept.sum(axis=1), ground_truth_count)
    return float(candidates[f1.argmax()]) if f1.max() >= f1[0] + _MIN_THRESHOLD_GAIN else 0.0


def _compute_log_odds(probabilities: FloatArray) -> FloatArray:
    return np.log(probabilities + _EPSILON) - np.log(1 - probabilities + _EPSILON)
