"""The grid of one volume: its bays and storeys, without geometry."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from object_detection_vl.facades.building.appearance import (
    APRON_WEIGHTS,
    HOOD_WEIGHTS,
    Appearance,
    ApronKind,
    HoodKind,
    WindowKind,
    vary_storey_appearance,
)
from object_detection_vl.facades.building.ornament import HOOD_HEIGHT
from object_detection_vl.facades.rng import SceneRng

Entrance = Literal["door", "garage"]
BayKind = Literal["single", "wide", "narrow", "pair", "triple"]
WindowPattern = Literal["same", "narrower", "gallery"]
"""A storey's windows: those of the bay, narrower ones, or a continuous row of slim ones."""

BAY_WEIGHTS: dict[BayKind, float] = {"single": 7, "wide": 1.1, "narrow": 0.8, "pair": 2.0, "triple": 0.6}
WINDOW_WIDTH_FACTORS: dict[BayKind, float] = {"single": 1.0, "wide": 1.65, "narrow": 0.6, "pair": 0.75, "triple": 0.7}
WINDOW_COUNTS: dict[BayKind, int] = {"pair": 2, "triple": 3}
ALL_PAIRS_PROBABILITY = 0.1
POST_WIDTH = (0.14, 0.4)
MIN_WINDOW_WIDTH = 0.55
UNEVEN_BAYS_PROBABILITY = 0.5
SYMMETRY_PROBABILITY = 0.55
END_PIER_WIDTH = (0.45, 1.0)
ATTIC_PROBABILITY = 0.35
ATTIC_HEIGHT_FACTOR = (0.6, 0.85)
ATTIC_PATTERN_WEIGHTS: dict[WindowPattern, float] = {"same": 2, "narrower": 1.5, "gallery": 1}
NARROWER_FACTOR = 0.72
GALLERY_PITCH = 0.85
SILL_HEIGHT = (0.75, 1.0)
HEAD_CLEARANCE = 0.45
GARAGE_DOOR_WIDTH = 2.4
GARAGE_DOOR_HEIGHT = 2.15


@dataclass(frozen=True)
class VolumeSpec:
    """The requirements of one volume. `balcony_factor` scales the probability of balconies."""

    storey_count: int
    bay_count: int
    entrance: Entrance | None
    clutter: float
    is_windowless: bool
    has_shops: bool = False
    balcony_factor: float = 1.0


@dataclass(frozen=True)
class Bay:
    """A vertical strip of a facade. `window_offsets` are the centers of its windows relative to its own."""

    left: float
    width: float
    window_width: float
    window_offsets: tuple[float, ...]

    @property
    def center(self) -> float:
        """The x of the bay's axis."""
        return self.left + self.width / 2


@dataclass(frozen=True)
class Storey:
    """A horizontal strip of a facade. `sill_height` is relative to `floor_level`, and a basement's `index` is -1."""

    index: int
    floor_level: float
    height: float
    window_kind: WindowKind
    sill_height: float
    window_height: float
    appearance: Appearance = field(compare=False)
    window_pattern: WindowPattern = "same"
    hood: HoodKind | None = None
    apron: ApronKind | None = None

    def compute_window_layout(self, bay: Bay) -> tuple[tuple[float, ...], float]:
        """Return the offsets from the center of `bay` of this storey's windows, and their width."""
        if self.window_pattern == "gallery":
            return compute_centered_offsets(int(bay.width / GALLERY_PITCH), GALLERY_PITCH), MIN_WINDOW_WIDTH
        width_factor = NARROWER_FACTOR if self.window_pattern == "narrower" else 1
        return bay.window_offsets, max(MIN_WINDOW_WIDTH, bay.window_width * width_factor)


