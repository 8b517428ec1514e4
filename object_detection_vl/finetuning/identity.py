"""The identity of a training run: its settings, and the full content of its data, model and code."""

from pathlib import Path
from typing import Any

from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.data import RunData
from object_detection_vl.models.saved_settings import list_model_directories
from object_detection_vl.utils.hashing import compute_digest, compute_file_digest
from object_detection_vl.utils.identity import RunIdentity, compute_model_digest, list_differing_settings
from object_detection_vl.utils.manifest import VERSION, read_manifest

DEFAULT_OUTPUT_ROOT = Path("outputs")
_VERSION_2_SETTINGS = ("model", "source", "method", "categories", "reward", "sft")
"""Enough to tell which of the default output directories a command wrote."""


def build_identity(config: TrainConfig, model_path: str, data: RunData, process_count: int) -> RunIdentity:
    """Return the identity of the run of `config`, whose settings are complete."""
    settings = config.get_resume_settings()
    settings["processes"] = process_count  # With another count, a resumed run would repeat or skip samples.
    settings["data_fingerprint"] = compute_digest([source.compute_content_fingerprint() for source in data.sources])
    inputs = {
        "images_digest": compute_digest([source.compute_input_digest() for source in data.sources]),
        "model_digest": compute_model_digest(list_model_directories(model_path)),
        "reward_code_digest": config.compute_code_digest() or None,
    }
    sampled_digests = sorted(map(compute_file_digest, Path(model_path).glob("*.safetensors")))
    version_2_settings = settings | {"model_fingerprint": compute_digest(sampled_digests)}
    if config.augment.enabled is False:
        version_2_settings["augment"] = settings["augment"] | {"flip": True}
    return RunIdentity("training", settings | inputs, version_2_settings)


def adopt_version_2_run(config: TrainConfig) -> TrainConfig:
    """If `config` names a run of format version 2, return it with that run's directory and the defaults it had."""
    settings = config.get_resume_settings()
    requested = {name: settings[name] for name in _VERSION_2_SETTINGS}
    for directory in [config.output] if config.output else sorted(DEFAULT_OUTPUT_ROOT.glob("train-*")):
        stored = read_manifest(directory)
        if stored is None or stored["version"] == VERSION or "augment" not in stored:
            continue
        candidate = {name: stored[name] for name in _VERSION_2_SETTINGS}
        if not list_differing_settings(candidate, requested):
            return _apply_stored_defaults(config, stored).model_copy(update={"output": directory})
    return config


def _apply_stored_defaults(config: TrainConfig, stored: dict[str, Any]) -> TrainConfig:
    updates: dict[str, Any] = {"processor_options": config.processor_options}  # As an explicit value, it is kept.
    if "flip" not in config.augment.model_fields_set and config.augment.enabled is not False:
        updates["augment"] = config.augment.model_copy(update={"flip": stored["augment"]["flip"]})
    return config.model_copy(update=updates)
