"""A tiny Qwen3-VL from random weights and its pretraining loop, with which training can be tried on a CPU."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch.overrides import TorchFunctionMode
from tqdm import tqdm
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

from object_detection_vl.evaluation.example import Example
from object_detection_vl.finetuning.sft_trainer import AnswerCollator
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.trainers import trl
from object_detection_vl.trainers.example_dataset import ExampleDataset

IMAGE_SIZE = 128
BATCH_SIZE = 16
LEARNING_RATE = 2e-3
_WARMUP_STEPS = 20
_GPU_DATA_WORKERS = 2
_HIDDEN_SIZE = 128
_COORDINATE_STEP = 10
"""Each coordinate is one token, whose value is a multiple of this."""

TEXT_CONFIG = {
    "hidden_size": _HIDDEN_SIZE,
    "intermediate_size": 2 * _HIDDEN_SIZE,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rope_parameters": {"rope_theta": 1000.0, "mrope_section": [6, 5, 5], "mrope_interleaved": True},
}
VISION_CONFIG = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_heads": 2,
    "patch_size": 8,
    "temporal_patch_size": 1,
    "out_hidden_size": _HIDDEN_SIZE,
    "num_position_embeddings": 16 * 16,
    "deepstack_visual_indexes": [0],
}
_SPECIAL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
]
_COORDINATES = range(0, 1001, _COORDINATE_STEP)
_COORDINATE_SUFFIXES = (", ", '], "label": "window"}')
_SYNTAX_TOKENS = ['[{"bbox_2d": [', ', {"bbox_2d": [', "[]", "]"]
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>{% endif %}"
)


def create_tiny_processor() -> Qwen3VLProcessor:
    """Return a processor whose vocabulary writes only `qwen3` answers about windows, at five tokens for each box."""
    coordinate_tokens = [f"{value}{suffix}" for suffix in _COORDINATE_SUFFIXES for value in _COORDINATES]
    words = [*_SPECIAL_TOKENS, "?", *_SYNTAX_TOKENS, *coordinate_tokens]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="?"))
    tokenizer.normalizer = _build_rounding_normalizer()
    pattern = r'(\[|, )\{"bbox_2d": \[|\d+, |\d+\], "label": "window"\}|\[\]|\]$'
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return create_qwen_processor(tokenizer, VISION_CONFIG, IMAGE_SIZE)


def train_byte_level_tokenizer(examples: Iterable[Example]) -> Tokenizer:
    """Return a tokenizer with a token for each word of `examples` and each digit, so answers are as long as Qwen's."""
    tokenizer = Tokenizer(models.BPE())
    splitters = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    tokenizer.decoder = decoders.ByteLevel()
    texts = [text for example in examples for text in (example.prompt.text, example.key.format_answer())]
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def create_qwen_processor(tokenizer: Tokenizer, vision_config: dict[str, Any], max_side: int) -> Qwen3VLProcessor:
    """Return a Qwen3-VL processor around `tokenizer`, for images of up to `max_side` pixels squared."""
    wrapped_tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        extra_special_tokens=_SPECIAL_TOKENS,
    )
    options = {name: vision_config[name] for name in ("patch_size", "temporal_patch_size")}
    options |= {"merge_size": 2, "size": {"shortest_edge": 256, "longest_edge": max_side**2}}
    image_processor = Qwen2VLImageProcessor(image_mean=[0.6] * 3, image_std=[0.25] * 3, **options)
    return Qwen3VLProcessor(
        image_processor, wrapped_tokenizer, Qwen3VLVideoProcessor(**options), chat_template=_CHAT_TEMPLATE
    )


def create_qwen_config(
    tokenizer: Any,
    text_config: dict[str, Any],
    vision_config: dict[str, Any],
    config_class: Any = Qwen3VLConfig,
    **options: Any,
) -> Any:
    """Return a Qwen config of the given sizes, with the special tokens of `tokenizer`."""
    get_token_id = tokenizer.convert_tokens_to_ids
    token_options = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    return config_class(
        text_config=token_options | text_config,
        vision_config=vision_config,
        image_token_id=get_token_id("<|image_pad|>"),
        video_token_id=get_token_id("<|video_pad|>"),
        vision_start_token_id=get_token_id("<|vision_start|>"),
        vision_end_token_id=get_token_id("<|vision_end|>"),
        **options,
    )


