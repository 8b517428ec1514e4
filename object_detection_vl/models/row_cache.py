"""The key-value cache of a batch during decoding: one that can take back rejected drafts, and one that cannot."""

import weakref
from typing import Any

import torch
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from object_detection_vl.models.types import Model

_GROWTH_TOKENS = 128


class AppendOnlyCache:
    """transformers' own `cache`, for any kind of layer. Every row advances by one token in each pass."""

    supports_drafts = False

    def __init__(self, cache: Cache, prompt_mask: torch.Tensor) -> None:
        self.cache = cache
        self.mask = prompt_mask

    def select_rows(self, indices: torch.Tensor) -> None:
        """Keep, and possibly repeat, the rows at `indices`."""
        self.cache.reorder_cache(indices)  # type: ignore[arg-type]
        self.mask = self.mask[indices]

    def prepare_pass(self, generated_counts: torch.Tensor, width: int) -> torch.Tensor:
        """Return the attention mask for `width` tokens after the `generated_counts` that each row has cached."""
        self.mask = torch.nn.functional.pad(self.mask, (0, width), value=1)
        return self.mask


class RewritableCache(AppendOnlyCache):
    """Each row writes at its own length in a preallocated buffer, and so overwrites its rejected tokens."""

    supports_drafts = True

    def __init__(self, cache: Cache, prompt_mask: torch.Tensor) -> None:
        super().__init__(cache, prompt_mask.bool())
        self.write_indices = torch.empty(0)
        self.visible_length = 0
        cache.layers = [_RewritableLayer(layer, self) for layer in cache.layers]

    def prepare_pass(self, generated_counts: torch.Tensor, width: int) -> torch.Tensor:
        """Return a mask of shape (B, 1, width, K). `generated_counts` is on the CPU."""
        prompt_length = self.mask.size(1)
        self.visible_length = prompt_length + int(generated_counts.max()) + width
        self.write_indices = (prompt_length + generated_counts[:, None] + torch.arange(width)).to(self.mask.device)
        mask = torch.arange(self.visible_length, device=self.mask.device) <= self.write_indices[:, None, :, None]
        mask[..., :prompt_length] &= self.mask[:, None, None]
        return mask


def wrap_cache(model: Model, cache: Cache, prompt_mask: torch.Tensor) -> AppendOnlyCache:
    """Return the cache of a batch of prompts. Recurrent and sliding-window layers cannot take tokens back."""
    uses_boolean_mask = model.config.get_text_config()._attn_implementation == "sdpa"
    if uses_boolean_mask and all(type(layer) is DynamicLayer for layer in cache.layers):
        return RewritableCache(cache, prompt_mask)
    return AppendOnlyCache(cache, prompt_mask)


class _RewritableLayer(DynamicLayer):
    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, layer: Any, owner: RewritableCache) -> None:
        vars(self).update(vars(layer))
        self._owner = weakref.proxy(owner)  # A cycle would keep the buffers until the garbage collector runs.

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *arguments: Any, **options: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        length = self._owner.visible_length
        if length > self.keys.size(2):
            padding = (0, 0, 0, length + _GROWTH_TOKENS - self.keys.size(2))
            self.keys = torch.nn.functional.pad(self.keys, padding)
            self.values = torch.nn.functional.pad(self.values, padding)
        indices = self._owner.write_indices[:, None, :, None]
        self.keys.scatter_(2, indices.expand_as(key_states), key_states.to(self.keys.dtype))
        self.values.scatter_(2, indices.expand_as(value_states), value_states.to(self.values.dtype))
        return self.keys[:, :, :length], self.values[:, :, :length]
