"""Compose the elevation or section of a house from adjacent blocks, their roofs and the site."""

from itertools import groupby

from object_detection_vl.facades.building.occluders import build_car, build_person, build_stylized_tree
from object_detection_vl.facades.building.roofs import build_chimney
from object_detection_vl.facades.config import DifficultyConfig
from object_detection_vl.facades.houses import structures
from object_detection_vl.facades.houses.blocks import Block, BlockKind, build_block
from object_detection_vl.facades.houses.design import ROOF_WEIGHTS, HouseDesign, HouseRoofKind, sample_house_design
from object_detection_vl.facades.houses.roofs import build_house_roof
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Instance, Region, Scene

SECTION_PROBABILITY = 0.07
WING_WEIGHTS: dict[BlockKind, float] = {"rooms": 4, "garage": 1.3}
OPEN_WING_WEIGHT = 2.8
MAIN_BLOCK_WIDTH = (4.2, 8.0)
WING_WIDTHS: dict[BlockKind, tuple[float, float]] = {"rooms": (2.6, 4.8), "garage": (3.7, 6.0), "open": (2.0, 5.0)}
SHARED_ROOF_PROBABILITY = 0.6


def build_house_scene(rng: SceneRng, difficulty: DifficultyConfig) -> Scene:
    """Return a bungalow, ranch, two-storey or modern house, for an orthographic camera."""
    design = sample_house_design(rng, difficulty.clutter)
    blocks = _sample_blocks(rng, design, rng.sample_int(difficulty.house_block_count))
    runs = [list(run) for _, run in groupby(blocks, key=lambda block: (block.bounds.top, block.kind == "section"))]
    instances = []
    foreground = []
    for run in sorted(runs, key=lambda run: -run[0].bounds.top):
        run_instances, run_foreground = _build_run(rng, design, run)
        instances += run_instances
        foreground += run_foreground
    height = max(
        instance.y + y for instance in instances for extrusion in instance.prototype for _, y in extrusion.polygon
    )
    walls = Region(0, 0, blocks[-1].bounds.right, height)
    tallest_block = max(blocks, key=lambda block: block.bounds.top)
    if rng.sample_bool(0.3):
        x = tallest_block.bounds.left + tallest_block.bounds.width * rng.uniform(0.2, 0.8)
        chimney_height = height - tallest_block.bounds.top + rng.uniform(0.1, 0.5)
        chimney = build_chimney(rng, design.appearance, x, chimney_height)
        instances.insert(0, chimney._replace(y=tallest_block.bounds.top))
        height += 0.7
    background, planting = _build_site(rng, design, walls)
    return Scene(
        tuple(instance for instance in (*background, *instances, *foreground, *planting) if instance.prototype),
        Region(-design.overhang, 0, walls.right + design.overhang, height),
        (*tallest_block.floor_levels, tallest_block.bounds.top),
        tuple(x for block in blocks for x in (block.bounds.left + block.bounds.width / 2, block.bounds.right))[:-1],
    )


def _sample_blocks(rng: SceneRng, design: HouseDesign, block_count: int) -> list[Block]:
    """Return `block_count` adjacent blocks from left to right, starting at x = 0."""
    # Both counts are sampled for every kind. Omitting a call to `rng` would change the scene of each seed.
    storey_counts = {"bungalow": 1, "ranch": 1, "two-storey": rng.choice([2] * 7 + [3]), "modern": rng.randint(1, 2)}
    storey_count = storey_counts[design.kind]
    main_kind: BlockKind = "entrance" if rng.sample_bool(0.7) else "rooms"
    if rng.sample_bool(SECTION_PROBABILITY * design.clutter):
        main_kind = "section"
        block_count = min(block_count, 2)
    main_width = rng.sample_float(MAIN_BLOCK_WIDTH) + (2 if design.kind == "ranch" else 0)
    plan = [(main_kind, main_width, storey_count)]
    weights = dict(WING_WEIGHTS)
    weights["open"] = OPEN_WING_WEIGHT * design.clutter
    for _ in range(block_count - 1):
        kind = rng.sample_weighted(weights)
        if kind != "rooms":
            weights[kind] = 0
        wing = (kind, rng.sample_float(WING_WIDTHS[kind]), storey_count if rng.sample_bool(0.45) else 1)
        plan.insert(rng.choice([0, len(plan)]), wing)
    blocks = []
    left = 0.0
    for kind, width, count in plan:
        levels = tuple(design.plinth_height + design.storey_height * index for index in range(count + 1))
        material = design.accent if rng.sample_bool(0.2) else design.appearance.wall
        blocks.append(Block(kind, Region(left, 0, left + width, levels[-1]), levels[:-1], material))
        left += width
    return blocks


def _build_run(rng: SceneRng, design: HouseDesign, run: list[Block]) -> tuple[list[Instance], list[Instance]]:
    """Return the walls and roofs of adjacent blocks of equal height, and their porches and balconies."""
    instances = []
    foreground = []
    for block in run:
        block_instances, block_foreground = build_block(rng, design, block)
        instances += block_instances
        foreground += block_foreground
    if run[0].kind == "section":
        return instances, foreground
    weights = ROOF_WEIGHTS[design.kind]
    roofs: list[tuple[HouseRoofKind, Region]] = [(rng.sample_weighted(weights), block.bounds) for block in run]
    if len(run) > 1 and rng.sample_bool(SHARED_ROOF_PROBABILITY):
        cross_roofs = [
            (kind, bounds) for kind, bounds in roofs if kind in ("gable", "hipped") and rng.sample_bool(0.55)
        ]
        roofs = [(rng.sample_weighted(weights), run[0].bounds._replace(right=run[-1].bounds.right)), *cross_roofs]
    instances += [Instance(build_house_roof(rng, design, kind, bounds, run[0].material)) for kind, bounds in roofs]
    return instances, foreground


def _build_site(rng: SceneRng, design: HouseDesign, walls: Region) -> tuple[list[Instance], list[Instance]]:
    """Return the fences, stairs and trees beside a house, and the occluders in front of it."""
    background = []
    for x, direction in ((walls.left, -1), (walls.right, 1)):
        if rng.sample_bool(0.12 * design.clutter):
            tree = build_stylized_tree(rng, rng.uniform(3.5, 6))
            background.append(Instance(tree, x + direction * rng.uniform(0.8, 2)))
        if rng.sample_bool(0.25 * design.clutter):
            left, right = sorted((x, x + direction * rng.uniform(1.2, 3.5)))
            background.append(Instance(structures.build_fence(rng, design, left, right)))
        elif design.plinth_height > 0.2 and rng.sample_bool(0.6 * design.clutter):
            background.append(Instance(structures.build_side_stairs(design, x, design.plinth_height, direction)))
    occluders = []
    if rng.sample_bool(0.15 * design.clutter):
        for _ in range(rng.randint(1, 4)):
            shrub = structures.build_shrub(rng, rng.uniform(walls.left, walls.right))
            occluders.append(Instance(shrub, role="clutter"))
    if rng.sample_bool(0.1 * design.clutter):
        build_occluder = rng.choice([build_person, build_car])
        occluders.append(Instance(build_occluder(rng), rng.choice([walls.left - 1, walls.right + 1]), role="clutter"))
    return background, occluders
