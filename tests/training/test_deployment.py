"""A trained model gives the same boxes wherever it is used."""

import json
import re
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from training.runs import SOURCE, build_config
from training.scenes import Scenes

import object_detection_vl as odvl
from object_detection_vl.cli.evaluate import evaluate_detector
from object_detection_vl.finetuning.merge import merge_adapter
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.saved_settings import read_saved_settings
from support.commands import run_command
from support.hub import serve_hub

HUB_SCRIPT = """
import json, sys
import object_detection_vl as odvl
from object_detection_vl.finetuning.runner import train

sft = {"max_steps": 1, "push_to_hub": True, "hub_model_id": "user/pushed"}
train(model=sys.argv[1], source=sys.argv[2], image_size=64, eval_samples=0, output="pushed", sft=sft)
detectors = [odvl.Detector(name) for name in ("pushed", "user/pushed", "merged", "user/merged")]
detectors.append(odvl.Detector("user/base", ["window"], image_size=64))
print(json.dumps([detector.predict("image.jpg").pixels for detector in detectors]))
"""


@pytest.fixture
def trained_run(model_directory):
    noise = np.random.default_rng(0).integers(0, 40, (300, 300, 3))
    pixels = np.clip(np.asarray(Scenes("test", side=300)[0].image) - noise, 0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save("image.jpg")
    train(build_config(model_directory, method="sft", eval_samples=4, validation_samples=6, options={"length": 60}))
    merge_adapter(Path("run"), Path("merged"))


def test_card_s_code_gives_the_boxes_of_the_detector(trained_run):
    for directory in ("run/model", "merged"):
        card = Path(directory, "README.md").read_text()
        namespace = {}
        exec(re.search("```python\n(.*?)```", card, re.DOTALL)[1].replace('"."', repr(directory)), namespace)
        expected = odvl.Detector(directory).predict("image.jpg").pixels
        assert [label for label, _ in namespace["boxes"]] == [box["label"] for box in expected] != []
        np.testing.assert_allclose(
            [box for _, box in namespace["boxes"]], [box["bbox_2d"] for box in expected], atol=0.1
        )
    assert "were kept" in card or "was kept" in card
    assert '"grpo"' not in card and '"augment"' not in card


def test_merged_model_has_the_decoding_settings_and_is_readable(trained_run):
    config = json.loads(Path("merged/generation_config.json").read_text())
    assert (config["repetition_penalty"], config["do_sample"], config["eos_token_id"]) == (1, False, [2])
    assert not isinstance(
        json.loads(Path("merged/tokenizer_config.json").read_text()).get("extra_special_tokens"), list
    )
    modes = {stat.S_IMODE(file.stat().st_mode) for name in ("merged", "run/model") for file in Path(name).iterdir()}
    assert len(modes) == 1


def test_run_stores_a_calibration_and_is_evaluated_with_its_settings(trained_run):
    assert (
        len(read_saved_settings("merged")["calibration"])
        == len(read_saved_settings("merged")["attention_calibration"])
        == 2
    )
    evaluate_detector(model="run", split="test", count=4, output=Path("out"))
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert metrics["has_confidence"] and metrics["tokens_per_image"] > 5 and metrics["f1"] > 0


def test_hub_round_trip_gives_the_same_boxes(trained_run, model_directory):
    with serve_hub(Path("cache").resolve()) as (repositories, environment):
        run_command("hf", "upload", "user/merged", "merged", env=environment)
        repositories["user/base"] = {file.name: file.read_bytes() for file in model_directory.iterdir()}
        output = run_command("python", "-c", HUB_SCRIPT, model_directory, SOURCE, env=environment).stdout
    pushed, pushed_by_id, merged, merged_by_id, zero_shot = json.loads(output.splitlines()[-1])
    assert (pushed_by_id, merged_by_id) == (pushed, merged)
    assert pushed and merged and zero_shot
    assert repositories["user/pushed"]["README.md"] == Path("pushed/model/README.md").read_bytes()
