"""Compose a scene: adjacent volumes, the ground, and occluders."""

from dataclasses import replace
from typing import NamedTuple

from object_detection_vl.facades.building import occluders
from object_detection_vl.facades.building.appearance import (
    DISTRIBUTIONS,
    Appearance,
    Architecture,
    sample_appearance,
    sample_wall,
)
from object_detection_vl.facades.building.layout import Entrance, VolumeSpec
from object_detection_vl.facades.building.volumes import Volume, build_volume
from object_detection_vl.facades.config import DifficultyConfig
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Instance, Material, Prototype, Region, Scene, make_cuboid

DETACHED_ARCHITECTURE_WEIGHTS: dict[Architecture, float] = {"classical": 1.0, "vernacular": 1.3, "modern": 1.0}
TERRACE_ARCHITECTURE_WEIGHTS: dict[Architecture, float] = {"classical": 3.4, "vernacular": 1.2, "modern": 0.55}
WING_ENTRANCE_WEIGHTS: dict[Entrance | None, float] = {None: 4, "garage": 1.5, "door": 1}
TERRACE_BALCONY_FACTOR = 0.5
WINDOWLESS_PROBABILITY = 0.04
DOOR_PROBABILITY = 0.88
SHOP_PROBABILITY = 0.4
WING_SETBACK = (0.2, 1.2)
PAVEMENT = Material("plaster", (128, 126, 122))
GROUND_EXTENT = 60.0
ROAD_WIDTH = 26.0


class _PlacedVolume(NamedTuple):
    volume: Volume
    z: float


def build_detached_scene(rng: SceneRng, difficulty: DifficultyConfig) -> Scene:
    """Return a scene of one main volume and its wings."""
    clutter = difficulty.clutter
    appearance = _sample_appearance(rng, DETACHED_ARCHITECTURE_WEIGHTS, difficulty, min(1.0, clutter))
    is_windowless = rng.sample_bool(WINDOWLESS_PROBABILITY)
    storey_count = rng.sample_int(difficulty.storey_count)
    entrance = _sample_entrance(rng)
    spec = VolumeSpec(storey_count, rng.sample_int(difficulty.bay_count) + 1, entrance, clutter, is_windowless)
    main_volume = build_volume(rng, appearance, spec)
    row = [_PlacedVolume(main_volume, 0.0)]
    is_left_wing = rng.sample_bool(0.5)
    for _ in range(rng.sample_int(difficulty.volume_count) - 1):
        max_storey_count = storey_count - 1 if rng.sample_bool(0.8) else storey_count
        wing_spec = replace(
            spec,
            storey_count=rng.randint(max(1, storey_count - 3), max(1, max_storey_count)),
            bay_count=rng.sample_int(difficulty.bay_count),
            entrance=rng.sample_weighted(WING_ENTRANCE_WEIGHTS),
        )
        wing = build_volume(rng, _vary_wing_appearance(rng, appearance), wing_spec)
        row.insert(0 if is_left_wing else len(row), _PlacedVolume(wing, -rng.sample_float(WING_SETBACK)))
        is_left_wing = not is_left_wing
    instances, edges = _join_volumes(row)
    subject = Region(0, 0, edges[-1], max(volume.height for volume, _ in row))
    for x in (-rng.uniform(0.2, 1.2), subject.right + rng.uniform(0.2, 1.2)):
        if rng.sample_bool(0.35 * clutter):
            tree = occluders.build_stylized_tree(rng, min(subject.top, rng.uniform(4, 7)))
            instances.append(Instance(tree, x, 0, 3, "clutter"))
    bay_axes = tuple(left + axis for (volume, _), left in zip(row, edges) for axis in volume.bay_axes)
    return Scene((build_ground(subject), *instances), subject, main_volume.floor_levels, bay_axes)


