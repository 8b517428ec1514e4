"""The settings of a trained model, as those of the taskset and of its requests."""

from typing import Any

from object_detection_vl.config import DEFAULT_SOURCE, PromptConfig, SourceConfig
from object_detection_vl.errors import InputError
from object_detection_vl.models.saved_settings import get_saved_source_options, read_saved_settings


def read_taskset_settings(run: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the prompt and source settings with which `run` was trained, for a taskset that has `given` ones."""
    saved = read_saved_settings(run)
    if not saved:
        raise InputError(f"The run {run} has no saved settings. Name the output directory of `odvl train`.")
    source = str(given.get("source") or saved.get("data", {}).get("source", DEFAULT_SOURCE))
    options = get_saved_source_options(
        saved, source, {name: given[name] for name in SourceConfig.model_fields if name in given}
    )
    settings = {name: saved[name] for name in PromptConfig.model_fields if name in saved}
    settings |= {name: options.pop(name) for name in SourceConfig.model_fields if name in options}
    return settings | {"source": source, "options": options, "tile_size": saved.get("tile_size", "none")}


def read_sampling_settings(run: str) -> dict[str, Any]:
    """Return the request fields with which `run` was scored."""
    saved = read_saved_settings(run)
    return {"temperature": 0.0} | {
        name: saved[name] for name in ("max_tokens", "chat_template_kwargs") if name in saved
    }
