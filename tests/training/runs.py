"""Settings of a short run, and readers of its results."""

import json
from pathlib import Path

from safetensors.torch import load_file
from training.scenes import IMAGE_SIZE, Scenes
from transformers import TrainerCallback

from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning.config import TrainConfig

SOURCE = f"{Path(__file__).with_name('scenes.py')}:Scenes"
_STAGE_SETTINGS = {"max_steps": 2, "warmup_steps": 0, "dataloader_num_workers": 0}
_GRPO_SETTINGS = {"num_generations": 3, "per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}


def build_config(model, sft=None, grpo=None, **changes):
    """Return the settings of two steps of each stage, on two images each, without evaluation."""
    settings = {
        "model": str(model),
        "output": "run",
        "source": SOURCE,
        "method": "sft+grpo",
        "image_size": IMAGE_SIZE,
        "eval_samples": 0,
        "generation": "transformers",
        "augment": {"enabled": False},
        "sft": _STAGE_SETTINGS | {"batch_size": 2} | (sft or {}),
        "grpo": _STAGE_SETTINGS | _GRPO_SETTINGS | (grpo or {}),
    }
    return TrainConfig(**settings | changes)


def write_scene_dataset(directory, split, count, suffix=".png", get_label=lambda index: "window", **options):
    Path(directory).mkdir(parents=True)
    rows = []
    for index in range(count):
        sample = Scenes(split, label=get_label(index), **options)[index]
        sample.image.save(Path(directory, f"{index}{suffix}"))
        rows.append(json.dumps({"file_name": f"{index}{suffix}", "ground_truth": sample.boxes.to_records()}))
    Path(directory, "metadata.jsonl").write_text("\n".join(rows))


def read_curve(stage="GRPO", directory="run"):
    return read_runs(Path(directory))[1][stage]


def read_adapter(directory="run/model"):
    return load_file(Path(directory, "adapter_model.safetensors"))


class StepError(Exception):
    """Raised by `FailingCallback`."""


class FailingCallback(TrainerCallback):
    """Raises `StepError` when `step_count` steps are complete and the next one begins."""

    def __init__(self, step_count):
        self.step_count = step_count

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step_count:
            raise StepError