def build_terrace_scene(rng: SceneRng, difficulty: DifficultyConfig) -> Scene:
    """Return a scene of a town house between two neighbors, behind street objects."""
    has_street_objects = "street_objects" not in difficulty.disabled_features
    is_windowless = rng.sample_bool(WINDOWLESS_PROBABILITY / 2)
    storey_count = rng.sample_int(difficulty.terrace_storey_count)
    row = []
    for is_subject in (False, True, False):
        spec = VolumeSpec(
            storey_count=storey_count if is_subject else max(1, storey_count + rng.randint(-2, 1)),
            bay_count=rng.sample_int(difficulty.terrace_bay_count) if is_subject else 4,
            entrance=_sample_entrance(rng),
            has_shops=not is_windowless and rng.sample_bool(SHOP_PROBABILITY) and has_street_objects,
            is_windowless=is_windowless,
            clutter=difficulty.clutter,
            balcony_factor=TERRACE_BALCONY_FACTOR,
        )
        volume = build_volume(rng, _sample_appearance(rng, TERRACE_ARCHITECTURE_WEIGHTS, difficulty, 1.0), spec)
        row.append(_PlacedVolume(volume, 0.0 if is_subject else -rng.uniform(0.05, 0.3)))
    instances, edges = _join_volumes(row)
    main_volume = row[1].volume
    subject = Region(edges[1], 0, edges[2], main_volume.height)
    if has_street_objects:
        instances += _sample_occluders(rng, subject, difficulty.clutter)
    bay_axes = tuple(subject.left + axis for axis in main_volume.bay_axes)
    return Scene((build_ground(subject), *instances), subject, main_volume.floor_levels, bay_axes)


def build_ground(subject: Region) -> Instance:
    """Return a slab around `subject` whose upper face is at y = 0."""
    left = subject.left - GROUND_EXTENT
    right = subject.right + GROUND_EXTENT
    return Instance((make_cuboid(left, -GROUND_EXTENT, right, 0, PAVEMENT, ROAD_WIDTH, -GROUND_EXTENT),), role="ground")


def _sample_entrance(rng: SceneRng) -> Entrance | None:
    return "door" if rng.sample_bool(DOOR_PROBABILITY) else None


def _sample_appearance(
    rng: SceneRng, weights: dict[Architecture, float], difficulty: DifficultyConfig, detail_factor: float
) -> Appearance:
    distribution = DISTRIBUTIONS[rng.sample_weighted(weights)]
    if "ornament" in difficulty.disabled_features:
        distribution = replace(distribution, ornament_probability=0, surround_probability=0)
    return sample_appearance(rng, distribution, detail_factor)


def _vary_wing_appearance(rng: SceneRng, appearance: Appearance) -> Appearance:
    if rng.sample_bool(0.6):
        return appearance
    wall = sample_wall(rng, appearance.distribution)
    return replace(appearance, wall=wall, base=wall)


def _join_volumes(row: list[_PlacedVolume]) -> tuple[list[Instance], list[float]]:
    """Return the instances of N adjacent volumes from back to front, and the x of their N + 1 edges."""
    edges = [0.0]
    for volume, _ in row:
        edges.append(edges[-1] + volume.width)
    instances = [
        instance._replace(x=instance.x + left, z=instance.z + z)
        for (volume, z), left in sorted(zip(row, edges), key=lambda pair: pair[0].z)
        for instance in volume.instances
        if instance.prototype
    ]
    return instances, edges


def _sample_occluders(rng: SceneRng, subject: Region, clutter: float) -> list[Instance]:
    instances: list[Instance] = []

    def add_occluder(prototype: Prototype, x: float, z: float) -> None:
        instances.append(Instance(prototype, x, 0, z, "clutter"))

    x_range = (subject.left, subject.right)
    for _ in range(2):
        if rng.sample_bool(0.16 * clutter):
            tree = occluders.build_branching_tree(rng, rng.uniform(4, 9))
            add_occluder(tree, rng.sample_float(x_range), rng.uniform(2.2, 3.5))
        if rng.sample_bool(0.3 * clutter):
            add_occluder(occluders.build_lamp(rng), rng.sample_float(x_range), rng.uniform(1.5, 2.5))
        if rng.sample_bool(0.3 * clutter):
            add_occluder(occluders.build_car(rng), rng.sample_float(x_range), 4 + len(instances) * 0.05)
        if rng.sample_bool(0.2 * clutter):
            add_occluder(occluders.build_wire(rng, subject.width + 16), subject.left - 8, rng.uniform(2, 5))
    for _ in range(int(rng.choice([0, 0, 3, 8]) * clutter)):
        add_occluder(occluders.build_person(rng), rng.sample_float(x_range), rng.uniform(1, 3.5))
    return instances
