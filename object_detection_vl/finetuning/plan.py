"""Everything that is decided and checked before a model's weights are loaded."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm
from trl import GRPOConfig, SFTConfig

from object_detection_vl.config import PromptConfig
from object_detection_vl.dialects import resolve_dialect
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.records import SFT_DIRECTORY
from object_detection_vl.finetuning import token_limits
from object_detection_vl.finetuning.arguments import build_grpo_arguments, build_sft_arguments
from object_detection_vl.finetuning.config import Stage, TrainConfig
from object_detection_vl.finetuning.data import RunData, open_run_data
from object_detection_vl.models.generation import ChatCodec, compute_cache_bytes_per_token
from object_detection_vl.models.loading import get_base_model_path, load_model_skeleton, load_processor, select_device
from object_detection_vl.models.saved_settings import read_saved_settings, resolve_model_path
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.hashing import compute_digest, compute_file_digest

logger = logging.getLogger(__name__)

_MEASURED_SAMPLE_COUNT = 200
_REASONING_TOKENS = 2048
_VLLM_OVERHEAD_BYTES = 3 * 2**30
"""vLLM's CUDA graphs and its profiling run on the largest image."""
_MAX_VLLM_MEMORY_FRACTION = 0.45
_TRAINING_EFFICIENCY = {"cuda": 0.2, "cpu": 0.5}
"""The fraction of the matrix multiplication rate that the estimate assumes for training."""
_SECONDS_PER_LAYER_AND_TOKEN = {"vllm": 3e-4, "cuda": 1.5e-3, "cpu": 5e-4}


