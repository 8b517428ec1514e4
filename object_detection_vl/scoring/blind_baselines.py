"""Predictions made without the image. A sound reward gives them almost 0."""

import math

import numpy as np

from object_detection_vl.core.box_ops import COORDINATE_MAX, FloatArray, compute_sizes, convert_to_xyxy
from object_detection_vl.core.boxes import Boxes

_TINY_BOX_SIDE = 2.0


def build_blind_predictions(ground_truth: Boxes, other_ground_truth: Boxes) -> dict[str, Boxes]:
    """Return the predictions of each blind strategy for a non-empty `ground_truth`.

    The strategies are given the true count, labels and median size, so their rewards are upper bounds.
    `other_ground_truth` belongs to another image.
    """
    box_count = len(ground_truth)
    column_count = math.ceil(math.sqrt(box_count))
    row_count = math.ceil(box_count / column_count)
    cell_size = COORDINATE_MAX / np.array([column_count, row_count])
    rows, columns = np.divmod(np.arange(box_count), column_count)
    centers = (np.column_stack([columns, rows]) + 0.5) * cell_size

    def build_grid(box_size: FloatArray) -> Boxes:
        xyxy = convert_to_xyxy(np.hstack([centers, np.broadcast_to(box_size, centers.shape)]), "cxcywh")
        return Boxes.from_xyxy(xyxy.clip(0, COORDINATE_MAX), ground_truth.labels)

    corner_boxes = [[0, 0, _TINY_BOX_SIDE, _TINY_BOX_SIDE]] * box_count
    return {
        "an empty list": Boxes(),
        "tiny boxes in a corner": Boxes.from_xyxy(corner_boxes, ground_truth.labels),
        "a grid of tiny boxes": build_grid(np.full(2, _TINY_BOX_SIDE)),
        "the whole image": Boxes.from_xyxy([0, 0, COORDINATE_MAX, COORDINATE_MAX], ground_truth.labels[:1]),
        "a grid of tiles": build_grid(cell_size),
        "a grid of median boxes": build_grid(np.median(compute_sizes(ground_truth.xyxy), axis=0)),
        "another image's boxes": other_ground_truth,
        "correct boxes, wrong label": Boxes.from_xyxy(ground_truth.xyxy, ["something else"] * box_count),
    }
