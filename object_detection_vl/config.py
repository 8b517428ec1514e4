"""Typed settings of sources, prompts and rewards, shared by every interface. Each default is defined here once."""

from collections.abc import Mapping
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator

from object_detection_vl.errors import InputError, check_choice, format_names
from object_detection_vl.registries import DIALECTS, FORMATS, REWARDS
from object_detection_vl.utils.files import read_text
from object_detection_vl.utils.imports import compute_source_digest, get_import_path, load_callable

FACADES = "facades"
DEFAULT_SOURCE = FACADES
DEFAULT_DIALECT = "qwen3"
DEFAULT_REWARD = "smooth"
DEFAULT_FORMAT_WEIGHT = 0.2
DEFAULT_GEOMETRY_WEIGHT = 0.8
DEFAULT_IMAGE_SIZE = 640
DEFAULT_MAX_CATEGORIES = 40
MIN_IMAGE_SIZE = 32
MAX_IMAGE_SIZE = 8192
PROMPT_PLACEHOLDERS = ("categories", "descriptions", "query", "answer_format", "width", "height")
_PROMPT_FILE_SUFFIXES = (".txt", ".md")

QueryMode = Literal["categories", "referring", "captions"]
LabelOrientation = Literal["upright", "stored"]
# These are plain aliases because the command-line parsers do not unwrap `type` statements.
TileSize = Annotated[int, Field(ge=MIN_IMAGE_SIZE)] | Literal["auto", "none"]
ImportPath = Annotated[str, BeforeValidator(get_import_path)]


class Config(BaseModel):
    """Base class of the settings. A command's settings inherit from several of its subclasses."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate keyword arguments. Unknown names and invalid values raise `InputError`."""
        if unknown := sorted(options.keys() - cls.model_fields.keys()):
            raise InputError(f"Unknown setting {format_names(unknown)}. Choose from: {', '.join(cls.model_fields)}.")
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from None

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        """Remove this class's fields from `options` and validate them."""
        return cls.from_options({name: options.pop(name) for name in cls.model_fields if name in options})

    @classmethod
    def extract_from(cls, config: BaseModel) -> Self:
        """Copy this class's fields from `config`, an instance of a subclass."""
        return cast(Self, cls.model_construct(**{name: getattr(config, name) for name in cls.model_fields}))


def format_validation_error(error: ValidationError) -> str:
    """Return one sentence for each invalid setting, with its name and the value received."""
    sentences = []
    for detail in error.errors():
        setting = ".".join(map(str, detail["loc"]))
        if detail["type"] == "value_error":
            sentences.append(detail["msg"].removeprefix("Value error, "))
        else:
            sentences.append(f"{setting}: {detail['msg']}, got {detail['input']!r:.100}.")
    return " ".join(sentences)


class FacadeConfig(Config):
    """Settings of the facade generator. `None` selects the source's own default."""

    categories: list[str] | None = None
    """Categories to detect. Facades have window (the default), door and balcony; a dataset has its own labels."""
    queries: QueryMode | None = None
    """What a prompt requests: categories, referring (expressions) or captions (a description of each object)."""
    style: str | None = None
    """Facades: line, flat, photo, drawn (line and flat; the default) or all."""
    difficulty: str | None = None
    """Facades: easy, medium, hard or mixed (the default). It sets object count, object size and clutter."""
    camera: str | None = None
    """Facades in the photo style: elevation, street or mixed (the default)."""
    elevations_per_sheet: int | None = None
    """Facades: the number of elevation drawings on one large sheet (1 by default)."""
    seed: int | None = None
    """Facades and mixes: the random seed. Different seeds give different samples."""

    def get_source_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `open_source`, without those that are unset."""
        values = {name: getattr(self, name, None) for name in SourceConfig.model_fields}
        factory_options = values.pop("options") or {}
        return {name: value for name, value in values.items() if value is not None} | factory_options


class SourceConfig(FacadeConfig):
    """Settings of any source. `None` selects the source's own default."""

    tile_size: TileSize | None = None
    """Side of a tile in pixels of the original image, auto (the default in evaluation and training) or none."""
    rename: dict[str, str] | None = None
    """Datasets: a new name for each label that needs one. Labels with the same new name are merged."""
    max_categories: int | None = None
    """Datasets: the maximum number of categories in one prompt. By default 40, or all that the image has."""
    source_format: str | None = Field(None, description=f"Datasets: the format, if ambiguous: {', '.join(FORMATS)}.")
    box_format: str | None = None
    """Datasets: the coordinates, if ambiguous: xywh, xyxy or cxcywh, plus _normalized, _percent or _1000."""
    columns: dict[str, str] | None = None
    """Tables whose layout is not recognized: for each of our columns, such as bbox, its name in the table."""
    label_orientation: LabelOrientation | None = None
    """Datasets: upright if the labeling tool applied EXIF rotation, or stored if not. Only needed if ambiguous."""
    image_root: str | None = None
    """Datasets: a directory outside the dataset from which its images may be read."""
    subset: str | None = None
    """Hugging Face datasets: the configuration to load."""
    options: dict[str, Any] = Field(default_factory=dict)
    """`module:factory` sources: additional keyword arguments for the factory."""


