"""Fit a model's calibration and threshold to its validation rollouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from object_detection_vl.core.box_ops import BoolArray, FloatArray
from object_detection_vl.dialects import ParseResult
from object_detection_vl.evaluation.records import Rollout
from object_detection_vl.scoring import score
from object_detection_vl.scoring.confidence import MIN_CALIBRATION_BOXES, Calibration, choose_threshold
from object_detection_vl.scoring.voting import remove_repeated_boxes

ATTENTION_KEY = "attention"
"""The entry of a validation box's `data` that holds the attention inside it."""


def collect_outcomes(rollouts: Sequence[Rollout]) -> tuple[FloatArray, BoolArray]:
    """Return the confidence of each box that a detector would report, and whether it is a true positive at IoU 0.5."""
    confidence: list[float] = []
    is_correct: list[bool] = []
    for rollout in rollouts:
        key = rollout.get_key()
        boxes = remove_repeated_boxes(rollout.rescore(with_all_boxes=True).parse_result.boxes)
        overlap = score(ParseResult(boxes), key.boxes, labels=key.label_comparison).overlap
        if overlap.predictions.confidence is not None:
            confidence += overlap.predictions.confidence.tolist()
            is_correct += np.isin(np.arange(len(overlap.predictions)), overlap.match_at_threshold().rows).tolist()
    return np.array(confidence), np.array(is_correct, dtype=bool)


def fit_confidence_settings(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    """Return the model's calibrations and `min_confidence`, or nothing if the rollouts have too few boxes.

    `calibration` is for log-probabilities alone, as an endpoint gives them. `attention_calibration` is for their
    product with the attention, if the rollouts have it. Both give probabilities, so they share the threshold.
    """
    variants = {"calibration": rollouts}
    if any("data" in box for rollout in rollouts if rollout.detection for box in rollout.detection.boxes):
        variants["attention_calibration"] = list(map(_multiply_by_attention, rollouts))
    ground_truth_count = sum(len(rollout.get_key().boxes) for rollout in rollouts)
    settings: dict[str, Any] = {}
    for name, variant in variants.items():
        confidence, is_correct = collect_outcomes(variant)
        if len(confidence) >= MIN_CALIBRATION_BOXES:
            calibration = Calibration.fit(confidence, is_correct)
            settings[name] = list(calibration)
            settings["min_confidence"] = choose_threshold(calibration.apply(confidence), is_correct, ground_truth_count)
    return settings


def _multiply_by_attention(rollout: Rollout) -> Rollout:
    assert rollout.detection
    boxes = [box | {"confidence": box["confidence"] * box["data"][ATTENTION_KEY]} for box in rollout.detection.boxes]
    return replace(rollout, detection=replace(rollout.detection, boxes=boxes))
