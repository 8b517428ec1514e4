"""Find the ground-truth boxes that repeat an earlier one."""

import numpy as np

from object_detection_vl.core.box_ops import COORDINATE_MAX, BoolArray, compute_areas
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label

_DUPLICATE_IOU = 0.98
_COMPARED_NEIGHBOR_COUNT = 8


def find_repetitions(boxes: Boxes) -> BoolArray:
    """Return a mask of the duplicates. Each box is compared with its nearest neighbors only, so memory is linear."""
    from scipy.spatial import KDTree

    if len(boxes) < 2:
        return np.zeros(len(boxes), dtype=bool)
    label_codes = np.unique(list(map(normalize_label, boxes.labels)), return_inverse=True)[1]
    points, indices = np.unique(np.column_stack([boxes.xyxy, label_codes * COORDINATE_MAX]), axis=0, return_index=True)
    neighbor_ranks = list(range(1, min(len(points), _COMPARED_NEIGHBOR_COUNT) + 1))
    is_duplicate = np.ones(len(boxes), dtype=bool)
    is_duplicate[indices] = False
    xyxy = boxes.xyxy[indices]
    for neighbors in indices[KDTree(points).query(points, neighbor_ranks)[1]].T:
        others = boxes.xyxy[neighbors]
        top_left = np.maximum(xyxy[:, :2], others[:, :2])
        intersections = (np.minimum(xyxy[:, 2:], others[:, 2:]) - top_left).clip(0).prod(axis=1)
        unions = compute_areas(xyxy) + compute_areas(others) - intersections
        is_earlier = (neighbors < indices) & (label_codes[neighbors] == label_codes[indices])
        is_duplicate[indices] |= is_earlier & (intersections > _DUPLICATE_IOU * unions)
    return is_duplicate
