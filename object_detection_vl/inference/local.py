"""Generate replies with a model in this process. This module requires the `train` extra."""

from collections.abc import Iterable, Iterator
from itertools import batched

import torch

from object_detection_vl.dialects import Prompt
from object_detection_vl.inference.client import Completion
from object_detection_vl.inference.config import DetectConfig
from object_detection_vl.models.generation import ChatCodec, generate_replies
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.models.saved_settings import get_base_model_path, resolve_model_path

DEFAULT_MAX_TOKENS = 4096
_PROMPTS_PER_CALL = 64


class LocalModel:
    """A model or adapter on the GPU, or on the CPU if there is none."""

    def __init__(self, config: DetectConfig) -> None:
        path = resolve_model_path(config.model)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        gpu_dtype = "bfloat16" if get_base_model_path(path) else "auto"  # An adapter's base model was trained in it.
        self._config = config
        self._codec = ChatCodec(load_processor(path), config.chat_template_kwargs or {"enable_thinking": False})
        self._model = load_model(
            path, gpu_dtype if device.type == "cuda" else "float32", device, quantization=config.quantization
        )

    def generate_completions(self, prompts: Iterable[Prompt]) -> Iterator[Completion]:
        """Yield one greedy completion for each prompt, in order, from batches that fit the free memory."""
        max_tokens = self._config.max_tokens or DEFAULT_MAX_TOKENS
        for batch in batched(prompts, self._config.concurrency or _PROMPTS_PER_CALL):
            for reply in generate_replies(self._model, self._codec, batch, max_tokens, self._config.concurrency):
                yield Completion(*reply)
