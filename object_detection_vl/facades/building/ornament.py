"""Surrounds, hoods, sills, shutters, moldings and balconies."""

from object_detection_vl.facades.building.appearance import IRON, Appearance, ApronKind, HoodKind
from object_detection_vl.facades.building.openings import LAYER_OFFSET
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Attributes,
    Extrusion,
    Material,
    Polygon,
    Prototype,
    compute_bounds,
    make_arch,
    make_cuboid,
    make_disc,
    make_plane,
    make_rectangle,
    space_evenly,
)

RAILING_HEIGHT = 1.0
SLAB_THICKNESS = 0.16
HOOD_HEIGHT = 0.62


def build_dressing(
    appearance: Appearance, opening: Polygon, hood: HoodKind | None = None, *, has_sill: bool = False
) -> Prototype:
    """Return the surround, hood and sill of `opening`, in its coordinates. They are not part of its box."""
    left, _, right, top = compute_bounds(opening)
    margin = appearance.surround_width
    trim = appearance.trim
    extrusions: list[Extrusion] = []
    if margin:
        has_architrave = "architraves" in appearance.details
        inner = _expand_opening(opening, margin * 0.6) if has_architrave else opening
        extrusions.append(Extrusion(_expand_opening(opening, margin), trim, 0, 0.035, holes=(inner,)))
        if has_architrave:
            extrusions.append(Extrusion(inner, trim.scale_brightness(0.94), 0, LAYER_OFFSET, holes=(opening,)))
    if hood:
        extrusions += _build_hood(appearance, hood, right + margin + 0.1, top + margin)
    if has_sill:
        extrusions.append(make_cuboid(left - margin - 0.07, -0.1, right + margin + 0.07, -0.005, trim, 0.075))
    if has_sill and "hoods" in appearance.details:
        for x in (left - margin / 2, right + margin / 2):
            extrusions.append(make_cuboid(x - 0.08, -0.36, x + 0.08, -0.1, trim, 0.13))
    return tuple(extrusions)


def build_apron(appearance: Appearance, kind: ApronKind, width: float, height: float) -> Prototype:
    """Return the panel below a window, in the window's coordinates. One with balusters is not a balcony."""
    half_width = width / 2
    trim = appearance.trim
    materials = {"plain": appearance.wall.scale_brightness(0.92), "carved": Material("carving", trim.color)}
    outer_half_width = half_width + appearance.surround_width
    panel = make_rectangle(0.04 - half_width, 0.1 - height, half_width - 0.04, -0.22)
    extrusions = [
        make_cuboid(-outer_half_width, -height, outer_half_width, -0.12, trim, 0.04),
        make_plane(panel, materials.get(kind, trim.scale_brightness(0.6)), 0.04 + LAYER_OFFSET),
    ]
    if kind == "balusters":
        for x in space_evenly(0.1 - half_width, half_width - 0.1, 0.22):
            extrusions.append(make_cuboid(x - 0.055, 0.1 - height, x + 0.055, -0.2, trim, 0.1))
    return tuple(extrusions)


def build_shutters(appearance: Appearance, width: float, height: float) -> Prototype:
    """Return open shutters on both sides of a window, in the window's coordinates."""
    extrusions = []
    for left in (-width - 0.02, width / 2 + 0.02):
        right = left + width / 2
        louvers = make_rectangle(left + 0.06, 0.08, right - 0.06, height - 0.08)
        extrusions.append(make_cuboid(left, 0, right, height, appearance.joinery, 0.1))
        extrusions.append(make_plane(louvers, Material("slats", appearance.joinery.color), 0.1 + LAYER_OFFSET))
    return tuple(extrusions)


