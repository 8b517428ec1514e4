"""Load a processor, and a model or an adapter with its base model."""

import os
from pathlib import Path
from typing import Any, Literal

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from object_detection_vl.errors import InputError
from object_detection_vl.models.saved_settings import Quantization, get_base_model_path
from object_detection_vl.models.types import Model, Processor

MAX_AUTOMATIC_CPU_PARAMETERS = 1_000_000_000

Device = Literal["auto", "cuda", "cpu"]


def load_processor(path: str, options: dict[str, Any] | None = None) -> Processor:
    """Load the processor of the model at `path`, with left padding and the keyword arguments `options`."""
    try:
        processor = AutoProcessor.from_pretrained(path, padding_side="left", **options or {})
    except (OSError, ValueError, ImportError) as error:  # Some processors require a further package.
        raise InputError(f"The model {path} cannot be loaded: {error}") from None
    if not hasattr(processor, "image_processor") or not processor.chat_template:
        raise InputError(
            f"The model {path} has no image processor or no chat template. Use a vision-language chat model."
        )
    return processor


def compute_bounded_processor_options(path: str, image_size: int) -> dict[str, Any]:
    """Return the options that keep a processor from enlarging an image of `image_size` and splitting it into crops.

    SmolVLM's would turn any image into 13 or 17 crops of 512 pixels.
    """
    image_processor = load_processor(path).image_processor
    if not getattr(image_processor, "do_image_splitting", False) or not hasattr(image_processor, "max_image_size"):
        return {}
    crop_size = image_processor.max_image_size["longest_edge"]
    crop_count = max(1, round(image_size / crop_size))
    if crop_count * crop_size >= image_processor.size["longest_edge"]:
        return {}
    return {"do_image_splitting": crop_count > 1, "size": {"longest_edge": crop_count * crop_size}}


def load_architecture(path: str) -> Model:
    """Return the architecture of the model at `path` on the meta device, without reading its weights."""
    try:
        config = AutoConfig.from_pretrained(get_base_model_path(path) or path)
        with torch.device("meta"):
            return AutoModelForImageTextToText.from_config(config)
    except (OSError, ValueError) as error:
        raise InputError(f"The model {path} cannot be loaded: {error}") from None


def load_model(
    path: str, dtype: str, device: torch.device, *, is_trainable: bool = False, quantization: Quantization | None = None
) -> Model:
    """Load the model at `path` onto `device`. An adapter is returned as a `PeftModel` around its base model."""
    # On H100 and later, cuDNN's attention keeps host memory for every new sequence length.
    torch.backends.cuda.enable_cudnn_sdp(enabled=False)
    base_path = get_base_model_path(path)
    options: dict[str, Any] = {"dtype": dtype, "device_map": {"": device}}
    if quantization:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
            llm_int8_skip_modules=_list_layers_outside_decoder(path) if quantization == "decoder" else None,
        )
    weights_path = base_path or path
    if Path(weights_path).is_dir():  # An adapter records this path, and must load from any working directory.
        weights_path = str(Path(weights_path).resolve())
    try:
        model = AutoModelForImageTextToText.from_pretrained(weights_path, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"The model {weights_path} cannot be loaded: {error}") from None
    for module in model.modules():
        if getattr(module, "support_avx512bf16_for_cpu", False):
            # bitsandbytes would repack the weights at the first evaluation, which corrupts later gradients.
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
    return PeftModel.from_pretrained(model, path, is_trainable=is_trainable) if base_path else model


def _list_layers_outside_decoder(path: str) -> list[str]:
    model = load_architecture(path)
    decoder_modules = set(model.get_decoder().modules())
    linear_layers = ((name, module) for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    return [name for name, module in linear_layers if module not in decoder_modules]


def select_device(requested: Device, parameter_count: int) -> Literal["cuda", "cpu"]:
    """Return the device type. Without a GPU, `auto` raises for a large model, which a CPU would take days to train."""
    if requested != "cpu" and torch.cuda.is_available():
        return "cuda"
    if requested == "cuda" or (requested == "auto" and parameter_count > MAX_AUTOMATIC_CPU_PARAMETERS):
        raise InputError(
            f"No GPU was found: {describe_missing_gpu()}. To run this model of {parameter_count / 1e9:.1f} billion "
            "parameters on the CPU anyway, add --device cpu."
        )
    return "cpu"


def describe_missing_gpu() -> str:
    """Return the most likely reason why torch has no CUDA device."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return str(error).partition(". ")[0]
    return "the CPU was requested"
