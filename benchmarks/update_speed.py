"""Time one GRPO update of stock TRL and of our trainer on the same rollouts. The last line printed is JSON.

    uv run --extra train benchmarks/update_speed.py --seed 0

Both follow the article's recipe (2 images, 15 rollouts each, LoRA, a KL penalty) on the default source. The rollouts
are perturbed ground-truth answers. Everything but generation is timed: processing, rewards, the reference pass, and
the forward and backward passes, without activation checkpointing.
A CPU uses a narrow Qwen3-VL in float32, and a GPU uses the 2B shape in bfloat16. The
gradients are compared on the narrow model in float32.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import random_qwen
import torch
from accelerate.state import AcceleratorState
from recipe import build_article_config
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from object_detection_vl import Boxes
from object_detection_vl.finetuning.config import LoraOptions
from object_detection_vl.finetuning.feature_cache import cache_vision_features
from object_detection_vl.finetuning.grpo_trainer import DetectionGRPOTrainer
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.registries import DIALECTS
from object_detection_vl.trainers import trl
from object_detection_vl.trainers.example_dataset import ExampleDataset

RECIPE = build_article_config().grpo
IMAGES_PER_STEP = 2
MAX_ANSWER_BOXES = 100
"""About the 98th percentile of the default source. One longer answer would dominate the mean."""
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class UpdateRecorder(TrainerCallback):
    """Records the duration and the gradient of each step."""

    def __init__(self):
        self.durations = []
        self.gradients = []

    def on_step_begin(self, *_, **__):
        self.start_time = time.perf_counter()

    def on_pre_optimizer_step(self, *_, model, **__):
        gradients = [parameter.grad.flatten() for parameter in model.parameters() if parameter.grad is not None]
        self.gradients.append(torch.cat(gradients).cpu())
        self.durations.append(time.perf_counter() - self.start_time)


def has_few_boxes(key):
    return len(key.boxes) <= MAX_ANSWER_BOXES


def build_rollouts(examples, codec, rng):
    """Return the tokens of 15 replies for each example: its boxes with noise, and up to a fifth of them missed."""
    rollouts = []
    for example in examples:
        boxes = example.sample.boxes
        for _ in range(RECIPE.num_generations):
            kept = boxes.select(rng.random(len(boxes)) > rng.uniform(0, 0.2))
            xyxy = (kept.xyxy + np.tile(rng.normal(0, 6, (len(kept), 2)), 2)).clip(0, 1000)
            rollouts.append(
                codec.encode_answer(DIALECTS["qwen3"].format_answer(Boxes.from_xyxy(xyxy, kept.labels), ()))
            )
    return rollouts


def run_updates(trainer_class, model_directory, dtype, seed, step_count):
    set_seed(seed)
    processor = load_processor(str(model_directory))
    model = add_adapter(load_model(str(model_directory), dtype, DEVICE), LoraOptions())
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # A new adapter has B = 0, which would make the gradient of A zero.
            torch.nn.init.normal_(parameter, std=0.01)
    examples = ExampleDataset.open(count=IMAGES_PER_STEP * step_count, seed=seed)
    examples.is_accepted = has_few_boxes
    rollouts = build_rollouts(examples, ChatCodec(processor), np.random.default_rng(seed))
    pending = iter(rollouts)
    batch_size, accumulation_steps = RECIPE.per_device_train_batch_size, RECIPE.gradient_accumulation_steps
    options = {"per_device_train_batch_size": batch_size, "gradient_accumulation_steps": accumulation_steps}
    trainer_options = {}
    if trainer_class is DetectionGRPOTrainer:
        options = {"per_device_train_batch_size": batch_size * accumulation_steps}
        trainer_options = {"options": RECIPE}
        cache_vision_features(model)
    arguments = GRPOConfig(
        output_dir=str(model_directory / "run"),
        use_cpu=DEVICE.type == "cpu",
        bf16=dtype == "bfloat16",
        max_steps=step_count,
        learning_rate=0.0,
        max_grad_norm=0.0,
        beta=RECIPE.beta,
        num_generations=RECIPE.num_generations,
        max_completion_length=8192,
        shuffle_dataset=False,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        activation_checkpointing=False,
        report_to="none",
        log_multimodal=False,
        **options,
    )
    recorder = UpdateRecorder()
    trainer = trainer_class(
        model=model,
        reward_funcs=[trl.Reward()],
        args=arguments,
        train_dataset=trl.dataset(examples),
        processing_class=processor,
        callbacks=[recorder],
        **trainer_options,
    )
    if "ref" in model.peft_config:  # Use the base model as the reference, as a run from a new adapter does.
        model.delete_adapter("ref")
    trainer._generate_single_turn = lambda prompt_ids, *_: ([next(pending) for _ in prompt_ids], None, None)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return recorder, float(np.mean(list(map(len, rollouts[IMAGES_PER_STEP * RECIPE.num_generations :]))))


def compare_trainers(directory, text_config, vision_config, dtype, seed, step_count):
    """Return the stock and our seconds for a step without the first, the gradient error, and the mean reply length."""
    random_qwen.write_random_model(directory, text_config, vision_config, getattr(torch, dtype))
    stock, mean_length = run_updates(GRPOTrainer, directory, dtype, seed, step_count)
    ours, _ = run_updates(DetectionGRPOTrainer, directory, dtype, seed, step_count)
    errors = [((a - b).norm() / a.norm()).item() for a, b in zip(stock.gradients, ours.gradients, strict=True)]
    return np.mean(stock.durations[1:]), np.mean(ours.durations[1:]), max(errors), mean_length


def measure_update_speed(seed, step_count):
    AcceleratorState._reset_state(reset_partial_state=True)  # The mixed precision setting is global.
    with tempfile.TemporaryDirectory() as directory:
        narrow = (random_qwen.TEXT_NARROW, random_qwen.VISION_NARROW, "float32", seed)
        torch.backends.cudnn.allow_tf32 = False
        is_cpu = DEVICE.type == "cpu"
        stock, ours, error, mean_length = compare_trainers(
            Path(directory, "narrow"), *narrow, step_count if is_cpu else 2
        )
        if not is_cpu:
            AcceleratorState._reset_state(reset_partial_state=True)
            full = (random_qwen.TEXT_2B, random_qwen.VISION_2B, "bfloat16", seed)
            stock, ours, _, mean_length = compare_trainers(Path(directory, "2b"), *full, step_count)
    return {
        "speedup": round(stock / ours, 2),
        "gradient_relative_error": float(f"{error:.2g}"),
        "stock_seconds": round(stock, 2),
        "our_seconds": round(ours, 2),
        "mean_completion_tokens": round(mean_length),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=7, help="the first one is a warm-up")
    flags = parser.parse_args()
    print(json.dumps(measure_update_speed(flags.seed, flags.steps)))
