"""Rasterize a scene in elevation with Pillow. A style chooses only the fills and strokes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from object_detection_vl.facades.annotation import InstanceMask, get_silhouette
from object_detection_vl.facades.camera import Camera
from object_detection_vl.facades.drawing.hatching import HATCH_PATTERNS, iterate_hatch_lines
from object_detection_vl.facades.drawing.lettering import Typeface, render_text
from object_detection_vl.facades.scene import (
    CATEGORIES,
    Color,
    Extrusion,
    Material,
    Point,
    Polygon,
    Scene,
    compute_bounds,
)

OVERSAMPLING = 2
PixelValue = int | Color

MIN_HATCH_PIXELS = 2.5
SIGN_TEXTS = ("CAFE", "No 12", "OFFICE", "EXIT", "TO LET", "HOTEL", "P")


@dataclass(frozen=True, slots=True)
class DrawStyle:
    """How to draw one material. `edge_width` is in oversampled pixels, and `None` omits the edge or the hatching."""

    fill: PixelValue
    edge: PixelValue | None = None
    edge_width: int = 1
    hatch: PixelValue | None = None


class Rasterizer:
    """An image at `oversampling` times the size of an orthographic `camera`, on which to draw in world coordinates.

    Attributes:
        hatch_scale: Factor on the spacing of every hatch pattern.
        hatch_width: The width of hatch lines in oversampled pixels.
        has_all_joints: Whether masonry has all its vertical joints, instead of patches of them.
    """

    hatch_scale = 1.0
    hatch_width = 1
    has_all_joints = False

    def __init__(
        self, camera: Camera, mode: Literal["L", "I", "RGB"], background: PixelValue, oversampling: int = OVERSAMPLING
    ) -> None:
        self.oversampling = oversampling
        self.image = Image.new(mode, (camera.size[0] * oversampling, camera.size[1] * oversampling), background)
        self.draw = ImageDraw.Draw(self.image)
        origin, unit_x = (camera.project_points(np.array([[0.0, 0, 0], [1, 0, 0]])) * oversampling).tolist()
        self.origin: Point = (origin[0], origin[1])
        self.pixels_per_meter: float = unit_x[0] - origin[0]

    def to_pixel(self, x: float, y: float) -> Point:
        """Convert a world point to oversampled pixels."""
        return self.origin[0] + x * self.pixels_per_meter, self.origin[1] - y * self.pixels_per_meter

    def draw_scene(self, scene: Scene, get_style: Callable[[Material], DrawStyle | None]) -> None:
        """Draw every instance except the ground, from back to front. A style of `None` omits a material."""
        get_style = cache(get_style)
        for instance in scene.instances:
            if instance.role == "ground":
                continue
            origin = self.to_pixel(instance.x, instance.y)
            for extrusion in instance.prototype:
                if not extrusion.is_hollow and (style := get_style(extrusion.material)):
                    self.draw_extrusion(extrusion, origin, style)

    def draw_extrusion(self, extrusion: Extrusion, origin: Point, style: DrawStyle) -> None:
        """Draw the front face of `extrusion` with its local origin at the pixel `origin`."""
        if extrusion.material.finish == "linework":
            self.draw.line(self._to_pixels(extrusion.polygon, origin), style.fill, style.edge_width)
        elif _is_rectangle(extrusion.polygon):
            self._draw_rectangle(extrusion, origin, style)
        else:
            points = self._to_pixels(extrusion.polygon, origin)
            if style.edge_width > 1 and len(points) > 4:
                points = _shrink_points(points, style.edge_width / 2)  # Keeps the edge of an arch inside its box.
            self.draw.polygon(points, style.fill)
            if style.hatch is not None:
                self._draw_hatching(extrusion, origin, style.hatch)
            if style.edge is not None:
                self.draw.line([*points, points[0]], style.edge, style.edge_width)

    def downsample_image(self) -> Image.Image:
        """Return the image at the size of the camera."""
        return self.image.reduce(self.oversampling)

    def _to_pixels(self, points: Sequence[Point], origin: Point) -> list[Point]:
        origin_x, origin_y = origin
        scale = self.pixels_per_meter
        return [(origin_x + x * scale, origin_y - y * scale) for x, y in points]

    def _draw_rectangle(self, extrusion: Extrusion, origin: Point, style: DrawStyle) -> None:
        scale = self.pixels_per_meter
        (left, bottom), _, (right, top), _ = extrusion.polygon
        x1 = round(origin[0] + left * scale)
        y1 = round(origin[1] - top * scale)
        x2 = max(x1, round(origin[0] + right * scale) - 1)
        y2 = max(y1, round(origin[1] - bottom * scale) - 1)
        # Pillow draws an edge that is wider than its rectangle outside the rectangle.
        edge_width = min(style.edge_width, (x2 - x1 + 1) // 2, (y2 - y1 + 1) // 2)
        fill = style.fill if edge_width or style.edge is None else style.edge
        self.draw.rectangle((x1, y1, x2, y2), fill, style.edge, edge_width)
        if style.hatch is None:
            return
        if extrusion.material.finish == "sign":
            text = SIGN_TEXTS[int(right * 1000) % len(SIGN_TEXTS)]
            font_size = min(top - bottom, (right - left) * 1.8 / len(text)) * 0.7 * scale
            coverage = render_text(text, max(1, font_size), Typeface())
            self.draw.bitmap(((x1 + x2 - coverage.width) // 2, (y1 + y2 - coverage.height) // 2), coverage, style.hatch)
        elif extrusion.material.finish in HATCH_PATTERNS:
            self._draw_hatching(extrusion, origin, style.hatch)
            self.draw.rectangle((x1, y1, x2, y2), None, style.edge, edge_width)

    def _draw_hatching(self, extrusion: Extrusion, origin: Point, ink: PixelValue) -> None:
        pattern = HATCH_PATTERNS.get(extrusion.material.finish)
        if pattern is None:
            return
        min_pixels = max(MIN_HATCH_PIXELS * self.oversampling, 2.5 * self.hatch_width)
        pattern = pattern._replace(spacing=max(pattern.spacing * self.hatch_scale, min_pixels / self.pixels_per_meter))
        has_all_joints = self.has_all_joints or extrusion.material.finish in ("infill", "stone")
        for points in iterate_hatch_lines(extrusion.polygon, pattern, has_all_joints=has_all_joints):
            self.draw.line(self._to_pixels(points, origin), ink, self.hatch_width)


def draw_instance_mask(scene: Scene, camera: Camera) -> InstanceMask:
    """Return the mask of the labeled objects and the clutter. Nothing else occludes an object in elevation."""
    rasterizer = Rasterizer(camera, "I", 0, oversampling=1)
    for instance_id, instance in enumerate(scene.instances, 1):
        if instance.role in (*CATEGORIES, "clutter"):
            origin = rasterizer.to_pixel(instance.x, instance.y)
            style = DrawStyle(instance_id)
            for extrusion in get_silhouette(instance.prototype):
                rasterizer.draw_extrusion(extrusion, origin, style)
    return np.asarray(rasterizer.image)


def _is_rectangle(polygon: Polygon) -> bool:
    if len(polygon) != 4:
        return False
    return polygon[0][0] == polygon[3][0] and polygon[0][1] == polygon[1][1] and polygon[1][0] == polygon[2][0]


def _shrink_points(points: list[Point], margin: float) -> list[Point]:
    """Scale `points` about their center so that each side of their bounding box moves inward by `margin`."""
    bounds = compute_bounds(tuple(points))
    if min(bounds.width, bounds.height) <= 2 * margin:
        return points
    x_scale = 1 - 2 * margin / bounds.width
    y_scale = 1 - 2 * margin / bounds.height
    left = bounds.left + margin
    bottom = bounds.bottom + margin
    return [(left + (x - bounds.left) * x_scale, bottom + (y - bounds.bottom) * y_scale) for x, y in points]
