"""The GPU check: peak memory, step time, our share of a step, and the speed-ups over the stock tools.

    uv run --extra train --extra vllm benchmarks/gpu.py

It runs a few steps of both stages of `odvl train`, and takes that command's flags. `--model stand-in` is the 2B shape
with random weights, whose replies never end. `--memory-gib 24` limits PyTorch to the memory of a smaller card. Our
share counts the rewards, the advantages and any wait for samples.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import random_qwen
import torch
from decoding import measure_decoding
from pydantic_config import cli
from sft_speed import measure_sft_speed
from transformers import TrainerCallback
from update_speed import measure_update_speed

from object_detection_vl.finetuning import grpo_trainer
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.runner import train

STEP_COUNTS = {"sft": 6, "grpo": 3}


class StepTimer(TrainerCallback):
    """Sums seconds by stage and activity. The first step of a stage starts workers and checks, so it is excluded."""

    def __init__(self):
        self.seconds = Counter()
        self.last_step_end = None

    def on_train_begin(self, args, *_, **__):
        self.stage = "grpo" if hasattr(args, "num_generations") else "sft"
        self.last_step_end = None

    def on_step_begin(self, *_, **__):
        self.add_seconds("ours", self.last_step_end)

    def on_step_end(self, *_, **__):
        self.add_seconds("step", self.last_step_end)
        self.last_step_end = time.perf_counter()

    def add_seconds(self, activity, start_time):
        if self.last_step_end:
            self.seconds[self.stage, activity] += time.perf_counter() - start_time

    def patch_function(self, owner, name, activity):
        function = getattr(owner, name)

        def call_timed(*arguments, **options):
            start_time = time.perf_counter()
            result = function(*arguments, **options)
            self.add_seconds(activity, start_time)
            return result

        return patch.object(owner, name, call_timed)


def measure_training(config):
    timer = StepTimer()
    trainer_class = grpo_trainer.DetectionGRPOTrainer
    with (
        tempfile.TemporaryDirectory() as directory,
        timer.patch_function(trainer_class, "_generate_single_turn", "generation"),
        timer.patch_function(trainer_class, "_calculate_rewards", "ours"),
        timer.patch_function(grpo_trainer, "compute_token_advantages", "ours"),
    ):
        config.output = Path(directory, "run")
        config.eval_samples = 0
        if "method" not in config.model_fields_set:
            config.method = "sft+grpo"
        config.sft.max_steps = STEP_COUNTS["sft"]
        config.grpo.max_steps = STEP_COUNTS["grpo"]
        if config.model == "stand-in":
            config.model = str(Path(directory, "model"))
            random_qwen.write_random_model(
                Path(config.model), random_qwen.TEXT_2B, random_qwen.VISION_2B, torch.bfloat16
            )
        train(config, [timer])
    figures = {"peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1)}
    for stage in config.stages:
        figures[f"{stage}_step_seconds"] = round(timer.seconds[stage, "step"] / (STEP_COUNTS[stage] - 1), 2)
        figures[f"{stage}_our_share"] = round(timer.seconds[stage, "ours"] / timer.seconds[stage, "step"], 4)
    return figures | {"generation_seconds": round(timer.seconds["grpo", "generation"] / (STEP_COUNTS["grpo"] - 1), 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--memory-gib", type=float)
    parser.add_argument("--no-speedup", action="store_true", help="skip the comparisons with TRL and transformers")
    flags, train_arguments = parser.parse_known_args()
    if not torch.cuda.is_available():
        parser.error("No GPU was found.")
    if flags.memory_gib:
        torch.cuda.set_per_process_memory_fraction(flags.memory_gib * 2**30 / torch.cuda.mem_get_info()[1])
    figures = {"device": torch.cuda.get_device_name()} | measure_training(cli(TrainConfig, args=train_arguments))
    if not flags.no_speedup:
        figures["update_speedup"] = measure_update_speed(seed=0, step_count=4)["speedup"]
        figures["sft"] = measure_sft_speed(seed=0, step_count=4)
        figures["decoding"] = measure_decoding(seed=0, image_count=64, latency_count=8, batch_sizes=(16, 64))
    print(json.dumps(figures))
