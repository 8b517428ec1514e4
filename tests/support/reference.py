"""Random boxes, and the rewards written pair by pair from docs/rewards.md as a reference implementation."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from object_detection_vl import Boxes


def sample_boxes(rng, count, labels=("window",), side_range=(20, 200)):
    sizes = rng.uniform(*side_range, (count, 2))
    origins = rng.uniform(0, 1000 - sizes)
    return Boxes.from_xyxy(np.hstack([origins, origins + sizes]), [str(label) for label in rng.choice(labels, count)])


def jitter_boxes(rng, boxes, relative_std=0.1):
    sizes = np.tile(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2], 2)
    moved = (boxes.xyxy + sizes * rng.normal(0, relative_std, sizes.shape)).clip(0, 1000)
    xyxy = np.hstack([np.minimum(moved[:, :2], moved[:, 2:]), np.maximum(moved[:, :2], moved[:, 2:])])
    return Boxes.from_xyxy(xyxy, boxes.labels)


def compute_reference_iou(a, b):
    intersection = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    return intersection / union if union else 0.0


def compute_reference_pair(reward, prediction, target):
    """Return the score on which a pair is matched, and the score that it contributes."""
    a = prediction["bbox_2d"]
    b = target["bbox_2d"]
    iou = compute_reference_iou(a, b)
    names = [record["label"].replace("_", " ").strip().lower() for record in (prediction, target)]
    same_label = float(names[0] == names[1])
    if reward == "strict":
        return iou + 0.5 * same_label, 0.7 * iou + 0.3 * same_label
    proximity = math.exp(-math.hypot((a[0] + a[2] - b[0] - b[2]) / 2, (a[1] + a[3] - b[1] - b[3]) / 2) / 200)
    if reward == "smooth":
        value = 0.8 * max(iou, 0.1 * proximity) + 0.2 * (1 if same_label else 0.3)
    else:
        value = same_label * (0.949 * min(1, max(0, (iou - 0.475) / 0.5)) + 0.05 * iou + 0.001 * proximity)
    return value, value


def compute_reference_geometry(reward, predictions, ground_truth):
    """Return the geometry reward of two lists of records."""
    shape = (len(predictions), len(ground_truth))
    matching_scores = np.zeros(shape)
    pair_scores = {}
    for row, prediction in enumerate(predictions):
        for column, target in enumerate(ground_truth):
            matching_scores[row, column], pair_scores[row, column] = compute_reference_pair(reward, prediction, target)
    total = sum(pair_scores[pair] for pair in zip(*linear_sum_assignment(matching_scores, maximize=True)))
    return total / {"smooth": max(shape), "strict": min(shape), "soft_f1": sum(shape) / 2}[reward]
