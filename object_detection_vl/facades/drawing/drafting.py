"""Everything on a drawing that is not the building: dimensions, grids, levels, notes, tags, titles and watermarks."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from PIL import Image, ImageDraw

from object_detection_vl.facades.drawing.lettering import Typeface, render_text
from object_detection_vl.facades.drawing.rasterizer import PixelValue, Rasterizer
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Point, Scene, compute_bounds, make_disc

MIN_ANNOTATED_SIZE = 256
"""An image with a shorter longest side, in pixels, has no text or symbols, because they would be illegible."""
NOTES = (
    "Finish to match|existing",
    "Movement joint",
    "See detail 4",
    "Existing wall|to remain",
    "Steel lintel|over opening",
    "Asphalt shingles|on 15 mm sheathing",
    "Painted render",
    "Timber cladding|stained finish",
    "Aluminium gutter|and downpipe",
    "Facing brickwork|in stretcher bond|with flush joints",
    "Standing seam|metal roof",
    "Lap siding|typ.",
    "Lead flashing",
    "Double glazed units|to schedule",
    "Concrete plinth|with damp proof|course",
    "Finished grade",
    "Fascia board|25 x 200",
)
"""A vertical bar separates the lines of a note."""
VIEW_NAMES = ("North", "South", "East", "West", "Front", "Rear", "Left", "Right", "Side", "Proposed", "Existing")
WATERMARKS = ("PRELIMINARY", "NOT FOR CONSTRUCTION", "DRAFT", "sample plans", "COPY")

Alignment = Literal["left", "center", "right"]
_ALIGNMENT_FRACTIONS: dict[Alignment, float] = {"left": 0.0, "center": 0.5, "right": 1.0}


class _Text(NamedTuple):
    coverage: Image.Image
    origin: tuple[int, int]


class DraftingLayer:
    """Draws annotations in `ink` over the scene in `rasterizer`. Coordinates are in oversampled pixels."""

    def __init__(self, rng: SceneRng, rasterizer: Rasterizer, scene: Scene, ink: PixelValue, paper: PixelValue) -> None:
        self._rng = rng
        self._rasterizer = rasterizer
        self._scene = scene
        self._ink = ink
        self._paper = paper
        self._unit = max(rasterizer.image.size) / 128 * rng.uniform(0.85, 1.35)
        self._line_width = max(1, round(self._unit / 11 * rng.choice([1, 2, 2, 3])))
        self._left, self._top = rasterizer.to_pixel(scene.subject.left, scene.subject.top)
        self._right, self._ground = rasterizer.to_pixel(scene.subject.right, 0)
        self._free_y = self._ground + 2 * self._unit
        self._typeface = Typeface(rng.sample_bool(0.4), rng.sample_bool(0.12), rng.uniform(0.8, 1.25))
        self._is_uppercase = rng.sample_bool(0.6)
        self._texts: list[_Text] = []

    def draw_ground(self, line_width: int) -> None:
        """Draw the ground line, sometimes with earth hatching or a dashed grade below it."""
        rng = self._rng
        unit = self._unit
        left = self._left - rng.uniform(2, 20) * unit
        right = self._right + rng.uniform(2, 20) * unit
        self._rasterizer.draw.rectangle((left, self._ground, right, self._ground + line_width - 1), self._ink)
        if rng.sample_bool(0.2):
            for x in range(int(left + unit), int(right), max(4, int(unit * 1.2))):
                self._draw_line((x, self._ground), (x - unit, self._ground + unit))
        elif rng.sample_bool(0.15):
            self._draw_dashed_line(
                (left, self._ground + rng.uniform(0, 3) * unit), (right, self._ground + rng.uniform(0, 3) * unit)
            )

    def draw_annotations(self, density: float) -> None:
        """Draw each kind of annotation with its probability times `density`."""
        if max(self._rasterizer.image.size) < MIN_ANNOTATED_SIZE * self._rasterizer.oversampling:
            return
        for probability, draw_annotation in (
            (0.45, self._draw_horizontal_dimensions),
            (0.25, self._draw_grid),
            (0.35, self._draw_vertical_dimensions),
            (0.35, self._draw_levels),
            (0.45, self._draw_notes),
            (0.2, self._draw_window_tags),
            (0.85, self._draw_title),
            (0.12, self._draw_title_block),
        ):
            if self._rng.sample_bool(probability * density):
                draw_annotation()

    def render_image(self, watermark_probability: float) -> Image.Image:
        """Return the downsampled drawing with its text, and possibly a translucent watermark."""
        image = self._rasterizer.downsample_image()
        draw = ImageDraw.Draw(image)
        for coverage, origin in self._texts:
            draw.bitmap(origin, coverage, self._ink)
        rng = self._rng
        if rng.sample_bool(watermark_probability):
            coverage = render_text(
                rng.choice(WATERMARKS), image.width * rng.uniform(0.06, 0.13), Typeface(is_bold=True)
            )
            opacity = rng.uniform(0.08, 0.25)
            coverage = coverage.point(lambda level: level * opacity).rotate(rng.choice([0, 25]), expand=True)
            origin = (
                (image.width - coverage.width) // 2,
                round((image.height - coverage.height) * rng.uniform(0.2, 0.8)),
            )
            draw.bitmap(origin, coverage, self._ink)
        return image

    def _draw_horizontal_dimensions(self) -> None:
        """Draw up to three chains below the building: between its openings, between its axes, and overall."""
        subject = self._scene.subject
        opening_axes = sorted({round(item.x, 1) for item in self._scene.instances if item.role in ("window", "door")})
        chains: list[Sequence[float]] = [opening_axes, self._scene.bay_axes, ()]
        for index in self._rng.choice([(0,), (1,), (0, 2), (0, 1, 2)]):
            self._draw_dimension_chain([subject.left, *chains[index], subject.right])

    def _draw_dimension_chain(self, stops: list[float]) -> None:
        unit = self._unit
        y = self._free_y + 2 * unit
        self._free_y = y + unit
        extension_top = self._rng.choice([y - 2.5 * unit, self._ground])
        self._draw_line((self._left - unit, y), (self._right + unit, y))
        for stop in stops:
            x = self._rasterizer.to_pixel(stop, 0)[0]
            self._draw_line((x, extension_top), (x, y + unit))
            self._draw_tick(x, y)
        for start, end in pairwise(stops):
            if (end - start) * self._rasterizer.pixels_per_meter > 5 * unit:
                x = self._rasterizer.to_pixel((start + end) / 2, 0)[0]
                self._add_text(self._format_length(end - start), x, y - 1.2 * unit, "center")

    def _draw_vertical_dimensions(self) -> None:
        unit = self._unit
        x = self._rng.choice(
            [self._left - self._rng.uniform(2, 5) * unit, self._right + self._rng.uniform(3, 6) * unit]
        )
        self._draw_line((x, self._top - unit), (x, self._ground + unit))
        stops = [0, *self._scene.floor_levels[1:], self._scene.subject.top]
        for stop in stops:
            y = self._rasterizer.to_pixel(0, stop)[1]
            self._draw_line((x - 2 * unit, y), (x + 2 * unit, y))
            self._draw_tick(x, y)
        for start, end in pairwise(stops):
            if (end - start) * self._rasterizer.pixels_per_meter > 7 * unit:
                y = self._rasterizer.to_pixel(0, (start + end) / 2)[1]
                self._add_text(self._format_length(end - start), x - 1.3 * unit, y, "center", is_rotated=True)

    def _draw_grid(self) -> None:
        rng = self._rng
        radius = self._unit * rng.uniform(1.5, 2.4)
        side_count = rng.choice([16, 16, 6])
        y = self._top - 2 * radius
        if rng.sample_bool(0.6):
            y = self._free_y + 2 * radius
            self._free_y = y + radius
        line_end = rng.choice([self._ground, self._top])
        draw_line = self._draw_line if rng.sample_bool(0.4) else self._draw_dashed_line
        previous_x = -math.inf
        names = iter(rng.choice(["ABCDEFGHJKLMNPQRSTUVWXYZ", "123456789"]))
        for axis in (self._scene.subject.left, *self._scene.bay_axes, self._scene.subject.right):
            x = self._rasterizer.to_pixel(axis, 0)[0]
            if x - previous_x > 2 * radius and (name := next(names, None)):
                draw_line((x, y), (x, line_end))
                self._draw_bubble(name, x, y, radius, side_count)
                previous_x = x

    def _draw_levels(self) -> None:
        rng = self._rng
        unit = self._unit
        is_right = rng.sample_bool(0.6)
        x = self._right + 3 * unit if is_right else self._left - 11 * unit
        crosses_facade = rng.sample_bool(0.35)
        has_targets = rng.sample_bool(0.4)
        for level in self._scene.floor_levels:
            y = self._rasterizer.to_pixel(0, level)[1]
            self._draw_line((x - unit, y), (x + 9 * unit, y))
            if crosses_facade:
                self._draw_dashed_line((self._left - 2 * unit, y), (self._right + 2 * unit, y))
            marker = ((x, y), (x - 0.7 * unit, y - unit), (x + 0.7 * unit, y - unit))
            self._rasterizer.draw.polygon(make_disc(x, y, 0.7 * unit, 8) if has_targets else marker, self._ink)
            self._add_text(f"+{level:.2f}", x + 1.2 * unit, y - 1.2 * unit, "left")

    def _draw_notes(self) -> None:
        rng = self._rng
        unit = self._unit
        width = self._rasterizer.image.width
        eaves_y = self._rasterizer.to_pixel(0, self._scene.floor_levels[-1])[1]
        note_count = rng.randint(2, 6)
        for index, note in enumerate(rng.sample(NOTES, note_count)):
            y = self._top + (self._ground - self._top) * (index + rng.uniform(0, 0.3)) / note_count
            direction = rng.choice([-1, 1])
            edge_x = self._right if direction > 0 else self._left
            x = min(width - 17 * unit, max(17 * unit, edge_x + direction * rng.uniform(1, 4) * unit))
            if rng.sample_bool(0.2):
                x = rng.uniform(self._left, self._right)
            target = (x - direction * rng.uniform(5, 16) * unit, max(y, eaves_y - 2 * unit))
            self._draw_line((x, y), (x - direction * 2 * unit, y), target)
            self._rasterizer.draw.circle(target, unit * 0.3, self._ink)
            for row, text in enumerate(note.split("|")):
                self._add_text(
                    text, x + direction * unit / 2, y + row * 2.2 * unit, "left" if direction > 0 else "right"
                )

    def _draw_window_tags(self) -> None:
        radius = 1.6 * self._unit
        side_count = self._rng.choice([6, 16, 4])
        tag_numbers: dict[float, int] = {}
        for instance in self._scene.instances:
            if instance.role != "window":
                continue
            width = compute_bounds(instance.prototype[0].polygon).width
            if width * self._rasterizer.pixels_per_meter > 2.5 * radius:
                x, y = self._rasterizer.to_pixel(instance.x, instance.y)
                number = tag_numbers.setdefault(round(width, 1), len(tag_numbers) + 1)
                self._draw_bubble(str(number), x, y + 1.4 * radius, radius, side_count)

    def _draw_title(self) -> None:
        rng = self._rng
        unit = self._unit
        font_size = rng.uniform(2.4, 5.5) * unit
        y = min(self._free_y + font_size * rng.uniform(0.6, 1.4), self._rasterizer.image.height - font_size * 0.6)
        if y - font_size * 0.4 < self._free_y:
            return
        alignment = rng.choice(list(_ALIGNMENT_FRACTIONS))
        fraction = _ALIGNMENT_FRACTIONS[alignment]
        x = self._left + (self._right - self._left) * fraction
        typeface = self._typeface._replace(is_bold=rng.sample_bool(0.7))
        width = self._add_text(f"{rng.choice(VIEW_NAMES)} Elevation", x, y, alignment, font_size, typeface)
        left = x - width * fraction
        rule_y = y + font_size * 0.6
        if rng.sample_bool(0.65):
            rule = (left, rule_y, left + width * rng.choice([1, 1, 1.8]), rule_y + unit * rng.choice([0.1, 0.3, 0.6]))
            self._rasterizer.draw.rectangle(rule, rng.choice([self._ink, self._paper]), self._ink, self._line_width)
        if rng.sample_bool(0.6):
            scale = rng.choice(["1:50", "1:100", "1:200", '1/4" = 1\'-0"'])
            self._add_text(f"Scale {scale}", left, rule_y + font_size * 0.6, "left", font_size * 0.6)
        if rng.sample_bool(0.3):
            self._draw_bubble(str(rng.randint(1, 9)), left - 1.2 * font_size, rule_y, 0.9 * font_size, 16)

    def _draw_title_block(self) -> None:
        unit = self._unit
        right = self._rasterizer.image.width - unit
        bottom = self._rasterizer.image.height - unit
        if bottom - 4 * unit < self._free_y:
            return
        self._rasterizer.draw.rectangle((unit, unit, right, bottom), None, self._ink, 2 * self._line_width)
        cells = ((34, 22, "Drawn by"), (22, 10, "Revision B"), (10, 0, f"A-{self._rng.randint(101, 399)}"))
        for left_offset, right_offset, text in cells:
            cell = (right - left_offset * unit, bottom - 4 * unit, right - right_offset * unit, bottom)
            self._rasterizer.draw.rectangle(cell, self._paper, self._ink, self._line_width)
            self._add_text(text, (cell[0] + cell[2]) / 2, bottom - 2 * unit, "center", 1.5 * unit)

    def _draw_line(self, *points: Point) -> None:
        self._rasterizer.draw.line(points, self._ink, self._line_width)

    def _draw_dashed_line(self, start: Point, end: Point) -> None:
        dash_count = max(1, round(math.dist(start, end) / (2.5 * self._unit)))
        dx = (end[0] - start[0]) / dash_count
        dy = (end[1] - start[1]) / dash_count
        for index in range(dash_count):
            self._draw_line(*((start[0] + dx * step, start[1] + dy * step) for step in (index, index + 0.65)))

    def _draw_tick(self, x: float, y: float) -> None:
        size = self._unit * 0.45
        self._rasterizer.draw.line((x - size, y + size, x + size, y - size), self._ink, 2 * self._line_width)

    def _draw_bubble(self, text: str, x: float, y: float, radius: float, side_count: int) -> None:
        outline = make_disc(x, y, radius, side_count)
        self._rasterizer.draw.polygon(outline, self._paper)
        self._draw_line(*outline, outline[0])
        self._add_text(text, x, y, "center", radius * 1.2)

    def _format_length(self, meters: float) -> str:
        if self._typeface.stretch > 1.1:
            feet, inches = divmod(round(meters / 0.0254), 12)
            return f"{feet}'-{inches}\""
        return str(round(meters * 200) * 5)

    def _add_text(
        self,
        text: str,
        x: float,
        y: float,
        alignment: Alignment,
        font_size: float | None = None,
        typeface: Typeface | None = None,
        *,
        is_rotated: bool = False,
    ) -> float:
        """Queue `text`, vertically centered on `y`, for `render_image`, and return its width."""
        oversampling = self._rasterizer.oversampling
        font_size = font_size or 1.8 * self._unit
        coverage = render_text(
            text.upper() if self._is_uppercase else text, font_size / oversampling, typeface or self._typeface
        )
        if is_rotated:
            coverage = coverage.transpose(Image.Transpose.ROTATE_90)
        left = x / oversampling - coverage.width * _ALIGNMENT_FRACTIONS[alignment]
        self._texts.append(_Text(coverage, (round(left), round(y / oversampling - coverage.height / 2))))
        return coverage.width * oversampling
