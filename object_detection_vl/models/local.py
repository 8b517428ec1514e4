"""The `Backend` of a model in this process. This module requires the `train` extra."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import Any, Self

import torch
from peft import PeftModel

from object_detection_vl.dialects import Prompt
from object_detection_vl.models.backend import SAMPLING_TEMPERATURE, Reply
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.decoding import DecodedRow, Decoder
from object_detection_vl.models.drafting import DraftPlanner
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.memory import compute_generation_batch_size
from object_detection_vl.models.packed_linear import pack_linear_layers
from object_detection_vl.models.saved_settings import Quantization, get_base_model_path
from object_detection_vl.models.types import Model

DEFAULT_MAX_TOKENS = 4096


class LocalBackend:
    """Runs `model` in batches of `batch_size` replies, or as large as the free memory allows at the token limit.

    Attributes:
        records_attention: Whether a greedy reply gets its `attention`, if the model's architecture allows it.
    """

    def __init__(self, model: Model, codec: ChatCodec, batch_size: int | None = None) -> None:
        self.model = model
        self.codec = codec
        self.records_attention = False
        self._batch_size = batch_size
        self._planner = DraftPlanner()
        self._generator = torch.Generator().manual_seed(0)

    @classmethod
    def load(
        cls,
        path: str,
        template_kwargs: dict[str, Any] | None,
        quantization: Quantization | None,
        batch_size: int | None,
        processor_options: dict[str, Any],
    ) -> Self:
        """Load the model or adapter at `path` onto the GPU, or the CPU if there is none."""
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        gpu_dtype = "bfloat16" if get_base_model_path(path) else "auto"  # An adapter's base model was trained in it.
        model = load_model(path, gpu_dtype if device.type == "cuda" else "float32", device, quantization=quantization)
        if isinstance(model, PeftModel) and model.dtype == torch.float32 and not quantization:
            model = model.merge_and_unload()  # Fewer bits would round the adapter away.
        if not quantization:
            pack_linear_layers(model)
        codec = ChatCodec(load_processor(path, processor_options), template_kwargs or {"enable_thinking": False})
        return cls(model, codec, batch_size)

    def generate_replies(
        self, prompts: Iterable[Prompt], max_tokens: int | None, sample_count: int = 1
    ) -> Iterator[Reply]:
        """See `Backend`."""
        decoder = Decoder(
            self.model,
            self._planner,
            self.codec.has_digit,
            {*self.codec.stop_token_ids, self.codec.processor.tokenizer.pad_token_id},
            max_tokens or DEFAULT_MAX_TOKENS,
            sample_count,
            SAMPLING_TEMPERATURE if sample_count > 1 else 0.0,
            self.records_attention,
        )
        pending = iter(prompts)
        if first := next(pending, None):
            batch_size = self._batch_size or self._fit_batch_size(first, decoder.max_tokens)
            for batch in batched(chain([first], pending), max(1, batch_size // sample_count)):
                yield from self._generate_batch(decoder, batch)

    def _generate_batch(self, decoder: Decoder, prompts: Sequence[Prompt]) -> list[Reply]:
        was_training = self.model.training
        self.model.eval()
        inputs = self.codec.encode_prompts([p.to_template_messages() for p in prompts], [p.image for p in prompts])
        rows = decoder.decode_batch(inputs.to(self.model.device, dtype=self.model.dtype), self._generator)
        self.model.train(was_training)
        return list(map(self._convert_row, rows))

    def _convert_row(self, row: DecodedRow) -> Reply:
        reply = self.codec.decode_reply(row.token_ids)
        logprobs = row.logprobs[: len(reply.token_spans)]
        attention = torch.stack(row.attention).cpu().numpy() if row.attention else None
        return replace(
            reply, logprobs=logprobs, attention=attention, token_count=len(row.token_ids), is_loop=row.is_loop
        )

    def _fit_batch_size(self, prompt: Prompt, max_tokens: int) -> int:
        side = max(prompt.image_size)
        inputs = self.codec.encode_prompts([prompt.to_template_messages()], [prompt.image.resize((side, side))])
        token_count = inputs["input_ids"].size(1) + max_tokens
        return compute_generation_batch_size(self.model, token_count, inputs["pixel_values"].nbytes)