def build_balcony(appearance: Appearance, width: float, depth: float) -> Prototype:
    """Return a slab with a railing. The origin is the middle of its floor at the wall."""
    half_width = width / 2
    top = RAILING_HEIGHT
    extrusions = [make_cuboid(-half_width, -SLAB_THICKNESS, half_width, 0, appearance.trim, depth)]
    if appearance.railing == "solid":
        parapet_material = appearance.trim.scale_brightness(0.93)
        extrusions.append(make_cuboid(-half_width, 0, half_width, top * 0.8, parapet_material, depth))
        extrusions.append(make_cuboid(-half_width, top - 0.05, half_width, top, IRON, depth, depth - 0.05))
        for x in space_evenly(0.02 - half_width, half_width - 0.02, 1.0):
            extrusions.append(make_cuboid(x - 0.02, top * 0.8, x + 0.02, top, IRON, depth, depth - 0.04))
        return tuple(extrusions)
    has_bars = appearance.railing == "bars"
    material = IRON if has_bars else appearance.trim
    bar_width = 0.028 if has_bars else 0.11
    spacing = 0.14 if has_bars else 0.24
    back = depth - bar_width
    for x in space_evenly(bar_width / 2 - half_width, half_width - bar_width / 2, spacing):
        extrusions.append(make_cuboid(x - bar_width / 2, 0, x + bar_width / 2, top - 0.06, material, depth, back))
    for left in (-half_width, half_width - bar_width):
        extrusions.append(make_cuboid(left, top - 0.06, left + bar_width, top, material, depth))
    return (*extrusions, make_cuboid(-half_width, top - 0.04 - bar_width, half_width, top, material, depth, back))


def get_balcony_attributes(appearance: Appearance, storey_index: int) -> Attributes:
    """Return the attributes of the balcony that `build_balcony` builds from `appearance`."""
    return Attributes(storey_index=storey_index, traits=("solid parapet",) if appearance.railing == "solid" else ())


def build_string_course(appearance: Appearance, width: float, y: float) -> Prototype:
    """Return a horizontal molding from x = 0 to `width` whose top is at `y`."""
    trim = appearance.trim
    return make_cuboid(0, y - 0.2, width, y - 0.08, trim, 0.07), make_cuboid(0, y - 0.08, width, y, trim, 0.15)


def build_cornice(rng: SceneRng, appearance: Appearance, width: float, y: float) -> Prototype:
    """Return a cornice from x = 0 to `width` under eaves at `y`."""
    projection = rng.uniform(0.2, 0.65)
    trim = appearance.trim
    extrusions = [make_cuboid(0, y - 0.42, width, y - 0.14, trim, 0.08)]
    if "dentils" in appearance.details:
        half_dentil = rng.uniform(0.07, 0.14)
        for x in space_evenly(half_dentil, width - half_dentil, half_dentil * rng.uniform(4, 7)):
            extrusions.append(
                make_cuboid(x - half_dentil, y - 0.36, x + half_dentil, y - 0.14, trim, projection * 0.75)
            )
    return (*extrusions, make_cuboid(-0.15, y - 0.14, width + 0.15, y + 0.04, trim, projection))


def build_pilaster(appearance: Appearance, width: float, height: float) -> Prototype:
    """Return a shaft with a base and a capital. The origin is the middle of the base."""
    half_width = width / 2
    carving = Material("carving", appearance.trim.color)
    return (
        make_cuboid(-half_width, 0, half_width, height, appearance.trim, 0.11),
        make_cuboid(-half_width - 0.04, 0, half_width + 0.04, 0.25, appearance.trim, 0.16),
        make_cuboid(-half_width - 0.05, height - 0.35, half_width + 0.05, height, carving, 0.19),
    )


def build_quoins(appearance: Appearance, width: float, bottom: float, top: float) -> Prototype:
    """Return alternating corner stones at x = 0 and x = `width`."""
    stones = []
    for course_index, y in enumerate(space_evenly(bottom, top, 0.42)[:-1]):
        length = 0.28 if course_index % 2 else 0.42
        stones.append(make_cuboid(0, y, length, y + 0.36, appearance.trim, 0.06))
        stones.append(make_cuboid(width - length, y, width, y + 0.36, appearance.trim, 0.06))
    return tuple(stones)


