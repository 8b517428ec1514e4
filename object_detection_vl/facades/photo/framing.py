"""Sample the scene and the camera of a photo. This module does not import OpenGL."""

from itertools import pairwise

from object_detection_vl.facades.building.composition import build_detached_scene, build_terrace_scene
from object_detection_vl.facades.camera import (
    Camera,
    create_orthographic_camera,
    sample_handheld_camera,
    sample_rectified_camera,
)
from object_detection_vl.facades.config import CAMERA_WEIGHTS, DifficultyConfig
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Region, Scene

TERRACE_PROBABILITY = 0.92
CROP_PROBABILITY = 0.28
NEIGHBOR_PROBABILITY = 0.6


def sample_photo_scene(
    rng: SceneRng, difficulty: DifficultyConfig, camera: str, image_size: int
) -> tuple[Scene, Camera]:
    """Return a scene and a camera for the setting `camera`, with a longest side of `image_size` pixels."""
    build_scene = build_terrace_scene if rng.sample_bool(TERRACE_PROBABILITY) else build_detached_scene
    scene = build_scene(rng, difficulty)
    view = _sample_view(rng, scene)
    kind = rng.sample_weighted(CAMERA_WEIGHTS[camera])
    if kind == "orthographic":
        return scene, create_orthographic_camera(view, image_size)
    sample_camera = sample_rectified_camera if kind == "rectified" else sample_handheld_camera
    return scene, sample_camera(rng, view, image_size)


def _sample_view(rng: SceneRng, scene: Scene) -> Region:
    """Return the complete facade, or a crop whose edges are between bays and between storeys."""
    left, _, right, top = scene.subject
    eaves_level = scene.floor_levels[-1]
    if rng.sample_bool(CROP_PROBABILITY) and len(scene.bay_axes) > 3:
        pier_axes = [left, *((first + second) / 2 for first, second in pairwise(scene.bay_axes)), right]
        bay_count = rng.randint(3, len(scene.bay_axes) - 1)
        start = rng.randint(0, len(scene.bay_axes) - bay_count)
        bottom = rng.choice([0, *scene.floor_levels[:-3]])
        return Region(pier_axes[start], bottom, pier_axes[start + bay_count], eaves_level)
    view_top = rng.uniform(eaves_level, top + 0.5)
    if rng.sample_bool(NEIGHBOR_PROBABILITY) and right - left < 24:
        return Region(left - rng.uniform(0, 8), -0.3, right + rng.uniform(0, 8), view_top)
    return Region(left - rng.uniform(-0.3, 1.0), rng.uniform(-0.8, 0.1), right + rng.uniform(-0.3, 1.0), view_top)
