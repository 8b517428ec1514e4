import json
from pathlib import Path

import numpy as np
import pytest

from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.core.images import decode_data_url
from object_detection_vl.report import write_report
from support.commands import ROOT
from support.endpoints import read_episodes, run_vf_eval
from support.sheets import find_dark_boxes, write_sheet_dataset

QUADRANTS = [[x, y, x + 500, y + 500] for y in (0, 500) for x in (0, 500)]


def answer_after_zooming(request):
    """Zoom into each quadrant, then answer with what the images showed. The objects are too small in the first one."""
    messages = request["messages"]
    urls = [
        part["image_url"]["url"]
        for message in messages
        if isinstance(message["content"], list)
        for part in message["content"]
        if "image_url" in part
    ]
    if len(urls) <= len(QUADRANTS) and "No zooms" not in json.dumps(messages[-1]["content"][-1]):
        return json.dumps({"zoom": QUADRANTS[len(urls) - 1]})
    records = []
    for url, (left, top, right, _) in zip(urls, [[0, 0, 1000, 1000], *QUADRANTS]):
        boxes = find_dark_boxes(decode_data_url(url)) * (right - left) / 1000 + np.array([left, top, left, top])
        records += [{"bbox_2d": box, "label": "window"} for box in boxes.tolist()]
    return json.dumps(records)


def evaluate_preset(model, max_zooms):
    write_sheet_dataset(Path("data"), size=(1280, 1280), side=12, pitch=300)
    flags = ("--env.taskset.source", "data", "--env.taskset.split", "all", "--env.taskset.task.max-zooms", max_zooms)
    with serve_chat_completions(model) as url:
        run_vf_eval(
            url, *flags, taskset="zoom-and-detect", env={"PYTHONPATH": str(ROOT / "environments/zoom_and_detect")}
        )
    return write_report([Path("outputs/run")], Path("report.html")).runs[0]


@pytest.mark.parametrize(("max_zooms", "expected_recall"), [(4, 1), (1, 4 / 25), (0, 0)])
def test_small_objects_are_found_only_through_zooms(max_zooms, expected_recall):
    assert evaluate_preset(answer_after_zooming, max_zooms).counts.recall == pytest.approx(expected_recall)


def test_model_that_only_zooms_is_stopped_and_scores_zero():
    statistics = evaluate_preset(lambda request: '{"zoom": [600, 600, 600, 2000]}', 2)
    assert len(read_episodes()[0]["traces"][0]["calls"]) == 3
    assert statistics.reward.value == 0
