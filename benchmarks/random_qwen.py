"""Qwen3-VL with random weights, so that memory and time can be measured without a download."""

from pathlib import Path

import tiny_model
import torch
from transformers import AutoModelForImageTextToText

from object_detection_vl.trainers.example_dataset import ExampleDataset

TEXT_2B = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_parameters": {"rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True},
}
VISION_2B = {
    "depth": 24,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_heads": 16,
    "patch_size": 16,
    "temporal_patch_size": 2,
    "out_hidden_size": 2048,
    "deepstack_visual_indexes": [5, 11, 17],
}
# An eighth of the width and two layers, with the vocabulary scaled to keep its share of the operations.
TEXT_NARROW = TEXT_2B | {
    "vocab_size": 1344,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
VISION_NARROW = VISION_2B | {
    "depth": 2,
    "hidden_size": 128,
    "intermediate_size": 512,
    "num_heads": 2,
    "out_hidden_size": 256,
    "deepstack_visual_indexes": [0],
}


def write_random_model(directory: Path, text_config: dict, vision_config: dict, dtype: torch.dtype) -> None:
    tokenizer = tiny_model.train_byte_level_tokenizer(ExampleDataset.open(count=5, style="flat"))
    processor = tiny_model.create_qwen_processor(tokenizer, vision_config, max_side=4096)
    config = tiny_model.create_qwen_config(processor.tokenizer, text_config, vision_config, tie_word_embeddings=True)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForImageTextToText.from_config(config, dtype=dtype)
    tiny_model.save_model(model, processor, directory)
