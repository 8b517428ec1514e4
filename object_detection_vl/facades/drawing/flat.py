"""The `flat` style: a presentation drawing in color."""

from PIL import Image

from object_detection_vl.facades.camera import Camera
from object_detection_vl.facades.drawing.drafting import DraftingLayer
from object_detection_vl.facades.drawing.rasterizer import DrawStyle, Rasterizer
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Color, Material, Scene

INK: Color = (24, 24, 26)
PAPER: Color = (255, 255, 255)
SKY_COLORS: list[Color] = [PAPER, (222, 236, 246), (190, 216, 238), (244, 238, 224), (226, 228, 230)]
GROUND_COLORS: list[Color] = [(134, 156, 108), (150, 148, 144), (190, 180, 160), (96, 98, 102)]
PAPER_BACKGROUND_PROBABILITY = 0.55
WATERMARK_PROBABILITY = 0.06


def draw_scene(
    rng: SceneRng, scene: Scene, camera: Camera, clutter: float, *, is_on_sheet: bool = False
) -> Image.Image:
    """Return an RGB image of `scene`. `clutter` scales the annotations, and a drawing on a sheet has no sky."""
    is_on_paper = is_on_sheet or rng.sample_bool(PAPER_BACKGROUND_PROBABILITY)
    rasterizer = Rasterizer(camera, "RGB", PAPER if is_on_paper else rng.choice(SKY_COLORS))
    edge_brightness = rng.choice([0.1, 0.25, 0.45] if is_on_paper else [0.45, 0.62, 0.8])
    edge_width = max(1, round(rasterizer.pixels_per_meter * rng.uniform(0.01, 0.028)))
    is_hatched = rng.sample_bool(0.8)
    hatch_brightness = rng.uniform(0.55, 0.85)
    has_shadows = rng.sample_bool(0.5)
    wall_tint = rng.uniform(0.2, 0.7) if is_on_paper else 0.0
    rasterizer.hatch_scale = rng.uniform(1.0, 1.7)
    rasterizer.has_all_joints = rng.sample_bool(0.5)

    def get_style(material: Material) -> DrawStyle | None:
        edge = material.scale_brightness(edge_brightness).color
        if material.finish == "linework":
            return DrawStyle(material.color, material.color, edge_width)
        if material.finish == "sign":
            return DrawStyle(material.color, edge, edge_width, INK if sum(material.color) > 400 else PAPER)
        if material.finish not in ("paint", "slats", "glass", "cut"):
            red, green, blue = (round(channel + (255 - channel) * wall_tint) for channel in material.color)
            material = Material(material.finish, (red, green, blue))
        if material.finish == "shadow":
            return DrawStyle(material.scale_brightness(0.75).color) if has_shadows else None
        has_hatch = is_hatched or material.finish in ("slats", "infill")
        hatch = material.scale_brightness(hatch_brightness).color if has_hatch else None
        return DrawStyle(material.color, edge, edge_width, hatch)

    if not is_on_paper:
        width, height = rasterizer.image.size
        ground_y = rasterizer.origin[1]
        rasterizer.draw.rectangle((0, ground_y, width, ground_y + height), rng.choice(GROUND_COLORS))
    rasterizer.draw_scene(scene, get_style)
    layer = DraftingLayer(rng, rasterizer, scene, INK, PAPER)
    if is_on_paper:
        layer.draw_ground(edge_width + rng.randint(0, 3))
        layer.draw_annotations(0.7 * min(1.0, clutter))
    return layer.render_image(WATERMARK_PROBABILITY * clutter)
