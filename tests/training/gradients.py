"""Compute the gradient of one GRPO step on fixed replies, with stock TRL or with our trainer."""

import os

import numpy as np
import torch
from training.runs import SOURCE
from training.scenes import IMAGE_SIZE
from transformers import TrainerCallback, set_seed
from trl import GRPOConfig

from object_detection_vl.finetuning.config import LoraOptions
from object_detection_vl.finetuning.lora import add_adapter
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.registries import DIALECTS
from object_detection_vl.trainers import trl
from object_detection_vl.trainers.example_dataset import ExampleDataset

GROUP_SIZE = 3
ROW_COUNT = 2 * GROUP_SIZE


class GradientRecorder(TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        self.gradient = torch.cat([gradient.flatten() for gradient in gradients])


def build_replies(examples, codec):
    """Return replies of different lengths and rewards: the first one, two and three boxes of each example."""
    replies = []
    for example in examples:
        for box_count in range(1, GROUP_SIZE + 1):
            boxes = example.sample.boxes.select(np.arange(box_count) % len(example.sample.boxes))
            replies.append(codec.encode_answer(DIALECTS["qwen3"].format_answer(boxes, ())))
    return replies


def compute_gradient(trainer_class, model_directory, lora=None, arguments=None, **trainer_options):
    """Return the gradient of two groups, and the trainer. With several processes, each takes its part of the rows."""
    set_seed(0)
    processor = load_processor(str(model_directory))
    model = add_adapter(load_model(str(model_directory), "float32", torch.device("cpu")), lora or LoraOptions())
    for name, parameter in model.named_parameters():
        if "lora_B" in name:  # A new adapter has B = 0, which would make the gradient of A zero.
            torch.nn.init.normal_(parameter, std=0.02)
    process_count = int(os.environ.get("WORLD_SIZE", "1"))
    batch_size = ROW_COUNT // process_count
    settings = {
        "output_dir": "gradient",
        "use_cpu": True,
        "bf16": False,
        "max_steps": 1,
        "max_grad_norm": 0.0,
        "beta": 0.02,
        "num_generations": GROUP_SIZE,
        "per_device_train_batch_size": batch_size,
        "activation_checkpointing": False,
        "shuffle_dataset": False,
        "save_strategy": "no",
        "report_to": "none",
    }
    examples = ExampleDataset.open(SOURCE, 2, image_size=IMAGE_SIZE)
    recorder = GradientRecorder()
    trainer = trainer_class(
        model=model,
        reward_funcs=[trl.Reward()],
        args=GRPOConfig(**settings | (arguments or {})),
        train_dataset=trl.dataset(examples),
        processing_class=processor,
        callbacks=[recorder],
        **trainer_options,
    )
    model.delete_adapter("ref")  # With the base model as the reference, the KL term has a gradient.
    replies = build_replies(examples, ChatCodec(processor))[trainer.accelerator.process_index * batch_size :]
    trainer._generate_single_turn = lambda prompt_ids, *_: (replies[: len(prompt_ids)], None, None)
    trainer.train()
    return recorder.gradient, trainer


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()
