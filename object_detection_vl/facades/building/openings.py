"""Windows, doors, shopfronts and distractors. The origin of each is the middle of its bottom edge.

The first extrusion of an opening is its reveal, whose polygon is cut from the wall and defines its box.
"""

from itertools import pairwise

from object_detection_vl.facades.building.appearance import IRON, JOINERY_COLORS, Appearance, WindowKind
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Extrusion,
    Material,
    Polygon,
    Prototype,
    Region,
    compute_bounds,
    make_arch,
    make_cuboid,
    make_disc,
    make_plane,
    make_rectangle,
)

LAYER_OFFSET = 0.012
"""The depth between stacked planes, which prevents z-fighting."""
LEAF_WIDTH = 0.62
PICTURE_PANE_WIDTH = 1.05
TRANSOM_HEIGHT_FRACTION = 0.7
GLAZING_BAR_WIDTH = 0.03
MIN_DOUBLE_DOOR_WIDTH = 1.25


def build_window(appearance: Appearance, kind: WindowKind, width: float, height: float) -> Prototype:
    """Return a window. A round window has the diameter `width`."""
    if kind == "round":
        return _build_round_window(appearance, width)
    half_width = width / 2
    frame_width = appearance.frame_width
    outline, head, panes = _build_head(appearance, width, height, is_arched=kind == "arched")
    half_mullion = frame_width * appearance.mullion_fraction / 2
    row_edges = [0.0, head]
    if kind == "sash":
        row_edges = [0, head / 2, head]
    elif kind in ("casement", "french") and appearance.has_transom and height > 1.2:
        row_edges = [0, head * TRANSOM_HEIGHT_FRACTION, head]
    pane_width = PICTURE_PANE_WIDTH if kind in ("picture", "ribbon", "sash") else LEAF_WIDTH
    leaf_count = max(1, round(width / (pane_width * appearance.leaf_scale)))
    for bottom, top in pairwise(row_edges):
        for left, right in split_width(width, leaf_count):
            pane = Region(
                max(left + half_mullion, frame_width - half_width),
                max(bottom + half_mullion, frame_width),
                min(right - half_mullion, half_width - frame_width),
                min(top - half_mullion, height - frame_width),
            )
            panes.append(make_plane(make_rectangle(*pane), appearance.glass, LAYER_OFFSET - appearance.recess))
            if appearance.glazing_bar_count and kind not in ("picture", "ribbon") and pane.height > 0.6:
                panes += _build_glazing_bars(appearance, pane, has_vertical_bar=kind == "sash")
    return (*build_frame(appearance, outline, appearance.frame), *panes)


def add_screen(appearance: Appearance, window: Prototype, covered_fraction: float) -> Prototype:
    """Return `window` behind closed shutters if `covered_fraction` is 1, and otherwise behind a roller blind."""
    left, _, right, top = compute_bounds(window[0].polygon)
    z = min(-0.004, 3 * LAYER_OFFSET - appearance.recess)
    bottom = top * (1 - covered_fraction)
    spans = [(left, -0.015), (0.015, right)] if covered_fraction == 1 else [(left, right)]
    leaves = (make_rectangle(start + 0.03, bottom + 0.03, end - 0.03, top - 0.03) for start, end in spans)
    return (*window, *(make_plane(leaf, appearance.screen, z) for leaf in leaves))


def build_door(rng: SceneRng, appearance: Appearance, width: float, height: float, *, is_arched: bool) -> Prototype:
    """Return a paneled door with one or two leaves, and a fanlight if it is tall."""
    outline, head, extrusions = _build_head(appearance, width, height, is_arched=is_arched)
    half_width = width / 2
    z = LAYER_OFFSET - appearance.recess
    if not is_arched and height > 2.5:
        head = height - 0.5
        fanlight = make_rectangle(0.1 - half_width, head, half_width - 0.1, height - 0.1)
        extrusions.append(make_plane(fanlight, appearance.glass, z))
    lower_material = appearance.joinery.scale_brightness(rng.choice([0.8, 1.2]))
    upper_material = appearance.glass if rng.sample_bool(0.35) else lower_material
    is_double = width > MIN_DOUBLE_DOOR_WIDTH
    for left, right in pairwise([-half_width, 0, half_width] if is_double else [-half_width, half_width]):
        extrusions += [
            make_plane(make_rectangle(left + 0.04, 0.03, right - 0.04, head - 0.06), appearance.joinery, z),
            make_plane(make_rectangle(left + 0.18, 0.22, right - 0.18, 0.88), lower_material, z + LAYER_OFFSET),
            make_plane(make_rectangle(left + 0.18, 1.12, right - 0.18, head - 0.24), upper_material, z + LAYER_OFFSET),
        ]
    handle_x = 0.1 if is_double else half_width - 0.14
    extrusions.append(make_plane(make_disc(handle_x, 1.0, 0.04, 6), IRON, z + LAYER_OFFSET))
    return (*build_frame(appearance, outline, appearance.joinery.scale_brightness(0.75)), *extrusions)


