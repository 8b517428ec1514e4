"""Merge a trained adapter into its base model."""

import shutil
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.saving import MODEL_CARD_FILE
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.saved_settings import (
    Quantization,
    get_base_model_path,
    read_saved_settings,
    resolve_model_path,
)
from object_detection_vl.models.types import Model
from object_detection_vl.sources.seen_images import SEEN_IMAGES_FILE
from object_detection_vl.utils.manifest import write_manifest


def merge_adapter(run: Path, output_directory: Path, dtype: str = "float32") -> None:
    """Write the model of `run`, with its processor, settings and model card, to the new `output_directory`."""
    if not run.is_dir():
        raise InputError(f"{run} does not exist. Name the output directory of `odvl train`.")
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise InputError(f"{output_directory} already holds files. Choose a new directory.")
    model_path = resolve_model_path(run)
    settings = read_saved_settings(model_path)
    model = _load_merged_model(model_path, settings.pop("quantization", None))
    temporary_directory = output_directory.resolve().with_name(f".{output_directory.resolve().name}.part")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    model.to(getattr(torch, dtype)).save_pretrained(str(temporary_directory))
    load_processor(model_path).save_pretrained(temporary_directory)
    write_manifest(temporary_directory, "model", settings)
    for name in (MODEL_CARD_FILE, SEEN_IMAGES_FILE):
        if Path(model_path, name).is_file():
            shutil.copy(Path(model_path, name), temporary_directory)
    temporary_directory.replace(output_directory)


def _load_merged_model(model_path: str, quantization: Quantization | None) -> Model:
    """An adapter that was trained on 4-bit weights is merged into their values, which are what it was scored with."""
    base_path = get_base_model_path(model_path)
    model = load_model(base_path or model_path, "float32", torch.device("cpu"))
    if base_path is None:
        return model
    if quantization:
        from bitsandbytes.functional import dequantize_4bit

        quantized = load_model(base_path, "float32", torch.device("cpu"), quantization=quantization)
        for name, weight in quantized.named_parameters():
            if state := getattr(weight, "quant_state", None):
                model.get_parameter(name).data = dequantize_4bit(weight.data, state).float()
    adapted: Any = PeftModel.from_pretrained(model, model_path)
    return adapted.merge_and_unload()
