"""The generator's settings, and the scene parameters of each difficulty."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from object_detection_vl.config import DEFAULT_IMAGE_SIZE, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE, QueryMode
from object_detection_vl.core.images import MAX_PIXELS
from object_detection_vl.errors import InputError, check_choice
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import CATEGORIES
from object_detection_vl.facades.sheets import compute_max_sheet_size

VERSION = 2
"""Increment it whenever the image or the labels of a seed change. Resumed runs and exports compare it."""

Style = Literal["line", "flat", "photo"]
Difficulty = Literal["easy", "medium", "hard"]
CameraKind = Literal["orthographic", "rectified", "handheld"]
Feature = Literal["ornament", "window_views", "textures", "street_objects"]
"""A component of the `photo` style that an ablation can disable."""
IntRange = tuple[int, int]
"""Inclusive minimum and maximum."""


@dataclass(frozen=True)
class DifficultyConfig:
    """The parameters from which the grammar samples one scene.

    Attributes:
        volume_count: Volumes of a detached building.
        storey_count: Storeys of a detached building.
        bay_count: Bays of each volume of a detached building.
        terrace_storey_count: Storeys of a terraced building.
        terrace_bay_count: Bays of a terraced building.
        clutter: Factor on the probabilities of ornament, distractors, occluders and image degradation.
        house_probability: Probability that a drawing shows a house instead of a detached town building.
        house_block_count: Blocks of a house.
        disabled_features: Components to omit.
    """

    volume_count: IntRange
    storey_count: IntRange
    bay_count: IntRange
    terrace_storey_count: IntRange
    terrace_bay_count: IntRange
    clutter: float
    house_probability: float
    house_block_count: IntRange
    disabled_features: frozenset[Feature] = frozenset()


DIFFICULTY_CONFIGS: dict[Difficulty, DifficultyConfig] = {
    "easy": DifficultyConfig(
        volume_count=(1, 2),
        storey_count=(1, 2),
        bay_count=(1, 2),
        terrace_storey_count=(2, 3),
        terrace_bay_count=(2, 4),
        clutter=0.0,
        house_probability=0.7,
        house_block_count=(1, 2),
    ),
    "medium": DifficultyConfig(
        volume_count=(2, 3),
        storey_count=(1, 4),
        bay_count=(2, 3),
        terrace_storey_count=(3, 5),
        terrace_bay_count=(4, 9),
        clutter=0.8,
        house_probability=0.8,
        house_block_count=(2, 3),
    ),
    "hard": DifficultyConfig(
        volume_count=(2, 3),
        storey_count=(3, 6),
        bay_count=(3, 5),
        terrace_storey_count=(4, 9),
        terrace_bay_count=(6, 15),
        clutter=1.2,
        house_probability=0.55,
        house_block_count=(2, 4),
    ),
}
# Each table maps the values of one setting to the weights of what they select.
STYLE_WEIGHTS: dict[str, dict[Style, float]] = {
    "line": {"line": 1.0},
    "flat": {"flat": 1.0},
    "photo": {"photo": 1.0},
    "drawn": {"line": 0.7, "flat": 0.3},
    "all": {"line": 1.0, "flat": 1.0, "photo": 1.0},
}
DIFFICULTY_WEIGHTS: dict[str, dict[Difficulty, float]] = {
    "easy": {"easy": 1.0},
    "medium": {"medium": 1.0},
    "hard": {"hard": 1.0},
    "mixed": {"easy": 0.15, "medium": 0.55, "hard": 0.3},
}
CAMERA_WEIGHTS: dict[str, dict[CameraKind, float]] = {
    "elevation": {"orthographic": 1.0},
    "street": {"rectified": 0.15, "handheld": 0.85},
    "mixed": {"orthographic": 0.08, "rectified": 0.84, "handheld": 0.08},
}


@dataclass(frozen=True)
class GeneratorConfig:
    """Every setting that determines a sample, except its seed. Construction raises `InputError` for invalid values.

    Attributes:
        categories: The categories to label, a subset of `CATEGORIES`.
        style: A key of `STYLE_WEIGHTS`.
        difficulty: A key of `DIFFICULTY_WEIGHTS`.
        camera: A key of `CAMERA_WEIGHTS`. It applies to the `photo` style.
        image_size: The longest side in pixels of an image, or of each drawing on a sheet.
        elevations_per_sheet: The number of drawings in one image.
        queries: Whether a sample requests categories, a referring expression or captions.
        disabled_features: Components of the `photo` style to omit, for ablations.
    """

    categories: tuple[str, ...] = ("window",)
    style: str = "drawn"
    difficulty: str = "mixed"
    camera: str = "mixed"
    image_size: int = DEFAULT_IMAGE_SIZE
    elevations_per_sheet: int = 1
    queries: QueryMode = "categories"
    disabled_features: tuple[Feature, ...] = ()

    def __post_init__(self) -> None:
        check_choice("style", self.style, STYLE_WEIGHTS)
        check_choice("difficulty", self.difficulty, DIFFICULTY_WEIGHTS)
        check_choice("camera", self.camera, CAMERA_WEIGHTS)
        check_choice("queries", self.queries, get_args(QueryMode))
        for feature in self.disabled_features:
            check_choice("feature", feature, get_args(Feature))
        if not isinstance(self.image_size, int) or not MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE:
            raise InputError(
                f"image_size must be an integer from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, got {self.image_size!r}."
            )
        if self.camera == "street" and not self.has_photos:
            raise InputError(f"camera='street' requires the style photo or all, got style={self.style!r}.")
        if self.elevations_per_sheet != 1:
            self._check_sheet()

    @property
    def has_photos(self) -> bool:
        """Whether any sample may be in the `photo` style."""
        return "photo" in STYLE_WEIGHTS[self.style]

    @property
    def annotated_categories(self) -> tuple[str, ...]:
        """The categories to project. A referring expression may mention objects that it does not select."""
        return CATEGORIES if self.queries == "referring" else self.categories

    def sample_difficulty(self, rng: SceneRng) -> DifficultyConfig:
        """Return the scene parameters of one sample."""
        difficulty = DIFFICULTY_CONFIGS[rng.sample_weighted(DIFFICULTY_WEIGHTS[self.difficulty])]
        return replace(difficulty, disabled_features=frozenset(self.disabled_features))

    def _check_sheet(self) -> None:
        count = self.elevations_per_sheet
        if not isinstance(count, int) or count < 1:
            raise InputError(f"elevations_per_sheet must be a positive integer, got {count!r}.")
        if self.has_photos:
            raise InputError(
                f"elevations_per_sheet={count} requires the style line, flat or drawn, got {self.style!r}."
            )
        if self.queries == "referring":
            raise InputError(f"queries='referring' requires elevations_per_sheet=1, got {count}.")
        width, height = compute_max_sheet_size(count, self.image_size)
        if width * height > MAX_PIXELS:
            raise InputError(
                f"elevations_per_sheet={count} at image_size={self.image_size} needs up to {width} x {height} pixels, "
                f"and the limit is {MAX_PIXELS:,}. Reduce either setting."
            )
