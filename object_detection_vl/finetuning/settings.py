"""Complete a run's settings from the model that it starts from, and refuse those that could have no effect."""

from typing import Any

from object_detection_vl.config import PromptConfig, SourceConfig
from object_detection_vl.dialects import resolve_dialect
from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.lora import find_lora_targets, resolve_continued_options
from object_detection_vl.models.loading import compute_bounded_processor_options
from object_detection_vl.models.saved_settings import get_base_model_path, get_saved_source_options
from object_detection_vl.models.types import Model

_INHERITED_SETTINGS = (*PromptConfig.model_fields, "chat_template_kwargs", "processor_options")


def check_setting_combinations(config: TrainConfig) -> None:
    """Raise `InputError` for a setting that another one would override."""
    lora_fields = sorted(config.lora.model_dump(exclude_defaults=True).keys() - {"rank"})
    augment_fields = sorted(config.augment.model_dump(exclude_defaults=True).keys() - {"enabled"})
    if config.load_in_4bit and not config.lora.rank:
        raise InputError("--load-in-4bit requires an adapter, got --lora.rank 0.")
    if lora_fields and not config.lora.rank:
        raise InputError(f"--lora.{lora_fields[0]} has no effect with --lora.rank 0, which trains every weight.")
    if augment_fields and config.augment.enabled is False:
        raise InputError(f"--augment.{augment_fields[0]} has no effect with --augment.enabled false. Remove one.")
    if config.eval_sources and not config.eval_samples:
        raise InputError("--eval-sources has no effect with --eval-samples 0. Remove one of them.")
    if config.generation in ("colocate", "server") and "grpo" not in config.stages:
        raise InputError(f"--generation {config.generation} applies only to GRPO. Add --method sft+grpo, or remove it.")
    if "server_url" in config.model_fields_set and config.generation != "server":
        raise InputError(f"--server-url has no effect with --generation {config.generation}. Use --generation server.")


def inherit_saved_settings(config: TrainConfig, model_path: str, saved: dict[str, Any]) -> TrainConfig:
    """Return `config` with the dialect, and with each setting that it lacks from the `saved` ones of its model."""
    inherited = {name: saved[name] for name in _INHERITED_SETTINGS if name in saved.keys() - config.model_fields_set}
    dialect = inherited.get("dialect") or config.dialect
    inherited["dialect"] = resolve_dialect(get_base_model_path(model_path) or model_path, dialect).dialect.name
    if saved.get("quantization") and config.lora.rank and "load_in_4bit" not in config.model_fields_set:
        inherited["load_in_4bit"] = True
    source_options = get_saved_source_options(saved, config.source, config.get_source_options())
    source_options.pop("seed", None)
    inherited["options"] = dict(config.options)
    for name, value in source_options.items():
        (inherited if name in SourceConfig.model_fields else inherited["options"])[name] = value
    return config.model_copy(update=inherited)


def fit_settings_to_model(
    config: TrainConfig, model_path: str, architecture: Model, *, is_trained: bool
) -> TrainConfig:
    """Return `config` with the adapter that the run will really have, and a processor that honors `image_size`."""
    updates: dict[str, Any] = {}
    if config.lora.rank and get_base_model_path(model_path):
        updates["lora"] = resolve_continued_options(architecture, model_path, config.lora)
    elif config.lora.rank:
        find_lora_targets(architecture, config.lora)
    uses_vllm = config.generation in ("colocate", "server")
    if not (is_trained or uses_vllm or "processor_options" in config.model_fields_set):
        updates["processor_options"] = compute_bounded_processor_options(model_path, config.image_size)
    return config.model_copy(update=updates)
