"""Try, before the weights load, everything that the trainer would otherwise fail on much later."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import Trainer, get_scheduler
from transformers.integrations import get_available_reporting_integrations

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import Stage, TrainConfig
from object_detection_vl.finetuning.lora import find_lora_targets
from object_detection_vl.models.types import Model

logger = logging.getLogger(__name__)

_FLOAT32_BYTES = 4
_CHECKPOINT_COPY_COUNT = 3
"""A checkpoint holds the weights and AdamW's two moments."""
_FULL_DISK_BYTES = 2**24
_FULL_DISK_MESSAGES = ("No space left", "Disk quota exceeded")


def check_stage_arguments(stage: Stage, arguments: Any) -> None:
    """Raise `InputError` if a logger, the optimizer or the schedule of a stage cannot be created."""
    for name in set(arguments.report_to or ()) - set(get_available_reporting_integrations()):
        raise InputError(f"--{stage}.report-to {name} is not installed, or is not a logger. Try: pip install {name}")
    if arguments.use_liger_kernel and not find_spec("liger_kernel"):
        raise InputError(f"--{stage}.use-liger-kernel requires a package. Run: pip install liger-kernel")
    model = torch.nn.Linear(1, 1)
    try:
        Trainer.get_optimizer_cls_and_kwargs(arguments, model)  # type: ignore[arg-type]
        get_scheduler(
            arguments.lr_scheduler_type,
            torch.optim.SGD(model.parameters()),
            arguments.get_warmup_steps(arguments.max_steps),
            arguments.max_steps,
            arguments.lr_scheduler_kwargs,
        )
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"The optimizer or the schedule of --{stage} cannot be created: {error}") from None


def check_disk_space(config: TrainConfig, architecture: Model, output_directory: Path) -> None:
    """Raise `InputError` if a new run's checkpoints cannot fit on the disk of `output_directory`."""
    if output_directory.exists():  # A resumed run has most of its files already.
        return
    weight_count = architecture.num_parameters()
    if config.lora.rank:
        layers: Any = map(architecture.get_submodule, find_lora_targets(architecture, config.lora))
        weight_count = config.lora.rank * sum(layer.in_features + layer.out_features for layer in layers)
    checkpoint_count = sum(getattr(config, stage).save_total_limit + 1 for stage in config.stages)
    required_bytes = _FLOAT32_BYTES * weight_count * _CHECKPOINT_COPY_COUNT * checkpoint_count
    if required_bytes > (free_bytes := _get_free_bytes(output_directory)):
        raise InputError(
            f"The checkpoints need {required_bytes / 1e6:,.0f} MB, and the disk of {output_directory} has "
            f"{free_bytes / 1e6:,.0f} MB free. Free some space, or choose another --output."
        )


@contextmanager
def explain_full_disk(directory: Path) -> Iterator[None]:
    """Turn the errors of torch, safetensors and Python on a full disk into an `InputError`."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        if (
            any(message in str(error) for message in _FULL_DISK_MESSAGES)
            or _get_free_bytes(directory) < _FULL_DISK_BYTES
        ):
            raise InputError(
                f"The disk of {directory} is full. Free some space, and the same command continues."
            ) from error
        raise


def suggest_kernels(architecture: Model) -> None:
    """Name the packages without which a model's linear attention is slow on a GPU."""
    layer_types = getattr(architecture.config.get_text_config(), "layer_types", None) or ()
    if "linear_attention" in layer_types and not (find_spec("fla") and find_spec("causal_conv1d")):
        logger.warning("This model is much faster with: pip install flash-linear-attention causal-conv1d")


def _get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(next(path for path in (directory, *directory.absolute().parents) if path.exists())).free
