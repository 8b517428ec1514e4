"""The files in tests/.data/v2 were written in format version 2, and must open in every later release."""

import json
import shutil
from pathlib import Path

import pytest
from training.runs import FailingCallback, read_curve

import object_detection_vl as odvl
from object_detection_vl import InputError
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.export import export_source
from object_detection_vl.finetuning.runner import train
from object_detection_vl.models.saved_settings import read_saved_settings
from object_detection_vl.report import write_report
from support.commands import DATA_DIRECTORY

SFT = {"max_steps": 4, "warmup_steps": 0, "batch_size": 2, "save_steps": 2, "save_total_limit": 1}
SETTINGS = {"model": "base", "source": "export", "image_size": 64, "eval_samples": 3, "lora": {"rank": 2}, "sft": SFT}


@pytest.fixture(autouse=True)
def stored_files(working_directory):
    shutil.copytree(DATA_DIRECTORY / "v2", ".", dirs_exist_ok=True)
    for file in [*Path().rglob("adapter_config.json"), Path("detections/odvl-settings.yaml")]:
        text = file.read_text().replace("BASE_DIRECTORY", str(Path("base").resolve()))
        file.write_text(text.replace("PHOTOS_DIRECTORY", str(Path("photos").resolve())))


def read_rows():
    return list(map(json.loads, Path("detections/detections.jsonl").read_text().splitlines()))


def test_finished_run_is_recognized_and_reported():
    train(output="finished", callbacks=[FailingCallback(0)], **SETTINGS)
    assert [len(item.run.rollouts) for item in write_report([Path("finished")], Path("report.html")).runs] == [3, 3]
    with pytest.raises(InputError, match="eval_samples"):
        train(output="finished", **SETTINGS | {"eval_samples": 2})


@pytest.mark.parametrize(("directory", "output"), [("unfinished", "unfinished"), ("outputs/train-0a1b2c3d", None)])
def test_unfinished_run_resumes_from_its_checkpoint(directory, output):
    shutil.move("unfinished", directory)
    result = train(output=output, callbacks=[FailingCallback(0)], **SETTINGS)
    assert result.model_directory == Path(directory, "model")
    assert [row["step"] for row in read_curve("supervised", directory)] == [1, 2, 3, 4]


@pytest.mark.parametrize("model", ["finished", "merged"])
def test_model_gives_its_stored_replies(model):
    assert [result.reply for result in odvl.detect("photos", model=model)] == [row["reply"] for row in read_rows()]


def test_checkpoint_takes_its_settings_from_its_run():
    assert read_saved_settings("unfinished/sft/checkpoint-2")["image_size"] == 64


def test_detections_are_kept(monkeypatch):
    monkeypatch.delattr("object_detection_vl.models.loading.AutoModelForImageTextToText")
    stored = read_rows()
    detect_objects(Path("photos"), model="finished", format="coco")
    assert read_rows() == stored
    assert not Path("detections/coco-2").exists()


def test_exports_open_and_are_complete():
    assert len(odvl.open_source("export", "all")) == 24
    assert odvl.open_source("detections/coco", "all").has_model_labels
    shutil.copy(Path(__file__).with_name("scenes.py"), ".")
    assert not export_source("scenes.py:Scenes", "export", "coco", count=24).is_new
