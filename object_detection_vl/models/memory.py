"""How many sequences fit in the memory of a device."""

import numpy as np
import torch
from transformers import PreTrainedConfig
from transformers.configuration_utils import get_head_shapes

from object_detection_vl.models.types import Model

_MAX_BATCH_SIZES = {"cuda": 256, "cpu": 32}
"""On a CPU, a larger batch is hardly faster, and delays the first results by minutes."""
_FREE_MEMORY_FRACTION = 0.6
_CPU_MEMORY_BYTES = 4 * 2**30
_CACHE_COPY_FACTOR = 1.25
"""Appending to the key-value cache copies it, one layer at a time, and fragments the memory."""
_VISION_ACTIVATION_FACTOR = 16
"""The memory of the vision tower's activations, relative to that of the pixels."""


def get_usable_memory(device: torch.device) -> int:
    """Return the number of bytes that a batch may use on `device`, which leaves room for fragmentation."""
    if device.type != "cuda":
        return _CPU_MEMORY_BYTES
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    process_limit = torch.cuda.get_per_process_memory_fraction(device) * total_bytes
    capacity = min(process_limit, free_bytes + torch.cuda.memory_reserved(device))
    return int((capacity - torch.cuda.memory_allocated(device)) * _FREE_MEMORY_FRACTION)


def compute_cache_bytes_per_token(config: PreTrainedConfig, bytes_per_value: int) -> int:
    """Return the size of one token's keys and values in all layers of the decoder."""
    text = config.get_text_config()
    head_counts, head_sizes = get_head_shapes(text)
    values_per_layer = np.broadcast_to(np.multiply(head_counts, head_sizes), text.num_hidden_layers)
    return 2 * int(values_per_layer.sum()) * bytes_per_value


def compute_generation_batch_size(model: Model, token_count: int, image_bytes: int = 0) -> int:
    """Return how many sequences fit in the free memory, each of `token_count` tokens and `image_bytes` of pixels."""
    cache_bytes = token_count * compute_cache_bytes_per_token(model.config, model.dtype.itemsize)
    sequence_bytes = _CACHE_COPY_FACTOR * cache_bytes + _VISION_ACTIVATION_FACTOR * image_bytes
    return max(1, min(_MAX_BATCH_SIZES[model.device.type], int(get_usable_memory(model.device) / sequence_bytes)))