def sample_bays(rng: SceneRng, appearance: Appearance, spec: VolumeSpec) -> tuple[list[Bay], float]:
    """Return the bays from left to right, and the width of the volume."""
    is_uneven = rng.sample_bool(UNEVEN_BAYS_PROBABILITY)
    default_kind: BayKind = "pair" if rng.sample_bool(ALL_PAIRS_PROBABILITY * spec.clutter) else "single"
    post_width = rng.sample_float(POST_WIDTH)
    weights = dict(BAY_WEIGHTS)
    if not spec.clutter:
        weights["triple"] = 0
    plan = [(default_kind, 1.0)] * spec.bay_count
    if is_uneven:
        plan = [(rng.sample_weighted(weights), rng.uniform(0.85, 1.35)) for _ in plan]
    if rng.sample_bool(SYMMETRY_PROBABILITY):
        plan = [plan[min(index, len(plan) - 1 - index)] for index in range(len(plan))]
    end_pier_width = rng.sample_float(END_PIER_WIDTH)
    left = end_pier_width
    bays: list[Bay] = []
    for kind, pier_factor in plan:
        if appearance.has_shutters and kind != "narrow":
            kind = "single"
        window_width = max(MIN_WINDOW_WIDTH, appearance.window_width * WINDOW_WIDTH_FACTORS[kind])
        pitch = window_width + max(post_width, appearance.surround_width + 0.02)
        offsets = compute_centered_offsets(WINDOW_COUNTS.get(kind, 1), pitch)
        min_pier_width = window_width + 0.2 if appearance.has_shutters else 2 * appearance.surround_width + 0.35
        width = 2 * offsets[-1] + window_width + max(appearance.pier_width * pier_factor, min_pier_width)
        if spec.entrance == "garage" and not bays:
            width = max(width, GARAGE_DOOR_WIDTH + 0.8)
        bays.append(Bay(left, width, window_width, offsets))
        left += width
    return bays, left + end_pier_width


def compute_centered_offsets(count: int, pitch: float) -> tuple[float, ...]:
    """Return `count` ascending values that are `pitch` apart and whose mean is 0."""
    return tuple((index - (count - 1) / 2) * pitch for index in range(count))


def sample_storeys(rng: SceneRng, appearance: Appearance, count: int, plinth_height: float) -> list[Storey]:
    """Return `count` storeys from the ground up."""
    heights = [appearance.storey_height * rng.uniform(1.0, 1.15)] + [appearance.storey_height] * (count - 1)
    if count > 2 and rng.sample_bool(ATTIC_PROBABILITY):
        heights[-1] *= rng.sample_float(ATTIC_HEIGHT_FACTOR)
    arcade_index = None
    if "arcade" in appearance.details and rng.sample_bool(0.6):
        arcade_index = rng.choice([0, 1, count - 1])
    default_sill_height = rng.sample_float(SILL_HEIGHT)
    storeys = []
    for index, (floor_level, height) in enumerate(zip(accumulate(heights, initial=plinth_height), heights)):
        kind = "arched" if index == arcade_index else appearance.window_kind
        has_hood = "hoods" in appearance.details and height > 3 and rng.sample_bool(0.75)
        hood = rng.sample_weighted(HOOD_WEIGHTS) if has_hood else None
        clearance = HEAD_CLEARANCE + appearance.surround_width + (HOOD_HEIGHT - 0.2 if hood else 0)
        window_height = height * appearance.window_height_fraction * rng.uniform(0.92, 1.08)
        head_height = min(default_sill_height + window_height, height - clearance)
        sill_height = 0.12 if kind == "french" else max(0.3, min(default_sill_height, head_height - 0.7))
        is_attic = index == count - 1 and count > 2 and not appearance.has_shutters
        storey = Storey(
            index,
            floor_level,
            height,
            kind,
            sill_height,
            head_height - sill_height,
            hood=hood,
            window_pattern=rng.sample_weighted(ATTIC_PATTERN_WEIGHTS) if is_attic else "same",
            apron=rng.sample_weighted(APRON_WEIGHTS) if "aprons" in appearance.details else None,
            appearance=vary_storey_appearance(rng, appearance),
        )
        storeys.append(storey)
    return storeys
