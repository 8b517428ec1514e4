"""Turn the boxes of replies into objects: drop repeated and empty boxes, and merge several samples by vote."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from object_detection_vl.core.box_ops import FloatArray, IndexArray, compute_iou, to_box_array
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.scoring.matching import compare_labels

_DUPLICATE_IOU = 0.9
_VOTE_IOU = 0.4
_FULL_VOTE_AGREEMENT = 0.5
_PRIOR_AGREED_BOXES = 5
_THRESHOLD_MARGIN = 0.9


def remove_repeated_boxes(boxes: Boxes) -> Boxes:
    """Return one box for each object: the first of those with the same label and extent, and none without area."""
    boxes = boxes.select(boxes.areas > 0)
    is_repeat = (compute_iou(boxes.xyxy, boxes.xyxy) >= _DUPLICATE_IOU) * compare_labels(boxes.labels, boxes.labels)
    return boxes.select(~np.tril(is_repeat, -1).any(axis=1))


def merge_by_vote(samples: Sequence[Boxes], *, compare_label_text: bool = True) -> Boxes:
    """Return the median box of each object, with the share of `samples` that have it as its confidence.

    The box that overlaps most with those of the other samples starts a cluster, and takes each sample's closest box.
    Unset `compare_label_text` for free-text labels, which differ between samples.
    """
    boxes = Boxes.concatenate(samples)
    bounds = np.cumsum([0, *map(len, samples)])
    sample_ranges = [(start, end) for start, end in pairwise(bounds) if end > start]

    def find_neighbors(index: int) -> FloatArray:
        iou = compute_iou(boxes.xyxy[[index]], boxes.xyxy)[0]
        return iou * (label_codes == label_codes[index]) * (iou >= _VOTE_IOU)

    keys = [normalize_label(label) if compare_label_text else "" for label in boxes.labels]
    label_codes = np.unique(keys, return_inverse=True)[1]
    starts = [start for start, _ in sample_ranges]
    support = [np.maximum.reduceat(find_neighbors(index), starts).sum() for index in range(len(boxes))]
    is_free = np.ones(len(boxes), dtype=bool)
    clusters = {}
    for seed in np.argsort(np.negative(support), kind="stable").tolist():
        if is_free[seed]:
            iou = find_neighbors(seed) * is_free
            closest = [start + iou[start:end].argmax() for start, end in sample_ranges]
            clusters[seed] = [index for index in closest if iou[index] > 0] or [seed]
            is_free[clusters[seed]] = False
    medians = to_box_array([np.median(boxes.xyxy[members], axis=0) for members in clusters.values()])
    sample_indices = np.repeat(np.arange(len(samples)), np.diff(bounds))
    voters = [sample_indices[members] for members in clusters.values()]
    weights = _weigh_samples(voters, np.diff(bounds))
    shares = np.array([weights[indices].sum() / weights.sum() for indices in voters]).clip(max=1)
    return replace(boxes.select(np.array(list(clusters), dtype=np.intp)), xyxy=medians, confidence=shares)


def get_vote_threshold(sample_count: int) -> float:
    """Return the default minimum share: just under a third of the samples, and at least two of three or more."""
    vote_count = max(math.ceil(sample_count / 3), min(2, sample_count - 1))
    return round(_THRESHOLD_MARGIN * vote_count / sample_count, 3)


def _weigh_samples(voters: Sequence[IndexArray], box_counts: IndexArray) -> FloatArray:
    """Return 1 for each sample, and less for one that agrees with the others under half as well as the best does.

    Agreement is a sample's F1 against the objects that have two votes, smoothed so that a few boxes decide nothing.
    """
    agreed = [indices for indices in voters if len(indices) > 1]
    agreed_counts = np.bincount(np.concatenate([np.empty(0, np.intp), *agreed]), minlength=len(box_counts))
    agreement = 2 * (agreed_counts + _PRIOR_AGREED_BOXES) / (box_counts + len(agreed) + 2 * _PRIOR_AGREED_BOXES)
    return np.minimum(1, agreement / agreement.max() / _FULL_VOTE_AGREEMENT)
