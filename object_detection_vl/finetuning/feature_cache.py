"""Cache the output of a frozen vision tower, so that each image is encoded once."""

import hashlib
from contextlib import suppress
from operator import itemgetter
from typing import Any

import torch
from cachetools import LRUCache
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from object_detection_vl.models.types import Model

_MAX_CACHE_BYTES = {"cpu": 6 * 2**30, "cuda": 2**28}
_BATCHED_IMAGE_DIMENSIONS = 4


class _CachedForward:
    def __init__(self, forward: Any, device: torch.device) -> None:
        self._forward = forward
        self._outputs: LRUCache[bytes, Any] = LRUCache(_MAX_CACHE_BYTES[device.type], _count_bytes)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        inputs = (arguments, options)
        outputs = list(map(self._get_output, _split_images(inputs)))
        return tree_map(lambda *values: torch.cat(values) if torch.is_tensor(values[0]) else values[0], *outputs)

    def _get_output(self, inputs: Any) -> Any:
        digest = hashlib.sha256()
        for value in tree_leaves(inputs):
            is_tensor = torch.is_tensor(value)
            digest.update(
                value.cpu().contiguous().view(torch.uint8).numpy().data if is_tensor else repr(value).encode()
            )
        key = digest.digest()
        if (output := self._outputs.get(key)) is None:
            with torch.no_grad():
                output = self._forward(*inputs[0], **inputs[1])
            with suppress(ValueError):  # It is larger than the cache.
                self._outputs[key] = output
        return output


def cache_vision_features(model: Model) -> None:
    """Make the vision tower of `model` reuse its recent outputs, unless any of its weights is trained."""
    tower = model.get_encoder(modality="image")
    if not any(parameter.requires_grad for parameter in tower.parameters()):
        tower.forward = _CachedForward(tower.forward, model.device)


def _list_tensors(tree: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(tree) if torch.is_tensor(value)]


def _count_bytes(tree: Any) -> int:
    return sum(tensor.nbytes for tensor in _list_tensors(tree))


def _split_images(inputs: Any) -> list[Any]:
    """Return the tower's inputs for each image, or all of them together if their layout is unknown."""
    pixels, *others = _list_tensors(inputs)
    if pixels.ndim == _BATCHED_IMAGE_DIMENSIONS:
        return [
            tree_map_only(torch.Tensor, itemgetter(slice(index, index + 1)), inputs) for index in range(len(pixels))
        ]
    (_, *arguments), options = inputs
    if len(others) != 1 or arguments or "grid_thw" not in options:
        return [inputs]
    grids = options["grid_thw"]  # Qwen concatenates the patches of all images.
    patches = pixels.split(grids.prod(dim=1).tolist())
    return [((image,), options | {"grid_thw": grid[None]}) for image, grid in zip(patches, grids)]
