"""The settings of `odvl detect`, `odvl eval` and `odvl.Detector`."""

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
from object_detection_vl.models.saved_settings import (
    Quantization,
    list_model_directories,
    read_saved_settings,
    resolve_model_path,
)
from object_detection_vl.scoring.confidence import Calibration
from object_detection_vl.scoring.voting import get_vote_threshold
from object_detection_vl.utils.identity import compute_model_digest

MAX_SAMPLES = 64
_SAVED_SETTINGS = (
    *PromptConfig.model_fields,
    *("categories", "max_categories", "queries", "tile_size", "max_tokens", "chat_template_kwargs", "quantization"),
    *("calibration", "attention_calibration", "min_confidence"),
)
_HARMLESS_SETTINGS = {"base_url", "api_key_var", "concurrency", "is_dialect_explicit", "run", "min_confidence"}
"""A server may move. `run` counts by its settings and content, and a threshold is applied to stored results."""


class DetectConfig(PromptConfig):
    """The arguments of `Detector`, after `resolve_detect_config` has completed them from the trained model."""

    model: str
    categories: list[str] = Field(default_factory=list)
    query: str | None = None
    captions: bool = False
    max_categories: int = Field(DEFAULT_MAX_CATEGORIES, ge=1)
    base_url: str | None = None
    run: str | None = None
    quantization: Quantization | None = None
    tile_size: int | None = Field(None, ge=MIN_IMAGE_SIZE)
    samples: int = Field(1, ge=1, le=MAX_SAMPLES)
    calibration: Calibration | None = None
    attention_calibration: Calibration | None = None
    min_confidence: float = Field(0.0, ge=0, le=1)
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

    def split_categories(self, target: Target) -> list[tuple[str, ...]]:
        """Return the categories of each request for an image. No prompt lists more than the training prompts did."""
        category_count = len(target.categories)
        request_count = 1 if target.query else max(1, math.ceil(category_count / self.max_categories))
        bounds = [category_count * number // request_count for number in range(request_count + 1)]
        return [target.categories[start:end] for start, end in pairwise(bounds)]

    def get_identity_settings(self) -> dict[str, Any]:
        """Return the settings that change a result, with a digest of the model's files where they are known."""
        settings = self.model_dump(mode="json", exclude=_HARMLESS_SETTINGS)
        if path := locate_model(self.model, self.run, self.base_url):
            directories = [Path(path)] if self.base_url else list_model_directories(path)
            settings["model_digest"] = compute_model_digest(directories)
        return settings


def locate_model(model: str, run: str | None, base_url: str | None) -> str | None:
    """Return the model whose files give the settings. A served model's name is never looked up on the Hub."""
    if base_url and not run and not Path(model).expanduser().is_dir():
        return None
    return resolve_model_path(run or model)


def resolve_detect_config(*, has_request_per_image: bool = False, **options: Any) -> DetectConfig:
    """Validate `options`. Those that are `None` or absent come from the trained model, if it has saved settings.

    With `has_request_per_image`, as in an evaluation, neither categories nor a query are required.
    """
    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: str(given[name]) for name in ("model", "run") if name in given}
    model, run = given.get("model"), given.get("run")
    if not model:
        raise InputError("model is required: a training run, a model directory, a Hub ID, or a served model's name.")
    path = locate_model(model, run, given.get("base_url"))
    saved = {
        name: value for name, value in (read_saved_settings(path) if path else {}).items() if name in _SAVED_SETTINGS
    }
    if run and not saved:
        raise InputError(f"--run {run} has no saved settings. Name the output directory of `odvl train`.")
    saved["captions"] = saved.pop("queries", None) == "captions"
    if "categories" in given:
        given["categories"] = parse_categories(given["categories"], saved.get("categories", ()))
    if "query" in given:
        saved.pop("tile_size", None)  # A tile cannot answer "the leftmost one".
        saved["captions"] &= "categories" in given
    config_samples = given.get("samples", 1)
    if isinstance(config_samples, int) and config_samples > 1:  # The saved values are for one greedy reply.
        saved |= {
            "calibration": None,
            "attention_calibration": None,
            "min_confidence": get_vote_threshold(config_samples),
        }
    settings = saved | given
    if settings.get("tile_size") == "none":
        del settings["tile_size"]
    if not (settings.get("categories") or settings.get("query") or settings["captions"] or has_request_per_image):
        raise InputError(f"The model {model} has no saved categories. Add --categories or --query.")
    dialect, reason = resolve_dialect(model, settings.get("dialect"))
    settings |= {"dialect": dialect.name, "is_dialect_explicit": reason != "the default"}
    config = DetectConfig.from_options(settings)
    if "descriptions" in given:
        check_descriptions(config, config.categories)
    return config