@dataclass(frozen=True)
class RunPlan:
    """A validated run.

    Attributes:
        config: The settings, with the dialect and any settings of an earlier run filled in.
        model_path: The model or adapter to start from.
        output_directory: Where the run is stored.
        manifest: The settings and the data fingerprint that identify the run.
        data: The examples.
        codec: The model's processor and chat template settings.
        sft_arguments: TRL's arguments for the supervised stage.
        grpo_arguments: TRL's arguments for the GRPO stage.
        max_tokens: The limit of a reply in training and evaluation.
        max_prompt_tokens: The length of the longest expected prompt.
    """

    config: TrainConfig
    model_path: str
    output_directory: Path
    manifest: dict[str, Any]
    data: RunData
    codec: ChatCodec
    sft_arguments: SFTConfig
    grpo_arguments: GRPOConfig
    max_tokens: int
    max_prompt_tokens: int

    def count_examples(self, stage: Stage) -> int:
        """Return the number of training examples that `stage` uses, or 0 if it is not run."""
        if stage not in self.config.stages:
            return 0
        if stage == "sft":
            sft = self.sft_arguments
            return sft.max_steps * sft.per_device_train_batch_size * sft.gradient_accumulation_steps * sft.world_size
        grpo: Any = self.grpo_arguments  # TRL has filled in the optional fields.
        round_count = -(-grpo.max_steps * grpo.gradient_accumulation_steps // grpo.steps_per_generation)
        return round_count * grpo.generation_batch_size // grpo.num_generations

    def build_stage_examples(self, stage: Stage) -> ExampleDataset:
        """Return the examples of `stage`. GRPO continues the stream of samples where the supervised stage ended."""
        offset = self.count_examples("sft") if stage == "grpo" else 0
        is_accepted = token_limits.MaxTokenFilter(self.codec.processor.tokenizer, self.max_tokens)
        return replace(self.data.training, count=self.count_examples(stage), offset=offset, is_accepted=is_accepted)


def build_plan(config: TrainConfig) -> RunPlan:
    """Validate `config` and its data, derive the token limits, and log the plan. Nothing is written."""
    model_path = resolve_model_path(config.model)
    config = _inherit_saved_settings(config, model_path)
    has_gpu = config.device != "cpu" and torch.cuda.is_available()
    grpo_arguments = build_grpo_arguments(config, Path(), has_gpu=has_gpu)
    sft_arguments = build_sft_arguments(config, Path(), has_gpu=has_gpu)
    if config.load_in_4bit and not config.lora.rank:
        raise InputError("--load-in-4bit requires an adapter, got --lora.rank 0.")
    data = open_run_data(config, (grpo_arguments if config.method == "grpo" else sft_arguments).seed)
    skeleton = load_model_skeleton(model_path)
    select_device(config.device, skeleton.num_parameters())
    codec = ChatCodec(load_processor(model_path, config.processor_options), config.chat_template_kwargs)

    manifest = config.get_resume_settings()
    manifest["processes"] = grpo_arguments.world_size  # With another count, a resumed run would repeat or skip samples.
    manifest["data_fingerprint"] = data.compute_fingerprint()
    manifest["model_fingerprint"] = compute_digest(
        sorted(map(compute_file_digest, Path(model_path).glob("*.safetensors")))
    )
    output_directory = config.output or Path("outputs", f"train-{compute_digest(manifest)[:8]}")
    grpo_arguments.output_dir = str(output_directory)
    sft_arguments.output_dir = str(output_directory / SFT_DIRECTORY)

    answer_lengths = _measure_answers(data, codec)
    reasoning_tokens = _REASONING_TOKENS if codec.may_reason else 0
    max_tokens = (
        config.grpo.max_completion_length or token_limits.compute_completion_limit(answer_lengths) + reasoning_tokens
    )
    grpo_arguments.chat_template_kwargs = codec.template_kwargs
    max_prompt_tokens = token_limits.compute_prompt_limit(codec, data.training[0], config.image_size)
    grpo_arguments.max_completion_length = max_tokens
    grpo_arguments.vllm_max_model_length = grpo_arguments.vllm_max_model_length or max_prompt_tokens + max_tokens
    if has_gpu and "vllm_gpu_memory_utilization" not in config.grpo.model_fields_set:
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        grpo_arguments.vllm_gpu_memory_utilization = compute_vllm_memory_fraction(skeleton, grpo_arguments, total_bytes)
    plan = RunPlan(
        config,
        model_path,
        output_directory,
        manifest,
        data,
        codec,
        sft_arguments,
        grpo_arguments,
        max_tokens,
        max_prompt_tokens,
    )
    _log_plan(plan, skeleton, answer_lengths)
    return plan


def compute_vllm_memory_fraction(skeleton: Any, arguments: Any, total_bytes: int) -> float:
    """Return the fraction of a GPU for vLLM's bfloat16 weights and the cache of one step's longest possible replies."""
    bytes_per_token = compute_cache_bytes_per_token(skeleton.config, 2)
    minimum_bytes = (
        2 * skeleton.num_parameters() + _VLLM_OVERHEAD_BYTES + arguments.vllm_max_model_length * bytes_per_token
    )
    step_tokens = (
        arguments.per_device_train_batch_size * arguments.steps_per_generation * arguments.max_completion_length
    )
    preferred_bytes = min(minimum_bytes + step_tokens * bytes_per_token, _MAX_VLLM_MEMORY_FRACTION * total_bytes)
    return round(max(minimum_bytes, preferred_bytes) / total_bytes, 3)


def _inherit_saved_settings(config: TrainConfig, model_path: str) -> TrainConfig:
    saved = read_saved_settings(model_path)
    names = {*PromptConfig.model_fields, "chat_template_kwargs"} - config.model_fields_set
    inherited = {name: saved[name] for name in names & saved.keys()}
    dialect = inherited.get("dialect") or config.dialect
    inherited["dialect"] = resolve_dialect(get_base_model_path(model_path) or model_path, dialect).dialect.name
    return config.model_copy(update=inherited)


def _measure_answers(data: RunData, codec: ChatCodec) -> list[int]:
    """Return the token counts of sampled answers, and check every file, so that bad data fails before training."""
    source = data.training.source
    for index in tqdm(range(source.length or 0), desc="checking images", leave=False, disable=None):
        source.check_sample(index)
    for examples in data.evaluations.values():
        for index in examples.source_indices or ():
            examples.source.check_sample(index)
    count = min(_MEASURED_SAMPLE_COUNT, source.length or _MEASURED_SAMPLE_COUNT)
    measured = tqdm(
        replace(data.training, count=count, transform=None), desc="measuring answers", leave=False, disable=None
    )
    return [token_limits.count_answer_tokens(codec.processor.tokenizer, example.key) for example in measured]


def _log_plan(plan: RunPlan, skeleton: Any, answer_lengths: list[int]) -> None:
    config = plan.config
    data = plan.data
    device = plan.grpo_arguments.device
    training_size = "an infinite source" if data.training.source.length is None else f"{len(data.training)} samples"
    skipped_fraction = fmean(length > plan.max_tokens for length in answer_lengths)
    lines = [
        *data.training.source.warnings,
        f"Model: {config.model}, {skeleton.num_parameters():,} parameters, on {device}, dialect {config.dialect}.",
        f"Data: {training_size} for training{', augmented' if data.training.transform else ''}; "
        f"{len(data.validation or ())} for validation; {sum(map(len, data.evaluations.values()))} for evaluation.",
        f"Replies may have {plan.max_tokens} tokens. Training skips longer ones ({skipped_fraction:.0%} of samples).",
    ]
    stage_seconds = _estimate_stage_seconds(plan, skeleton, answer_lengths)
    for stage in config.stages:
        step_count = (plan.sft_arguments if stage == "sft" else plan.grpo_arguments).max_steps
        lines.append(
            f"Stage {stage}: {step_count} steps on {plan.count_examples(stage)} images, "
            f"roughly {max(1, round(stage_seconds[stage] / 60))} min without evaluation."
        )
    if "grpo" in config.stages and config.grpo.box_advantages and ":" in config.reward:
        lines.append(f"The reward {config.reward} has no per-box scores, so each reply gets one advantage.")
    logger.info("\n".join([*lines, f"Output: {plan.output_directory}"]))


def _estimate_stage_seconds(plan: RunPlan, skeleton: Any, answer_lengths: list[int]) -> dict[Stage, float]:
    """Estimate from operation counts, a timed matrix product, and a fixed latency for each generated token."""
    grpo = plan.grpo_arguments
    flops = _TRAINING_EFFICIENCY[grpo.device.type] * _measure_flops(grpo.device) * grpo.world_size
    seconds_per_token = 4 * skeleton.num_parameters() / flops
    mean_length = fmean(answer_lengths)
    layer_count = skeleton.config.get_text_config().num_hidden_layers
    latency = layer_count * _SECONDS_PER_LAYER_AND_TOKEN["vllm" if grpo.use_vllm else grpo.device.type]
    example = plan.data.training[0].prompt
    prompt_length = plan.codec.encode_prompts([example.to_template_messages()], [example.image])["input_ids"].size(1)
    group_tokens = prompt_length + grpo.num_generations * mean_length
    return {
        "sft": plan.count_examples("sft") * (prompt_length + mean_length) * seconds_per_token,
        "grpo": 1.5 * plan.count_examples("grpo") * group_tokens * seconds_per_token
        + grpo.max_steps * 1.5 * mean_length * latency,
    }


def _measure_flops(device: torch.device) -> float:
    side, dtype = (4096, torch.bfloat16) if device.type == "cuda" else (512, torch.float32)
    matrix = torch.ones(side, side, dtype=dtype, device=device)
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        durations.append(time.perf_counter() - start_time)
    return 2 * side**3 / min(durations)
