"""Windowless structures of a house, in the coordinates of the scene: porches, stairs, fences and sections."""

from collections.abc import Sequence
from itertools import pairwise

from object_detection_vl.facades.building.occluders import FOLIAGE_COLORS
from object_detection_vl.facades.houses.design import HouseDesign
from object_detection_vl.facades.houses.roofs import build_gable, build_rake, build_roof_slope, compute_gable_rise
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Extrusion,
    Material,
    Prototype,
    Region,
    make_disc,
    make_linework,
    make_panel,
    make_plane,
    make_stroke,
    space_evenly,
)

RISER_HEIGHT = 0.18
TREAD_DEPTH = 0.28
RAILING_HEIGHT = 0.9
_INTERIOR = Material("plaster", (244, 242, 236))
_CUT = Material("cut", (70, 70, 72))


def build_colonnade(
    rng: SceneRng, design: HouseDesign, post_axes: Sequence[float], bottom: float, top: float
) -> Prototype:
    """Return posts at the ascending `post_axes` under a beam, sometimes with pedestals, capitals or knee braces."""
    trim = design.appearance.trim
    half_width = rng.uniform(0.05, 0.17)
    beam_bottom = top - rng.uniform(0.15, 0.4)
    has_pedestals = rng.sample_bool(0.25)
    has_capitals = rng.sample_bool(0.45)
    extrusions = []
    if rng.sample_bool(0.25):
        for left, right in pairwise(post_axes):
            for start, end in ((left, left + 0.45), (right, right - 0.45)):
                extrusions.append(
                    make_plane(make_stroke((start, beam_bottom - 0.45), (end, beam_bottom), 0.08), trim, 0)
                )
    for x in post_axes:
        post = Region(x - half_width, bottom, x + half_width, beam_bottom)
        extrusions.append(make_panel(post, trim))
        wider = post._replace(left=post.left - 0.06, right=post.right + 0.06)
        if has_capitals:
            extrusions.append(make_panel(wider._replace(bottom=beam_bottom - 0.12), trim))
            extrusions.append(make_panel(wider._replace(top=bottom + 0.18), trim))
        if has_pedestals:
            extrusions.append(make_panel(wider._replace(top=bottom + 0.9), Material("brick", design.accent.color)))
    beam = Region(post_axes[0] - half_width, beam_bottom, post_axes[-1] + half_width, top)
    return (*extrusions, make_panel(beam, trim))


def build_open_bay(rng: SceneRng, design: HouseDesign, bounds: Region, floor_levels: Sequence[float]) -> Prototype:
    """Return a veranda or carport that fills `bounds`, with one colonnade for each of `floor_levels`."""
    post_axes = space_evenly(bounds.left + 0.12, bounds.right - 0.12, rng.uniform(1.1, 3.5))
    extrusions: list[Extrusion] = []
    for bottom, top in pairwise([*floor_levels, bounds.top]):
        infill = rng.sample_weighted({"none": 4, "railing": 3, "rail": 1.5})
        if infill == "railing":
            extrusions += build_railing(rng, design, bounds.left, bounds.right, bottom)
        elif infill == "rail":
            level = bottom + rng.uniform(0.8, 2.0)
            extrusions.append(make_panel(bounds._replace(bottom=level, top=level + 0.08), design.appearance.trim))
        extrusions += build_colonnade(rng, design, post_axes, bottom, top)
    return (*extrusions, make_panel(bounds._replace(top=floor_levels[0]), design.appearance.trim))


def build_porch_roof(rng: SceneRng, design: HouseDesign, left: float, right: float, level: float) -> Prototype:
    """Return a roof with its eaves at `level`: a gable over a narrow porch, and otherwise a lean-to."""
    if right - left < 3 and rng.sample_bool(0.6):
        return build_gable(rng, design, Region(left, 0, right, level), design.accent)
    rise = rng.uniform(0.25, 0.65)
    hip_run = rng.choice([0, 0.6])
    return build_roof_slope(rng, design, Region(left - 0.25, level, right + 0.25, level + rise), hip_run)


def build_railing(rng: SceneRng, design: HouseDesign, left: float, right: float, level: float) -> Prototype:
    """Return a railing of balusters or horizontal rails on a floor at `level`."""
    trim = design.appearance.trim
    top = level + RAILING_HEIGHT
    if rng.sample_bool(0.7):
        xs = space_evenly(left, right, rng.uniform(0.12, 0.25))
        bars = [Region(x - 0.018, level, x + 0.018, top) for x in xs]
    else:
        bars = [Region(left, y, right, y + 0.03) for y in space_evenly(level + 0.15, top - 0.2, 0.2)]
    return (*(make_panel(bar, trim) for bar in bars), make_panel(Region(left, top - 0.06, right, top), trim))


