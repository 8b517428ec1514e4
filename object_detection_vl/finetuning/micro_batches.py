"""Split a batch by token budget, such that the micro-batches' gradients sum to the batch's."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch

from object_detection_vl.models.types import Model
from object_detection_vl.utils.attributes import override_attributes

Batch = dict[str, Any]

_TOKEN_NORMALIZED_LOSSES = ("dapo", "cispo", "vespo")


def group_rows(prompt_ids: torch.Tensor, images: list[list[Any]]) -> list[list[int]]:
    """Return the row indices of each distinct pair of prompt tokens and image objects."""
    groups = defaultdict(list)
    for row, token_ids in enumerate(prompt_ids.tolist()):
        groups[tuple(token_ids), tuple(map(id, images[row]))].append(row)
    return list(groups.values())


def count_prompt_copies(images: Sequence[Any], max_count: int) -> int:
    """Return the largest count up to `max_count` that divides the length of every run of identical `images`."""
    common_divisor = math.gcd(*(len(list(run)) for _, run in groupby(images, key=id)))
    return max(count for count in range(1, max_count + 1) if common_divisor % count == 0)


def split_by_token_budget(
    rows: Sequence[int], lengths: Sequence[int], budget: int, overhead: int, batch_cost: int | None = None
) -> list[list[int]]:
    """Group `rows` into the micro-batches that take the least time, longest first.

    Args:
        rows: The indices to group.
        lengths: The tokens of each row, by index.
        budget: The most tokens in a micro-batch, after padding. A row over it forms a micro-batch of its own.
        overhead: The tokens that each row costs in addition.
        batch_cost: The time of one more micro-batch, in tokens. By default as few as possible are made.
    """
    ordered = sorted(rows, key=lambda row: -lengths[row])
    batch_cost = budget if batch_cost is None else batch_cost
    cheapest: list[tuple[int, list[list[int]]]] = [(0, [])]  # For each prefix of `ordered`: its cost and its split.
    for end in range(1, len(ordered) + 1):
        candidates = []
        for start in range(end):
            token_count = (end - start) * (lengths[ordered[start]] + overhead)
            if token_count <= budget or start == end - 1:
                cost, batches = cheapest[start]
                candidates.append((cost + token_count + batch_cost, [*batches, ordered[start:end]]))
        cheapest.append(min(candidates))
    return cheapest[-1][1]


def select_micro_batch(batch: Batch, rows: list[int]) -> Batch:
    """Return `rows` of `batch`, which have the same prompt, without the columns that hold only padding."""
    prompt_length = int(batch["prompt_mask"][rows[0]].sum())
    completion_length = max(1, int(batch["completion_mask"][rows].sum(dim=1).max()))
    selected = {"images": [batch["images"][row] for row in rows], "num_items_in_batch": batch["num_items_in_batch"]}
    for name in batch.keys() - selected.keys():
        value = batch[name][rows]
        if name.startswith("prompt_"):
            value = value[:, -prompt_length:]
        elif value.ndim > 1:
            value = value[:, :completion_length]
        selected[name] = value
    return selected


def compute_loss_weight(loss_type: str, micro_batch: Batch, batch: Batch) -> float:
    """Return the factor that turns TRL's loss on `micro_batch` into its part of the loss on `batch`."""
    if loss_type in _TOKEN_NORMALIZED_LOSSES:  # These already divide by the token count of the whole batch.
        return 1.0
    if loss_type == "bnpo":
        return float(micro_batch["completion_mask"].sum() / batch["completion_mask"].sum().clamp(min=1))
    return len(micro_batch["completion_ids"]) / len(batch["completion_ids"])


@contextmanager
def synchronize_once(model: Model, accelerator: Any) -> Iterator[None]:
    """Keep TRL's metrics local within the block, and average the gradients over the processes after it.

    Processes have different numbers of micro-batches, so those must bypass DDP and every other collective.
    """
    with override_attributes(accelerator, gather=_keep_local, reduce=_keep_local, gather_for_metrics=_keep_local):
        yield
    if accelerator.sync_gradients and accelerator.num_processes > 1:
        _average_gradients(model, accelerator)


def _keep_local(tensor: torch.Tensor, *arguments: Any, **kwargs: Any) -> torch.Tensor:
    return tensor


def _average_gradients(model: Model, accelerator: Any) -> None:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
    mean = accelerator.reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
    for parameter, gradient in zip(parameters, mean.split([parameter.numel() for parameter in parameters])):
        parameter.grad = gradient.view_as(parameter).to(parameter.dtype)


@contextmanager
def enable_activation_checkpointing(model: Model) -> Iterator[None]:
    """Recompute activations in the backward pass for the duration of the block."""
    if model.is_activation_checkpointing:
        yield
        return
    model.activation_checkpointing_enable()
    model.disable_input_require_grads()  # Only reentrant checkpointing requires it, and it would outlast the block.
    try:
        yield
    finally:
        model.activation_checkpointing_disable()
