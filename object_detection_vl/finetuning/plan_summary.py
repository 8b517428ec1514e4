"""Describe a planned run to its user, with a rough estimate of its time."""

import time
from statistics import fmean
from typing import Any

import torch

from object_detection_vl.finetuning.config import Stage
from object_detection_vl.finetuning.plan import RunPlan

_TRAINING_EFFICIENCY = {"cuda": 0.2, "cpu": 0.5}
"""The fraction of the matrix multiplication rate that the estimate assumes for training."""
_SECONDS_PER_LAYER_AND_TOKEN = {"vllm": 3e-4, "cuda": 1.5e-3, "cpu": 5e-4}


def describe_plan(plan: RunPlan) -> str:
    """Return the lines that precede training."""
    config = plan.config
    data = plan.data
    training = data.training
    training_size = "an infinite source" if training.source.length is None else f"{len(training)} samples"
    lines = [
        *data.warnings,
        f"Model: {config.model}, {plan.architecture.num_parameters():,} parameters, on {plan.sft_arguments.device}, "
        f"dialect {config.dialect}.",
        f"Data: {training_size} for training{', augmented' if data.is_augmented else ''}; "
        f"{len(data.validation or ())} for validation; {sum(map(len, data.evaluations.values()))} for evaluation.",
        f"Replies may have {plan.max_tokens} tokens. The longest answer has {plan.answer_lengths.longest}.",
    ]
    if plan.answer_lengths.longest > plan.max_tokens:
        skipped_fraction = fmean(length > plan.max_tokens for length in plan.answer_lengths.sampled)
        lines.append(f"Training skips the answers over that limit ({skipped_fraction:.0%} of the samples).")
    stage_seconds = _estimate_stage_seconds(plan)
    for stage in config.stages:
        lines.append(
            f"Stage {stage}: {plan.get_arguments(stage).max_steps} steps on {plan.count_examples(stage)} images, "
            f"roughly {max(1, round(stage_seconds[stage] / 60))} min without evaluation."
        )
    if "grpo" in config.stages and config.grpo.box_advantages and ":" in config.reward:
        lines.append(f"The reward {config.reward} has no per-box scores, so each reply gets one advantage.")
    return "\n".join([*lines, f"Output: {plan.output_directory}"])


def _estimate_stage_seconds(plan: RunPlan) -> dict[Stage, float]:
    """Estimate from operation counts, a timed matrix product, and a fixed latency for each generated token."""
    grpo: Any = plan.grpo_arguments
    flops = _TRAINING_EFFICIENCY[grpo.device.type] * _measure_flops(grpo.device) * grpo.world_size
    seconds_per_token = 4 * plan.architecture.num_parameters() / flops
    mean_length = fmean(plan.answer_lengths.sampled)
    layer_count = plan.architecture.config.get_text_config().num_hidden_layers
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
