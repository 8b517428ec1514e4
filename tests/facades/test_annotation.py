from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from object_detection_vl.facades import SceneRng
from object_detection_vl.facades.annotation import annotate_scene
from object_detection_vl.facades.camera import create_orthographic_camera
from object_detection_vl.facades.config import DIFFICULTY_CONFIGS
from object_detection_vl.facades.drawing.pipeline import sample_drawing_scene
from object_detection_vl.facades.drawing.rasterizer import OVERSAMPLING, DrawStyle, Rasterizer, draw_instance_mask
from object_detection_vl.facades.scene import Instance, Material, Region, Scene, make_cuboid

MATERIAL = Material("paint", (0, 0, 0))


def compute_labeled_boxes(scene, camera, categories):
    annotation = annotate_scene(scene, camera, draw_instance_mask(scene, camera), categories)
    return [item.box for item in annotation.objects if item.is_labeled]


def compute_drawn_boxes(scene, camera, categories, omitted_roles):
    """Draw each instance in its ID as the styles do, and return the extents of those in `categories` in pixels."""
    rasterizer = Rasterizer(camera, "I", 0)
    for instance_id, instance in enumerate(scene.instances, 1):
        if instance.role not in omitted_roles:
            style = DrawStyle(instance_id, instance_id, 2)
            rasterizer.draw_scene(replace(scene, instances=(instance,)), lambda _, style=style: style)
    extents = ndimage.find_objects(np.asarray(rasterizer.image), len(scene.instances))
    slices = [extent for extent, instance in zip(extents, scene.instances) if extent and instance.role in categories]
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in slices]).reshape(-1, 4) / OVERSAMPLING


# Walls and ornament stay in the scene, so that the test fails if they occlude an opening.
@pytest.mark.parametrize(
    ("categories", "omitted_roles"), [(("window", "door"), ("balcony", "clutter")), (("balcony",), ("clutter",))]
)
def test_labels_are_within_one_pixel_of_drawn_objects(categories, omitted_roles):
    drawn_count = 0
    label_count = 0
    for seed in range(150):
        difficulty = list(DIFFICULTY_CONFIGS.values())[seed % 3]
        scene, camera = sample_drawing_scene(SceneRng(seed), difficulty, 640)
        drawn_boxes = compute_drawn_boxes(scene, camera, categories, omitted_roles)
        labels = compute_labeled_boxes(scene, camera, categories)
        for box in labels:
            assert np.abs(drawn_boxes - box).max(axis=1).min() <= 1, seed
        drawn_count += len(drawn_boxes)
        label_count += len(labels)
    assert label_count > 30
    assert label_count > 0.98 * drawn_count


def label_occluded_window(occluded_fraction):
    window = Instance((make_cuboid(2, 2, 4, 4, MATERIAL, 0),), role="window")
    occluder = Instance((make_cuboid(2, 0, 4, 2 + 2 * occluded_fraction, MATERIAL, 1),), role="clutter")
    scene = Scene((window, occluder), Region(0, 0, 10, 10), (0, 5), ())
    camera = create_orthographic_camera(scene.subject, 320)
    return compute_labeled_boxes(scene, camera, ["window"])


def test_partly_occluded_object_keeps_its_amodal_box():
    assert label_occluded_window(0.6) == [pytest.approx((64, 192, 128, 256))]


def test_mostly_occluded_object_is_not_labeled():
    assert len(label_occluded_window(0.8)) == 0
