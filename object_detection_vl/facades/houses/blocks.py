"""Fill the wall of one block of a house with windows, doors, a porch and a balcony."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from object_detection_vl.facades.building.layout import compute_centered_offsets
from object_detection_vl.facades.building.ornament import build_balcony, get_balcony_attributes
from object_detection_vl.facades.houses import joinery, structures
from object_detection_vl.facades.houses.design import HouseDesign
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Attributes, Instance, Material, Region, Trait, classify_shape, make_panel

BlockKind = Literal["entrance", "rooms", "garage", "open", "section"]
"""An `entrance` block has a door among its windows, and an `open` block is a veranda or a carport."""
SlotKind = Literal["standard", "wide", "picture", "mulled", "small", "tall", "transom", "door", "blank"]

SLOT_WEIGHTS: dict[SlotKind, float] = {
    "standard": 6,
    "wide": 3,
    "picture": 0.7,
    "mulled": 2.5,
    "small": 1.2,
    "tall": 0.8,
    "transom": 0.5,
    "door": 0.6,
    "blank": 1.2,
}
WALL_MARGIN = 0.65
"""The minimum distance from a corner to an opening. It exceeds every overhang, so roofs occlude no opening."""
SIDELIGHT_PROBABILITY = 0.25
MIN_UPPER_SILL_HEIGHT = 0.7


@dataclass(frozen=True)
class Block:
    """A rectangular part of a house, with the y of each of its floors."""

    kind: BlockKind
    bounds: Region
    floor_levels: tuple[float, ...]
    material: Material


class _Slot(NamedTuple):
    """A horizontal interval of a storey, centered on `x`, that holds `unit_count` openings of `width` by `height`."""

    kind: SlotKind
    width: float
    height: float
    unit_count: int = 1
    shutter_width: float = 0.0
    gap: float = 0.0
    sidelight_width: float = 0.0
    x: float = 0.0

    @property
    def extent(self) -> float:
        return self.unit_count * (self.width + self.gap) - self.gap + 2 * (self.shutter_width + self.sidelight_width)


def build_block(rng: SceneRng, design: HouseDesign, block: Block) -> tuple[list[Instance], list[Instance]]:
    """Return the instances of `block` that are behind the overhang of its roof, and those that are in front of it."""
    if block.kind == "open":
        return [Instance(structures.build_open_bay(rng, design, block.bounds, block.floor_levels))], []
    if block.kind == "section":
        return [Instance(structures.build_section(rng, design, block.bounds, block.floor_levels))], []
    instances = [_build_wall(rng, design, block)]
    foreground = []
    slots: list[_Slot] = []
    for storey_index, level in enumerate(block.floor_levels):
        if block.kind == "garage" and storey_index == 0:
            instances.append(_build_garage_door(rng, design, block.bounds))
            continue
        if slots and rng.sample_bool(0.5):
            slots = [slot for slot in slots if slot.kind != "door"]
        else:
            slots = _sample_slots(rng, design, block, storey_index)
        for slot in slots:
            instances += _build_slot(rng, design, slot, level, storey_index)
        if storey_index == 0 and slots and block.kind == "entrance":
            foreground += _build_porch(rng, design, block, slots)
        elif storey_index > 0 and slots and not foreground and rng.sample_bool(0.2):
            foreground.append(_build_slot_balcony(design, rng.choice(slots), level, storey_index))
    return instances, foreground


def _build_wall(rng: SceneRng, design: HouseDesign, block: Block) -> Instance:
    bounds = block.bounds
    trim = design.appearance.trim
    panels = [make_panel(bounds, block.material)]
    if len(block.floor_levels) > 1 and rng.sample_bool(0.5):
        level = block.floor_levels[1]
        if rng.sample_bool(0.4):
            panels.append(make_panel(bounds._replace(bottom=level), design.accent))
        panels.append(make_panel(bounds._replace(bottom=level - rng.uniform(0.06, 0.25), top=level), trim))
    if rng.sample_bool(0.2):
        panels.append(make_panel(bounds._replace(top=design.plinth_height + rng.uniform(0.4, 0.8)), design.accent))
    elif design.plinth_height > 0.1:
        panels.append(make_panel(bounds._replace(top=design.plinth_height), trim))
    if block.material.finish in ("siding", "shingles") or rng.sample_bool(0.15):
        for left in (bounds.left, bounds.right - 0.12):
            panels.append(make_panel(bounds._replace(left=left, right=left + 0.12), trim))
    shadow = bounds._replace(bottom=bounds.top - design.fascia_height - design.overhang * 0.7)
    return Instance((*panels, make_panel(shadow, Material("shadow", block.material.color))))


def _build_garage_door(rng: SceneRng, design: HouseDesign, bounds: Region) -> Instance:
    width = min(rng.uniform(4.4, 5.2), bounds.width - 2 * WALL_MARGIN)
    door = joinery.build_house_garage_door(rng, design, width, design.head_height)
    attributes = Attributes("rectangular", 0, ("garage",), design.appearance.joinery.color)
    return Instance(door, bounds.center_x, 0.03, 0, "door", attributes)


def _sample_slots(rng: SceneRng, design: HouseDesign, block: Block, storey_index: int) -> list[_Slot]:
    """Return the slots of one storey from left to right, with equal gaps between them."""
    available_width = block.bounds.width - 2 * WALL_MARGIN
    min_gap = rng.uniform(0.55 if design.is_ornate else 0.3, 1.4)
    slots = []
    if block.kind == "entrance" and storey_index == 0:
        slots.append(_sample_slot(rng, design, "door"))
    slot = _sample_slot(rng, design, rng.sample_weighted(SLOT_WEIGHTS))
    for _ in range(8):
        is_allowed = storey_index == 0 or slot.kind != "door"
        if is_allowed and sum(other.extent + min_gap for other in slots) + slot.extent <= available_width:
            slots.append(slot)
            if slot.kind not in ("door", "blank") and rng.sample_bool(0.5):
                continue
        slot = _sample_slot(rng, design, rng.sample_weighted(SLOT_WEIGHTS))
    rng.shuffle(slots)
    spare_width = available_width - sum(slot.extent for slot in slots)
    gap = spare_width / max(1, len(slots) - 0.5)
    left = block.bounds.left + WALL_MARGIN + (spare_width - gap * (len(slots) - 1)) * rng.choice([0.5, rng.random()])
    positioned_slots = []
    for slot in slots:
        if slot.kind != "blank":
            positioned_slots.append(slot._replace(x=left + slot.extent / 2))
        left += slot.extent + gap
    return positioned_slots


def _sample_slot(rng: SceneRng, design: HouseDesign, kind: SlotKind) -> _Slot:
    match kind:
        case "door":
            width = rng.uniform(1.4, 1.9) if rng.sample_bool(0.25) else rng.uniform(0.8, 1.1)
            sidelight_width = rng.uniform(0.38, 0.6) if rng.sample_bool(SIDELIGHT_PROBABILITY * design.clutter) else 0.0
            return _Slot(kind, width, design.head_height, sidelight_width=sidelight_width)
        case "mulled":
            width = min(design.window_width, rng.uniform(0.55, 1.2))
            height = design.window_height if rng.sample_bool(0.8) else rng.uniform(0.55, 0.8)
            return _Slot(kind, width, height, rng.choice([2, 2, 3]), gap=design.mulled_gap)
        case "picture":
            return _Slot(kind, rng.uniform(1.6, 2.8), rng.uniform(1.4, 1.9))
        case "small":
            return _Slot(kind, rng.uniform(0.5, 0.9), rng.uniform(0.55, 1.0))
        case "tall":
            return _Slot(kind, rng.uniform(0.42, 0.8), rng.uniform(1.4, 1.95))
        case "transom":
            return _Slot(kind, rng.uniform(0.9, 1.9), rng.uniform(0.45, 0.7))
    width = rng.uniform(1.4, 2.3) if kind == "wide" else design.window_width
    height = design.window_height * (rng.uniform(0.75, 1) if kind == "wide" else 1)
    shutter_width = min(0.42, width / 2) if design.appearance.has_shutters else 0.0
    return _Slot(kind, width, height, shutter_width=shutter_width)


def _build_slot(rng: SceneRng, design: HouseDesign, slot: _Slot, level: float, storey_index: int) -> list[Instance]:
    if slot.kind == "door":
        return _build_entrance(rng, design, slot, level)
    height = slot.height if storey_index == 0 else min(slot.height, design.head_height - MIN_UPPER_SILL_HEIGHT)
    y = level + design.head_height - height
    is_arched = design.has_arches and height > slot.width and not slot.shutter_width and rng.sample_bool(0.7)
    window = joinery.build_house_window(rng, design, slot.width, height, is_arched=is_arched)
    attributes = Attributes(classify_shape(window), storey_index)
    if slot.shutter_width:
        traits: tuple[Trait, ...] = ("open shutters",)
        attributes = attributes._replace(traits=traits, joinery_color=design.appearance.joinery.color)
    group_width = slot.extent - 2 * slot.shutter_width
    instances = [
        Instance(joinery.build_window_trim(design, group_width, height, shutter_width=slot.shutter_width), slot.x, y)
    ]
    for offset in compute_centered_offsets(slot.unit_count, slot.width + slot.gap):
        instances.append(Instance(window, slot.x + offset, y, 0, "window", attributes))
    return instances


def _build_entrance(rng: SceneRng, design: HouseDesign, slot: _Slot, level: float) -> list[Instance]:
    """Return a door with its steps and its sidelights, which are windows."""
    door = joinery.build_house_door(rng, design, slot.width, slot.height)
    attributes = Attributes("rectangular", 0, (), design.appearance.joinery.color)
    steps = structures.build_front_steps(design, slot.x, slot.extent + 0.4, level)
    instances = [Instance(steps), Instance(door, slot.x, level, 0, "door", attributes)]
    if slot.sidelight_width:
        sill_height = rng.choice([0.1, 0.1, 0.7])
        width = slot.sidelight_width - 0.04
        window = joinery.build_house_window(rng, design, width, slot.height - sill_height, is_arched=False)
        for direction in (-1, 1):
            x = slot.x + direction * (slot.extent - width) / 2
            instances.append(Instance(window, x, level + sill_height, 0, "window", Attributes("rectangular", 0)))
    return instances


def _build_porch(rng: SceneRng, design: HouseDesign, block: Block, slots: list[_Slot]) -> list[Instance]:
    """Return no porch, a porch around the door, or one across the block with posts between the openings."""
    if not rng.sample_bool(0.6 * design.clutter):
        return []
    floor_level = block.floor_levels[0]
    eaves_level = floor_level + design.storey_height - 0.05
    door = next(slot for slot in slots if slot.kind == "door")
    post_axes = [door.x - door.extent / 2 - 0.3, door.x + door.extent / 2 + 0.3]
    railings: list[Instance] = []
    if rng.sample_bool(0.45):
        gap_centers = [
            (first.x + first.extent / 2 + second.x - second.extent / 2) / 2 for first, second in pairwise(slots)
        ]
        post_axes = [block.bounds.left + 0.2, *gap_centers, block.bounds.right - 0.2]
        if rng.sample_bool(0.5):
            spans = [(left, right) for left, right in pairwise(post_axes) if not left < door.x < right]
            railings = [
                Instance(structures.build_railing(rng, design, *span, floor_level), role="clutter") for span in spans
            ]
    colonnade = structures.build_colonnade(rng, design, post_axes, floor_level, eaves_level)
    roof = structures.build_porch_roof(rng, design, post_axes[0], post_axes[-1], eaves_level)
    return [*railings, Instance((*colonnade, *roof), role="clutter")]


def _build_slot_balcony(design: HouseDesign, slot: _Slot, level: float, storey_index: int) -> Instance:
    balcony = build_balcony(design.appearance, slot.extent + 0.3, 1.0)
    return Instance(balcony, slot.x, level, 0, "balcony", get_balcony_attributes(design.appearance, storey_index))
