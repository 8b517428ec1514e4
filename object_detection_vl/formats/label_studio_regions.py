"""Parse the regions of a Label Studio task: rectangles, polygons and ellipses in percentages of the image."""

import math
from typing import Any

from object_detection_vl.core.box_ops import parse_coordinates
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import Annotation, parse_label
from object_detection_vl.formats.geometry import Corners, compute_bounding_box, compute_ellipse_bounds
from object_detection_vl.formats.values import parse_number

Region = dict[str, Any]
"""A result and its `value`, merged into one record."""

_IGNORE_META = {"text": ["ignore region"]}
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_GEOMETRY_KEYS = ("x", "y", "width", "height", "points", "radiusX", "radiusY")
_SHAPE_KEYS = frozenset({"points", "height", "radiusX", "rle"})


def merge_results(results: list[dict[str, Any]]) -> list[Region]:
    """Return the shapes of a JSON annotation, in which a shape and its label may be two results with one ID."""
    regions: dict[object, Region] = {}
    for index, result in enumerate(results):
        regions.setdefault(result.get("id", index), {}).update(result, **result.get("value", {}))
    return [region for region in regions.values() if region.keys() & _SHAPE_KEYS]


def merge_minimal_results(task: dict[str, Any]) -> list[Region]:
    """Return the shapes of a JSON-MIN task, in which a shape and its label may be two records with one geometry."""
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [item for items in lists for item in items if isinstance(item, dict) and item.keys() & _SHAPE_KEYS]
    geometries = [repr([region.get(key) for key in _GEOMETRY_KEYS]) for region in regions]
    labeled = {geometry for geometry, region in zip(geometries, regions) if _get_labels(region)}
    return [region for geometry, region in zip(geometries, regions) if _get_labels(region) or geometry not in labeled]


def parse_region(location: str, region: Region) -> Annotation:
    """Return the bounding box of `region`, on 0-100."""
    if "rle" in region:
        raise InputError("a brush region has no box. Redraw it as a rectangle or a polygon.")
    labels = _get_labels(region)
    if not isinstance(labels, list) or len(labels) != 1:
        raise InputError(f"a region needs exactly one label, got {labels!r:.100}.")
    if "points" in region:
        corners = compute_bounding_box(region["points"])
    elif "radiusX" in region:
        corners = compute_ellipse_bounds(_read_numbers(region, "x", "y", "radiusX", "radiusY"), *_read_rotation(region))
    else:
        corners = _compute_rectangle_bounds(region)
    return Annotation(location, parse_label(labels[0], "the label"), corners, region.get("meta") == _IGNORE_META)


def _get_labels(region: Region) -> Any:
    return next((region[key] for key in _LABEL_KEYS if region.get(key)), [])


def _read_numbers(region: Region, *keys: str) -> list[float]:
    return parse_coordinates([region.get(key) for key in keys], ", ".join(keys))


def _read_rotation(region: Region) -> tuple[float, float]:
    """Return the clockwise degrees, which apply in pixels and not in percentages, and the image's aspect ratio."""
    degrees = parse_number(region.get("rotation") or 0, "rotation")
    if not degrees:
        return 0, 1
    if not (region.get("original_width") and region.get("original_height")):
        raise InputError("a rotated region needs original_width and original_height.")
    return degrees, region["original_width"] / region["original_height"]


def _compute_rectangle_bounds(region: Region) -> Corners:
    """Return the bounds of a rectangle that is rotated about its top left corner."""
    x, y, width, height = _read_numbers(region, "x", "y", "width", "height")
    degrees, aspect_ratio = _read_rotation(region)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    return compute_bounding_box(
        [
            (x + dx * cos - dy * sin / aspect_ratio, y + dx * sin * aspect_ratio + dy * cos)
            for dx in (0, width)
            for dy in (0, height)
        ]
    )
