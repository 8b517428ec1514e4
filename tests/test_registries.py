from dataclasses import replace
from pathlib import Path

import pytest

import object_detection_vl as odvl
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.registries import DIALECTS, FORMATS, REWARDS
from support.commands import run_command
from support.endpoints import evaluate_in_process, make_oracle_model, read_rewards

REWARD_MODULE = """
from object_detection_vl.scoring.rewards import sum_matched_scores

def compute_half_iou(overlap):
    return sum_matched_scores(overlap.iou / 2, max(overlap.iou.shape))
"""


@pytest.fixture(autouse=True)
def restored_registries(monkeypatch):
    for registry in (REWARDS, DIALECTS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


def test_reward_is_one_module_and_one_registry_line(monkeypatch):
    Path("half_iou.py").write_text(REWARD_MODULE)
    monkeypatch.syspath_prepend(".")
    REWARDS.register("half_iou", "half_iou:compute_half_iou")
    boxes = odvl.Boxes.from_xyxy([0, 0, 10, 10], ["a"])
    result = odvl.score(odvl.parse('[{"bbox_2d": [0, 0, 10, 10], "label": "a"}]'), boxes, "half_iou")
    assert (result.geometry, result.matches.pair_scores.tolist()) == (0.5, [0.5])


def test_registered_dialect_is_selected_by_model_name_and_scored():
    DIALECTS.register("percent", replace(DIALECTS["qwen3"], name="percent", model_name_pattern="centurion", extent=100))
    with serve_chat_completions(make_oracle_model(2, dialect="percent")) as url:
        evaluate_in_process(url, "-n", 2, model="centurion-1b")
    assert read_rewards() == pytest.approx([1, 1])


def test_help_lists_the_registered_names():
    help_text = run_command("odvl", "check", "--help", env={"COLUMNS": "400"}).stdout
    assert all(name in help_text for registry in (REWARDS, DIALECTS, FORMATS) for name in registry)
