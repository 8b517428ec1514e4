"""`odvl eval`, on predictions and on a served model."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from object_detection_vl import InputError, open_source
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.cli.evaluate import evaluate_detector
from object_detection_vl.config import SourceConfig
from object_detection_vl.export import export_source
from object_detection_vl.report import write_report
from object_detection_vl.sources.seen_images import SeenImages
from object_detection_vl.utils.manifest import write_manifest
from support.datasets import create_noise_image, format_row, write_files
from support.endpoints import build_responder, evaluate_in_process, get_prompt_text, make_oracle_model

SIZE = (640, 480)
CATEGORIES = {3: "cat", 7: "dog", 20: "=bird"}


def write_coco(rng, box_counts):
    """Write a `val` split with IDs in no order and with crowd regions, and return its annotations."""
    images = [
        {"id": int(image_id), "file_name": f"{number}a.png", "width": SIZE[0], "height": SIZE[1]}
        for number, image_id in enumerate(rng.permutation(1000)[: len(box_counts)])
    ]
    annotations = []
    for image, box_count in zip(images, box_counts):
        for _ in range(box_count):
            box = [*rng.integers(0, 340, 2).tolist(), *rng.integers(8, 140, 2).tolist()]
            category_id = 3 if box_count > 100 else int(rng.choice(list(CATEGORIES)))
            annotation = {"id": len(annotations) + 1, "image_id": image["id"], "category_id": category_id, "bbox": box}
            annotations.append(annotation | {"area": box[2] * box[3], "iscrowd": int(rng.random() < 0.08)})
    categories = [{"id": key, "name": name} for key, name in CATEGORIES.items()]
    files = {f"val/{image['file_name']}": create_noise_image(image["id"], SIZE) for image in images}
    write_files(files | {"val/labels.json": {"images": images, "annotations": annotations, "categories": categories}})
    return annotations


def build_results(annotations, score=0.9):
    names = ("image_id", "category_id", "bbox")
    return [{name: item[name] for name in names} | {"score": score} for item in annotations if not item["iscrowd"]]


def evaluate_results(results, output="out", **options):
    Path("results.json").write_text(json.dumps(results))
    evaluate_detector(predictions=Path("results.json"), source="set", output=Path(output), **options)
    return read_metrics(output)


def read_metrics(output="out"):
    return json.loads(Path(output, "metrics.json").read_text())


def compute_reference(results_file):
    ground_truth = COCO("set/val/labels.json")
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results_file), "bbox")
    evaluator.params.maxDets = [1, 10, 10_000]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., -1]
    parts = [
        precision[..., 0],
        precision[0, ..., 0],
        *(precision[..., size] for size in (1, 2, 3)),
        precision[:, :, 1, 0],
    ]
    return [part[part > -1].mean() for part in parts]


@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    annotations = write_coco(rng, [150, 0, *rng.integers(1, 20, 10)])
    results = []
    for item in build_results(annotations * 2):  # Some leave the image, and the scores have ties.
        box = np.maximum(item["bbox"] + rng.integers(-9, 10, 4) * rng.integers(3), [-20, -20, 1, 1]).tolist()
        category_id = item["category_id"] if rng.random() < 0.9 else 7
        results.append(item | {"bbox": box, "category_id": category_id, "score": round(rng.random(), 1)})
    metrics = evaluate_results(results)
    actual = [
        metrics["map_50_95"],
        metrics["map_50"],
        *metrics["map_by_size"].values(),
        metrics["per_class"]["dog"]["map_50_95"],
    ]
    assert actual == pytest.approx(compute_reference("results.json"), abs=1e-6)
    assert actual == pytest.approx(compute_reference("out/predictions.json"), abs=1e-6)


def test_yolo_text_scores_as_the_same_coco_results():
    annotations = write_coco(np.random.default_rng(0), [5, 6, 7])
    results = build_results(annotations)[::2]
    names = {image["id"]: image["file_name"] for image in json.loads(Path("set/val/labels.json").read_text())["images"]}
    Path("labels").mkdir()
    for result in results:
        x, y, width, height = result["bbox"]
        values = np.divide([x + width / 2, y + height / 2, width, height], SIZE * 2).round(6)
        with Path("labels", names[result["image_id"]]).with_suffix(".txt").open("a") as file:
            print(list(CATEGORIES).index(result["category_id"]), *values, 0.9, file=file)
    evaluate_detector(predictions=Path("labels"), source="set", output=Path("yolo"))
    assert read_metrics("yolo") == evaluate_results(results)
    assert 0 < read_metrics()["recall"] < read_metrics()["precision"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"image_id": 5000}, "image 5000"), ({"category_id": 0}, "class 0"), ({"score": 55}, "from 0 to 1")],
)
def test_prediction_that_matches_nothing_is_refused(change, message):
    results = build_results(write_coco(np.random.default_rng(0), [5, 6]))
    with pytest.raises(InputError, match=f"result 1: .*{message}"):
        evaluate_results([results[0] | change, *results[1:]])
    assert not Path("out").exists()


def test_macro_f1_shows_a_blind_class_and_runs_are_compared():
    results = build_results(write_coco(np.random.default_rng(0), [120, 9, 9]))
    blind = evaluate_results([result for result in results if result["category_id"] == 3], "blind")
    assert blind["f1"] > 0.9 and blind["macro_f1"] == pytest.approx(1 / 3)
    assert blind["per_class"]["dog"]["recall"] == 0
    assert evaluate_results([], "empty")["map_50"] == 0
    assert evaluate_results(results, "all", source_config=SourceConfig())["map_50_95"] == pytest.approx(1)
    summary = write_report([Path("blind"), Path("all")], Path("report.html"))
    assert summary.comparisons[0].map_values == pytest.approx((1 / 3, 1))
    assert summary.runs[0].confusion["dog", "(background)"] == blind["per_class"]["dog"]["ground_truth_count"]


def test_label_issues_name_the_planted_errors_first():
    annotations = write_coco(np.random.default_rng(3), [4] * 6)
    results = build_results(annotations)
    results[0]["category_id"] = 20 if results[0]["category_id"] != 20 else 3
    results[5]["bbox"] = [*results[5]["bbox"][:2], results[5]["bbox"][2] / 3, results[5]["bbox"][3]]
    results.append(results[9] | {"bbox": [600, 440, 30, 30], "category_id": 20})
    evaluate_results(results)
    with Path("out/label_issues.csv").open(encoding="utf-8-sig") as file:
        rows = {row["issue"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {"wrong class", "poor box", "missing object"}
    assert (rows["missing object"]["label"], float(rows["missing object"]["x1"])) == ("'=bird", 600)


def test_model_that_gives_every_image_the_same_box_is_flagged(capsys):
    write_coco(np.random.default_rng(0), [3] * 6)
    with serve_chat_completions(lambda request: '[{"bbox_2d": [1, 2, 300, 400], "label": "cat"}]') as url:
        evaluate_detector(model="m", base_url=url, source="set", output=Path("out"))
    assert "same box" in capsys.readouterr().out


def test_evaluation_resumes_with_the_failed_images():
    oracle = make_oracle_model(4, image_size=128)
    write_manifest(Path("run/model"), "model", {"image_size": 128, "data": {"source": "facades"}})
    requests = []

    def fail_once(body, headers):
        requests.append(body)
        return web.json_response({"error": "no"}, status=404) if len(requests) == 2 else None

    with serve_chat_completions(oracle, build_responder(fail_once)) as url:
        settings = {"model": "m", "run": "run", "base_url": url, "count": 4, "output": Path("out")}
        with pytest.raises(InputError, match="1 images failed"):
            evaluate_detector(**settings)
        evaluate_detector(**settings)
        with pytest.raises(InputError, match="samples"):
            evaluate_detector(**settings, samples=2)
    assert len(requests) == 5
    assert [read_metrics()[name] for name in ("image_count", "f1", "has_confidence")] == [4, 1, False]


def test_both_commands_take_a_run_s_settings_and_leave_out_its_images():
    export_source("facades", "set", "coco", count=12, image_size=96)
    source = open_source("set", "all")
    saved = {"prompt_template": "{categories}?", "image_size": 64, "max_tokens": 99}
    write_manifest(Path("run/model"), "model", saved | {"data": {"source": "set", "rename": {"window": "pane"}}})
    SeenImages(frozenset(map(source.get_image_digest, range(9)))).write(Path("run/model"))
    requests = []
    with serve_chat_completions(lambda request: requests.append(request) or "[]") as url:
        evaluate_detector(model="m", run="run", base_url=url, split="all", output=Path("out"))
        evaluate_in_process(url, "--env.taskset.run", "run", "--env.taskset.split", "all")
    assert [(get_prompt_text(item), item["max_completion_tokens"]) for item in requests] == [("pane?", 99)] * 6


def test_identifiers_may_be_strings_and_own_predictions_score_the_same():
    results = build_results(write_coco(np.random.default_rng(0), [3, 4]))
    expected = evaluate_results(
        [item | {name: str(item[name]) for name in ("image_id", "category_id")} for item in results]
    )
    assert expected["map_50_95"] == 1
    assert evaluate_results(json.loads(Path("out/predictions.json").read_text()), "again") == expected


def test_yolo_classes_follow_a_class_list_and_two_runs_are_refused(capsys):
    records = [{"bbox_2d": [0, 0, 500, 500], "label": "ant"}, {"bbox_2d": [500, 500, 1000, 1000], "label": "zebra"}]
    write_files({"val/a.png": None, "val/metadata.jsonl": format_row(records=records)})
    write_files({"a.txt": "1 .25 .25 .5 .5 .9\n0 .75 .75 .5 .5 .9"}, "labels")
    evaluate_detector(predictions=Path("labels"), source="set", output=Path("guessed"))
    assert "0 (ant), 1 (zebra)" in capsys.readouterr().out
    write_files({"classes.txt": "zebra\nant\n"}, "labels")
    evaluate_detector(predictions=Path("labels"), source="set", output=Path("out"))
    assert read_metrics()["map_50_95"] == pytest.approx(1)
    write_files({"again/a.txt": ""}, "labels")
    with pytest.raises(InputError, match="name one image"):
        evaluate_detector(predictions=Path("labels"), source="set")


def test_report_shows_the_current_threshold():
    results = build_results(write_coco(np.random.default_rng(0), [3]))
    for threshold in (0.2, 0.95):
        evaluate_results(results, min_confidence=threshold)
        assert f"minimum confidence {threshold}" in Path("out/report.html").read_text()
