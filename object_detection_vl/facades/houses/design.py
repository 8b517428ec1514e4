"""The proportions, materials and window details that all parts of one house share."""

from dataclasses import dataclass, replace
from typing import Literal

from object_detection_vl.facades.building.appearance import DISTRIBUTIONS, WALL_COLORS, Appearance, sample_appearance
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Finish, Material

HouseKind = Literal["bungalow", "ranch", "two-storey", "modern"]
HouseRoofKind = Literal["gable", "pitched", "hipped", "shed", "flat"]
"""A `gable` faces the viewer, and the ridge of a `pitched` roof is parallel to the facade."""
WindowOperation = Literal["casement", "sash", "slider", "top-light", "fixed"]
GlassMark = Literal["opening triangle", "reflection"]

KIND_WEIGHTS: dict[HouseKind, float] = {"bungalow": 3, "ranch": 2, "two-storey": 5.5, "modern": 1.6}
ROOF_WEIGHTS: dict[HouseKind, dict[HouseRoofKind, float]] = {
    "bungalow": {"gable": 4, "pitched": 2, "hipped": 2, "shed": 1},
    "ranch": {"gable": 1, "pitched": 2, "hipped": 4},
    "two-storey": {"gable": 3, "pitched": 3, "hipped": 2.5, "flat": 0.4},
    "modern": {"shed": 3, "flat": 3, "gable": 0.6},
}
WALL_WEIGHTS: dict[Finish, float] = {
    "plaster": 5,
    "siding": 2.5,
    "brick": 2.5,
    "shingles": 0.8,
    "boards": 0.8,
    "stone": 0.8,
}
ROOF_FINISH_WEIGHTS: dict[Finish, float] = {"paint": 3, "shingles": 3, "boards": 2, "siding": 1, "tiles": 1}
OPERATION_WEIGHTS: dict[WindowOperation, float] = {"casement": 3, "sash": 3, "slider": 2, "top-light": 2, "fixed": 1.5}
GLASS_MARK_WEIGHTS: dict[GlassMark | None, float] = {None: 6, "opening triangle": 2.5, "reflection": 1.5}


@dataclass(frozen=True)
class HouseDesign:
    """The parameters of one house.

    Attributes:
        accent: The wall material of some blocks, gables and plinths.
        pitch: Rise divided by run of a sloped roof.
        head_height: The top of the windows and doors above their floor.
        casing_width: The outer frame of an opening, which is part of its box. It may be 0.
        sash_width: The frame of each pane inside the casing. It may be 0.
        muntin_spacing: The nominal size of the lights of a divided pane, or `None` for undivided panes.
        is_ornate: Whether the windows have pilasters, hoods and aprons.
        mulled_gap: The distance between adjacent windows of a group.
        clutter: Factor on the probabilities of porches, fences, planting and distractors.
    """

    kind: HouseKind
    appearance: Appearance
    accent: Material
    storey_height: float
    plinth_height: float
    pitch: float
    overhang: float
    fascia_height: float
    head_height: float
    window_width: float
    window_height: float
    casing_width: float
    sash_width: float
    operation: WindowOperation
    muntin_spacing: float | None
    glass_mark: GlassMark | None
    has_lintels: bool
    has_arches: bool
    is_ornate: bool
    mulled_gap: float
    clutter: float


def sample_house_design(rng: SceneRng, clutter: float) -> HouseDesign:
    """Return the design of one house."""
    kind = rng.sample_weighted(KIND_WEIGHTS)
    is_modern = kind == "modern"
    appearance = sample_appearance(rng, DISTRIBUTIONS["modern" if is_modern else "vernacular"], 0)
    appearance = replace(
        appearance,
        wall=_sample_wall(rng),
        roof=Material(
            rng.sample_weighted(ROOF_FINISH_WEIGHTS), appearance.roof.scale_brightness(rng.uniform(1, 1.8)).color
        ),
        has_shutters=not is_modern and rng.sample_bool(0.25 * clutter),
        has_sills=rng.sample_bool(0.5),
    )
    is_ornate = not is_modern and rng.sample_bool(0.18 * clutter)
    storey_height = rng.uniform(3.2, 3.8) if is_ornate else rng.uniform(2.5, 3.2)
    return HouseDesign(
        kind=kind,
        appearance=appearance,
        accent=_sample_wall(rng),
        storey_height=storey_height,
        plinth_height=rng.choice([0.03, 0.15, rng.uniform(0.2, 0.7)]),
        pitch=rng.uniform(0.18, 0.45) if kind in ("ranch", "modern") else rng.uniform(0.3, 0.85),
        overhang=rng.uniform(0.15, 0.6),
        fascia_height=rng.uniform(0.08, 0.26),
        head_height=storey_height - rng.uniform(0.7, 0.9) if is_ornate else rng.uniform(2.0, storey_height - 0.42),
        window_width=rng.uniform(0.7, 1.35),
        window_height=rng.uniform(1.2, 2.0) if is_ornate else rng.uniform(1.0, 1.6),
        casing_width=rng.uniform(0.05, 0.13) if rng.sample_bool(0.7) else 0.0,
        sash_width=rng.uniform(0.03, 0.07) if rng.sample_bool(0.8) else 0.0,
        operation=rng.sample_weighted(OPERATION_WEIGHTS),
        muntin_spacing=rng.uniform(0.2, 0.42) if not is_modern and rng.sample_bool(0.4) else None,
        glass_mark=rng.sample_weighted(GLASS_MARK_WEIGHTS),
        has_lintels=rng.sample_bool(0.25),
        has_arches=not is_modern and rng.sample_bool(0.6 if is_ornate else 0.1),
        is_ornate=is_ornate,
        mulled_gap=rng.uniform(0.24, 0.36) if is_ornate else rng.uniform(0.06, 0.28),
        clutter=clutter,
    )


def _sample_wall(rng: SceneRng) -> Material:
    finish = rng.sample_weighted(WALL_WEIGHTS)
    colors = WALL_COLORS.get(finish, WALL_COLORS["siding"])
    return Material(finish, rng.choice(colors)).scale_brightness(rng.uniform(0.95, 1.15))