class PromptConfig(Config):
    """Settings that determine what the model receives for a sample."""

    dialect: str | None = Field(
        None, description=f"Prompt and answer syntax: {', '.join(DIALECTS)}. By default the model name selects it."
    )
    image_size: int = Field(DEFAULT_IMAGE_SIZE, ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)
    """Longest side, in pixels, of the image that the model receives."""
    descriptions: dict[str, str] | None = None
    """A sentence for each category that needs one. It is shown in the prompt and is not part of the label."""
    prompt_template: str | None = Field(
        None,
        description="The prompt's wording, or a .txt or .md file that contains it. "
        f"Placeholders, in braces: {', '.join(PROMPT_PLACEHOLDERS)}.",
    )
    system_prompt: str | None = None
    """A system message, or a .txt or .md file that contains it."""

    @field_validator("dialect")
    @classmethod
    def _check_dialect(cls, name: str | None) -> str | None:
        if name is not None:
            check_choice("dialect", name, DIALECTS)
        return name

    @field_validator("prompt_template", "system_prompt", mode="before")
    @classmethod
    def _read_prompt_file(cls, value: Any) -> Any:
        if not isinstance(value, str | Path) or not str(value).endswith(_PROMPT_FILE_SUFFIXES):
            return value
        if not Path(value).is_file():
            raise InputError(f"The prompt file {value} does not exist. Correct the path, or pass the text itself.")
        return read_text(Path(value)).strip()

    @field_validator("prompt_template")
    @classmethod
    def _check_placeholders(cls, template: str | None) -> str | None:
        if template is not None and not template.strip():
            raise InputError("prompt_template is empty. Write the prompt, or remove the setting.")
        hint = f"Use {', '.join(PROMPT_PLACEHOLDERS)}, and write a literal brace twice."
        try:
            fields = list(Formatter().parse(template or ""))
        except ValueError as error:
            raise InputError(f"prompt_template is invalid: {error}. {hint}") from None
        for _, name, format_spec, conversion in fields:
            if name is not None and (name not in PROMPT_PLACEHOLDERS or format_spec or conversion):
                raise InputError(f"prompt_template has the unknown placeholder {{{name}}}. {hint}")
        return template


class RewardConfig(Config):
    """Settings of the reward: `format_weight * format + geometry_weight * geometry`."""

    reward: ImportPath = Field(
        DEFAULT_REWARD, description=f"Geometry reward: {', '.join(REWARDS)}, `file.py:function` or `module:function`."
    )
    format_weight: float = Field(DEFAULT_FORMAT_WEIGHT, ge=0, allow_inf_nan=False)
    """Weight of the format reward in the total."""
    geometry_weight: float = Field(DEFAULT_GEOMETRY_WEIGHT, ge=0, allow_inf_nan=False)
    """Weight of the geometry reward in the total."""
    label_similarity: ImportPath | None = None
    """`file.py:function` or `module:function` that compares two captions on 0-1. The default is token F1."""

    @field_validator("reward")
    @classmethod
    def _check_reward(cls, name: str) -> str:
        if ":" in name:
            load_callable(name)
        else:
            check_choice("reward", name, REWARDS)
        return name

    @field_validator("label_similarity")
    @classmethod
    def _check_label_similarity(cls, name: str | None) -> str | None:
        if name is not None:
            load_callable(name)
        return name

    def compute_code_digest(self) -> str:
        """Return a digest of the files that define the user's functions, or an empty string if none is used."""
        import_paths = (name for name in (self.reward, self.label_similarity) if name and ":" in name)
        return "".join(map(compute_source_digest, import_paths))

    def get_reward_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `score`, without those that are unset."""
        values = {name: getattr(self, name) for name in RewardConfig.model_fields}
        return {name: value for name, value in values.items() if value is not None}
