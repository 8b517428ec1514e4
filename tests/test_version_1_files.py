"""The files in tests/.data/v1 were written by version 0.1.0, and must open in every later release."""

import json
import shutil
from pathlib import Path

import pytest

from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.models.saved_settings import read_saved_settings
from object_detection_vl.report import write_report
from support.commands import DATA_DIRECTORY, run_command
from support.endpoints import evaluate_in_process, read_episodes, read_rewards


@pytest.fixture(autouse=True)
def stored_files(working_directory):
    shutil.copytree(DATA_DIRECTORY / "v1", ".", dirs_exist_ok=True)
    Path("outputs").mkdir()
    for name in ("finished", "unfinished"):
        shutil.move(name, "outputs")


def test_runs_report_with_their_stored_scores():
    runs = write_report(
        [Path("outputs/finished"), Path("outputs/unfinished"), Path("training")], Path("report.html")
    ).runs
    assert [(len(item.run.rollouts), len(item.run.errors), item.run.truncated_line_count) for item in runs] == [
        (3, 0, 0),
        (2, 1, 1),
        (2, 0, 0),
        (2, 0, 0),
    ]
    assert runs[0].rollout_f1 == pytest.approx(
        [episode["traces"][0]["metrics"]["f1"] for episode in read_episodes("finished")]
    )
    assert [row["step"] for row in read_runs(Path("training"))[1]["GRPO"]] == [1, 2]


def test_run_replays_to_the_same_rewards():
    run_command("vf-replay", "outputs/finished", "-o", "outputs/again")
    assert read_rewards("again") == pytest.approx(read_rewards("finished"))


def test_unfinished_run_resumes_without_losing_a_row():
    stored_lines = Path("outputs/unfinished/traces.jsonl").read_text().splitlines()
    flags = ("--env.taskset.image-size", 96, "--env.taskset.source", "export", "--env.taskset.split", "all", "--resume")
    requests = []
    with serve_chat_completions(lambda request: requests.append(request) or "[]") as url:
        summary = evaluate_in_process(url, *flags, name="unfinished")
    assert (len(requests), summary.scored_count) == (4, 6)
    assert Path("outputs/unfinished/traces.jsonl").read_text().splitlines()[:2] == stored_lines[:2]
    assert Path("outputs/unfinished/traces.set-aside.jsonl").read_text().splitlines() == stored_lines[2:]


def test_stored_config_starts_a_new_run():
    with serve_chat_completions(lambda request: "[]") as url:
        run_command(
            "vf-eval", "@", "outputs/finished/configs/resolved/eval.json", "--client.base-url", url, "--run.dir", "new"
        )
    assert len(read_episodes("new")) == 3


def test_detections_are_kept_without_a_request():
    manifest_file = Path("detections/odvl-settings.yaml")
    manifest_file.write_text(manifest_file.read_text().replace("PHOTOS_DIRECTORY", str(Path("photos").resolve())))
    stored = Path("detections/detections.jsonl").read_text()
    requests = []
    with serve_chat_completions(requests.append) as url:
        detect_objects(Path("photos"), model="test-model", categories=["window"], base_url=url)
    assert not requests
    rewritten = Path("detections/detections.jsonl").read_text()
    assert list(map(json.loads, rewritten.splitlines())) == list(map(json.loads, stored.splitlines()))


def test_trained_model_takes_its_settings_from_its_run():
    Path("training/model").mkdir()
    assert read_saved_settings("training")["image_size"] == 128
