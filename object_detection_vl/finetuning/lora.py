"""Find the layers to adapt from a model's structure, for any family."""

import re
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import LoraOptions


def find_lora_targets(model: Any, options: LoraOptions) -> list[str]:
    """Return the full names of the linear layers that `options` selects."""
    layers = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    if options.targets:
        return [name for name in layers if re.fullmatch(options.targets, name)]
    decoder_modules = set(model.get_decoder().modules())
    tower_modules = set(model.get_encoder(modality="image").modules())
    parts: dict[str, list[str]] = {"decoder": [], "vision": [], "connector": []}
    for name, module in layers.items():
        if module is model.get_output_embeddings() or "audio" in name:
            continue
        if module in decoder_modules:
            parts["decoder"].append(name)
        elif module in tower_modules and "merger" not in name:  # Qwen keeps its connector inside the tower.
            parts["vision"].append(name)
        else:
            parts["connector"].append(name)
    targets = parts["decoder"]
    for part in ("vision", "connector"):
        if not getattr(options, part):
            continue
        if not parts[part]:
            raise InputError(f"--lora.{part} finds no linear layer in this model. Remove it, or use --lora.rank 0.")
        targets += parts[part]
    return targets


def add_adapter(model: Any, options: LoraOptions) -> Any:
    """Return `model` with a new LoRA adapter."""
    targets = find_lora_targets(model, options)
    if not targets:
        raise InputError(f"--lora.targets {options.targets!r} matches no linear layer of the model. Remove it.")
    return get_peft_model(model, LoraConfig(r=options.rank, lora_alpha=options.alpha, target_modules=targets))
