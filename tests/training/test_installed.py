"""The commands of a user who has installed only the wheel's `train` extra."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from training.scenes import IMAGE_SIZE, Scenes

from support.commands import ROOT, run_command

TIMEOUT_SECONDS = 300


def install_wheel():
    run_command("uv", "build", "--wheel", "--out-dir", "dist", ROOT)
    (wheel,) = Path("dist").glob("*.whl")
    run_command("uv", "venv", "--python", sys.executable, "venv")
    run_command("uv", "pip", "install", "--python", "venv", f"{wheel}[train]")


def run_odvl(arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": "", "COLUMNS": "200"}
    command = ["venv/bin/odvl", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def write_dataset(directory, split, count):
    directory.mkdir(parents=True)
    rows = []
    for index in range(count):
        sample = Scenes(split)[index]
        sample.image.save(directory / f"{index}.png")
        objects = {"bbox": sample.boxes.to_pixels(sample.image.size).tolist(), "category": sample.boxes.labels}
        rows.append(json.dumps({"file_name": f"{index}.png", "objects": objects}))
    (directory / "metadata.jsonl").write_text("\n".join(rows))


def read_replies(file):
    return sorted(json.loads(line)["reply"] for line in Path(file).read_text().splitlines())


@pytest.mark.timeout(3 * TIMEOUT_SECONDS)
def test_check_train_merge_and_detect_work_from_the_wheel(model_directory):
    install_wheel()
    write_dataset(Path("data/train"), "train", 12)
    write_dataset(Path("data/val"), "val", 4)
    help_text = run_odvl("train --help")
    assert [
        flag for flag in ("--method", "--sft.max-steps", "--grpo.beta", "--lora.rank") if flag not in help_text
    ] == []

    data = f"data --box-format xyxy --image-size {IMAGE_SIZE}"
    run_odvl(f"check {data}")
    stages = "--method sft+grpo --sft.max-steps 4 --sft.warmup-steps 0 --sft.learning-rate 3e-3 --grpo.max-steps 1"
    run_odvl(f"train --model {model_directory} --source {data} {stages} --output run")
    run_odvl("merge run -o merged")
    run_odvl("detect data/val -m run -o from-adapter")
    run_odvl("detect data/val -m merged -o from-merged")

    trained_replies = read_replies("run/after-held-out.rollouts.jsonl")
    assert trained_replies != read_replies("run/before-held-out.rollouts.jsonl")
    assert read_replies("from-adapter/detections.jsonl") == trained_replies
    assert read_replies("from-merged/detections.jsonl") == trained_replies
    assert "after-held-out" in Path("merged/README.md").read_text()
    assert Path("run/report.html").is_file()
