"""Ground truth: boxes from the projected geometry, filtered by their visibility in an instance mask."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from object_detection_vl.core.box_ops import FloatArray, compute_sizes
from object_detection_vl.facades.camera import Camera
from object_detection_vl.facades.scene import Attributes, Category, Instance, Prototype, Region, Scene, compute_bounds

MIN_VISIBLE_FRACTION = 0.3
MIN_PIXELS = 4
"""An object whose box has a shorter side, in pixels, is not labeled."""

InstanceMask = NDArray[np.integer]
"""Shape (height, width): 1 + the index in `Scene.instances` of what each pixel shows, or 0 for the background."""


class ProjectedObject(NamedTuple):
    """A window, door or balcony of which the image shows at least one pixel.

    Attributes:
        box: The amodal box in pixels, clipped to the image.
        bounds: The extent on the facade in meters.
        visible_fraction: The visible pixels divided by those that it would cover without occlusion or clipping.
        is_clipped: Whether it extends beyond the image.
        is_labeled: Whether it is large and visible enough to be ground truth.
    """

    category: Category
    box: tuple[float, float, float, float]
    bounds: Region
    attributes: Attributes
    visible_fraction: float
    is_clipped: bool
    is_labeled: bool


class SceneAnnotation(NamedTuple):
    """The objects in an image, by row from the top and then from the left.

    Attributes:
        storey_count: The number of storeys, or `None` unless a viewer can assign every object to one: the image shows
            one building, from its ground floor to its eaves, with no basement and no hidden object.
    """

    objects: tuple[ProjectedObject, ...]
    storey_count: int | None = None


def annotate_scene(scene: Scene, camera: Camera, mask: InstanceMask, categories: Sequence[str]) -> SceneAnnotation:
    """Return the annotation of the objects of `categories` that are visible in `mask`."""
    pixel_counts = np.bincount(mask.ravel(), minlength=len(scene.instances) + 1)[1:]
    indices = [index for index, instance in enumerate(scene.instances) if instance.role in categories]
    instances = [scene.instances[index] for index in indices]
    unclipped_boxes, areas = project_instances(instances, camera)
    boxes = unclipped_boxes.clip(0, [*camera.size, *camera.size])
    visible_fractions = pixel_counts[indices] / np.maximum(areas, 1e-9)
    is_clipped = (boxes != unclipped_boxes).any(axis=1)
    is_labeled = (compute_sizes(boxes).min(axis=1) >= MIN_PIXELS) & (visible_fractions >= MIN_VISIBLE_FRACTION)
    objects = [
        ProjectedObject(
            category=cast(Category, instance.role),
            box=tuple(boxes[index].tolist()),
            bounds=_compute_facade_bounds(instance),
            attributes=instance.attributes,
            visible_fraction=float(visible_fractions[index]),
            is_clipped=bool(is_clipped[index]),
            is_labeled=bool(is_labeled[index]),
        )
        for index, instance in enumerate(instances)
    ]
    visible_objects = [item for item in objects if item.visible_fraction > 0]
    visible_objects.sort(key=lambda item: (-round(item.bounds.bottom), item.box[0]))
    return SceneAnnotation(tuple(visible_objects), _count_visible_storeys(scene, camera, objects))


def _compute_facade_bounds(instance: Instance) -> Region:
    points = tuple(point for extrusion in get_silhouette(instance.prototype) for point in extrusion.polygon)
    left, bottom, right, top = compute_bounds(points)
    return Region(left + instance.x, bottom + instance.y, right + instance.x, top + instance.y)


def _count_visible_storeys(scene: Scene, camera: Camera, objects: Sequence[ProjectedObject]) -> int | None:
    subject = scene.subject
    for item in objects:
        if not subject.left <= item.bounds.center_x <= subject.right:
            if item.visible_fraction > 0:
                return None
        elif item.attributes.storey_index == -1 or (item.attributes.storey_index is not None and not item.is_labeled):
            return None
    pixels = camera.project_points(np.array([(subject.center_x, scene.floor_levels[index], 0) for index in (0, -1)]))
    return len(scene.floor_levels) - 1 if ((pixels >= 0) & (pixels <= camera.size)).all() else None


def get_silhouette(prototype: Prototype) -> Prototype:
    """Return the extrusions that bound an object. An opening is visible only through its reveal."""
    return prototype[:1] if prototype[0].is_hollow else prototype


def project_instances(instances: Sequence[Instance], camera: Camera) -> tuple[FloatArray, FloatArray]:
    """Return the unclipped boxes, of shape (N, 4), and the unoccluded areas, of shape (N,), both in pixels."""
    if not instances:
        return np.empty((0, 4)), np.empty(0)
    points: list[tuple[float, float, float]] = []
    ring_offsets: list[int] = []
    is_front_ring = []
    instance_offsets = []
    first_ring_indices = []
    for instance in instances:
        instance_offsets.append(len(points))
        first_ring_indices.append(len(ring_offsets))
        for extrusion in get_silhouette(instance.prototype):
            ring = (*extrusion.polygon, extrusion.polygon[0])
            has_back_ring = extrusion.back < extrusion.front and not extrusion.is_hollow
            depths = (extrusion.front, extrusion.back) if has_back_ring else (extrusion.front,)
            for depth in depths:
                ring_offsets.append(len(points))
                is_front_ring.append(depth == extrusion.front)
                points += [(x + instance.x, y + instance.y, depth + instance.z) for x, y in ring]
    pixels = camera.project_points(np.array(points))
    boxes = np.hstack([np.minimum.reduceat(pixels, instance_offsets), np.maximum.reduceat(pixels, instance_offsets)])
    shoelace_terms = np.append(pixels[:-1, 0] * pixels[1:, 1] - pixels[1:, 0] * pixels[:-1, 1], 0)
    shoelace_terms[np.array(ring_offsets) - 1] = 0  # No edge joins one ring to the next.
    ring_areas = np.abs(np.add.reduceat(shoelace_terms, ring_offsets)) / 2
    return boxes, np.add.reduceat(np.where(is_front_ring, ring_areas, 0), first_ring_indices)
