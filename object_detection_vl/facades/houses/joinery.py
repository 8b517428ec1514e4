"""The windows and doors of a house. The origin of each is the middle of its bottom edge."""

from itertools import pairwise
from typing import Literal

from object_detection_vl.facades.building.appearance import IRON
from object_detection_vl.facades.building.openings import build_frame
from object_detection_vl.facades.houses.design import HouseDesign
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Extrusion,
    Material,
    Prototype,
    Region,
    make_arch,
    make_cuboid,
    make_disc,
    make_linework,
    make_panel,
    make_plane,
    make_rectangle,
    space_evenly,
)

DoorKind = Literal["flush", "paneled", "half-glazed", "glazed", "planked"]

DOOR_WEIGHTS: dict[DoorKind, float] = {"flush": 2.5, "paneled": 3, "half-glazed": 2, "glazed": 1.2, "planked": 0.8}
MIN_DOUBLE_DOOR_WIDTH = 1.3
_LEAF_WIDTHS = {"casement": 0.6, "top-light": 0.62, "slider": 0.8, "sash": 1.0, "fixed": 1.9}
_TOP_LIGHT_FRACTION = 0.3


def build_house_window(
    rng: SceneRng, design: HouseDesign, width: float, height: float, *, is_arched: bool
) -> Prototype:
    """Return a window with its casing, sashes, muntins and drafting marks."""
    appearance = design.appearance
    outline = Region(-width / 2, 0, width / 2, height)
    casing_width = min(design.casing_width, width / 7, height / 7)
    opening = outline.inset_sides(casing_width)
    if is_arched:
        rise = min(width / 2, height * 0.35)
        extrusions = list(build_frame(appearance, make_arch(*outline, rise), appearance.frame))
        opening = opening._replace(top=height - rise)
        fanlight = make_arch(opening.left, opening.top, opening.right, height - casing_width, rise - casing_width)
        extrusions.append(make_plane(fanlight, appearance.glass, 0))
    else:
        extrusions = list(build_frame(appearance, make_rectangle(*outline), appearance.frame))
    has_sash_outlines = casing_width > 0 and design.sash_width > 0
    for index, sash in enumerate(_divide_opening(rng, design, opening)):
        if has_sash_outlines:
            extrusions.append(make_panel(sash, appearance.frame))
        pane = sash.inset_sides(min(design.sash_width, sash.width / 5, sash.height / 5))
        extrusions.append(make_panel(pane, appearance.glass))
        if design.muntin_spacing:
            extrusions += _build_muntins(pane, design.muntin_spacing, appearance.frame)
        elif design.glass_mark == "reflection":
            extrusions += _build_reflection(pane)
        elif design.glass_mark == "opening triangle" and index % 3 != 1:
            extrusions.append(_build_opening_triangle(pane))
    return tuple(extrusions)


def build_window_trim(design: HouseDesign, width: float, height: float, *, shutter_width: float) -> Prototype:
    """Return the sill, lintel and open shutters of a window. They are not part of its box."""
    appearance = design.appearance
    half_width = width / 2
    extrusions = []
    if design.is_ornate:
        extrusions += _build_aedicule(design, half_width, height)
    elif appearance.has_sills:
        extrusions.append(make_cuboid(-half_width - 0.08, -0.09, half_width + 0.08, 0, appearance.trim, 0.06))
    if design.has_lintels and not design.is_ornate:
        material = Material("boards", appearance.wall.color) if appearance.wall.finish == "brick" else appearance.trim
        extrusions.append(make_cuboid(-half_width - 0.1, height, half_width + 0.1, height + 0.17, material, 0.04))
    if shutter_width:
        for left in (-half_width - shutter_width, half_width):
            shutter = Region(left, 0, left + shutter_width, height)
            extrusions.append(make_panel(shutter, Material("slats", appearance.joinery.color)))
    return tuple(extrusions)


def build_house_door(rng: SceneRng, design: HouseDesign, width: float, height: float) -> Prototype:
    """Return a door with one or two leaves. A glazed leaf always has a handle and a deep bottom rail."""
    appearance = design.appearance
    outline = Region(-width / 2, 0, width / 2, height)
    extrusions = list(build_frame(appearance, make_rectangle(*outline), appearance.frame))
    opening = outline.inset_sides(design.casing_width * 0.7)._replace(bottom=0)
    is_double = width > MIN_DOUBLE_DOOR_WIDTH
    kind = "glazed" if is_double and rng.sample_bool(0.5) else rng.sample_weighted(DOOR_WEIGHTS)
    column_count = 1 if is_double else rng.randint(1, 2)
    row_count = rng.randint(2, 4)
    leaf_material = Material("boards" if kind == "planked" else "paint", appearance.joinery.color)
    for leaf in opening.split_into_grid(2 if is_double else 1, 1):
        extrusions.append(make_panel(leaf, leaf_material))
        field = leaf.inset_sides(0.11)._replace(bottom=0.25)
        if kind in ("glazed", "half-glazed"):
            pane = field if kind == "glazed" else field._replace(bottom=height * 0.52)
            extrusions.append(make_panel(pane, appearance.glass))
            if design.muntin_spacing:
                extrusions += _build_muntins(pane, design.muntin_spacing, appearance.frame)
        panels = []
        if kind == "paneled":
            panels = field.split_into_grid(column_count, row_count)
        elif kind == "half-glazed":
            panels = field._replace(top=height * 0.47).split_into_grid(column_count, 1)
        extrusions += [make_panel(panel.inset_sides(0.035), leaf_material.scale_brightness(1.15)) for panel in panels]
    handle_positions = [-0.07, 0.07] if is_double else [rng.choice([-1, 1]) * (opening.right - 0.07)]
    if is_double or kind != "flush" or rng.sample_bool(0.6):
        extrusions += [make_plane(make_disc(x, 1.0, 0.035, 6), IRON, 0) for x in handle_positions]
    return tuple(extrusions)


