"""Record how much each generated token attends to each part of the image, during the decoding passes themselves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from transformers import AttentionInterface, BatchFeature
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from object_detection_vl.models.types import Model
from object_detection_vl.utils.attributes import override_attributes

_IMPLEMENTATION_NAME = "odvl_recording_sdpa"


class ImageGrid:
    """The positions of an image's tokens in its prompt, as an array of shape (rows, columns) in `token_indices`."""

    def __init__(self, token_indices: torch.Tensor, row_count: int) -> None:
        self.token_indices = token_indices.view(row_count, -1)

    @classmethod
    def find_all(cls, model: Model, inputs: BatchFeature) -> list[Self] | None:
        """Return the grid of each prompt, or `None` if an image's tokens are not one grid, as with several crops."""
        is_image = inputs["input_ids"] == getattr(model.config, "image_token_id", -1)
        indices = [row.nonzero()[:, 0] for row in is_image]
        if "image_grid_thw" in inputs:
            aspect_ratios = [height / width for _, height, width in inputs["image_grid_thw"].tolist()]
        elif inputs["pixel_values"].ndim > 3 and inputs["pixel_values"].shape[:-3].numel() == len(indices):
            aspect_ratios = [1.0] * len(indices)
        else:
            return None
        row_counts = [math.sqrt(len(row) * ratio) for row, ratio in zip(indices, aspect_ratios)]
        if not all(count and math.isclose(count, round(count)) for count in row_counts):
            return None
        return [cls(row, round(count)) for row, count in zip(indices, row_counts)]


@contextmanager
def record_attention(model: Model, layers: list[torch.Tensor]) -> Iterator[None]:
    """Append to `layers` each decoder layer's attention, of shape (B, Q, K), as the mean over its heads.

    The passes in the block must give a boolean mask of shape (B, 1, Q, K).
    """

    def attend(
        module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, **options: Any
    ) -> Any:
        grouped_query = query.unflatten(1, (key.size(1), -1))
        scores = torch.einsum("bhgqd,bhkd->bhgqk", grouped_query, key).float()
        scores *= options.get("scaling") or query.size(-1) ** -0.5
        layers.append(scores.masked_fill(~mask[:, None], -math.inf).softmax(-1).mean((1, 2)))
        return sdpa_attention_forward(module, query, key, value, mask, **options)

    config = model.config.get_text_config()
    name = f"{_IMPLEMENTATION_NAME}_{id(config)}"  # The registry is global, and several models may run at once.
    AttentionInterface.register(name, attend)
    with override_attributes(config, _attn_implementation=name):
        yield
