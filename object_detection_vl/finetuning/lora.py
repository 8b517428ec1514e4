"""Find the layers to adapt from a model's structure, for any family."""

import re
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.tuners_utils import check_target_module_exists

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import LoraOptions
from object_detection_vl.models.types import Model


def find_lora_targets(model: Model, options: LoraOptions) -> list[str]:
    """Return the full names of the linear layers that `options` selects."""
    parts = _group_linear_layers(model)
    targets = parts["decoder"]
    if options.targets:
        layers = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
        targets = [name for name in layers if re.fullmatch(options.targets, name)]
        if not targets:
            raise InputError(f"--lora.targets {options.targets!r} matches no linear layer of the model. Remove it.")
    for part in ("vision", "connector"):
        if not getattr(options, part):
            continue
        if not parts[part]:
            raise InputError(f"--lora.{part} finds no linear layer in this model. Remove it, or use --lora.rank 0.")
        targets += parts[part]
    return list(dict.fromkeys(targets))


def add_adapter(model: Model, options: LoraOptions) -> Model:
    """Return `model` with a new LoRA adapter."""
    targets = find_lora_targets(model, options)
    return get_peft_model(model, LoraConfig(r=options.rank, lora_alpha=options.alpha, target_modules=targets))


def resolve_continued_options(model: Model, adapter_path: str, requested: LoraOptions) -> LoraOptions:
    """Return the options of the adapter that a run continues. Raise `InputError` if `requested` sets other ones."""
    config: Any = LoraConfig.from_pretrained(adapter_path)
    parts = _group_linear_layers(model)
    adapted = {name for names in parts.values() for name in names if check_target_module_exists(config, name)}
    actual = LoraOptions(
        rank=config.r,
        alpha=config.lora_alpha,
        vision=bool(parts["vision"]) and adapted.issuperset(parts["vision"]),
        connector=bool(parts["connector"]) and adapted.issuperset(parts["connector"]),
        targets=requested.targets,
    )
    conflicts = [name for name in requested.model_fields_set if getattr(requested, name) != getattr(actual, name)]
    if requested.targets and set(find_lora_targets(model, actual)) != adapted:
        conflicts.append("targets")
    if conflicts:
        name = min(conflicts)
        raise InputError(
            f"--lora.{name} {getattr(requested, name)} differs from the adapter in {adapter_path}, which this run "
            "continues. Remove it, or run `odvl merge` and train a new adapter on the merged model."
        )
    return actual


def _group_linear_layers(model: Model) -> dict[str, list[str]]:
    decoder_modules = set(model.get_decoder().modules())
    tower_modules = set(model.get_encoder(modality="image").modules())
    parts: dict[str, list[str]] = {"decoder": [], "vision": [], "connector": []}
    for name, module in model.named_modules():
        if not isinstance(module, torch.nn.Linear) or module is model.get_output_embeddings() or "audio" in name:
            continue
        if module in decoder_modules:
            parts["decoder"].append(name)
        elif module in tower_modules and "merger" not in name:  # Qwen keeps its connector inside the tower.
            parts["vision"].append(name)
        else:
            parts["connector"].append(name)
    return parts
