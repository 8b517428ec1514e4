"""Generate one photo: sample the scene and the lighting, render, post-process and label."""

import math
from collections.abc import Collection

import numpy as np
from PIL import Image

from object_detection_vl.facades.annotation import InstanceMask, SceneAnnotation, annotate_scene
from object_detection_vl.facades.camera import Camera
from object_detection_vl.facades.config import DifficultyConfig, Feature, GeneratorConfig
from object_detection_vl.facades.photo.framing import sample_photo_scene
from object_detection_vl.facades.photo.meshing import build_scene_mesh
from object_detection_vl.facades.photo.postprocessing import (
    apply_camera_effects,
    compute_ambient_occlusion,
    sample_dirt_map,
)
from object_detection_vl.facades.photo.renderer import Lighting, SceneRenderer
from object_detection_vl.facades.photo.uv_mapping import sample_surfaces
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Region, Scene

SUNNY_PROBABILITY = 0.4
SUN_AZIMUTH = (-1.2, 1.2)
"""In radians from the normal of the facade."""
SUN_ALTITUDE = (0.35, 1.05)
"""In radians."""


def generate_photo(
    renderer: SceneRenderer, rng: SceneRng, difficulty: DifficultyConfig, config: GeneratorConfig
) -> tuple[Image.Image, SceneAnnotation]:
    """Return an RGB image in the `photo` style and its annotation."""
    scene, camera = sample_photo_scene(rng, difficulty, config.camera, config.image_size)
    image, mask = render_scene(renderer, rng, scene, camera, config.disabled_features)
    return image, annotate_scene(scene, camera, mask, config.annotated_categories)


def render_scene(
    renderer: SceneRenderer, rng: SceneRng, scene: Scene, camera: Camera, disabled_features: Collection[Feature] = ()
) -> tuple[Image.Image, InstanceMask]:
    """Return a post-processed RGB image of `scene` under random lighting, and its instance mask."""
    mesh = build_scene_mesh(scene)
    surfaces = sample_surfaces(rng.spawn_numpy_rng(), scene, mesh, disabled_features)
    primitives = [renderer.build_textured_primitive(mesh, surface) for surface in surfaces]
    lighting = _sample_lighting(rng, scene.subject)
    colors = renderer.render_color(primitives, camera, lighting)
    mask, depth = renderer.render_instance_mask([renderer.build_id_primitive(mesh)], camera)
    pixels_per_meter = np.ptp(camera.project_points(lighting.shadow_center + np.array([[0, 0, 0], [0, 1, 0]]))[:, 1])
    is_building = np.array([False, *(instance.role not in ("clutter", "ground") for instance in scene.instances)])
    occlusion = compute_ambient_occlusion(rng, depth, is_building[mask], pixels_per_meter)
    return apply_camera_effects(rng, colors, occlusion * sample_dirt_map(rng, camera.size)), mask


def _sample_lighting(rng: SceneRng, subject: Region) -> Lighting:
    azimuth = rng.sample_float(SUN_AZIMUTH)
    altitude = rng.sample_float(SUN_ALTITUDE)
    if rng.sample_bool(SUNNY_PROBABILITY):
        sun_color = np.array([1.0, 0.93, 0.8]) * rng.uniform(1.8, 3.2)
        ambient_color = np.array([0.9, 0.96, 1.08]) * rng.uniform(0.25, 0.5)
        sky_color = np.array([0.55, 0.7, 0.92]) ** rng.uniform(0.4, 1.2)
    else:
        azimuth /= 3
        altitude = rng.uniform(0.7, 1.0)
        sun_color = np.full(3, rng.uniform(0.3, 1.2))
        ambient_color = np.full(3, rng.uniform(0.5, 0.75))
        sky_color = np.array([0.96, 0.98, 1.0]) * rng.uniform(0.8, 1)
    direction = np.array(
        [math.sin(azimuth) * math.cos(altitude), math.sin(altitude), math.cos(azimuth) * math.cos(altitude)]
    )
    shadow_center = np.array([subject.center_x, subject.top / 2, 0])
    shadow_radius = math.hypot(subject.width, subject.height) * 0.55 + 7
    return Lighting(direction, sun_color, ambient_color, sky_color, shadow_center, shadow_radius)