def build_garage_door(appearance: Appearance, width: float, height: float) -> Prototype:
    """Return a sectional garage door."""
    leaf = make_rectangle(0.08 - width / 2, 0.02, width / 2 - 0.08, height - 0.08)
    return (
        *build_frame(appearance, make_rectangle(-width / 2, 0, width / 2, height), appearance.frame),
        make_plane(leaf, Material("siding", appearance.joinery.color), LAYER_OFFSET - appearance.recess),
        make_plane(make_rectangle(-0.15, 0.5, 0.15, 0.56), IRON, 2 * LAYER_OFFSET - appearance.recess),
    )


def build_shopfront(
    rng: SceneRng, appearance: Appearance, width: float, height: float, *, is_arched: bool
) -> Prototype:
    """Return a glazed shopfront."""
    display = Material("display", rng.choice(JOINERY_COLORS))
    outline, head, fanlight = _build_head(appearance, width, height, is_arched=is_arched)
    pane_count = max(1, round(width / rng.uniform(1.2, 3)))
    panes = (
        make_rectangle(left + 0.05, 0.1, right - 0.05, head - 0.06) for left, right in split_width(width, pane_count)
    )
    return (
        *build_frame(appearance, outline, rng.choice([appearance.joinery.scale_brightness(0.6), appearance.frame])),
        *fanlight,
        *(make_plane(pane, display, LAYER_OFFSET - appearance.recess) for pane in panes),
    )


def build_distractor(rng: SceneRng, appearance: Appearance, width: float, height: float) -> Prototype:
    """Return a bricked-up opening, a vent or a sign that fits in the position of a window."""
    kind = rng.choice(["infill", "vent", "sign"])
    if kind == "infill":
        outline = make_rectangle(-width / 2, 0, width / 2, height)
        return (make_plane(outline, Material("infill", appearance.wall.color), LAYER_OFFSET),)
    half_width = min(width / 2, rng.uniform(0.25, 0.6))
    bottom = height * 0.35
    top = min(height, bottom + rng.uniform(0.35, 0.7))
    material = Material("slats", (170, 172, 170)) if kind == "vent" else Material("sign", rng.choice(JOINERY_COLORS))
    return (make_cuboid(-half_width, bottom, half_width, top, material, 0.06),)


def build_frame(appearance: Appearance, outline: Polygon, material: Material) -> Prototype:
    """Return the reveal of an opening, and a plane of `material` that closes it."""
    reveal_material = appearance.trim if appearance.surround_width else appearance.wall
    reveal = Extrusion(outline, reveal_material, -appearance.recess, 0.0, is_hollow=True)
    return reveal, make_plane(outline, material, -appearance.recess)


def split_width(width: float, count: int) -> list[tuple[float, float]]:
    """Return the left and right edges of `count` equal intervals of a `width` that is centered on 0."""
    return list(pairwise(-width / 2 + width * index / count for index in range(count + 1)))


def _build_round_window(appearance: Appearance, diameter: float) -> Prototype:
    radius = diameter / 2
    frame_width = appearance.frame_width
    z = LAYER_OFFSET - appearance.recess
    bars = (
        make_rectangle(-GLAZING_BAR_WIDTH, frame_width, GLAZING_BAR_WIDTH, diameter - frame_width),
        make_rectangle(
            frame_width - radius, radius - GLAZING_BAR_WIDTH, radius - frame_width, radius + GLAZING_BAR_WIDTH
        ),
    )
    return (
        *build_frame(appearance, make_disc(0, radius, radius), appearance.frame),
        make_plane(make_disc(0, radius, radius - frame_width), appearance.glass, z),
        *(make_plane(bar, appearance.frame, z + LAYER_OFFSET) for bar in bars),
    )


def _build_head(
    appearance: Appearance, width: float, height: float, *, is_arched: bool
) -> tuple[Polygon, float, list[Extrusion]]:
    """Return the outline of an opening, the height of its rectangular part, and the fanlight of an arch."""
    half_width = width / 2
    frame_width = appearance.frame_width
    if not is_arched:
        return make_rectangle(-half_width, 0, half_width, height), height, []
    rise = max(2 * frame_width, min(half_width, height * 0.35))
    fanlight = make_arch(
        frame_width - half_width,
        height - rise + frame_width / 2,
        half_width - frame_width,
        height - frame_width,
        max(0.0, rise - 1.6 * frame_width),
    )
    glass = make_plane(fanlight, appearance.glass, LAYER_OFFSET - appearance.recess)
    return make_arch(-half_width, 0, half_width, height, rise), height - rise, [glass]


def _build_glazing_bars(appearance: Appearance, pane: Region, *, has_vertical_bar: bool) -> list[Extrusion]:
    bar_count = min(appearance.glazing_bar_count, int(pane.height / 0.33) - 1) or 1
    half_bar = GLAZING_BAR_WIDTH / 2
    levels = (pane.bottom + pane.height * (index + 1) / (bar_count + 1) for index in range(bar_count))
    bars = [make_rectangle(pane.left, y - half_bar, pane.right, y + half_bar) for y in levels]
    if has_vertical_bar:
        center = pane.center_x
        bars.append(make_rectangle(center - half_bar, pane.bottom, center + half_bar, pane.top))
    return [make_plane(bar, appearance.frame, 2 * LAYER_OFFSET - appearance.recess) for bar in bars]
