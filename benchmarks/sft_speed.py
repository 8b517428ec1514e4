"""Time a supervised step of `odvl train` and of TRL's `SFTTrainer`, on the same batches. The last line printed is JSON.

    uv run --extra train benchmarks/sft_speed.py --seed 0

The batches are eight images of the default source in its drawn styles. The peer has the same precision and adapter,
TRL's default loss, and no activation checkpointing; TRL has no packing for vision-language models. Processing and the
forward and backward passes are timed. A CPU uses a narrow Qwen3-VL in float32, and a GPU the 2B shape in bfloat16.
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
from transformers import PrinterCallback, ProgressCallback
from trl import SFTTrainer
from update_speed import DEVICE, UpdateRecorder

from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.finetuning.plan import build_plan
from object_detection_vl.finetuning.runner import train
from object_detection_vl.finetuning.sft_trainer import AnswerCollator
from object_detection_vl.models.loading import load_model
from object_detection_vl.trainers import trl


class StepRecorder(UpdateRecorder):
    """Gives the adapter fixed weights, and times each step from the end of the previous one, so with its batch."""

    def on_train_begin(self, *_, model, **__):
        generator = torch.Generator().manual_seed(0)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data.copy_(torch.randn(parameter.shape, generator=generator) * 0.01)
        self.start_time = time.perf_counter()

    def on_step_begin(self, *_, **__):
        pass

    def on_step_end(self, *_, **__):
        self.start_time = time.perf_counter()


def run_stock_trainer(config, dtype):
    plan = build_plan(config)
    plan.sft_arguments.output_dir = str(config.output.with_name("stock"))
    recorder = StepRecorder()
    trainer = SFTTrainer(
        model=add_adapter(load_model(config.model, dtype, DEVICE), config.lora),
        args=plan.sft_arguments,
        train_dataset=trl.dataset(plan.build_stage_examples("sft")),
        data_collator=AnswerCollator(plan.codec),
        processing_class=plan.codec.processor,
        callbacks=[recorder],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.remove_callback(ProgressCallback)
    trainer.train()
    return recorder


def measure_sft_speed(seed, step_count):
    AcceleratorState._reset_state(reset_partial_state=True)  # The mixed precision setting is global.
    narrow = random_qwen.TEXT_NARROW, random_qwen.VISION_NARROW, "float32"
    full = random_qwen.TEXT_2B, random_qwen.VISION_2B, "bfloat16"
    text_config, vision_config, dtype = narrow if DEVICE.type == "cpu" else full
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "model")
        random_qwen.write_random_model(model, text_config, vision_config, getattr(torch, dtype))
        options = {"max_steps": step_count, "learning_rate": 0.0, "max_grad_norm": 0.0, "save_strategy": "no"}
        config = TrainConfig(
            model=str(model), output=Path(directory, "run"), style="drawn", seed=seed, eval_samples=0, sft=options
        )
        stock = run_stock_trainer(config, dtype)
        train(config, [ours := StepRecorder()])
    errors = [((a - b).norm() / a.norm()).item() for a, b in zip(stock.gradients, ours.gradients, strict=True)]
    stock_seconds, our_seconds = (float(np.mean(recorder.durations[1:])) for recorder in (stock, ours))
    return {
        "speedup": round(stock_seconds / our_seconds, 2),
        "gradient_relative_error": float(f"{max(errors):.2g}"),
        "stock_seconds": round(stock_seconds, 2),
        "our_seconds": round(our_seconds, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=7, help="the first one is a warm-up")
    flags = parser.parse_args()
    print(json.dumps(measure_sft_speed(flags.seed, flags.steps)))
