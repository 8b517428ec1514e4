"""The palette, proportions and details that all parts of one building share."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Color, Finish, Material

Architecture = Literal["classical", "vernacular", "modern"]
WindowKind = Literal["casement", "sash", "arched", "french", "picture", "ribbon", "round"]
RoofKind = Literal["pitched", "mansard", "flat", "gable", "hipped"]
RailingKind = Literal["bars", "balusters", "solid"]
HoodKind = Literal["cornice", "pediment", "segment", "keystone"]
ApronKind = Literal["plain", "carved", "dark", "balusters"]
Detail = Literal[
    "hoods", "aprons", "string courses", "pilasters", "quoins", "rustication", "dentils", "arcade", "reliefs",
    "pier panels", "balustrade", "frieze", "architraves",
]  # fmt: skip

WALL_COLORS: dict[Finish, list[Color]] = {
    "plaster": [
        (232, 222, 200), (226, 206, 160), (214, 180, 130), (218, 186, 166), (200, 200, 192), (236, 234, 228),
        (196, 204, 180), (186, 198, 206), (206, 150, 104), (176, 166, 148), (142, 138, 130), (198, 176, 146),
        (222, 160, 84), (228, 208, 132), (186, 130, 122), (160, 140, 104), (150, 166, 146), (100, 98, 96),
    ],
    "brick": [(160, 86, 62), (134, 74, 58), (184, 120, 84), (196, 170, 128), (104, 78, 68)],
    "stone": [(204, 192, 168), (178, 172, 160), (190, 164, 130), (146, 142, 134), (220, 212, 196)],
    "siding": [(226, 226, 218), (128, 152, 168), (150, 70, 56), (168, 134, 96), (136, 150, 126)],
}  # fmt: skip
FRAME_COLOR_WEIGHTS = {
    (238, 236, 230): 4,
    (206, 202, 190): 2,
    (150, 146, 138): 0.8,
    (104, 68, 44): 2,
    (52, 48, 46): 1.5,
    (70, 90, 76): 0.4,
}
JOINERY_COLORS: list[Color] = [
    (62, 92, 70), (96, 62, 42), (124, 52, 44), (74, 96, 122), (150, 152, 146), (204, 200, 188), (52, 52, 54),
]  # fmt: skip
ROOF_COLORS: list[Color] = [(150, 78, 56), (112, 70, 56), (84, 86, 92), (60, 62, 68), (112, 124, 116)]
GLASS_COLORS: list[Color] = [(156, 196, 220), (70, 92, 116), (48, 56, 68), (196, 218, 228), (120, 150, 164)]
IRON = Material("paint", (44, 44, 48))


@dataclass(frozen=True)
class AppearanceDistribution:
    """The weights, ranges and probabilities from which an `Appearance` of one architecture is sampled."""

    wall_weights: dict[Finish, float]
    window_weights: dict[WindowKind, float]
    roof_weights: dict[RoofKind, float]
    railing_weights: dict[RailingKind, float]
    window_width: tuple[float, float]
    window_height_fraction: tuple[float, float]
    storey_height: tuple[float, float]
    pier_width: tuple[float, float]
    shutter_probability: float
    surround_probability: float
    ornament_probability: float
    balcony_probability: float


DISTRIBUTIONS: dict[Architecture, AppearanceDistribution] = {
    "classical": AppearanceDistribution(
        wall_weights={"plaster": 6, "stone": 2, "brick": 1.3},
        window_weights={"casement": 5, "sash": 1.5, "arched": 0.7, "french": 0.6},
        roof_weights={"pitched": 3, "mansard": 1.5, "flat": 2, "gable": 0.7},
        railing_weights={"bars": 1, "balusters": 1},
        window_width=(0.75, 1.55),
        window_height_fraction=(0.4, 0.62),
        storey_height=(3.3, 4.4),
        pier_width=(0.5, 2.2),
        shutter_probability=0.12,
        surround_probability=0.9,
        ornament_probability=0.62,
        balcony_probability=0.4,
    ),
    "vernacular": AppearanceDistribution(
        wall_weights={"plaster": 5, "brick": 2, "siding": 1, "stone": 0.7},
        window_weights={"casement": 5, "sash": 2.5, "arched": 0.5, "french": 0.4},
        roof_weights={"pitched": 3, "gable": 3, "hipped": 1.5, "flat": 0.4},
        railing_weights={"bars": 3, "solid": 1},
        window_width=(0.75, 1.5),
        window_height_fraction=(0.42, 0.58),
        storey_height=(2.8, 3.4),
        pier_width=(0.8, 2.0),
        shutter_probability=0.45,
        surround_probability=0.5,
        ornament_probability=0.15,
        balcony_probability=0.35,
    ),
    "modern": AppearanceDistribution(
        wall_weights={"plaster": 5, "brick": 2, "stone": 1, "siding": 0.5},
        window_weights={"picture": 4, "casement": 2, "ribbon": 0.7, "french": 0.8, "sash": 0.6},
        roof_weights={"flat": 5, "pitched": 1, "hipped": 0.5},
        railing_weights={"bars": 2, "solid": 2},
        window_width=(1.0, 1.9),
        window_height_fraction=(0.42, 0.58),
        storey_height=(2.8, 3.3),
        pier_width=(0.35, 1.6),
        shutter_probability=0.0,
        surround_probability=0.15,
        ornament_probability=0.0,
        balcony_probability=0.55,
    ),
}
RECESS = (0.06, 0.3)
FRAME_WIDTH = (0.06, 0.16)
SURROUND_WIDTH = (0.1, 0.26)
SCREENED_BUILDING_PROBABILITY = 0.22
STOREY_VARIATION_PROBABILITY = 0.55
HOOD_WEIGHTS: dict[HoodKind, float] = {"cornice": 3, "pediment": 1.5, "segment": 1, "keystone": 1}
APRON_WEIGHTS: dict[ApronKind, float] = {"plain": 1, "carved": 1.3, "dark": 1, "balusters": 1.7}


@dataclass(frozen=True)
class Appearance:
    """The materials and proportions of one building.

    Attributes:
        base: The wall of the ground storey.
        joinery: Doors and open shutters.
        screen: Closed shutters and roller blinds.
        window_height_fraction: The height of a window divided by that of its storey.
        recess: The depth of a frame behind the wall.
        mullion_fraction: The width of a mullion divided by `frame_width`.
        leaf_scale: Factor on the nominal width of a window's leaves.
        screen_probability: Probability that a window is behind a screen.
        has_blinds: Whether the screens are roller blinds instead of closed shutters.
    """

    distribution: AppearanceDistribution
    wall: Material
    base: Material
    trim: Material
    frame: Material
    glass: Material
    joinery: Material
    roof: Material
    screen: Material
    window_kind: WindowKind
    window_width: float
    window_height_fraction: float
    storey_height: float
    pier_width: float
    recess: float
    frame_width: float
    mullion_fraction: float
    leaf_scale: float
    has_transom: bool
    glazing_bar_count: int
    surround_width: float
    has_shutters: bool
    screen_probability: float
    has_blinds: bool
    has_sills: bool
    railing: RailingKind
    details: frozenset[Detail]


def sample_appearance(rng: SceneRng, distribution: AppearanceDistribution, detail_factor: float) -> Appearance:
    """Return an appearance. `detail_factor`, from 0 to 1, scales the probabilities of ornament, shutters and blinds."""
    wall = sample_wall(rng, distribution)
    detail_probability = distribution.ornament_probability * detail_factor
    details = frozenset(detail for detail in get_args(Detail) if rng.sample_bool(detail_probability))
    matching_trim = Material("plaster", wall.color).scale_brightness(rng.uniform(0.88, 1.14))
    contrasting_trim = Material("plaster", _jitter_color(rng, rng.choice(WALL_COLORS["stone"] + [(236, 232, 222)] * 4)))
    base = rng.sample_weighted({wall: 2, sample_wall(rng, distribution).scale_brightness(0.85): 1})
    has_shutters = rng.sample_bool(distribution.shutter_probability * detail_factor)
    window_kind = rng.sample_weighted(distribution.window_weights)
    joinery_color = _jitter_color(rng, rng.choice(JOINERY_COLORS))
    screened_probability = SCREENED_BUILDING_PROBABILITY * detail_factor
    return Appearance(
        distribution=distribution,
        wall=wall,
        base=Material("rustic", base.color) if "rustication" in details else base,
        trim=matching_trim if rng.sample_bool(0.5) else contrasting_trim,
        frame=_sample_frame_material(rng),
        glass=Material("glass", _jitter_color(rng, rng.choice(GLASS_COLORS))),
        joinery=Material("paint", joinery_color),
        roof=Material("tiles", _jitter_color(rng, rng.choice(ROOF_COLORS))),
        screen=Material("slats", joinery_color),
        window_kind=window_kind,
        window_width=rng.sample_float(distribution.window_width),
        window_height_fraction=rng.sample_float(distribution.window_height_fraction),
        storey_height=rng.sample_float(distribution.storey_height),
        pier_width=rng.sample_float(distribution.pier_width),
        recess=rng.sample_float(RECESS),
        frame_width=rng.sample_float(FRAME_WIDTH),
        mullion_fraction=rng.uniform(0.35, 1.0),
        leaf_scale=rng.uniform(0.85, 1.4),
        has_transom=rng.sample_bool(0.6),
        glazing_bar_count=rng.sample_weighted({0: 5, 1: 1, 2: 2, 3: 1}),
        surround_width=rng.sample_float(SURROUND_WIDTH) if rng.sample_bool(distribution.surround_probability) else 0.0,
        has_shutters=has_shutters and window_kind != "arched",
        screen_probability=rng.uniform(0.1, 0.9) if rng.sample_bool(screened_probability) else 0.0,
        has_blinds=rng.sample_bool(0.5),
        has_sills=rng.sample_bool(0.85),
        railing=rng.sample_weighted(distribution.railing_weights),
        details=details - {"pilasters", "arcade"} if has_shutters else details,
    )


def vary_storey_appearance(rng: SceneRng, appearance: Appearance) -> Appearance:
    """Return `appearance`, or a variant with other frames and surrounds, for one storey."""
    if not rng.sample_bool(STOREY_VARIATION_PROBABILITY):
        return appearance
    return replace(
        appearance,
        frame=_sample_frame_material(rng) if rng.sample_bool(0.3) else appearance.frame,
        frame_width=rng.sample_float(FRAME_WIDTH),
        recess=rng.sample_float(RECESS),
        has_transom=rng.sample_bool(0.6),
        surround_width=appearance.surround_width * rng.choice([0, 0.6, 1, 1]),
    )


def sample_wall(rng: SceneRng, distribution: AppearanceDistribution) -> Material:
    """Return a wall material from `distribution`."""
    finish = rng.sample_weighted(distribution.wall_weights)
    return Material(finish, _jitter_color(rng, rng.choice(WALL_COLORS[finish])))


def _sample_frame_material(rng: SceneRng) -> Material:
    return Material("paint", _jitter_color(rng, rng.sample_weighted(FRAME_COLOR_WEIGHTS)))


def _jitter_color(rng: SceneRng, color: Color) -> Color:
    brightness = rng.uniform(0.9, 1.05)
    red, green, blue = (max(0, min(255, int(channel * brightness + rng.uniform(-6, 6)))) for channel in color)
    return red, green, blue
