"""Merge a trained adapter into its base model."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from PIL import Image

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.sample import Sample
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.example import build_example
from object_detection_vl.finetuning.preflight import explain_full_disk
from object_detection_vl.finetuning.saving import MODEL_CARD_FILE, build_generation_config, make_weights_readable
from object_detection_vl.finetuning.token_limits import compute_prompt_limit
from object_detection_vl.finetuning.vllm_checks import round_stochastically
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.local import DEFAULT_MAX_TOKENS
from object_detection_vl.models.saved_settings import (
    Quantization,
    get_base_model_path,
    read_saved_settings,
    resolve_model_path,
)
from object_detection_vl.models.types import Model, Processor
from object_detection_vl.sources.seen_images import SEEN_IMAGES_FILE
from object_detection_vl.utils.manifest import write_manifest

_CONTEXT_STEP = 1024


def merge_adapter(run: str | Path, output_directory: Path, dtype: str = "float32") -> int:
    """Write the model of `run`, with its processor, settings and model card, to the new `output_directory`.

    Returns:
        The number of tokens that a server must allow for a prompt and its reply.
    """
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise InputError(f"{output_directory} already holds files. Choose a new directory.")
    model_path = resolve_model_path(run)
    settings = read_saved_settings(model_path)
    model = _load_merged_model(model_path, settings.pop("quantization", None))
    if dtype == "bfloat16":
        for parameter in model.parameters():
            parameter.data = round_stochastically(parameter.data)
    codec = ChatCodec(load_processor(model_path), settings.get("chat_template_kwargs", {}))
    model.generation_config = build_generation_config(codec)
    temporary_directory = output_directory.resolve().with_name(f".{output_directory.resolve().name}.part")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    with explain_full_disk(temporary_directory):
        model.to(getattr(torch, dtype)).save_pretrained(str(temporary_directory))
        _save_portable_processor(codec.processor, temporary_directory)
        write_manifest(temporary_directory, "model", settings)
        for name in (MODEL_CARD_FILE, SEEN_IMAGES_FILE):
            if Path(model_path, name).is_file():
                shutil.copyfile(Path(model_path, name), temporary_directory / name)
    make_weights_readable(temporary_directory)
    temporary_directory.replace(output_directory)
    return _compute_context_length(codec, settings)


def _save_portable_processor(processor: Processor, directory: Path) -> None:
    """Save the processor so that transformers 4, which llama.cpp's converter requires, can read it too."""
    processor.save_pretrained(directory)
    processor.image_processor.save_pretrained(directory)
    file = directory / "tokenizer_config.json"
    config = json.loads(file.read_bytes())
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    file.write_text(json.dumps(config, indent=2))


def _compute_context_length(codec: ChatCodec, settings: dict[str, Any]) -> int:
    config = PromptConfig(**{name: settings[name] for name in PromptConfig.model_fields.keys() & settings.keys()})
    image = Image.new("RGB", (config.image_size, config.image_size))
    example = build_example(Sample("", image, categories=tuple(settings.get("categories", ()))), config)
    token_count = compute_prompt_limit(codec, example, config.image_size) + settings.get(
        "max_tokens", DEFAULT_MAX_TOKENS
    )
    return math.ceil(token_count / _CONTEXT_STEP) * _CONTEXT_STEP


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
