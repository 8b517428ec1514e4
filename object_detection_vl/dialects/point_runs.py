"""Turn consecutive x, y pairs into boxes: two opposite corners each, or the bounds of one polygon."""

from collections.abc import Sequence

from object_detection_vl.dialects.scan_result import ScannedBox
from object_detection_vl.dialects.tokens import find_number_spans


def convert_points_to_boxes(text: str, points: Sequence[ScannedBox], *, is_one_value: bool) -> list[ScannedBox]:
    """Return the boxes of `points`, which have two coordinates each and are adjacent in `text`.

    A path around a polygon reverses direction, so its vertices do not all pair into top left and bottom right corners.
    `is_one_value` says that they are the value of one box key, where a point without a partner is a vertex too.
    """
    boxes = [_join_corners(first, second) for first, second in zip(points[::2], points[1::2])]
    are_corners = all(x1 <= x2 and y1 <= y2 for x1, y1, x2, y2 in (box.coordinates for box in boxes))
    has_unpaired_vertex = is_one_value and len(points) % 2 == 1
    if len(points) <= 2 or (are_corners and not has_unpaired_vertex):
        return boxes
    return [_compute_polygon_bounds(text, points)]


def _join_corners(first: ScannedBox, second: ScannedBox) -> ScannedBox:
    span = (first.span[0], second.span[1])
    return ScannedBox(first.coordinates + second.coordinates, None, span, first.value_spans + second.value_spans)


def _compute_polygon_bounds(text: str, points: Sequence[ScannedBox]) -> ScannedBox:
    values = [value for point in points for value in point.coordinates]
    indices = [select(range(axis, len(values), 2), key=values.__getitem__) for select in (min, max) for axis in (0, 1)]
    spans = find_number_spans(text, (span for point in points for span in point.value_spans))
    value_spans = tuple(spans[index] for index in indices) if len(spans) == len(values) else ()
    return ScannedBox([values[index] for index in indices], None, (points[0].span[0], points[-1].span[1]), value_spans)
