"""Run a prompt once, and compute the log-probabilities and gradients of many completions from its key-value cache."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from transformers.cache_utils import DummyLayer, DynamicLayer

from object_detection_vl.models.types import Model, Tokenizer

CACHED_TOKEN_COST = 0.15
"""The memory of a cached prompt token in each row, relative to a token with activations."""
_IGNORED_LABEL = -100
_MAX_LOGPROB_ERROR = {torch.float32: 1e-3, torch.bfloat16: 0.15, torch.float16: 0.15}
"""Rounding alone gives pretrained SmolVLM up to 0.034 in bfloat16."""
_PROBE_TOKEN_COUNT = 32


class SharedPrompt:
    """The key-value cache of one prompt without its last token.

    The cache's tensors are detached as leaves, so each micro-batch of completions can be backpropagated and freed.
    `backward` then propagates the leaves' accumulated gradients through the prompt once.
    """

    def __init__(self, model: Model, prompt_ids: torch.Tensor, image_inputs: dict[str, Any]) -> None:
        """Run `prompt_ids`, of shape (1, P) and without padding, through the transformers `model`."""
        self._model = model
        self._last_token = prompt_ids[:, -1:]
        self._length = prompt_ids.size(1) - 1
        backbone = model.base_model
        inputs = {
            name: value[:, :-1] if name.endswith("token_type_ids") else value for name, value in image_inputs.items()
        }
        self._cache = backbone(input_ids=prompt_ids[:, :-1], **inputs, use_cache=True).cache
        if not all(isinstance(layer, DynamicLayer) for layer in _list_stateful_layers(self._cache)):
            raise NotImplementedError("the model has recurrent layers, whose state cannot be shared")
        # Multimodal RoPE gives an image fewer positions than tokens, and the model stores the difference.
        self._position_offset = getattr(backbone, "rope_deltas", None)
        self._states = [state for layer in _list_stateful_layers(self._cache) for state in (layer.keys, layer.values)]
        self._leaves = [state.detach().requires_grad_(state.requires_grad) for state in self._states]

    def compute_logprobs(
        self, completion_ids: torch.Tensor, completion_mask: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Return the log-probabilities and entropies, of shape (B, T), of right-padded completions of shape (B, T)."""
        row_count, length = completion_ids.shape
        cache = copy.copy(self._cache)
        cache.layers = [copy.copy(layer) for layer in self._cache.layers]
        for layer, keys, values in zip(_list_stateful_layers(cache), self._leaves[::2], self._leaves[1::2]):
            layer.keys = keys.expand(row_count, -1, -1, -1)
            layer.values = values.expand(row_count, -1, -1, -1)
        position_ids = torch.arange(self._length, self._length + length, device=completion_ids.device)[None]
        if self._position_offset is not None:
            position_ids = position_ids + self._position_offset
        outputs = self._model(
            input_ids=torch.cat([self._last_token.expand(row_count, 1), completion_ids[:, :-1]], dim=1),
            position_ids=position_ids.expand(row_count, -1),
            cache=cache,
            shift_labels=completion_ids.masked_fill(completion_mask == 0, _IGNORED_LABEL),
            fused_lm_head=True,
        )
        return outputs.log_probs, outputs.entropy

    def backward(self) -> None:
        """Propagate the gradients that the completions left on the cache through the prompt."""
        pairs = [(state, leaf.grad) for state, leaf in zip(self._states, self._leaves) if leaf.grad is not None]
        if pairs:
            states, gradients = zip(*pairs)
            torch.autograd.backward(states, gradients)


def _list_stateful_layers(cache: Any) -> list[Any]:
    """Leave out the layers that read another layer's keys and values, as Gemma 4's last ones do."""
    return [layer for layer in cache.layers if not isinstance(layer, DummyLayer)]


def describe_disagreement(
    run_prompt: Callable[[], SharedPrompt], completion_ids: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype
) -> str | None:
    """Return why a shared prompt does not reproduce the log-probabilities `expected`, or `None` if it does."""
    try:
        actual, _ = run_prompt().compute_logprobs(completion_ids, torch.ones_like(completion_ids))
    except (NotImplementedError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        return str(error)
    difference = (actual - expected).abs().mean().item()
    return None if difference <= _MAX_LOGPROB_ERROR[dtype] else f"the log-probabilities differ by {difference:.2g}"


def build_probe_completions(prompt_ids: torch.Tensor, tokenizer: Tokenizer) -> torch.Tensor:
    """Return two completions for the comparison, made of the last ordinary tokens of `prompt_ids`, of shape (P,)."""
    token_ids = prompt_ids[-_PROBE_TOKEN_COUNT:]
    is_special = torch.isin(token_ids, torch.tensor(tokenizer.all_special_ids).to(token_ids))
    return token_ids[~is_special].repeat(2, 2)
