"""Merge the shapes that a labeling tool groups as the parts of one occluded object."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from object_detection_vl.formats.base import Annotation
from object_detection_vl.formats.geometry import compute_bounding_box
from object_detection_vl.formats.issues import Issue


class GroupedShape(NamedTuple):
    """An annotation as unrotated x1, y1, x2, y2, its group or `None`, and whether it was drawn as a box."""

    annotation: Annotation | Issue
    group: Hashable
    is_box: bool


def merge_grouped_shapes(shapes: Sequence[GroupedShape]) -> list[Annotation | Issue]:
    """Return one annotation for the shapes that share a label and a group. Several boxes remain separate objects."""
    keys = [
        (annotation.label, group) if isinstance(annotation, Annotation) and group is not None else index
        for index, (annotation, group, _) in enumerate(shapes)
    ]
    box_counts = Counter(key for key, shape in zip(keys, shapes) if shape.is_box)
    merged: dict[object, Annotation | Issue] = {}
    for index, (group_key, (annotation, _, is_box)) in enumerate(zip(keys, shapes)):
        key = index if is_box and box_counts[group_key] > 1 else group_key
        previous = merged.setdefault(key, annotation)
        if previous is not annotation and isinstance(previous, Annotation) and isinstance(annotation, Annotation):
            corners = [
                corner for box in (previous.coordinates, annotation.coordinates) for corner in (box[:2], box[2:])
            ]
            merged[key] = previous._replace(coordinates=compute_bounding_box(corners))
    return list(merged.values())
