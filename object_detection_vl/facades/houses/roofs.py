"""The roofs of a house, in the coordinates of the scene."""

from object_detection_vl.facades.houses.design import HouseDesign, HouseRoofKind
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Extrusion,
    Material,
    Point,
    Prototype,
    Region,
    make_linework,
    make_panel,
    make_plane,
    make_trapezoid,
    space_evenly,
)

MAX_RISE = 3.4


def build_house_roof(
    rng: SceneRng, design: HouseDesign, kind: HouseRoofKind, walls: Region, wall_material: Material
) -> Prototype:
    """Return a roof on top of `walls`, which it overhangs by `design.overhang`."""
    if kind == "flat":
        return _build_flat_roof(rng, design, walls)
    if kind == "gable":
        return build_gable(rng, design, walls, design.accent if rng.sample_bool(0.3) else wall_material)
    if kind == "shed":
        return _build_shed_roof(rng, design, walls, wall_material)
    left = walls.left - design.overhang
    right = walls.right + design.overhang
    rise = min(MAX_RISE, min(walls.width, rng.uniform(5, 10)) / 2 * design.pitch + 0.3)
    hip_run = min(rise / design.pitch, (right - left) / 2) if kind == "hipped" else 0
    return build_roof_slope(rng, design, Region(left, walls.top, right, walls.top + rise), hip_run)


def build_roof_slope(rng: SceneRng, design: HouseDesign, bounds: Region, hip_run: float) -> Prototype:
    """Return a slope that faces the viewer, with its eaves. Its ridge is shorter by `hip_run` at each end."""
    slope = make_plane(make_trapezoid(*bounds, hip_run), design.appearance.roof, 0)
    return (slope, *_build_eaves(rng, design, bounds.left, bounds.right, bounds.bottom))


def _build_eaves(rng: SceneRng, design: HouseDesign, left: float, right: float, level: float) -> Prototype:
    """Return a fascia whose top is at `level`, sometimes with a gutter line or rafter tails."""
    trim = design.appearance.trim
    bottom = level - design.fascia_height
    extrusions = [make_panel(Region(left, bottom, right, level), trim)]
    if rng.sample_bool(0.4):
        extrusions.append(make_panel(Region(left - 0.05, level - 0.07, right + 0.05, level), trim))
    if design.is_ornate or rng.sample_bool(0.2 * design.clutter):
        for x in space_evenly(left + 0.2, right - 0.2, rng.uniform(0.3, 0.7)):
            extrusions.append(make_panel(Region(x - 0.05, bottom - 0.12, x + 0.05, bottom), trim))
    return tuple(extrusions)


def build_gable(rng: SceneRng, design: HouseDesign, walls: Region, material: Material) -> Prototype:
    """Return a gable on top of `walls` with its barge boards, and sometimes a vent or exposed framing."""
    center = walls.center_x
    rise = compute_gable_rise(design, walls.width)
    apex = (center, walls.top + rise)
    extrusions = [make_plane(((walls.left, walls.top), (walls.right, walls.top), apex), material, 0)]
    if rng.sample_bool(0.3 * design.clutter):
        for x in space_evenly(walls.left, walls.right, rng.uniform(0.4, 1.0))[1:-1]:
            height = rise * (1 - abs(x - center) / (walls.width / 2))
            extrusions.append(
                make_panel(Region(x - 0.04, walls.top, x + 0.04, walls.top + height), design.appearance.trim)
            )
    elif rise > 1.1 and rng.sample_bool(0.45 * design.clutter):
        half_width = rng.uniform(0.14, 0.28)
        vent = Region(center - half_width, apex[1] - 0.85, center + half_width, apex[1] - 0.45)
        extrusions.append(make_panel(vent, Material("slats", design.appearance.trim.color)))
    eaves_level = walls.top - design.overhang * rise / (walls.width / 2)
    extrusions += build_rake(design, (walls.left - design.overhang, eaves_level), apex)
    extrusions += build_rake(design, apex, (walls.right + design.overhang, eaves_level))
    return tuple(extrusions)


def compute_gable_rise(design: HouseDesign, width: float) -> float:
    """Return the height of a gable over a wall of `width`."""
    return min(MAX_RISE, width / 2 * design.pitch)


def build_rake(design: HouseDesign, start: Point, end: Point, material: Material | None = None) -> list[Extrusion]:
    """Return a sloped board whose lower edge runs from `start` on the left to `end` on the right."""
    thickness = design.fascia_height
    outline = (start, end, (end[0], end[1] + thickness), (start[0], start[1] + thickness))
    board = make_plane(outline, material or design.appearance.trim, 0)
    if thickness < 0.18:
        return [board]
    return [board, make_linework(tuple((x, y + thickness * 0.7) for x, y in (start, end)))]


def _build_flat_roof(rng: SceneRng, design: HouseDesign, walls: Region) -> Prototype:
    overhang = rng.choice([0.04, design.overhang])
    slab = Region(walls.left - overhang, walls.top, walls.right + overhang, walls.top + rng.uniform(0.08, 0.45))
    return (make_panel(slab, design.appearance.trim),)


def _build_shed_roof(rng: SceneRng, design: HouseDesign, walls: Region, material: Material) -> Prototype:
    rise = min(2.2, walls.width * design.pitch * rng.uniform(0.5, 0.9))
    rises_to_right = rng.sample_bool(0.5)
    slope = rise / walls.width if rises_to_right else -rise / walls.width
    apex = (walls.right if rises_to_right else walls.left, walls.top + rise)
    left_level = walls.top if rises_to_right else apex[1]
    start = (walls.left - design.overhang, left_level - slope * design.overhang)
    end = (walls.right + design.overhang, left_level + slope * (walls.width + design.overhang))
    if rng.sample_bool(0.3):
        material = Material("boards", material.color)
    triangle = make_plane(((walls.left, walls.top), (walls.right, walls.top), apex), material, 0)
    return (triangle, *build_rake(design, start, end))