def create_tiny_model(tokenizer: Any, seed: int) -> Any:
    """Return the model. Nearby positions and coordinates get similar embeddings, which shortens pretraining."""
    torch.manual_seed(seed)
    model: Any = Qwen3VLForConditionalGeneration(
        create_qwen_config(tokenizer, TEXT_CONFIG, VISION_CONFIG, tie_word_embeddings=False)
    )
    with torch.no_grad():
        axis = _build_sinusoidal_embedding(16, 32)
        model.model.visual.pos_embed.weight.copy_(
            0.5 * torch.cat([axis.repeat(16, 1), axis.repeat_interleave(16, 0)], 1)
        )
        first_id = tokenizer.get_vocab().get(f"0{_COORDINATE_SUFFIXES[0]}")
        if first_id is None:  # A byte-level vocabulary has no coordinate tokens.
            return model
        coordinates = _build_sinusoidal_embedding(len(_COORDINATES), 64).repeat(2, 1)
        for weight, scale in ((model.get_input_embeddings().weight, 0.05), (model.lm_head.weight, 0.1)):
            weight[first_id:] = weight[[first_id, first_id + len(_COORDINATES)]].repeat_interleave(len(_COORDINATES), 0)
            weight[first_id:, :64] = scale * coordinates
    return model


def pretrain_model(model: Any, processor: Any, examples: ExampleDataset, learning_rate: float = LEARNING_RATE) -> None:
    """Train every weight on one pass over `examples`, with Muon, which learns from scratch faster than AdamW."""
    step_count = len(examples) // BATCH_SIZE
    matrices: list[torch.Tensor] = []
    other_parameters: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        is_hidden_matrix = parameter.ndim == 2 and "embed" not in name and "lm_head" not in name
        (matrices if is_hidden_matrix else other_parameters).append(parameter)
    optimizers = [
        torch.optim.Muon(matrices, learning_rate, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0),
    ]

    def get_rate_factor(step: int) -> float:
        return min((step + 1) / _WARMUP_STEPS, 1, 2 * (1 - step / step_count))

    schedulers = [torch.optim.lr_scheduler.LambdaLR(optimizer, get_rate_factor) for optimizer in optimizers]
    collator = AnswerCollator(ChatCodec(processor))
    worker_count = _GPU_DATA_WORKERS if model.device.type == "cuda" else 0
    batches = torch.utils.data.DataLoader(
        trl.dataset(examples), BATCH_SIZE, num_workers=worker_count, collate_fn=collator, drop_last=True
    )
    model.train()
    for batch in tqdm(batches, desc="pretraining", leave=False, disable=None):
        model(**{name: value.to(model.device) for name, value in batch.items()}, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, scheduler in zip(optimizers, schedulers):
            with _Float32Mode():
                optimizer.step()
            scheduler.step()
        model.zero_grad()


def save_model(model: Any, processor: Any, directory: Path) -> None:
    """Write the model, and then the processor."""
    model.save_pretrained(directory)
    processor.save_pretrained(directory)


class _Float32Mode(TorchFunctionMode):
    """Skips Muon's conversion to bfloat16, which makes a step six times slower on CPUs that emulate that type."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return arguments[0].clone() if function is torch.Tensor.bfloat16 else function(*arguments, **options or {})


def _build_rounding_normalizer() -> Any:
    """Return a normalizer that rounds each coordinate down to a multiple of 10, by replacing its last digit."""
    return normalizers.Replace(Regex(r'\d(?=, |\], "label")'), "0")


def _build_sinusoidal_embedding(position_count: int, size: int) -> torch.Tensor:
    angles = torch.linspace(0, 1, position_count)[:, None] * math.pi * torch.logspace(0, 4, size // 2, base=2)
    return torch.cat([angles.sin(), angles.cos()], 1)
