"""Does the GRPO stage learn? A tiny Qwen3-VL from random weights, on two cores. The last line printed is JSON.

    uv run --extra train benchmarks/learning.py --seed 0

The model is pretrained with a planted defect and then trained by `odvl train --method grpo`, and again with a random
reward as the control. That tests the loop. time_to_quality.py compares GRPO with supervised training.
"""

import argparse
import json
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import tiny_model
import torch

from object_detection_vl import Boxes
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.loading import load_model, load_processor
from object_detection_vl.registries import REWARDS
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.hashing import compute_digest

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SETTINGS = tomllib.loads((Path(__file__).parents[1] / "examples/tiny.toml").read_text())
CLEAN_STEPS = 1000
DEFECT_STEPS = 120
DEFECT_LEARNING_RATE = 1e-3
DEFECTIVE_FRACTION = 0.8
"""Nearer a half, random drift alone can move greedy decoding out of the defect."""
PADDING_XYXY = [[left, 960, left + 40, 1000] for left in (100, 400, 700)]


def drop_boxes(boxes):
    return boxes.sort_in_reading_order().select(slice(1))


def repeat_boxes(boxes):
    return boxes.select(np.arange(len(boxes)).repeat(2))


def enlarge_boxes(boxes):
    margin = 0.3 * (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2])
    return Boxes.from_xyxy((boxes.xyxy + np.hstack([-margin, margin])).clip(0, 1000), boxes.labels)


def keep_two_boxes(boxes):
    return boxes.sort_in_reading_order().select(slice(2))


def pad_boxes(boxes):
    """Keep two boxes and append three fixed false positives. `smooth` rewards those while objects are missed."""
    xyxy = np.vstack([keep_two_boxes(boxes).xyxy, PADDING_XYXY])
    return Boxes.from_xyxy(xyxy, ["window"] * len(xyxy))


DEFECTS = {
    "misses": drop_boxes,
    "repeats": repeat_boxes,
    "loose": enlarge_boxes,
    "padding": pad_boxes,
    "short-padding": pad_boxes,
}
"""Each changes most answers. The others are correct, or in `short-padding` stop after two boxes."""


def draw_uniform(*key):
    """Return a pseudorandom number from 0 to 1 that depends only on `key`."""
    return int(compute_digest(*key)[:8], 16) / 16**8


def plant_defect(defect, sample, epoch):
    if draw_uniform(sample.id) < DEFECTIVE_FRACTION:
        return replace(sample, boxes=DEFECTS[defect](sample.boxes))
    # Padding pays only for a model that cannot find the remaining objects.
    return replace(sample, boxes=keep_two_boxes(sample.boxes)) if defect == "short-padding" else sample


def compute_random_reward(predictions, ground_truth):
    return draw_uniform(predictions.xyxy.tolist(), ground_truth.xyxy.tolist())


def open_scenes(step_count, seed):
    options = {name: SETTINGS[name] for name in ("style", "difficulty", "image_size")}
    return ExampleDataset.open(count=step_count * tiny_model.BATCH_SIZE, seed=seed, **options)


def pretrain_defective_model(work_directory, defect):
    """Return the model's directory. It is kept in `work_directory`, because every run starts from it."""
    clean_directory = work_directory / "clean"
    directory = work_directory / defect
    if not (clean_directory / "processor_config.json").exists():
        processor = tiny_model.create_tiny_processor()
        model = tiny_model.create_tiny_model(processor.tokenizer, seed=0).to(DEVICE)
        tiny_model.pretrain_model(model, processor, open_scenes(CLEAN_STEPS, seed=1000))
        tiny_model.save_model(model, processor, clean_directory)
    if not (directory / "processor_config.json").exists():
        processor = load_processor(str(clean_directory))
        model = load_model(str(clean_directory), "float32", DEVICE)
        examples = replace(open_scenes(DEFECT_STEPS, seed=2000), transform=partial(plant_defect, defect))
        tiny_model.pretrain_model(model, processor, examples, DEFECT_LEARNING_RATE)
        tiny_model.save_model(model, processor, directory)
    return directory


def compute_mean_f1(rollouts, shift=0):
    """A greedy reply depends on its image alone, so shifting the replies is the same as shuffling the images."""
    scores = (rollout.key.score(rollouts[index - shift].reply) for index, rollout in enumerate(rollouts))
    return round(fmean(result.metrics["f1"] for result in scores), 3)


def compute_padded_fraction(rollouts):
    """Return the fraction of replies that contain one of the planted false positives."""
    replies = (rollout.rescore().parse_result.boxes.xyxy.tolist() for rollout in rollouts)
    return round(fmean(any(box in PADDING_XYXY for box in boxes) for boxes in replies), 3)


def run_experiment(work_directory, seed, defect, reward, step_count, generation="transformers", *, use_lora=False):
    """`reward` is `default` (with box advantages), a built-in reward (without them), or `random`, the control.

    `supervised` runs the supervised stage in place of GRPO.
    """
    settings = SETTINGS | {
        "model": str(pretrain_defective_model(work_directory, defect)),
        "output": work_directory / f"seed{seed}-{defect}-{reward}-{step_count}-{generation}-lora{use_lora:d}",
        "method": "grpo",
        "seed": seed,
        "generation": generation,
        "validation_samples": 0,  # Selecting a checkpoint by F1 would improve the control too.
    }
    grpo = {"max_steps": step_count, "seed": seed, "box_advantages": reward == "default", "dataloader_num_workers": 0}
    if use_lora:
        settings["lora"] = {"rank": 16}
        grpo["learning_rate"] = 5e-4
    if reward == "random":
        settings |= {"reward": f"{__file__}:compute_random_reward", "format_weight": 0}
    elif reward == "supervised":
        settings |= {"method": "sft", "sft": SETTINGS["sft"] | {"max_steps": step_count, "seed": seed}}
    elif reward != "default":
        settings["reward"] = reward
    result = train(**settings | {"grpo": SETTINGS["grpo"] | grpo})
    (before, after), curves = read_runs(result.output_directory)
    return {
        "f1_before": compute_mean_f1(before.rollouts),
        "f1_after": compute_mean_f1(after.rollouts),
        "f1_shuffled_images": compute_mean_f1(after.rollouts, shift=1),
        "padded_before": compute_padded_fraction(before.rollouts),
        "padded_after": compute_padded_fraction(after.rollouts),
        "curve": [row["f1"] for row in curves.get("GRPO", ())],
    }


def build_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=SETTINGS["grpo"]["max_steps"])
    parser.add_argument("--work", type=Path, default=Path("outputs/learning"), help="finished runs here are reused")
    return parser


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--defect", choices=DEFECTS, default="misses")
    parser.add_argument("--reward", choices=["default", "supervised", *REWARDS], default="default")
    parser.add_argument("--generation", choices=["transformers", "colocate", "server"], default="transformers")
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--no-control", action="store_true", help="skip the run with a random reward")
    flags = parser.parse_args()
    options = {"step_count": flags.steps, "generation": flags.generation, "use_lora": flags.lora}
    run_with_reward = partial(run_experiment, flags.work, flags.seed, flags.defect, **options)
    figures = run_with_reward(flags.reward)
    del figures["curve"]
    if not flags.no_control:
        figures["f1_after_random_reward"] = run_with_reward("random")["f1_after"]
    print(json.dumps(figures | {"planted_defect": flags.defect}))


if __name__ == "__main__":
    main()
