"""Assign an error type to every box that is not a true positive."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from object_detection_vl.scoring.matching import MATCH_IOU_THRESHOLD, solve_assignment
from object_detection_vl.scoring.scorer import Score

_MIN_LOCALIZATION_IOU = 0.1


class ErrorType(StrEnum):
    """Why a predicted or ground-truth box is not a true positive. The value is its name in reports."""

    FALSE_NEGATIVE = "false negative"
    FALSE_POSITIVE = "false positive"
    DUPLICATE = "duplicate"
    LOCALIZATION = "localization error"
    CLASSIFICATION = "classification error"
    TRUNCATED = "truncated"
    UNPARSABLE = "unparsable"


class ErrorAnalysis(NamedTuple):
    """The error type of each scored prediction and each ground-truth box. `None` is a true positive.

    The fraction of all entries that are not `None` equals 1 - F1.
    """

    predictions: list[ErrorType | None]
    ground_truth: list[ErrorType | None]


def classify_errors(result: Score) -> ErrorAnalysis:
    """Match true positives first, then duplicates, then classification errors, then localization errors."""
    overlap = result.overlap
    if result.parse_result.truncated:
        unmatched_type = ErrorType.TRUNCATED
    elif result.parse_result.has_answer:
        unmatched_type = ErrorType.FALSE_NEGATIVE
    else:
        unmatched_type = ErrorType.UNPARSABLE
    predictions = np.array([ErrorType.FALSE_POSITIVE] * len(overlap.predictions), dtype=object)
    ground_truth = np.array([unmatched_type] * len(overlap.ground_truth), dtype=object)

    rows, columns = overlap.match_at_threshold()
    predictions[(overlap.same_label_iou[:, columns] >= MATCH_IOU_THRESHOLD).any(axis=1)] = ErrorType.DUPLICATE
    predictions[rows] = None
    ground_truth[columns] = None
    for error_type, iou, min_iou in (
        (ErrorType.CLASSIFICATION, overlap.iou, MATCH_IOU_THRESHOLD),
        (ErrorType.LOCALIZATION, overlap.same_label_iou, _MIN_LOCALIZATION_IOU),
    ):
        is_unmatched = (predictions == ErrorType.FALSE_POSITIVE)[:, None] & (ground_truth == unmatched_type)
        is_candidate = is_unmatched & (iou >= min_iou)
        rows, columns = solve_assignment(np.where(is_candidate, iou, 0.0))
        is_matched = is_candidate[rows, columns]
        predictions[rows[is_matched]] = error_type
        ground_truth[columns[is_matched]] = error_type
    return ErrorAnalysis(predictions.tolist(), ground_truth.tolist())
