"""The settings that a trained model carries, so that it is run as it was trained. This module imports no torch."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from object_detection_vl.config import PromptConfig, RewardConfig, SourceConfig
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import SFT_DIRECTORY
from object_detection_vl.sources.factory import select_applicable_options
from object_detection_vl.utils.identity import MODEL_FILE_PATTERNS, NOTES_KEY, get_identifying_settings
from object_detection_vl.utils.manifest import MANIFEST_FILE, VERSION, Manifest, read_manifest

MODEL_DIRECTORY = "model"
"""The result of a training run."""
ADAPTER_CONFIG_FILE = "adapter_config.json"
_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REQUEST_OPTIONS = ("categories", "rename", "queries", "max_categories", "tile_size")
"""The source settings that say what the model is asked, and so apply to any data."""

Quantization = Literal["decoder", "all"]
"""The layers that are held in 4 bits. Format version 2 quantized the vision tower too."""


def resolve_model_path(model: str | Path) -> str:
    """Return the model directory of a run, or of a Hub model that has saved settings or is an adapter.

    Any other directory or Hub ID is returned unchanged.
    """
    path = Path(model).expanduser()
    if (path / MODEL_DIRECTORY).is_dir():
        return str(path / MODEL_DIRECTORY)
    if not path.is_dir():
        return _resolve_hub_model(str(model))
    is_model = any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG_FILE))
    if not is_model and path.name != MODEL_DIRECTORY:  # A served model needs only the settings.
        raise InputError(
            f"{model} is neither a model nor a finished training run. Finish the run with its own command."
        )
    return str(path)


def get_base_model_path(path: str) -> str | None:
    """Return the base model of the adapter at `path`, or `None` if `path` is not an adapter."""
    config_file = Path(path, ADAPTER_CONFIG_FILE)
    return json.loads(config_file.read_text())["base_model_name_or_path"] if config_file.is_file() else None


def list_model_directories(path: str) -> list[Path]:
    """Return the directory of the model at `path`, and that of an adapter's base. A Hugging Face id is downloaded."""
    names = [path, *filter(None, [get_base_model_path(path)])]
    return [Path(name) if Path(name).is_dir() else _download_files(name, MODEL_FILE_PATTERNS) for name in names]


def read_saved_settings(model: str | Path) -> dict[str, Any]:
    """Return the settings saved with `model`, without unset ones, or `{}` if `odvl train` did not write it.

    `data` holds the training source and the source settings that the user gave.
    """
    path = Path(resolve_model_path(model))
    if not path.is_dir():
        return {}
    manifest = read_manifest(path)
    settings = get_identifying_settings(manifest or {})
    if manifest is None or manifest["version"] < VERSION:
        settings = _read_run_settings(path.resolve()) | settings
    return {name: value for name, value in settings.items() if value is not None}


def get_saved_source_options(saved: dict[str, Any], source: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the source settings that a model with `saved` settings gives to `source`, beside the user's `options`."""
    data = dict(saved.get("data", {}))
    if format_source_name(source) != format_source_name(data.pop("source", "")):
        data = {name: value for name, value in data.items() if name in _REQUEST_OPTIONS}
    factory_options = data.pop("options", None) or {}
    inherited = select_applicable_options(source, factory_options | data, options)
    return {name: value for name, value in inherited.items() if name not in options}


def format_source_name(source: str) -> str:
    """Return `source` in a form that names the same data from any working directory."""
    path = Path(source).expanduser()
    return str(path.resolve()) if source and path.exists() else source


def _resolve_hub_model(name: str) -> str:
    if not _HUB_ID_PATTERN.fullmatch(name):
        raise InputError(f"The model {name} does not exist. Name a training run, a model directory or a Hub ID.")
    directory = _download_files(name, (MANIFEST_FILE, ADAPTER_CONFIG_FILE, "config.json"))
    if not any((directory / file).exists() for file in (MANIFEST_FILE, ADAPTER_CONFIG_FILE)):
        return name
    return str(_download_files(name, (*MODEL_FILE_PATTERNS, MANIFEST_FILE, "README.md")))


def _download_files(repository: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns), ignore_patterns=["*/*"]))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {repository} is neither a directory nor on the Hugging Face Hub: {error}"
        ) from None


def _read_run_settings(model_directory: Path) -> dict[str, Any]:
    """Return the model settings of the run that contains `model_directory`, which may be a checkpoint."""
    parent = model_directory.parent
    run_directory = parent.parent if parent.name == SFT_DIRECTORY else parent
    manifest = read_manifest(run_directory)
    if manifest is None or manifest["kind"] != "training":
        return {}
    if manifest["version"] == VERSION:
        return manifest[NOTES_KEY]["model"]
    final_manifest = read_manifest(run_directory / MODEL_DIRECTORY) or {}
    return _convert_version_2_run(manifest) | get_identifying_settings(final_manifest)


def _convert_version_2_run(manifest: Manifest) -> dict[str, Any]:
    names = (*PromptConfig.model_fields, *RewardConfig.model_fields, "categories", "queries", "chat_template_kwargs")
    tile_size = manifest.get("tile_size")
    return {name: manifest.get(name) for name in (*names, "processor_options")} | {
        "tile_size": tile_size if isinstance(tile_size, int) else None,
        "quantization": "all" if manifest.get("load_in_4bit") else None,
        "data": {name: manifest[name] for name in ("source", *SourceConfig.model_fields) if manifest.get(name)},
    }
