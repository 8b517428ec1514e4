"""Rank the suspected errors in a ground truth by how confidently a model disagrees with it."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.evaluation.records import Rollout
from object_detection_vl.scoring.matching import MATCH_IOU_THRESHOLD

_UNKNOWN_CONFIDENCE = 0.5
_MIN_POOR_BOX_IOU = 0.1
_MAX_POOR_BOX_IOU = 0.7
_MAX_MISSING_OBJECT_IOU = 0.3
_UNSEEN_OBJECT_WEIGHT = 0.2
"""A model overlooks a real object far more often than a labeller invents one."""

IssueType = Literal["missing object", "wrong class", "poor box", "no object"]


class LabelIssue(NamedTuple):
    """A suspected error. `box` is in pixels: the prediction's for a missing object, else the label's."""

    file_name: str
    issue: IssueType
    label: str
    box: list[float]
    score: float
    predicted_label: str = ""


def rank_label_issues(rollouts: Iterable[Rollout]) -> list[LabelIssue]:
    """Return the issues of all `rollouts`, most likely first."""
    return sorted((issue for rollout in rollouts for issue in _find_issues(rollout)), key=lambda issue: -issue.score)


def _find_issues(rollout: Rollout) -> Iterator[LabelIssue]:
    """Score each disagreement by the prediction's confidence, and by how well the rest of the image agrees."""
    overlap = rollout.rescore(with_all_boxes=True).overlap
    predictions, ground_truth = overlap.predictions, overlap.ground_truth
    confidence = np.full(len(predictions), np.nan) if predictions.confidence is None else predictions.confidence
    confidence = np.nan_to_num(confidence, nan=_UNKNOWN_CONFIDENCE)
    rows, columns = overlap.match_at_threshold(_MAX_POOR_BOX_IOU)
    unexplained_weight = np.delete(confidence, rows).sum() + len(ground_truth) - len(columns)
    agreement = (len(rows) + 1) / (len(rows) + 1 + unexplained_weight)
    size = rollout.detection.original_size if rollout.detection else rollout.get_key().image_size
    is_free = np.ones(len(predictions), dtype=bool)
    is_free[rows] = False
    same_label_iou = overlap.same_label_iou

    def build_issue(issue: IssueType, boxes: Boxes, index: int, weight: float, predicted_label: str = "") -> LabelIssue:
        box = boxes.select([index]).to_pixels(size)[0].round(1).tolist()
        return LabelIssue(rollout.id, issue, boxes.labels[index], box, float(weight * agreement), predicted_label)

    for column in np.delete(np.arange(len(ground_truth)), columns).tolist():
        iou = overlap.iou[:, column] * is_free
        is_same_class = same_label_iou[:, column] > 0
        weights = confidence * np.where(
            is_same_class, (iou >= _MIN_POOR_BOX_IOU) * _weigh_poor_box(iou), (iou >= MATCH_IOU_THRESHOLD) * iou
        )
        if not weights.any():
            yield build_issue("no object", ground_truth, column, _UNSEEN_OBJECT_WEIGHT * bool(predictions))
            continue
        row = int(weights.argmax())
        issue: IssueType = "poor box" if is_same_class[row] else "wrong class"
        yield build_issue(issue, ground_truth, column, weights[row], predictions.labels[row])
    for row in np.flatnonzero(is_free & (overlap.iou.max(axis=1, initial=0) < _MAX_MISSING_OBJECT_IOU)).tolist():
        yield build_issue("missing object", predictions, row, confidence[row], predictions.labels[row])


def _weigh_poor_box(iou: FloatArray) -> FloatArray:
    """Return 1 up to the matching threshold, and less as the two boxes approach agreement."""
    return ((_MAX_POOR_BOX_IOU - iou) / (_MAX_POOR_BOX_IOU - MATCH_IOU_THRESHOLD)).clip(0, 1)
