"""Translate a `TrainConfig` into TRL's configs."""

import math
import os
import re
from dataclasses import fields
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter
from trl import GRPOConfig, SFTConfig

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import Stage, StageOptions, TrainConfig
from object_detection_vl.sources import Source
from object_detection_vl.utils.parallel import get_cpu_count

_MAX_DATA_WORKERS = 8
_UNSUPPORTED_SETTINGS = {
    r"(?:per_device_)?eval_(?!packing).*|.*_eval|do_.*|.*_metrics|prediction_loss_only": "Use --eval-samples.",
    r"load_best_model_at_end|metric_for_best_model|greater_is_better": "Validation always selects the best weights.",
    r"output_dir": "Use --output.",
    r"resume_from_checkpoint|ignore_data_skip|save_only_model": "The same command resumes a run.",
    r"data_seed|shuffle_dataset|train_sampling_strategy|length_column_name": "--seed sets the order of the samples.",
    r"max_length|truncation_mode": "Answers are never truncated. Use --max-tokens.",
    r".*packing.*|padding_free|pad_to_multiple_of|auto_find_batch_size": "--token-budget sets the micro-batches.",
    r"dataset_.*|remove_unused_columns|label_names|.*_only_loss": "The loss is always on the answer alone.",
    r"model_init_kwargs|trust_remote_code|chat_template_path|eos_token|pad_token": "They are those of --model.",
    r"chat_template_kwargs": "Use --chat-template-kwargs.",
    r"gradient_checkpointing.*": "transformers calls it activation-checkpointing.",
    r"use_cpu": "Use --device.",
    r"use_vllm|vllm_mode|vllm_server_(?:base_url|host|port)": "Use --generation and --server-url.",
    r"reward_weights": "Use --format-weight and --geometry-weight.",
    r"hub_strategy|hub_always_push|hub_revision": "Only the finished model is uploaded.",
    r"hub_token": "It would be stored with the run. Use `hf auth login`, or set HF_TOKEN.",
}
"""The fields of TRL's configs that this trainer overrides or never reads, with what to do instead."""


def build_sft_arguments(config: TrainConfig, *, has_gpu: bool) -> SFTConfig:
    """Return the supervised stage's arguments."""
    options = config.sft
    if {"batch_size", "per_device_train_batch_size"} <= options.model_fields_set:
        raise InputError("--sft.per-device-train-batch-size would override --sft.batch-size. Remove one of them.")
    defaults = {
        "per_device_train_batch_size": options.batch_size,
        "max_length": None,
        "remove_unused_columns": False,
        "train_sampling_strategy": "sequential",  # `ExampleDataset` shuffles by index, so a resumed run continues it.
    }
    return _build_arguments(SFTConfig, "sft", options, _get_common_defaults(config, has_gpu=has_gpu) | defaults)


def build_grpo_arguments(config: TrainConfig, *, has_gpu: bool) -> GRPOConfig:
    """Return the GRPO stage's arguments. `vllm_planning` sets those of vLLM."""
    defaults = {
        "vllm_server_base_url": config.server_url,
        "reward_weights": [config.format_weight, config.geometry_weight],
        "shuffle_dataset": False,  # `ExampleDataset` shuffles by index, so a resumed run continues it.
        "log_multimodal": False,
    }
    options = config.grpo
    if not is_sharded() and "steps_per_generation" not in options.model_fields_set:
        # The trainer splits a whole step by prompt and by token budget itself.
        batch_size = options.per_device_train_batch_size * options.gradient_accumulation_steps
        options = options.model_copy(
            update={"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": 1}
        )
    return _build_arguments(GRPOConfig, "grpo", options, _get_common_defaults(config, has_gpu=has_gpu) | defaults)


def is_sharded() -> bool:
    """Return whether `accelerate launch` has requested DeepSpeed or FSDP."""
    return any(os.environ.get(name) == "true" for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP"))


def count_images_per_step(arguments: Any) -> float:
    """Return the number of training samples that one step of a stage uses, over all processes."""
    if isinstance(arguments, SFTConfig):
        return arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
    rounds_per_step = arguments.gradient_accumulation_steps / arguments.steps_per_generation / arguments.num_iterations
    return rounds_per_step * arguments.generation_batch_size / arguments.num_generations


def apply_epochs(config: TrainConfig, stage: Stage, arguments: Any, source: Source) -> None:
    """Set `arguments.max_steps` from the number of epochs, if `config` gives one."""
    options: StageOptions = getattr(config, stage)
    stage_epochs = (options.model_extra or {}).get("num_train_epochs")
    epochs = config.epochs if stage_epochs is None else float(stage_epochs)
    if epochs is None:
        return
    flag = "--epochs" if stage_epochs is None else f"--{stage}.num-train-epochs"
    if "max_steps" in options.model_fields_set:
        raise InputError(f"{flag} and --{stage}.max-steps both set the length of the stage. Remove one of them.")
    lengths = [part.length for part in source.list_parts()]
    if None in lengths:
        raise InputError(f"{flag} requires a finite source, and {config.source} is infinite. Use --{stage}.max-steps.")
    arguments.max_steps = max(1, math.ceil(epochs * sum(filter(None, lengths)) / count_images_per_step(arguments)))


def _get_common_defaults(config: TrainConfig, *, has_gpu: bool) -> dict[str, Any]:
    if has_gpu and torch.cuda.device_count() > 1 and "LOCAL_RANK" not in os.environ:
        raise InputError("Several GPUs are visible. Set CUDA_VISIBLE_DEVICES=0, or start with `accelerate launch`.")
    spare_cpu_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1
    defaults = {
        "output_dir": ".",  # The plan sets it, once the run's identity is known.
        "use_cpu": not has_gpu,
        "bf16": has_gpu,
        "activation_checkpointing": False,
        "dataloader_num_workers": max(1, min(_MAX_DATA_WORKERS, spare_cpu_count)) if has_gpu else 0,
        "dataloader_pin_memory": False,
    }
    return defaults if config.seed is None else defaults | {"seed": config.seed}


def _build_arguments(config_class: Any, stage: Stage, options: StageOptions, defaults: dict[str, Any]) -> Any:
    field_names = {field.name for field in fields(config_class)}
    extras = options.model_extra or {}
    for name in sorted(extras):
        flag = f"--{stage}.{name.replace('_', '-')}"
        if name not in field_names:
            raise InputError(f"--{stage}.{name} is not a setting of TRL's {config_class.__name__}.")
        if advice := next((text for pattern, text in _UNSUPPORTED_SETTINGS.items() if re.fullmatch(pattern, name)), ""):
            raise InputError(f"{flag} would have no effect in this trainer. {advice}")
    values = {name: value for name, value in options.model_dump().items() if name in field_names}
    try:
        field_types = get_type_hints(config_class)
        values |= {name: TypeAdapter(field_types[name]).validate_python(value) for name, value in extras.items()}
        return config_class(**defaults | values | {"push_to_hub": False})  # `hub_upload` uploads the finished model.
    except ValueError as error:
        raise InputError(f"A --{stage} setting is invalid: {error}") from None
