"""The settings that a trained model carries, so that it is run as it was trained. This module imports no torch."""

from pathlib import Path
from typing import Any

from object_detection_vl.config import PromptConfig
from object_detection_vl.errors import InputError
from object_detection_vl.utils.manifest import read_manifest

MODEL_DIRECTORY = "model"
"""The result of a training run. Its presence marks the run as finished."""
_CONFIG_FILES = ("config.json", "adapter_config.json")
_INFERENCE_SETTINGS = ("categories", "tile_size", "queries", "max_tokens", "chat_template_kwargs")


def resolve_model_path(model: str | Path) -> str:
    """Return the model directory of a training run, and any other directory or Hugging Face id unchanged."""
    path = Path(model).expanduser()
    if (path / MODEL_DIRECTORY).is_dir():
        return str(path / MODEL_DIRECTORY)
    if not path.is_dir():
        return str(model)
    if not any((path / name).is_file() for name in _CONFIG_FILES):
        raise InputError(
            f"{model} is neither a model nor a finished training run. Finish the run with its own command."
        )
    return str(path)


def read_saved_settings(model: str | Path) -> dict[str, Any]:
    """Return the prompt and inference settings saved with `model`, or `{}` if `odvl train` did not write it."""
    path = Path(resolve_model_path(model))
    manifest = read_manifest(path)
    if manifest is None and path.is_dir() and "grpo" in (run_manifest := read_manifest(path.parent) or {}):
        manifest = run_manifest  # A checkpoint, or a model of version 0.1.0, has only its run's manifest.
    names = (*PromptConfig.model_fields, *_INFERENCE_SETTINGS)
    return {name: value for name, value in (manifest or {}).items() if name in names and value is not None}
