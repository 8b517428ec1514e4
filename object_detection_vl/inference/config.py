"""The settings of `odvl detect` and `odvl.detect`."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import Field

from object_detection_vl.config import DEFAULT_MAX_CATEGORIES, MIN_IMAGE_SIZE, PromptConfig
from object_detection_vl.core.labels import parse_categories
from object_detection_vl.core.target import Target
from object_detection_vl.dialects.prompt import check_descriptions
from object_detection_vl.dialects.resolution import resolve_dialect
from object_detection_vl.errors import InputError
from object_detection_vl.models.saved_settings import Quantization, read_saved_settings

_SAVED_SETTINGS = (
    *PromptConfig.model_fields,
    *("categories", "max_categories", "queries", "tile_size", "max_tokens", "chat_template_kwargs", "quantization"),
)


class DetectConfig(PromptConfig):
    """The flags of `odvl detect`, which its help describes, after `resolve_detect_config` has completed them."""

    model: str
    categories: list[str] = Field(default_factory=list)
    query: str | None = None
    captions: bool = False
    max_categories: int = Field(DEFAULT_MAX_CATEGORIES, ge=1)
    base_url: str | None = None
    run: str | None = None
    quantization: Quantization | None = None
    tile_size: int | None = Field(None, ge=MIN_IMAGE_SIZE)
    api_key_var: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    chat_template_kwargs: dict[str, Any] | None = None
    extra_body: dict[str, Any] | None = None
    concurrency: int | None = Field(None, ge=1)
    is_dialect_explicit: bool = False

    @property
    def target(self) -> Target:
        """The request, without a ground truth."""
        return Target(categories=tuple(self.categories), query=self.query, has_captions=self.captions)

    @property
    def requested_labels(self) -> list[str]:
        """The query if there is one, else the categories."""
        return [self.query] if self.query else self.categories

    def split_categories(self) -> list[tuple[str, ...]]:
        """Return the categories of each request for an image. No prompt lists more than the training prompts did."""
        request_count = 1 if self.query else max(1, math.ceil(len(self.categories) / self.max_categories))
        bounds = [len(self.categories) * number // request_count for number in range(request_count + 1)]
        return [tuple(self.categories[start:end]) for start, end in pairwise(bounds)]


def resolve_detect_config(**options: Any) -> DetectConfig:
    """Validate `options`. Those that are `None` or absent come from the trained model, if it has saved settings."""
    given = {name: value for name, value in options.items() if value is not None}
    model = given["model"] = str(given.get("model", ""))
    run = given["run"] = str(given["run"]) if "run" in given else None
    if not model:
        raise InputError("model is required: a training run, a model directory, or the name of a served model.")
    if not given.get("base_url") and not Path(model).expanduser().is_dir():
        raise InputError(
            f"The model {model} is not a directory. Name a training run, or add --base-url for a served model."
        )
    saved = {name: value for name, value in read_saved_settings(run or model).items() if name in _SAVED_SETTINGS}
    if run and not saved:
        raise InputError(f"--run {run} has no saved settings. Name the output directory of `odvl train`.")
    saved["captions"] = saved.pop("queries", None) == "captions"
    if "categories" in given:
        given["categories"] = parse_categories(given["categories"], saved.get("categories", ()))
    if "query" in given:
        saved.pop("tile_size", None)  # A tile cannot answer "the leftmost one".
        saved["captions"] &= "categories" in given
    settings = saved | given
    if settings.get("tile_size") == "none":
        del settings["tile_size"]
    if not (settings.get("categories") or settings.get("query") or settings["captions"]):
        raise InputError(f"The model {model} has no saved categories. Add --categories or --query.")
    dialect, reason = resolve_dialect(model, settings.get("dialect"))
    settings |= {"dialect": dialect.name, "is_dialect_explicit": reason != "the default"}
    config = DetectConfig.from_options(settings)
    if "descriptions" in given:
        check_descriptions(config, config.categories)
    return config
