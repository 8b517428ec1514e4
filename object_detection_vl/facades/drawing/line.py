"""The `line` style: a monochrome CAD drawing, with line weights from hairline to heavy."""

from PIL import Image

from object_detection_vl.facades.camera import Camera
from object_detection_vl.facades.drawing.drafting import DraftingLayer
from object_detection_vl.facades.drawing.rasterizer import DrawStyle, Rasterizer
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Color, Material, Scene

INK = 0
PAPER = 255
BLACK_ON_WHITE: tuple[Color, Color] = ((0, 0, 0), (255, 255, 255))
PALETTE_WEIGHTS: dict[tuple[Color, Color], float] = {
    BLACK_ON_WHITE: 14,
    ((60, 60, 60), (255, 255, 255)): 2,
    ((10, 10, 10), (228, 228, 228)): 1,
    ((40, 36, 32), (246, 240, 224)): 1.2,
    ((24, 44, 112), (250, 250, 252)): 0.7,
    ((236, 242, 252), (28, 62, 128)): 0.3,
}
"""Pairs of ink and paper colors."""
LINE_WIDTH_WEIGHTS = {1: 2.0, 2: 3.5, 3: 2.0, 4: 1.2, 6: 1.0, 9: 0.8}
"""Outline widths in 1280ths of the longest side."""
MAX_LINE_METERS = 0.1
MIN_SCHEMATIC_LINE_METERS = 0.055
"""A drawing with heavier lines omits hatching and thin linework, which would merge."""
GLASS_LEVEL_WEIGHTS = {PAPER: 7, 225: 1.5, 170: 0.7, 70: 0.5}
WATERMARK_PROBABILITY = 0.1


def draw_scene(
    rng: SceneRng, scene: Scene, camera: Camera, clutter: float, *, is_on_sheet: bool = False
) -> Image.Image:
    """Return an RGB image of `scene`. `clutter` scales the annotations, and a drawing on a sheet is black on white."""
    rasterizer = Rasterizer(camera, "L", PAPER)
    nominal_width = rng.sample_weighted(LINE_WIDTH_WEIGHTS) * max(1, max(rasterizer.image.size) / 1280)
    outline_width = max(1, int(min(nominal_width, MAX_LINE_METERS * rasterizer.pixels_per_meter)))
    is_schematic = outline_width > max(2, MIN_SCHEMATIC_LINE_METERS * rasterizer.pixels_per_meter)
    detail_width = max(1, round(outline_width * rng.choice([0.5, 0.7, 1])))
    outline_level = rng.choice([INK, INK, INK, INK, 110])
    is_hatched = rng.sample_bool(0.15 if is_schematic else 0.85)
    hatch_level = rng.choice([INK, 60, 110, 160])
    glass_level = rng.sample_weighted(GLASS_LEVEL_WEIGHTS)
    cut_level = rng.choice([INK, 150, 200, PAPER])
    tone_strength = rng.uniform(0.15, 0.5) if rng.sample_bool(0.2) else 0.0
    has_shadows = rng.sample_bool(0.15)
    rasterizer.hatch_scale = rng.uniform(0.75, 1.5)
    rasterizer.hatch_width = max(1, round(outline_width * rng.uniform(0.3, 0.7)))
    rasterizer.has_all_joints = rng.sample_bool(0.7)

    def get_style(material: Material) -> DrawStyle | None:
        fill = round(PAPER - tone_strength * (PAPER - sum(material.color) / 3))
        match material.finish:
            case "shadow":
                return DrawStyle(fill * 2 // 3) if has_shadows else None
            case "linework":
                return None if is_schematic else DrawStyle(INK, INK, max(1, detail_width * 2 // 3))
            case "glass":
                return DrawStyle(glass_level, INK, detail_width)
            case "cut":
                return DrawStyle(cut_level, INK, outline_width)
            case "sign" | "slats" | "infill":
                return DrawStyle(fill, INK, detail_width, INK)
            case "paint":
                return DrawStyle(fill, INK, detail_width)
        return DrawStyle(fill, outline_level, outline_width, hatch_level if is_hatched else None)

    rasterizer.draw_scene(scene, get_style)
    layer = DraftingLayer(rng, rasterizer, scene, INK, PAPER)
    layer.draw_ground(outline_width + rng.randint(0, 4))
    layer.draw_annotations(min(1.0, clutter * 1.25) * (0.35 if is_schematic else 1))
    image = layer.render_image(WATERMARK_PROBABILITY * clutter)
    ink, paper = BLACK_ON_WHITE if is_on_sheet else rng.sample_weighted(PALETTE_WEIGHTS)
    image.putpalette([start + (end - start) * level // PAPER for level in range(256) for start, end in zip(ink, paper)])
    return image.convert("RGB")
