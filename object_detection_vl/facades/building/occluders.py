"""Objects in front of a building: trees, lamps, cars, people and wires. The origin of each is on the ground."""

import math

from object_detection_vl.facades.building.appearance import IRON, JOINERY_COLORS
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import (
    Extrusion,
    Material,
    Point,
    Prototype,
    make_cuboid,
    make_disc,
    make_plane,
    make_stroke,
)

BARK = Material("paint", (72, 60, 48))
TIRE = Material("paint", (28, 28, 30))
SKIN = Material("paint", (176, 134, 110))
FOLIAGE_COLORS = [(84, 122, 62), (104, 134, 66), (62, 96, 56), (140, 136, 64)]
LEAF_COUNT = (400, 1600)
MIN_FORKING_BRANCH_WIDTH = 0.035


def build_stylized_tree(rng: SceneRng, height: float) -> Prototype:
    """Return a trunk under overlapping discs, as in a presentation drawing."""
    foliage = Material("paint", rng.choice(FOLIAGE_COLORS))
    radius = height * 0.2
    centers = [(radius * 0.62 * math.cos(angle), height * 0.68 + radius * 0.9 * math.sin(angle)) for angle in range(7)]
    extrusions = [make_cuboid(-0.11, 0, 0.11, height * 0.6, BARK, 0.1, -0.1)]
    for index, (x, y) in enumerate([*centers, (0, height * 0.68)]):
        disc = make_disc(x, y, radius * rng.uniform(0.55, 0.75))
        extrusions.append(make_plane(disc, foliage.scale_brightness(rng.uniform(0.9, 1.15)), 0.1 + index * 0.02))
    return tuple(extrusions)


def build_branching_tree(rng: SceneRng, height: float) -> Prototype:
    """Return a recursively forked tree, with or without leaves."""
    extrusions: list[Extrusion] = []
    tips: list[Point] = []

    def add_branch(start: Point, angle: float, length: float, width: float) -> None:
        end = (start[0] + length * math.sin(angle), start[1] + length * math.cos(angle))
        extrusions.append(make_plane(make_stroke(start, end, width), BARK, rng.uniform(-0.05, 0.05)))
        if width < MIN_FORKING_BRANCH_WIDTH:
            tips.append(end)
            return
        for turn in (-0.45, 0.45):
            add_branch(end, angle * 0.8 + turn * rng.uniform(0.3, 1.4), length * rng.uniform(0.55, 0.8), width * 0.64)

    add_branch((0, 0), rng.uniform(-0.08, 0.08), height * 0.36, 0.24)
    foliage = Material("paint", rng.choice(FOLIAGE_COLORS))
    leaf_count = rng.sample_int(LEAF_COUNT) if rng.sample_bool(0.6) else 0
    for _ in range(leaf_count):
        x, y = (rng.gauss(coordinate, height * 0.07) for coordinate in rng.choice(tips))
        leaf = make_stroke((x, y), (x + rng.uniform(-0.2, 0.2), y + rng.uniform(0.05, 0.2)), 0.15)
        extrusions.append(make_plane(leaf, foliage.scale_brightness(rng.uniform(0.45, 1.25)), rng.uniform(-0.9, 0.9)))
    return tuple(extrusions)


def build_lamp(rng: SceneRng) -> Prototype:
    """Return a street lamp or, if the pole is short, a road sign."""
    height = rng.uniform(2.6, 6)
    head_material = Material("sign" if height < 3.5 else "paint", rng.choice(JOINERY_COLORS))
    pole = make_cuboid(-0.045, 0, 0.045, height, IRON, 0.05, -0.05)
    return pole, Extrusion(make_disc(0, height, 0.26, 8), head_material, -0.06, 0.08)


def build_car(rng: SceneRng) -> Prototype:
    """Return a car in side view."""
    paint = Material("paint", rng.choice([*JOINERY_COLORS, (228, 228, 228), (170, 34, 30)]))
    body = ((-2.1, 0.25), (2.1, 0.25), (2.1, 0.75), (1.8, 0.92), (-2.0, 0.92))
    cabin = ((-1.8, 0.92), (1.1, 0.92), (0.45, 1.45), (-1.4, 1.45))
    glazing = ((-1.6, 0.96), (0.85, 0.96), (0.38, 1.37), (-1.33, 1.37))
    return (
        Extrusion(body, paint, -0.8, 0.8),
        Extrusion(cabin, paint, -0.7, 0.7),
        make_plane(glazing, Material("paint", (44, 52, 60)), 0.72),
        *(Extrusion(make_disc(x, 0.32, 0.32, 12), TIRE, 0.6, 0.83) for x in (-1.3, 1.3)),
    )


def build_person(rng: SceneRng) -> Prototype:
    """Return a standing person."""
    coat = Material("paint", rng.choice(JOINERY_COLORS))
    trousers = Material("paint", rng.choice(JOINERY_COLORS)).scale_brightness(0.5)
    return (
        *(make_plane(make_stroke((x, 0), (x / 3, 0.9), 0.16), trousers, 0) for x in (-rng.uniform(0.1, 0.3), 0.15)),
        Extrusion(((-0.22, 0.8), (0.22, 0.8), (0.25, 1.42), (0, 1.55), (-0.25, 1.42)), coat, -0.1, 0.1),
        make_plane(make_disc(0, 1.63, 0.11, 8), SKIN.scale_brightness(rng.uniform(0.4, 1.1)), 0.12),
    )


def build_wire(rng: SceneRng, width: float) -> Prototype:
    """Return an overhead wire from x = 0 to `width`."""
    start = (0, rng.uniform(5, 9))
    end = (width, rng.uniform(5, 12))
    return (make_plane(make_stroke(start, end, 0.025), IRON, 0),)
