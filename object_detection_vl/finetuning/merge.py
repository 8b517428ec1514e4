"""Merge a trained adapter into its base model."""

import shutil
from pathlib import Path

import torch
from peft import PeftModel

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.saving import MODEL_CARD_FILE
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.saved_settings import read_saved_settings, resolve_model_path
from object_detection_vl.utils.manifest import read_manifest, write_manifest


def merge_adapter(run: Path, output_directory: Path, dtype: str = "float32") -> None:
    """Write the model of `run`, with its processor, settings and model card, to the new `output_directory`."""
    if not run.is_dir():
        raise InputError(f"{run} does not exist. Name the output directory of `odvl train`.")
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise InputError(f"{output_directory} already holds files. Choose a new directory.")
    model_path = resolve_model_path(run)
    model = load_model(model_path, "float32", torch.device("cpu"))
    if isinstance(model, PeftModel):
        model = model.merge_and_unload()
    temporary_directory = output_directory.resolve().with_name(f".{output_directory.resolve().name}.part")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    model.to(getattr(torch, dtype)).save_pretrained(temporary_directory)
    load_processor(model_path).save_pretrained(temporary_directory)
    write_manifest(temporary_directory, read_manifest(Path(model_path)) or read_saved_settings(model_path))
    if Path(model_path, MODEL_CARD_FILE).is_file():
        shutil.copy(Path(model_path, MODEL_CARD_FILE), temporary_directory)
    temporary_directory.replace(output_directory)
