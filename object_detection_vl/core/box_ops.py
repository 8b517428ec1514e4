"""Coordinate arithmetic on arrays of shape (N, 4). Unless stated, a row is x1, y1, x2, y2."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from object_detection_vl.errors import InputError

COORDINATE_MAX = 1000.0
"""The coordinate of an image's right and bottom edges inside the package."""

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]
BoolArray = NDArray[np.bool_]
ImageSize = tuple[int, int]
"""Width and height in pixels."""
BoxLayout = Literal["xyxy", "xywh", "cxcywh"]


def to_box_array(boxes: ArrayLike) -> FloatArray:
    """Convert one box, or a possibly empty sequence of boxes, to a float array of shape (N, 4)."""
    return np.asarray(boxes, dtype=np.float64).reshape(-1, 4)


def normalize_coordinates(boxes: ArrayLike, extent: tuple[float, float]) -> FloatArray:
    """Scale `boxes` to 0-1000 from a space whose bottom right corner is `extent`, such as an image's size."""
    return to_box_array(boxes) * (COORDINATE_MAX / np.array([*extent, *extent]))


def denormalize_coordinates(boxes: ArrayLike, extent: tuple[float, float]) -> FloatArray:
    """Scale `boxes` from 0-1000 to a space whose bottom right corner is `extent`."""
    return to_box_array(boxes) * (np.array([*extent, *extent]) / COORDINATE_MAX)


def convert_to_xyxy(boxes: ArrayLike, layout: BoxLayout) -> FloatArray:
    """Convert `boxes` from `layout` to x1, y1, x2, y2 in the same units."""
    array = to_box_array(boxes)
    if layout == "xyxy":
        return array
    origins = array[:, :2]
    sizes = array[:, 2:]
    if layout == "xywh":
        return np.hstack([origins, origins + sizes])
    return np.hstack([origins - sizes / 2, origins + sizes / 2])


def convert_from_xyxy(boxes: ArrayLike, layout: BoxLayout) -> FloatArray:
    """Convert `boxes` from x1, y1, x2, y2 to `layout` in the same units."""
    array = to_box_array(boxes)
    if layout == "xyxy":
        return array
    origins = array[:, :2] if layout == "xywh" else (array[:, :2] + array[:, 2:]) / 2
    return np.hstack([origins, compute_sizes(array)])


def compute_sizes(boxes: FloatArray) -> FloatArray:
    """Return the widths and heights, of shape (N, 2)."""
    return boxes[:, 2:] - boxes[:, :2]


def compute_areas(boxes: FloatArray) -> FloatArray:
    """Return the areas, of shape (N,)."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_intersection_areas(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the intersection area of each of N boxes with each of M boxes, of shape (N, M)."""
    rows = first.T[:, :, None]
    columns = np.ascontiguousarray(second.T)[:, None, :]
    sides = np.minimum(rows[2:], columns[2:])
    sides -= np.maximum(rows[:2], columns[:2])
    np.maximum(sides, 0.0, out=sides)
    return sides[0] * sides[1]


def compute_iou(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the IoU of each of N boxes with each of M boxes, of shape (N, M). It is 0 for boxes without area."""
    intersections = compute_intersection_areas(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return intersections / np.maximum(unions, 1e-300)


def parse_coordinates(values: Any, name: str) -> list[float]:
    """Return `values` as four finite floats, or raise an `InputError` about the field `name`."""
    try:
        numbers = [] if isinstance(values, str) else [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise InputError(f"{name} must be four finite numbers, got {values!r:.200}.")
    return numbers
