"""Write the inference settings and the model card beside a trained model's weights."""

import shutil
from pathlib import Path
from typing import Any

from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME

from object_detection_vl.config import PromptConfig, SourceConfig
from object_detection_vl.finetuning.model_card import format_model_card
from object_detection_vl.finetuning.plan import RunPlan
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.saved_settings import format_source_name
from object_detection_vl.utils.manifest import MANIFEST_FILE, write_manifest

MODEL_CARD_FILE = "README.md"


def build_model_settings(plan: RunPlan) -> dict[str, Any]:
    """Return the settings with which the run's model is prompted, loaded and given data."""
    config = plan.config
    source = plan.data.training.source
    sample = plan.data.training[0].sample
    categories = list(source.categories or sample.categories)
    source_settings = SourceConfig.extract_from(config).model_dump(mode="json", exclude_defaults=True)
    lists_every_category = len(sample.categories) == len(categories) and not config.max_categories
    return PromptConfig.extract_from(config).model_dump() | {
        "categories": categories,
        "max_categories": len(categories) or None if lists_every_category else config.max_categories,
        "queries": "captions" if sample.has_captions else config.queries,
        "tile_size": plan.data.get_inference_tile_size(),
        "max_tokens": plan.max_tokens,
        "chat_template_kwargs": config.chat_template_kwargs,
        "processor_options": config.processor_options,
        "quantization": plan.quantization,
        **config.get_reward_options(),
        "data": {"source": format_source_name(config.source), **source_settings},
    }


def write_model_settings(plan: RunPlan, directory: Path, **further_settings: Any) -> None:
    """Add the settings and the digests of the training images to `directory`, which holds weights of the run."""
    write_manifest(directory, "model", build_model_settings(plan) | further_settings)
    plan.data.seen_images.write(directory)


def save_trained_model(plan: RunPlan, directory: Path, confidence_settings: dict[str, Any]) -> None:
    """Add the settings and a model card to `directory`, which holds the weights."""
    write_model_settings(plan, directory, **confidence_settings)
    card = format_model_card(plan, build_model_settings(plan) | confidence_settings)
    (directory / MODEL_CARD_FILE).write_text(card, encoding="utf-8")
    if (directory / GENERATION_CONFIG_NAME).exists():
        build_generation_config(plan.codec).save_pretrained(directory)
    make_weights_readable(directory)


def build_generation_config(codec: ChatCodec) -> GenerationConfig:
    """Return the decoding settings that the model was scored with, which transformers and vLLM apply by default."""
    pad_token_id = codec.processor.tokenizer.pad_token_id
    return GenerationConfig(
        do_sample=False, repetition_penalty=1.0, eos_token_id=codec.stop_token_ids, pad_token_id=pad_token_id
    )


def make_weights_readable(directory: Path) -> None:
    """Give the weights the mode of other new files. safetensors lets only their owner read them."""
    for file in directory.glob("*.safetensors"):
        shutil.copymode(directory / MANIFEST_FILE, file)