def build_front_steps(design: HouseDesign, x: float, width: float, height: float) -> Prototype:
    """Return steps that rise away from the viewer to `height`, centered on `x`."""
    steps = Region(x - width / 2, 0, x + width / 2, height).split_into_grid(1, max(1, round(height / RISER_HEIGHT)))
    return tuple(make_panel(step, design.appearance.trim) for step in steps)


def build_side_stairs(design: HouseDesign, x: float, height: float, direction: int) -> Prototype:
    """Return stairs in profile that descend from `height` at `x`, toward -x or +x for a `direction` of -1 or 1."""
    step_count = max(1, round(height / RISER_HEIGHT))
    extrusions = []
    for index in range(step_count):
        left, right = sorted((x, x + direction * (step_count - index) * TREAD_DEPTH))
        step = Region(left, height * index / step_count, right, height * (index + 1) / step_count)
        extrusions.append(make_panel(step, design.appearance.trim))
    if step_count > 2:
        foot_x = x + direction * step_count * TREAD_DEPTH
        extrusions.append(make_linework(((x, height + RAILING_HEIGHT), (foot_x, RAILING_HEIGHT), (foot_x, 0))))
    return tuple(extrusions)


def build_fence(rng: SceneRng, design: HouseDesign, left: float, right: float) -> Prototype:
    """Return a boarded fence, a garden wall or a railing."""
    if rng.sample_bool(0.3):
        return build_railing(rng, design, left, right, 0)
    height = rng.uniform(0.9, 1.9)
    material = Material("boards" if rng.sample_bool(0.75) else "brick", design.accent.color)
    posts = (Region(x - 0.05, 0, x + 0.05, height + 0.1) for x in space_evenly(left, right, 1.8))
    return (
        make_panel(Region(left, 0, right, height), material),
        *(make_panel(post, design.appearance.trim) for post in posts),
    )


def build_shrub(rng: SceneRng, x: float) -> Prototype:
    """Return a low shrub centered on `x`."""
    material = Material("paint", rng.choice(FOLIAGE_COLORS))
    discs = (
        make_disc(x + rng.uniform(-0.45, 0.45), rng.uniform(0.25, 0.55), rng.uniform(0.2, 0.3), 9) for _ in range(7)
    )
    return tuple(make_plane(disc, material, 0) for disc in discs)


def build_section(rng: SceneRng, design: HouseDesign, bounds: Region, floor_levels: Sequence[float]) -> Prototype:
    """Return a cross section of `bounds`: cut walls, floors and partitions under a gable roof, often trussed."""
    thickness = rng.uniform(0.1, 0.28)
    center = bounds.center_x
    apex = (center, bounds.top + compute_gable_rise(design, bounds.width))
    eaves = ((bounds.left, bounds.top), (bounds.right, bounds.top))
    extrusions = [make_panel(bounds, _INTERIOR), make_plane((*eaves, apex), _INTERIOR, 0)]
    if rng.sample_bool(0.6):
        for x, _ in eaves:
            rafter_middle = ((x + center) / 2, (bounds.top + apex[1]) / 2)
            tie_point = ((x + 2 * center) / 3, bounds.top)
            extrusions += [make_plane(make_stroke(tie_point, end, 0.08), _INTERIOR, 0) for end in (rafter_middle, apex)]
    if len(floor_levels) > 1 and bounds.width > 6 and rng.sample_bool(0.5):
        extrusions += build_side_stairs(design, bounds.left + 0.8, floor_levels[1], 1)
    for bottom, top in pairwise([*floor_levels, bounds.top]):
        partition_axes = [rng.uniform(bounds.left + 1, bounds.right - 1) for _ in range(rng.randint(0, 2))]
        extrusions += [make_panel(Region(x - 0.05, bottom, x + 0.05, top), _CUT) for x in partition_axes]
    for level in (*floor_levels, bounds.top):
        extrusions.append(make_panel(bounds._replace(bottom=level - thickness, top=level), _CUT))
    for left in (bounds.left, bounds.right - thickness):
        extrusions.append(make_panel(bounds._replace(left=left, right=left + thickness), _CUT))
    return (*extrusions, *build_rake(design, eaves[0], apex, _CUT), *build_rake(design, apex, eaves[1], _CUT))
