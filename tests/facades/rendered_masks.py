"""Compare labels with GL instance masks, and print the number of objects checked. `test_photo.py` runs this script."""

import os
from dataclasses import replace

import numpy as np
from scipy import ndimage

from object_detection_vl.facades import CATEGORIES, SceneRng
from object_detection_vl.facades.annotation import annotate_scene, project_instances
from object_detection_vl.facades.config import DIFFICULTY_CONFIGS
from object_detection_vl.facades.photo.framing import sample_photo_scene
from object_detection_vl.facades.photo.meshing import build_scene_mesh
from object_detection_vl.facades.photo.renderer import SceneRenderer
from object_detection_vl.facades.scene import Instance, compute_bounds, make_rectangle

SCENE_COUNT = 36
OVERSAMPLING = 3
"""At the camera's own resolution, a slanted corner or a thin bar may cover no pixel center."""


def render_mask(renderer, scene, camera):
    return renderer.render_instance_mask([renderer.build_id_primitive(build_scene_mesh(scene))], camera)[0]


def convert_slices_to_box(slices):
    rows, columns = slices
    return np.array([columns.start, rows.start, columns.stop, rows.stop])


def isolate_instance(instance):
    """Return `instance` and, for an opening, a wall that occludes everything outside its outline."""
    reveal = instance.prototype[0]
    if not reveal.is_hollow:
        return (instance,)
    left, bottom, right, top = compute_bounds(reveal.polygon)
    outline = make_rectangle(left - 0.9, bottom - 0.9, right + 0.9, top + 0.9)
    wall = reveal._replace(polygon=outline, holes=(reveal.polygon,), is_hollow=False, back=0.0)
    return instance, Instance((wall,), instance.x, instance.y, instance.z)


def check_scene(renderer, seed):
    """Assert that the labels of one scene match its masks, and return the number of objects rendered in isolation."""
    rng = SceneRng(seed)
    difficulty = list(DIFFICULTY_CONFIGS.values())[seed % 3]
    scene, camera = sample_photo_scene(rng, difficulty, ("elevation", "street")[seed % 2], 320)
    fine_camera = replace(camera, size=(camera.size[0] * OVERSAMPLING, camera.size[1] * OVERSAMPLING))
    mask = render_mask(renderer, scene, camera)
    extents = ndimage.find_objects(mask, len(scene.instances))
    isolated_count = 0
    for category in CATEGORIES:
        indices = [
            index for index, instance in enumerate(scene.instances) if instance.role == category and extents[index]
        ]
        boxes = project_instances([scene.instances[index] for index in indices], camera)[0].clip(0, camera.size * 2)
        for index, box in zip(indices, boxes):
            overflow = (convert_slices_to_box(extents[index]) - box) * (-1, -1, 1, 1)
            assert overflow.max() <= 1, f"seed {seed}: instance {index} is visible outside its box"
        for item in annotate_scene(scene, camera, mask, [category]).objects:
            assert np.abs(boxes - item.box).max(axis=1).min() <= 0.5, f"seed {seed}: a label matches no instance"
        unclipped = [
            (index, box) for index, box in zip(indices, boxes) if box.min() > 0 and (box[2:] < camera.size).all()
        ]
        for index, box in rng.sample(unclipped, min(1, len(unclipped))):
            isolated_scene = replace(scene, instances=isolate_instance(scene.instances[index]))
            extent = ndimage.find_objects(render_mask(renderer, isolated_scene, fine_camera))[0]
            error = np.abs(convert_slices_to_box(extent) / OVERSAMPLING - box).max()
            assert error <= 1, f"seed {seed}: instance {index} does not fill its box"
            isolated_count += 1
    return isolated_count


if __name__ == "__main__":
    shared_renderer = SceneRenderer()
    print(sum(check_scene(shared_renderer, seed) for seed in range(SCENE_COUNT)), flush=True)  # noqa: T201
    os._exit(0)