def build_house_garage_door(rng: SceneRng, design: HouseDesign, width: float, height: float) -> Prototype:
    """Return a sectional garage door, with or without raised panels."""
    appearance = design.appearance
    outline = Region(-width / 2, 0, width / 2, height)
    material = Material("paint", appearance.joinery.color)
    opening = outline.inset_sides(design.casing_width)._replace(bottom=0)
    extrusions = list(build_frame(appearance, make_rectangle(*outline), appearance.frame))
    column_count = round(width / rng.uniform(0.55, 1.2)) if rng.sample_bool(0.5) else 0
    for section in opening.split_into_grid(1, rng.choice([4, 4, 5, 8])):
        extrusions.append(make_panel(section, material))
        extrusions += [
            make_panel(panel.inset_sides(0.06), material) for panel in section.split_into_grid(column_count, 1)
        ]
    return tuple(extrusions)


def _build_aedicule(design: HouseDesign, half_width: float, height: float) -> list[Extrusion]:
    """Return the pilasters, dentil cornice and bracketed sill of an ornate window."""
    outer = half_width + 0.2
    regions = [Region(-outer, 0, outer, height + 0.1)]
    for left in (-outer, half_width + 0.04):
        shaft = Region(left, 0, left + 0.16, height)
        regions += [shaft, shaft._replace(top=0.15), shaft._replace(bottom=height * 0.75, top=height * 0.75 + 0.1)]
        regions.append(shaft._replace(bottom=-0.3, top=0))
    regions += [Region(x - 0.04, height + 0.1, x + 0.04, height + 0.2) for x in space_evenly(-outer, outer, 0.16)]
    regions += [
        Region(-outer - 0.1, height + 0.2, outer + 0.1, height + 0.3),
        Region(-outer - 0.06, -0.09, outer + 0.06, 0),
    ]
    return [make_panel(region, design.appearance.trim) for region in regions]


def _divide_opening(rng: SceneRng, design: HouseDesign, opening: Region) -> list[Region]:
    """Return the sashes of a window."""
    leaf_count = max(1, round(opening.width / (_LEAF_WIDTHS[design.operation] * rng.uniform(0.85, 1.25))))
    leaves = opening.split_into_grid(leaf_count, 1)
    if leaf_count >= 3 and rng.sample_bool(0.4):  # A picture window between two side lights.
        edges = [opening.left, opening.left + opening.width / 4, opening.right - opening.width / 4, opening.right]
        leaves = [opening._replace(left=left, right=right) for left, right in pairwise(edges)]
    if opening.height < 0.7:
        return leaves
    if design.operation == "sash":
        return [sash for leaf in leaves for sash in leaf.split_into_grid(1, 2)]
    if design.operation != "top-light":
        return leaves
    transom_level = opening.top - opening.height * _TOP_LIGHT_FRACTION
    divided_count = rng.choice([1, len(leaves)])
    lower_sashes = [leaf._replace(top=transom_level) for leaf in leaves[:divided_count]]
    top_lights = [leaf._replace(bottom=transom_level) for leaf in leaves[:divided_count]]
    return [*top_lights, *lower_sashes, *leaves[divided_count:]]


def _build_muntins(pane: Region, spacing: float, material: Material) -> list[Extrusion]:
    xs = space_evenly(pane.left, pane.right, spacing)[1:-1]
    ys = space_evenly(pane.bottom, pane.top, spacing * 1.2)[1:-1]
    vertical_bars = [make_linework(((x, pane.bottom), (x, pane.top)), material.color) for x in xs]
    return vertical_bars + [make_linework(((pane.left, y), (pane.right, y)), material.color) for y in ys]


def _build_opening_triangle(pane: Region) -> Extrusion:
    """Return the symbol whose apex is on the hinged side of a sash."""
    left, bottom, right, top = pane
    if pane.width > pane.height:
        return make_linework(((left, bottom), ((left + right) / 2, top), (right, bottom)))
    hinge_x, latch_x = (left, right) if left + right < 0 else (right, left)
    return make_linework(((latch_x, bottom), (hinge_x, (bottom + top) / 2), (latch_x, top)))


def _build_reflection(pane: Region) -> list[Extrusion]:
    size = min(pane.width, pane.height) * 0.25
    x = pane.center_x
    y = (pane.bottom + pane.top) / 2
    return [
        make_linework(((x - size * 0.7, y + offset - size), (x + size * 0.7, y + offset + size)))
        for offset in (-size / 2, size / 2)
    ]
