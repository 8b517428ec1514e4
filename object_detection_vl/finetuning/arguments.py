"""Translate a `TrainConfig` into TRL's configs."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter
from trl import GRPOConfig, SFTConfig
from trl.import_utils import is_vllm_available

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import Generation, Stage, StageOptions, TrainConfig
from object_detection_vl.models.loading import describe_missing_gpu
from object_detection_vl.utils.parallel import get_cpu_count

_MAX_DATA_WORKERS = 8
_CHECKPOINTING_BUDGET_FACTOR = 6


def select_generation(config: TrainConfig, *, has_gpu: bool) -> Generation:
    """Return the GRPO stage's generation backend. vLLM is never selected automatically on a CPU."""
    if config.generation == "auto":
        return "colocate" if has_gpu and is_vllm_available() else "transformers"
    if config.generation != "transformers" and not is_vllm_available():
        raise InputError(
            f"--generation {config.generation} requires the `vllm` extra. Or use --generation transformers."
        )
    if config.generation == "colocate" and not has_gpu and config.device != "cpu":
        raise InputError(
            f"--generation colocate found no GPU: {describe_missing_gpu()}. For a CPU build, add --device cpu."
        )
    return config.generation


def build_sft_arguments(config: TrainConfig, output_directory: Path, *, has_gpu: bool) -> SFTConfig:
    """Return the supervised stage's arguments, with one micro-batch for each step."""
    defaults = {
        "per_device_train_batch_size": config.sft.batch_size,
        "max_length": None,
        "remove_unused_columns": False,
        "train_sampling_strategy": "sequential",  # `ExampleDataset` shuffles by index, so a resumed run continues it.
    }
    return _build_arguments(
        SFTConfig, "sft", config.sft, _get_common_defaults(output_directory, has_gpu=has_gpu) | defaults
    )


def fit_sft_batches(arguments: SFTConfig, options: StageOptions, token_budget: int, sequence_length: int) -> None:
    """Split each step into the largest micro-batches that fit, with checkpointing only if one sequence does not."""
    if {"per_device_train_batch_size", "gradient_accumulation_steps"} & options.model_fields_set:
        return
    if sequence_length > token_budget:
        arguments.activation_checkpointing = True
        token_budget *= _CHECKPOINTING_BUDGET_FACTOR
    batch_size = arguments.per_device_train_batch_size
    divisors = (size for size in range(1, batch_size + 1) if batch_size % size == 0)
    arguments.per_device_train_batch_size = max(
        (size for size in divisors if size * sequence_length <= token_budget), default=1
    )
    arguments.gradient_accumulation_steps = batch_size // arguments.per_device_train_batch_size


def build_grpo_arguments(config: TrainConfig, output_directory: Path, *, has_gpu: bool) -> GRPOConfig:
    """Return the GRPO stage's arguments."""
    generation = select_generation(config, has_gpu=has_gpu) if "grpo" in config.stages else "transformers"
    defaults = {
        "use_vllm": generation != "transformers",
        "vllm_mode": "server" if generation == "server" else "colocate",
        "vllm_server_base_url": config.server_url,
        "reward_weights": [config.format_weight, config.geometry_weight],
        "shuffle_dataset": False,  # `ExampleDataset` shuffles by index, so a resumed run continues it.
        "log_multimodal": False,
    }
    options = config.grpo
    is_sharded = any(os.environ.get(name) == "true" for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP"))
    if not is_sharded and "steps_per_generation" not in options.model_fields_set:
        # The trainer splits a whole step by prompt and by token budget itself.
        batch_size = options.per_device_train_batch_size * options.gradient_accumulation_steps
        options = options.model_copy(
            update={"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": 1}
        )
    return _build_arguments(
        GRPOConfig, "grpo", options, _get_common_defaults(output_directory, has_gpu=has_gpu) | defaults
    )


def _get_common_defaults(output_directory: Path, *, has_gpu: bool) -> dict[str, Any]:
    if has_gpu and torch.cuda.device_count() > 1 and "LOCAL_RANK" not in os.environ:
        raise InputError("Several GPUs are visible. Set CUDA_VISIBLE_DEVICES=0, or start with `accelerate launch`.")
    spare_cpu_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
    return {
        "output_dir": str(output_directory),
        "use_cpu": not has_gpu,
        "bf16": has_gpu,
        "activation_checkpointing": False,
        "dataloader_num_workers": max(1, min(_MAX_DATA_WORKERS, spare_cpu_count)) if has_gpu else 0,
        "dataloader_pin_memory": False,
    }


def _build_arguments(config_class: Any, stage: Stage, options: StageOptions, defaults: dict[str, Any]) -> Any:
    field_names = {field.name for field in fields(config_class)}
    extras = options.model_extra or {}
    if unknown := extras.keys() - field_names:
        raise InputError(f"--{stage}.{min(unknown)} is not a setting of TRL's {config_class.__name__}.")
    values = {name: value for name, value in options.model_dump().items() if name in field_names}
    try:
        field_types = get_type_hints(config_class)
        values |= {name: TypeAdapter(field_types[name]).validate_python(value) for name, value in extras.items()}
        if "gradient_checkpointing" in values:  # transformers ignores this older name if the newer one is set.
            values["activation_checkpointing"] = values.pop("gradient_checkpointing")
        return config_class(**defaults | values)
    except ValueError as error:
        raise InputError(f"A --{stage} setting is invalid: {error}") from None
