"""Render prompts with a model's chat template, generate greedily, and decode tokens with their character spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers.decoders import DecodeStream
from transformers.configuration_utils import get_head_shapes

from object_detection_vl.dialects.prompt import Message, Prompt
from object_detection_vl.dialects.reasoning import REASONING_DELIMITERS
from object_detection_vl.dialects.scan_result import Span

_MAX_BATCH_SIZE = 256
_FREE_MEMORY_FRACTION = 0.6
_CPU_MEMORY_BYTES = 4 * 2**30
_CACHE_COPY_FACTOR = 1.25
"""Appending to the key-value cache copies it, one layer at a time, and fragments the memory."""
_VISION_ACTIVATION_FACTOR = 16
"""The memory of the vision tower's activations, relative to that of the pixels."""


class Reply(NamedTuple):
    """A decoded completion, and whether it reached the token limit."""

    text: str
    truncated: bool


@dataclass
class ChatCodec:
    """Converts between prompts, tokens and replies, identically for training, evaluation and inference.

    Attributes:
        processor: The model's transformers processor.
        template_kwargs: Arguments of the chat template, such as `enable_thinking`.
    """

    processor: Any
    template_kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "enable_thinking" not in str(self.processor.chat_template):  # transformers warns about unused arguments.
            self.template_kwargs = {
                key: value for key, value in self.template_kwargs.items() if key != "enable_thinking"
            }

    @cached_property
    def may_reason(self) -> bool:
        """Whether the chat template makes the model reason before it answers."""
        return self.template_kwargs.get("enable_thinking") is True or bool(self.answer_prefix)

    @cached_property
    def answer_prefix(self) -> str:
        """The text that closes the reasoning block in which the chat template leaves the model, if it does."""
        prompt = self.render_prompt([{"role": "user", "content": [{"type": "text", "text": ""}]}]).rstrip()
        return next((f"\n{closing}\n\n" for opening, closing in REASONING_DELIMITERS if prompt.endswith(opening)), "")

    @cached_property
    def end_of_turn_id(self) -> int:
        """The token that ends an assistant message."""
        from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

        token_id = get_chat_template_end_of_turn_token_id(self.processor)
        return self.processor.tokenizer.eos_token_id if token_id is None else token_id

    @cached_property
    def stop_token_ids(self) -> list[int]:
        """The tokens that end a reply."""
        return sorted({self.end_of_turn_id, self.processor.tokenizer.eos_token_id})

    def render_prompt(self, messages: list[Message]) -> str:
        """Return the text that precedes the model's reply, with one placeholder for the image."""
        return self.processor.apply_chat_template(messages, add_generation_prompt=True, **self.template_kwargs)

    def encode_prompts(self, conversations: Sequence[list[Message]], images: Sequence[Any]) -> Any:
        """Return the model inputs, padded on the left, for conversations that have one image each."""
        texts = [self.render_prompt(messages) for messages in conversations]
        bos_token = self.processor.tokenizer.bos_token
        return self.processor(
            text=texts,
            images=[[image] for image in images],
            add_special_tokens=not (bos_token and texts[0].startswith(bos_token)),
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )

    def encode_answer(self, answer: str) -> list[int]:
        """Return the tokens of a whole reply that gives `answer` without reasoning."""
        token_ids = self.processor.tokenizer(self.answer_prefix + answer, add_special_tokens=False)["input_ids"]
        return [*token_ids, self.end_of_turn_id]

    def decode_reply(self, token_ids: Sequence[int]) -> tuple[Reply, list[Span]]:
        """Decode a completion up to its stop token, and return the characters of each token before that.

        Special tokens are kept, because some dialects write boxes and reasoning delimiters with them. The tokens of
        a multi-byte character all get that character's span.
        """
        tokenizer = self.processor.tokenizer
        end_ids = {*self.stop_token_ids, tokenizer.pad_token_id}
        length = next((index for index, token in enumerate(token_ids) if token in end_ids), len(token_ids))
        backend = tokenizer.backend_tokenizer
        stream = DecodeStream(skip_special_tokens=False)
        pieces = []
        spans: list[Span] = []
        offset = 0
        for index in range(length):
            if piece := stream.step(backend, token_ids[index]):
                spans += [(offset, offset + len(piece))] * (index + 1 - len(spans))
                pieces.append(piece)
                offset += len(piece)
        spans += [(offset, offset)] * (length - len(spans))
        return Reply("".join(pieces), truncated=length == len(token_ids)), spans


@torch.no_grad()
def generate_replies(
    model: Any, codec: ChatCodec, prompts: Sequence[Prompt], max_tokens: int, batch_size: int | None = None
) -> list[Reply]:
    """Decode greedily. By default, batches are as large as the free memory allows if every reply reaches the limit."""
    was_training = model.training
    model.eval()
    replies: list[Reply] = []
    while len(replies) < len(prompts):
        batch_size = batch_size or _compute_batch_size(model, codec, prompts[0], max_tokens)
        batch = prompts[len(replies) : len(replies) + batch_size]
        inputs = codec.encode_prompts([prompt.to_template_messages() for prompt in batch], [p.image for p in batch])
        token_ids = model.generate(
            **inputs.to(model.device, dtype=model.dtype),
            do_sample=False,
            repetition_penalty=1.0,
            max_new_tokens=max_tokens,
            eos_token_id=codec.stop_token_ids,
            pad_token_id=codec.processor.tokenizer.pad_token_id,
            use_cache=True,
        )
        replies += [codec.decode_reply(row)[0] for row in token_ids[:, inputs["input_ids"].size(1) :].tolist()]
    model.train(was_training)
    return replies


def get_usable_memory(device: torch.device) -> int:
    """Return the number of bytes that a batch may use on `device`, which leaves room for fragmentation."""
    if device.type != "cuda":
        return _CPU_MEMORY_BYTES
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    process_limit = torch.cuda.get_per_process_memory_fraction(device) * total_bytes
    capacity = min(process_limit, free_bytes + torch.cuda.memory_reserved(device))
    return int((capacity - torch.cuda.memory_allocated(device)) * _FREE_MEMORY_FRACTION)


def compute_cache_bytes_per_token(config: Any, bytes_per_value: int) -> int:
    """Return the size of one token's keys and values in all layers of the decoder."""
    text = config.get_text_config()
    head_counts, head_sizes = get_head_shapes(text)
    values_per_layer = np.broadcast_to(np.multiply(head_counts, head_sizes), text.num_hidden_layers)
    return 2 * int(values_per_layer.sum()) * bytes_per_value


def compute_generation_batch_size(model: Any, token_count: int, image_bytes: int = 0) -> int:
    """Return how many sequences fit in the free memory, each of `token_count` tokens and `image_bytes` of pixels."""
    cache_bytes = token_count * compute_cache_bytes_per_token(model.config, model.dtype.itemsize)
    sequence_bytes = _CACHE_COPY_FACTOR * cache_bytes + _VISION_ACTIVATION_FACTOR * image_bytes
    return max(1, min(_MAX_BATCH_SIZE, int(get_usable_memory(model.device) / sequence_bytes)))


def _compute_batch_size(model: Any, codec: ChatCodec, prompt: Prompt, max_tokens: int) -> int:
    side = max(prompt.image_size)
    inputs = codec.encode_prompts([prompt.to_template_messages()], [prompt.image.resize((side, side))])
    return compute_generation_batch_size(model, inputs["input_ids"].size(1) + max_tokens, inputs["pixel_values"].nbytes)
