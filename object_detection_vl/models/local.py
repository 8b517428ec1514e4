"""The `Backend` of a model in this process. This module requires the `train` extra."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, Self

import torch

from object_detection_vl.dialects import Prompt
from object_detection_vl.models.backend import Reply
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.memory import compute_generation_batch_size
from object_detection_vl.models.saved_settings import Quantization, get_base_model_path
from object_detection_vl.models.types import Model

DEFAULT_MAX_TOKENS = 4096


@dataclass(frozen=True)
class LocalBackend:
    """Runs `model` in batches of `batch_size`, or as large as the free memory allows at the token limit."""

    model: Model
    codec: ChatCodec
    batch_size: int | None = None

    @classmethod
    def load(
        cls,
        path: str,
        template_kwargs: dict[str, Any] | None,
        quantization: Quantization | None,
        batch_size: int | None,
    ) -> Self:
        """Load the model or adapter at `path` onto the GPU, or the CPU if there is none."""
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        gpu_dtype = "bfloat16" if get_base_model_path(path) else "auto"  # An adapter's base model was trained in it.
        model = load_model(path, gpu_dtype if device.type == "cuda" else "float32", device, quantization=quantization)
        return cls(model, ChatCodec(load_processor(path), template_kwargs or {"enable_thinking": False}), batch_size)

    def generate_replies(self, prompts: Iterable[Prompt], max_tokens: int | None) -> Iterator[Reply]:
        """See `Backend`."""
        max_tokens = max_tokens or DEFAULT_MAX_TOKENS
        pending = iter(prompts)
        if first := next(pending, None):
            for batch in batched(chain([first], pending), self.batch_size or self._fit_batch_size(first, max_tokens)):
                yield from self._generate_batch(batch, max_tokens)

    @torch.no_grad()
    def _generate_batch(self, prompts: Sequence[Prompt], max_tokens: int) -> list[Reply]:
        was_training = self.model.training
        self.model.eval()
        inputs = self.codec.encode_prompts([p.to_template_messages() for p in prompts], [p.image for p in prompts])
        token_ids = self.model.generate(  # type: ignore[operator]
            **inputs.to(self.model.device, dtype=self.model.dtype),
            do_sample=False,
            repetition_penalty=1.0,
            max_new_tokens=max_tokens,
            eos_token_id=self.codec.stop_token_ids,
            pad_token_id=self.codec.processor.tokenizer.pad_token_id,
            use_cache=True,
        )
        self.model.train(was_training)
        return list(map(self.codec.decode_reply, token_ids[:, inputs["input_ids"].size(1) :].tolist()))

    def _fit_batch_size(self, prompt: Prompt, max_tokens: int) -> int:
        side = max(prompt.image_size)
        inputs = self.codec.encode_prompts([prompt.to_template_messages()], [prompt.image.resize((side, side))])
        token_count = inputs["input_ids"].size(1) + max_tokens
        return compute_generation_batch_size(self.model, token_count, inputs["pixel_values"].nbytes)
