"""Hatch patterns, as polylines in meters."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from object_detection_vl.facades.scene import Finish, Point, Polygon, compute_bounds


class HatchPattern(NamedTuple):
    """Parallel lines `spacing` apart. A nonzero `joint_ratio` adds staggered joints that many spacings apart."""

    spacing: float
    joint_ratio: float = 0.0
    is_vertical: bool = False


HATCH_PATTERNS: dict[Finish, HatchPattern] = {
    "brick": HatchPattern(0.1, 2.8),
    "infill": HatchPattern(0.13, 2.4),
    "stone": HatchPattern(0.34, 2.0),
    "shingles": HatchPattern(0.17, 1.3),
    "tiles": HatchPattern(0.28, 1.0),
    "rustic": HatchPattern(0.45),
    "siding": HatchPattern(0.18),
    "slats": HatchPattern(0.09),
    "boards": HatchPattern(0.2, is_vertical=True),
}
_PATCH_INTERVAL = 5


def iterate_hatch_lines(polygon: Polygon, pattern: HatchPattern, *, has_all_joints: bool) -> Iterator[list[Point]]:
    """Yield one polyline for each course inside `polygon`. Without `has_all_joints`, joints appear only in patches."""
    spacing = pattern.spacing
    if pattern.is_vertical:
        transposed = tuple((y, x) for x, y in polygon)
        for line in iterate_hatch_lines(transposed, HatchPattern(spacing), has_all_joints=False):
            yield [(x, y) for y, x in line]
        return
    _, bottom, _, top = compute_bounds(polygon)
    edges = list(pairwise((*polygon, polygon[0])))
    joint_spacing = spacing * pattern.joint_ratio
    for row in range(1, int((top - bottom) / spacing + 0.7)):
        y = bottom + row * spacing
        xs = [x1 + (x2 - x1) * (y - y1) / (y2 - y1) for (x1, y1), (x2, y2) in edges if (y1 < y) != (y2 < y)]
        start = min(xs)
        end = max(xs)
        points = [(start, y)]
        if joint_spacing:
            # The polyline descends and returns at each joint, so that a course costs one drawing call.
            offset = row % 2 / 2
            for column in range(math.ceil(start / joint_spacing - offset), math.ceil(end / joint_spacing - offset)):
                if has_all_joints or (row // 4 * 3 + column // 4) % _PATCH_INTERVAL == 0:
                    x = (column + offset) * joint_spacing
                    points += ((x, y), (x, y - spacing), (x, y))
        yield [*points, (end, y)]
