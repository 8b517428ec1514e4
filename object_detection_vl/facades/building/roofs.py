"""Roofs with their dormers, gable windows and chimneys. The origin is the left end of the eaves."""

from collections.abc import Sequence
from dataclasses import replace

from object_detection_vl.facades.building import openings, ornament
from object_detection_vl.facades.building.appearance import IRON, Appearance, RoofKind, WindowKind
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Attributes,
    Extrusion,
    Instance,
    Material,
    Polygon,
    classify_shape,
    make_cuboid,
    make_rectangle,
    make_trapezoid,
    translate_polygon,
)

BUILDING_DEPTH = 8.0
RISES: dict[RoofKind, tuple[float, float]] = {"pitched": (2.0, 3.4), "hipped": (1.8, 3.0), "mansard": (2.5, 3.2)}
GABLE_PITCH = (0.45, 0.95)
MAX_GABLE_RISE = 4.6
GABLE_WINDOW_KINDS: tuple[WindowKind, ...] = ("round", "round", "casement", "arched")
PARAPET_HEIGHT = (0.3, 0.9)
DORMER_WINDOW_WEIGHTS: dict[WindowKind, float] = {"casement": 4, "arched": 1}
DORMER_WINDOW_WIDTH = (0.7, 1.05)
DORMER_WINDOW_HEIGHT = (0.8, 1.15)
DORMER_PROBABILITY = 0.55
CHIMNEY_PROBABILITY = 0.6


def build_roof(
    rng: SceneRng, appearance: Appearance, width: float, bay_axes: Sequence[float], *, has_windows: bool
) -> tuple[list[Instance], float]:
    """Return the instances of a roof and its height. Its overhang is too small to occlude a neighbor's windows."""
    kind = rng.sample_weighted(appearance.distribution.roof_weights)
    if kind == "flat":
        return _build_flat_roof(rng, appearance, width)
    if kind == "gable":
        rise = min(MAX_GABLE_RISE, width / 2 * rng.sample_float(GABLE_PITCH))
        instances = _build_gable(rng, appearance, width, rise, has_windows=has_windows)
    else:
        rise = rng.sample_float(RISES[kind])
        hip_run = {"pitched": 0, "mansard": 0.7, "hipped": min(rise * 1.2, width * 0.4)}[kind]
        slope = 0.35 if kind == "mansard" else 1.1
        outline = make_trapezoid(-0.15, 0, width + 0.15, rise, hip_run)
        instances = [Instance((Extrusion(outline, appearance.roof, -BUILDING_DEPTH, 0.1, slope=slope),))]
        if has_windows and rise > 2.2 and rng.sample_bool(DORMER_PROBABILITY):
            margin = hip_run * 0.7 + 0.8
            dormer_axes = [x for x in bay_axes[:: rng.choice([1, 1, 2])] if margin < x < width - margin]
            instances += _build_dormers(rng, appearance, dormer_axes, slope)
    if not rng.sample_bool(CHIMNEY_PROBABILITY):
        return instances, rise + 0.25
    chimney_height = rise + rng.uniform(0.5, 1.0)
    chimney = build_chimney(rng, appearance, width * rng.uniform(0.25, 0.75), chimney_height)
    return [chimney, *instances], chimney_height + 0.3


def build_chimney(rng: SceneRng, appearance: Appearance, x: float, height: float) -> Instance:
    """Return a chimney behind the facade. Its pot adds 0.28 to `height`."""
    half_width = rng.uniform(0.28, 0.55)
    material = rng.choice([appearance.wall, Material("brick", (150, 84, 62))])
    stack = make_cuboid(-half_width, 0, half_width, height, material, 0, -0.6)
    cap = make_cuboid(-half_width - 0.06, height - 0.14, half_width + 0.06, height, appearance.trim, 0.06, -0.66)
    pot = make_cuboid(-0.1, height, 0.1, height + 0.28, IRON, -0.2, -0.4)
    return Instance((stack, cap, pot), x, 0, -3.8)


def _build_flat_roof(rng: SceneRng, appearance: Appearance, width: float) -> tuple[list[Instance], float]:
    if "balustrade" in appearance.details:
        deck = make_cuboid(0, -0.1, width, 0, appearance.wall, -0.5, -BUILDING_DEPTH)
        return [Instance((deck, *ornament.build_balustrade(appearance, width)))], 1.05
    height = rng.sample_float(PARAPET_HEIGHT)
    parapet = make_cuboid(0, 0, width, height, appearance.wall, 0, -BUILDING_DEPTH)
    coping = make_cuboid(-0.06, height - 0.1, width + 0.06, height, appearance.trim, 0.08)
    return [Instance((parapet, coping))], height


def _build_gable(
    rng: SceneRng, appearance: Appearance, width: float, rise: float, *, has_windows: bool
) -> list[Instance]:
    center = width / 2
    thickness = 0.24
    window_instances = []
    holes = []
    if has_windows and rise > 2.0 and rng.sample_bool(0.75):
        size = rng.uniform(0.7, min(1.15, rise * 0.38))
        window = openings.build_window(appearance, rng.choice(GABLE_WINDOW_KINDS), size, size * 1.1)
        holes.append(translate_polygon(window[0].polygon, center, 0.45))
        dressing = ornament.build_dressing(appearance, window[0].polygon)
        attributes = Attributes(classify_shape(window))
        window_instances = [Instance(dressing, center, 0.45), Instance(window, center, 0.45, 0, "window", attributes)]
    wall = Extrusion(((0, 0), (width, 0), (center, rise)), appearance.wall, -BUILDING_DEPTH, 0, holes=tuple(holes))
    drop = 0.15 * rise / center
    verges: tuple[Polygon, ...] = (
        ((-0.15, -drop), (center, rise), (center, rise + thickness), (-0.15, thickness - drop)),
        ((center, rise), (width + 0.15, -drop), (width + 0.15, thickness - drop), (center, rise + thickness)),
    )
    boards = (Extrusion(verge, Material("paint", appearance.roof.color), -BUILDING_DEPTH, 0.35) for verge in verges)
    return [Instance((wall, *boards)), *window_instances]


def _build_dormers(rng: SceneRng, appearance: Appearance, axes: Sequence[float], slope: float) -> list[Instance]:
    width = rng.sample_float(DORMER_WINDOW_WIDTH)
    height = rng.sample_float(DORMER_WINDOW_HEIGHT)
    kind = rng.sample_weighted(DORMER_WINDOW_WEIGHTS)
    window = openings.build_window(replace(appearance, recess=0.06), kind, width, height)
    half_width = width / 2 + 0.18
    top = height + 0.16
    outline = make_rectangle(-half_width, -0.15, half_width, top)
    body = Extrusion(outline, appearance.trim, -2.5, 0, holes=(window[0].polygon,))
    pediment = ((-half_width - 0.1, top), (half_width + 0.1, top), (0, top + rng.choice([0.1, 0.42])))
    cap = Extrusion(pediment, Material("paint", appearance.roof.color), -2.5, 0.12)
    sill_level = 0.55
    z = 0.12 - slope * (sill_level - 0.15)
    attributes = Attributes(classify_shape(window), traits=("dormer",))
    instances = []
    for x in axes:
        instances += [Instance((body, cap), x, sill_level, z), Instance(window, x, sill_level, z, "window", attributes)]
    return instances
