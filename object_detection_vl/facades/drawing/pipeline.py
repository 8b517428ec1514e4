"""Generate one drawing: sample the scene and its margins, draw, degrade and label."""

from PIL import Image

from object_detection_vl.facades.annotation import SceneAnnotation, annotate_scene
from object_detection_vl.facades.building.composition import build_detached_scene
from object_detection_vl.facades.camera import Camera, create_orthographic_camera
from object_detection_vl.facades.config import DifficultyConfig, GeneratorConfig, Style
from object_detection_vl.facades.degradation import apply_scan_artifacts, apply_upscaling
from object_detection_vl.facades.drawing import flat, line
from object_detection_vl.facades.drawing.drafting import MIN_ANNOTATED_SIZE
from object_detection_vl.facades.drawing.rasterizer import draw_instance_mask
from object_detection_vl.facades.houses.composition import build_house_scene
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Region, Scene

SCAN_PROBABILITY = 0.15
UPSCALING_PROBABILITY = 0.45
MIN_UPSCALED_PIXELS_PER_METER = 17
"""A drawing is never reduced below this resolution, so that its windows stay legible."""
TIGHT_CROP_PROBABILITY = 0.3
MARGIN_FRACTION = (0.03, 0.2)
TIGHT_MARGIN_FRACTION = (-0.04, 0.04)
SMALL_IMAGE_MARGIN_FRACTION = (0.02, 0.1)
TITLE_MARGIN_FRACTION = (0.06, 0.26)


def generate_drawing(
    rng: SceneRng, difficulty: DifficultyConfig, style: Style, config: GeneratorConfig
) -> tuple[Image.Image, SceneAnnotation]:
    """Return an RGB image in the `line` or `flat` style and its annotation."""
    is_on_sheet = config.elevations_per_sheet > 1
    scene, camera = sample_drawing_scene(rng, difficulty, config.image_size, is_on_sheet=is_on_sheet)
    draw_scene = line.draw_scene if style == "line" else flat.draw_scene
    image = draw_scene(rng, scene, camera, difficulty.clutter, is_on_sheet=is_on_sheet)
    if not is_on_sheet:
        image = _degrade_image(rng, image, camera, difficulty.clutter)
    return image, annotate_scene(scene, camera, draw_instance_mask(scene, camera), config.annotated_categories)


def sample_drawing_scene(
    rng: SceneRng, difficulty: DifficultyConfig, image_size: int, *, is_on_sheet: bool = False
) -> tuple[Scene, Camera]:
    """Return a scene and an orthographic camera whose image has a longest side of `image_size` pixels."""
    build_scene = build_house_scene if rng.sample_bool(difficulty.house_probability) else build_detached_scene
    scene = build_scene(rng, difficulty)
    subject = scene.subject
    size = max(subject.width, subject.height)
    side_range = MARGIN_FRACTION
    bottom_range = TITLE_MARGIN_FRACTION
    if image_size < MIN_ANNOTATED_SIZE or not difficulty.clutter:
        side_range = bottom_range = SMALL_IMAGE_MARGIN_FRACTION
    elif not is_on_sheet and rng.sample_bool(TIGHT_CROP_PROBABILITY):
        side_range = TIGHT_MARGIN_FRACTION
    view = Region(
        subject.left - size * rng.sample_float(side_range),
        -size * rng.sample_float(bottom_range),
        subject.right + size * rng.sample_float(side_range),
        subject.top + size * rng.sample_float(side_range) / 2,
    )
    return scene, create_orthographic_camera(view, image_size)


def _degrade_image(rng: SceneRng, image: Image.Image, camera: Camera, clutter: float) -> Image.Image:
    pixels_per_meter = camera.projection[0, 0] * image.width / 2
    min_scale = MIN_UPSCALED_PIXELS_PER_METER / pixels_per_meter
    if rng.sample_bool(UPSCALING_PROBABILITY * clutter) and min_scale < 0.8:
        return apply_upscaling(rng, image, rng.uniform(max(0.3, min_scale), 0.8))
    if rng.sample_bool(SCAN_PROBABILITY * clutter):
        return apply_scan_artifacts(rng, image)
    return image