def build_pier_panel(appearance: Appearance, half_width: float, height: float) -> Prototype:
    """Return a carved panel for the wall between two windows. The origin is the middle of its bottom edge."""
    inner = make_rectangle(0.07 - half_width, 0.07, half_width - 0.07, height - 0.07)
    border = make_cuboid(-half_width, 0, half_width, height, appearance.trim, 0.04)
    # The rosettes distinguish the panel from a single-pane window in a line drawing.
    radius = min(half_width - 0.1, height / 8)
    carving = Material("carving", appearance.trim.color)
    rosettes = (Extrusion(make_disc(0, height * level, radius, 10), carving, 0.04, 0.08) for level in (0.22, 0.5, 0.78))
    return border, make_plane(inner, appearance.wall, 0.04 + LAYER_OFFSET), *rosettes


def build_balustrade(appearance: Appearance, width: float) -> Prototype:
    """Return a rooftop balustrade from x = 0 to `width`."""
    trim = appearance.trim
    balusters = [make_cuboid(x - 0.06, 0, x + 0.06, 0.8, trim, 0, -0.12) for x in space_evenly(0.1, width - 0.1, 0.28)]
    posts = [make_cuboid(x - 0.22, 0, x + 0.22, 1.05, trim, 0.06, -0.3) for x in space_evenly(0.22, width - 0.22, 3)]
    return (*balusters, *posts, make_cuboid(0, 0.8, width, 0.95, trim, 0.08, -0.2))


def build_medallion(appearance: Appearance, radius: float) -> Prototype:
    """Return a carved disc centered on the origin."""
    return (Extrusion(make_disc(0, 0, radius, 10), Material("carving", appearance.trim.color), 0, 0.08),)


def build_drainpipe(rng: SceneRng, height: float) -> Prototype:
    """Return a pipe with a hopper. The origin is at its foot."""
    metal = Material("paint", rng.choice([(70, 68, 66), (128, 130, 130), (104, 72, 54)]))
    pipe = make_cuboid(-0.05, 0, 0.05, height, metal, 0.26, 0.16)
    return pipe, make_cuboid(-0.12, height - 0.25, 0.12, height, metal, 0.3)


def _expand_opening(opening: Polygon, margin: float) -> Polygon:
    _, _, right, top = compute_bounds(opening)
    x_scale = 1 + margin / right
    y_scale = 1 + 2 * margin / top
    min_y = -0.01 if opening[0][1] == 0 else -margin  # Only a round window has a surround below it.
    return tuple((x * x_scale, max(min_y, (y - top / 2) * y_scale + top / 2)) for x, y in opening)


def _build_hood(appearance: Appearance, kind: HoodKind, half_width: float, base: float) -> list[Extrusion]:
    trim = appearance.trim
    if kind == "keystone":
        return [Extrusion(((-0.09, base), (0.09, base), (0.15, base + 0.32), (-0.15, base + 0.32)), trim, 0, 0.12)]
    frieze = Material("carving" if "reliefs" in appearance.details else "plaster", trim.color)
    shelf = base + 0.26
    extrusions = [
        make_cuboid(0.1 - half_width, base, half_width - 0.1, shelf - 0.1, frieze, 0.06),
        make_cuboid(-half_width, shelf - 0.1, half_width, shelf, trim, 0.24),
    ]
    rise = HOOD_HEIGHT - 0.26
    if kind == "pediment":
        extrusions.append(Extrusion(((-half_width, shelf), (half_width, shelf), (0, shelf + rise)), trim, 0, 0.2))
    elif kind == "segment":
        extrusions.append(Extrusion(make_arch(-half_width, shelf, half_width, shelf + rise, rise - 0.02), trim, 0, 0.2))
    if kind != "cornice":
        tympanum = ((-half_width * 0.6, shelf + 0.04), (half_width * 0.6, shelf + 0.04), (0, shelf + rise * 0.7))
        extrusions.append(make_plane(tympanum, frieze.scale_brightness(0.7), 0.2 + LAYER_OFFSET))
    return extrusions
