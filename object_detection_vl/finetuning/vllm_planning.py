"""Decide how GRPO generates, and refuse what vLLM would reject only after the supervised stage."""

import logging
from typing import Any

import httpx
import torch
from trl.import_utils import is_vllm_available

from object_detection_vl.errors import InputError
from object_detection_vl.finetuning.config import Generation, TrainConfig
from object_detection_vl.models.loading import describe_missing_gpu
from object_detection_vl.models.memory import compute_cache_bytes_per_token
from object_detection_vl.models.types import Model

logger = logging.getLogger(__name__)

_GIB = 2**30
_VLLM_OVERHEAD_BYTES = 3 * _GIB
"""vLLM's CUDA graphs and its profiling run on the largest image."""
_MIN_ACTIVATION_BYTES = 2 * _GIB
_MAX_VLLM_MEMORY_FRACTION = 0.45
_BYTES_PER_WEIGHT = {"4-bit": 0.8, "frozen": 2, "trained": 16}
"""A trained weight is in float32, with its gradient and AdamW's two moments."""
_SERVER_TIMEOUT_SECONDS = 30


def configure_generation(config: TrainConfig, architecture: Model, arguments: Any, *, has_gpu: bool) -> None:
    """Set the vLLM fields of the GRPO stage's `arguments`, whose token limits are already set."""
    generation = select_generation(config, has_gpu=has_gpu)
    obstacle = None
    if generation != "transformers" and config.processor_options:
        obstacle = "TRL does not pass the processor's options to vLLM, so its prompts would differ"
    elif generation == "colocate" and has_gpu:
        obstacle = _reserve_memory(config, architecture, arguments, torch.cuda.get_device_properties(0).total_memory)
    if obstacle and config.generation != "auto":
        raise InputError(f"--generation {generation} cannot run: {obstacle}. Use --generation transformers.")
    if obstacle:
        logger.info(f"GRPO generates without vLLM: {obstacle}.")
        generation = "transformers"
    if generation == "server":
        _check_server(config)
    arguments.use_vllm = generation != "transformers"
    arguments.vllm_mode = "server" if generation == "server" else "colocate"


def select_generation(config: TrainConfig, *, has_gpu: bool) -> Generation:
    """Return the generation backend that is installed and requested. vLLM is never selected automatically on a CPU."""
    if config.generation == "auto":
        return "colocate" if has_gpu and is_vllm_available() else "transformers"
    if config.generation != "transformers" and not is_vllm_available():
        raise InputError(
            f"--generation {config.generation} requires the `vllm` extra. Or use --generation transformers."
        )
    if config.generation == "colocate" and not has_gpu and config.device != "cpu":
        raise InputError(
            f"--generation colocate found no GPU: {describe_missing_gpu()}. For a CPU build, add --device cpu."
        )
    return config.generation


def compute_vllm_memory_fraction(
    config: TrainConfig, architecture: Model, arguments: Any, total_bytes: int
) -> float | None:
    """Return the fraction of a GPU for vLLM's weights and the cache of one step, or `None` if too little is left.

    TRL sends vLLM bfloat16 weights, even if the trainer holds them in 4 bits.
    """
    weight_count = architecture.num_parameters()
    weight_kind = "4-bit" if config.load_in_4bit else "frozen" if config.lora.rank else "trained"
    available_bytes = total_bytes - _BYTES_PER_WEIGHT[weight_kind] * weight_count - _MIN_ACTIVATION_BYTES
    bytes_per_token = compute_cache_bytes_per_token(architecture.config, 2)
    minimum_bytes = 2 * weight_count + _VLLM_OVERHEAD_BYTES + arguments.vllm_max_model_length * bytes_per_token
    if minimum_bytes > available_bytes:
        return None
    rollout_count = arguments.per_device_train_batch_size * arguments.steps_per_generation
    step_bytes = rollout_count * arguments.max_completion_length * bytes_per_token
    preferred_bytes = min(minimum_bytes + step_bytes, _MAX_VLLM_MEMORY_FRACTION * total_bytes, available_bytes)
    return round(max(minimum_bytes, preferred_bytes) / total_bytes, 3)


def _reserve_memory(config: TrainConfig, architecture: Model, arguments: Any, total_bytes: int) -> str | None:
    """Set vLLM's share of the GPU, or return why it does not fit. A user's own memory settings are trusted."""
    if config.grpo.model_fields_set & {"vllm_gpu_memory_utilization", "vllm_tensor_parallel_size"}:
        return None
    fraction = compute_vllm_memory_fraction(config, architecture, arguments, total_bytes)
    if fraction is None:
        return f"the trainer's and vLLM's copies of the model do not fit in {total_bytes / _GIB:.0f} GiB together"
    arguments.vllm_gpu_memory_utilization = fraction
    return None


def _check_server(config: TrainConfig) -> None:
    url = f"{config.server_url.rstrip('/')}/server_info"
    try:
        response = httpx.get(url, params={"config_format": "json"}, timeout=_SERVER_TIMEOUT_SECONDS)
        server = response.raise_for_status().json()["vllm_config"]
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise InputError(
            f"--server-url {config.server_url} has no vLLM with VLLM_SERVER_DEV_MODE=1 ({error}). Start it first."
        ) from None
    lora = config.lora
    sends_adapter = lora.rank and not (lora.vision or lora.connector) and server["lora_config"]
    if sends_adapter and server["lora_config"]["max_lora_rank"] < lora.rank:
        raise InputError(f"The server at {config.server_url} needs --max-lora-rank {lora.rank} or more. Restart it.")
    if not sends_adapter and server["weight_transfer_config"] is None:
        raise InputError(
            f"This run sends whole weights to the server at {config.server_url}. Restart it with "
            """--weight-transfer-config '{"backend": "nccl"}'."""
        )
