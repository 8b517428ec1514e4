"""The scene graph: instances of extruded polygons. Units are meters, with x right, y up and z toward the viewer."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Category = Literal["window", "door", "balcony"]
CATEGORIES: tuple[Category, ...] = ("window", "door", "balcony")
Role = Category | Literal["fabric", "clutter", "ground"]
"""`fabric` is any unlabeled part of a building, and `clutter` is anything that may occlude a labeled object."""
Finish = Literal[
    "plaster", "brick", "stone", "rustic", "siding", "tiles", "slats", "paint", "carving", "sign", "glass", "display",
    "infill", "shingles", "boards", "cut", "shadow", "linework",
]  # fmt: skip
"""`infill` is masonry in an opening, and `cut` is a section plane. The polygon of `linework` is an open polyline."""
Shape = Literal["rectangular", "arched", "round"]
Trait = Literal["open shutters", "closed shutters", "blind", "pediment", "dormer", "garage", "solid parapet"]
Color = tuple[int, int, int]
Point = tuple[float, float]
Polygon = tuple[Point, ...]
"""Convex, with its vertices in counterclockwise order."""

_ARCH_SEGMENT_COUNT = 10


class Material(NamedTuple):
    """A finish, which selects the texture or hatch pattern, and an sRGB color."""

    finish: Finish
    color: Color

    def scale_brightness(self, factor: float) -> "Material":
        """Return this material with each color channel multiplied by `factor`."""
        red, green, blue = (min(255, int(channel * factor)) for channel in self.color)
        return Material(self.finish, (red, green, blue))


class Extrusion(NamedTuple):
    """A polygon in the xy plane, extruded from z = `back` to z = `front`.

    Attributes:
        holes: Polygons that are cut from the front face.
        slope: Depth by which the front face recedes for each meter of height, as on a roof.
        is_hollow: Whether only the inner side faces exist, as in the reveal of an opening.
    """

    polygon: Polygon
    material: Material
    back: float
    front: float
    holes: tuple[Polygon, ...] = ()
    slope: float = 0.0
    is_hollow: bool = False


Prototype = tuple[Extrusion, ...]
"""Extrusions from back to front in local coordinates. Instances share prototypes."""


class Attributes(NamedTuple):
    """What referring expressions and captions can state about a labeled object.

    Attributes:
        storey_index: 0 for the ground floor and -1 for a basement. `None` for a window in a roof or a gable.
        joinery_color: The color of a door's leaves or of a window's shutters.
    """

    shape: Shape = "rectangular"
    storey_index: int | None = None
    traits: tuple[Trait, ...] = ()
    joinery_color: Color | None = None


class Instance(NamedTuple):
    """A prototype whose origin is translated to `x`, `y`, `z`. Only labeled objects have meaningful `attributes`."""

    prototype: Prototype
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    role: Role = "fabric"
    attributes: Attributes = Attributes()


class Region(NamedTuple):
    """An axis-aligned rectangle in the xy plane."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        """The extent in x."""
        return self.right - self.left

    @property
    def height(self) -> float:
        """The extent in y."""
        return self.top - self.bottom

    @property
    def center_x(self) -> float:
        """The x of the center."""
        return (self.left + self.right) / 2

    def inset_sides(self, margin: float) -> "Region":
        """Return this region with each side moved inward by `margin`."""
        return Region(self.left + margin, self.bottom + margin, self.right - margin, self.top - margin)

    def split_into_grid(self, column_count: int, row_count: int) -> list["Region"]:
        """Return the cells of a uniform grid over this region, by row from the bottom."""
        return [
            Region(
                self.left + self.width * column / column_count,
                self.bottom + self.height * row / row_count,
                self.left + self.width * (column + 1) / column_count,
                self.bottom + self.height * (row + 1) / row_count,
            )
            for row in range(row_count)
            for column in range(column_count)
        ]


@dataclass(frozen=True)
class Scene:
    """A building and its surroundings.

    Attributes:
        instances: In back-to-front drawing order.
        subject: The bounds of the building to frame.
        floor_levels: The y of each floor of the main volume, followed by that of its eaves.
        bay_axes: The x of the center of each bay, or of each grid line of a house.
    """

    instances: tuple[Instance, ...]
    subject: Region
    floor_levels: tuple[float, ...]
    bay_axes: tuple[float, ...]


def make_rectangle(left: float, bottom: float, right: float, top: float) -> Polygon:
    """Return an axis-aligned rectangle, starting at its bottom left vertex."""
    return ((left, bottom), (right, bottom), (right, top), (left, top))


def make_trapezoid(left: float, bottom: float, right: float, top: float, inset: float) -> Polygon:
    """Return a rectangle whose top edge is shorter by `inset` at each end, such as the outline of a hipped roof."""
    return ((left, bottom), (right, bottom), (right - inset, top), (left + inset, top))


def make_cuboid(
    left: float, bottom: float, right: float, top: float, material: Material, front: float, back: float = 0.0
) -> Extrusion:
    """Return an axis-aligned cuboid."""
    return Extrusion(make_rectangle(left, bottom, right, top), material, back, front)


def make_plane(polygon: Polygon, material: Material, z: float) -> Extrusion:
    """Return `polygon` at depth `z`, without thickness."""
    return Extrusion(polygon, material, z, z)


def make_panel(region: Region, material: Material) -> Extrusion:
    """Return `region` at depth 0, without thickness."""
    return make_plane(make_rectangle(*region), material, 0.0)


def make_linework(points: tuple[Point, ...], color: Color = (60, 60, 64)) -> Extrusion:
    """Return a thin open polyline, which only drawings show."""
    return make_plane(points, Material("linework", color), 0.0)


def make_arch(left: float, bottom: float, right: float, top: float, rise: float) -> Polygon:
    """Return a rectangle whose uppermost `rise` meters are half an ellipse."""
    center = (left + right) / 2
    half_width = (right - left) / 2
    angles = (math.pi * step / _ARCH_SEGMENT_COUNT for step in range(_ARCH_SEGMENT_COUNT + 1))
    head = ((center + half_width * math.cos(angle), top - rise + rise * math.sin(angle)) for angle in angles)
    return ((left, bottom), (right, bottom), *head)


def make_disc(x: float, y: float, radius: float, side_count: int = 16) -> Polygon:
    """Return a regular polygon centered on `x`, `y`."""
    angles = (math.tau * step / side_count for step in range(side_count))
    return tuple((x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles)


def make_stroke(start: Point, end: Point, width: float) -> Polygon:
    """Return the rectangle of `width` along the segment between two distinct points."""
    x1, y1 = start
    x2, y2 = end
    scale = width / 2 / math.dist(start, end)
    dx = (y2 - y1) * scale
    dy = (x1 - x2) * scale
    return ((x1 + dx, y1 + dy), (x2 + dx, y2 + dy), (x2 - dx, y2 - dy), (x1 - dx, y1 - dy))


def translate_polygon(polygon: Polygon, dx: float, dy: float) -> Polygon:
    """Return `polygon` translated by `dx`, `dy`."""
    return tuple((x + dx, y + dy) for x, y in polygon)


def compute_bounds(polygon: Polygon) -> Region:
    """Return the bounding rectangle of `polygon`."""
    xs, ys = zip(*polygon)
    return Region(min(xs), min(ys), max(xs), max(ys))


def classify_shape(opening: Prototype) -> Shape:
    """Return the shape of the outline of a window or door."""
    vertex_count = len(opening[0].polygon)
    if vertex_count == 4:
        return "rectangular"
    return "arched" if vertex_count == _ARCH_SEGMENT_COUNT + 3 else "round"


def space_evenly(start: float, stop: float, spacing: float) -> list[float]:
    """Return at least two equidistant values from `start` to `stop` inclusive, approximately `spacing` apart."""
    interval_count = max(1, round((stop - start) / spacing))
    return [start + (stop - start) * step / interval_count for step in range(interval_count + 1)]
