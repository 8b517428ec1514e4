"""The axis-aligned bounding box, as x1, y1, x2, y2, of each shape that labeling tools draw."""

import math
from collections.abc import Sequence
from typing import Any

from object_detection_vl.errors import InputError

Corners = tuple[float, float, float, float]


def compute_bounding_box(points: Any, field_name: str = "points") -> Corners:
    """Return the bounds of `points`, a sequence of x, y pairs. Other values raise `InputError`."""
    try:
        xs = [float(x) for x, _ in points]
        ys = [float(y) for _, y in points]
    except (TypeError, ValueError, OverflowError):
        xs, ys = [], []
    if not xs or not all(map(math.isfinite, xs + ys)):
        raise InputError(f"{field_name} must be pairs of finite numbers, got {points!r:.100}.")
    return min(xs), min(ys), max(xs), max(ys)


def compute_polygon_bounds(values: Sequence[Any], field_name: str = "points") -> Corners:
    """Return the bounds of a polygon given as x1, y1, x2, y2, x3, y3, ..."""
    if len(values) % 2:
        raise InputError(f"{field_name} must have an even number of coordinates, got {len(values)}.")
    return compute_bounding_box(list(zip(values[::2], values[1::2])), field_name)


def compute_rotated_bounds(corners: Sequence[float], degrees: float) -> Corners:
    """Return the bounds of a box in pixels after a rotation about its center."""
    x1, y1, x2, y2 = corners
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    width = (x2 - x1) * cos + (y2 - y1) * sin
    height = (x2 - x1) * sin + (y2 - y1) * cos
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


def compute_ellipse_bounds(ellipse: Sequence[float], degrees: float = 0, aspect_ratio: float = 1) -> Corners:
    """Return the bounds of `ellipse`: its center's x and y and its two radii.

    `aspect_ratio` is the length in pixels of one x unit divided by that of one y unit.
    """
    x, y, radius_x, radius_y = ellipse
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin / aspect_ratio)
    half_height = math.hypot(radius_x * sin * aspect_ratio, radius_y * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height
