"""The files that `odvl eval` derives from its rollouts: metrics, COCO results and suspected label errors."""

import json
import math
from pathlib import Path
from typing import Any

from object_detection_vl.core.labels import normalize_label
from object_detection_vl.core.sample import CocoIds
from object_detection_vl.evaluation.class_confusion import NOT_REQUESTED
from object_detection_vl.evaluation.coco_metrics import convert_to_coco_boxes
from object_detection_vl.evaluation.label_issues import rank_label_issues
from object_detection_vl.evaluation.records import Rollout
from object_detection_vl.evaluation.statistics import RunStatistics
from object_detection_vl.utils.files import write_atomic
from object_detection_vl.utils.spreadsheets import write_csv

METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.json"
LABEL_ISSUES_FILE = "label_issues.csv"


def build_metrics(statistics: RunStatistics) -> dict[str, Any]:
    """Return the content of `metrics.json`. A value that is not defined is `None`."""
    coco = statistics.coco
    per_class = {}
    for name, counts in sorted(statistics.groups["class"].items()):
        precision = coco.classes.get(name) if coco else None
        per_class[name] = {
            "map_50_95": precision and precision.ap_50_95,
            "map_50": precision and precision.ap_50,
            "f1": counts.f1,
            "precision": counts.precision,
            "recall": counts.recall,
            "ground_truth_count": round(counts.ground_truth),
        }
    per_class.pop(NOT_REQUESTED, None)
    metrics = {
        "map_50_95": coco and coco.map_50_95,
        "map_50": coco and coco.map_50,
        "map_by_size": coco and coco.map_by_size,
        "f1": statistics.counts.f1,
        "f1_50_95": statistics.f1_50_95,
        "macro_f1": statistics.macro_f1,
        "precision": statistics.counts.precision,
        "recall": statistics.counts.recall,
        "per_class": per_class,
        "has_confidence": statistics.has_confidence,
        "image_count": len(statistics.run.rollouts),
        "failed_image_count": len(statistics.run.errors),
        "seconds_per_image": statistics.compute_mean_cost("seconds"),
        "tokens_per_image": statistics.compute_mean_cost("token_count"),
    }
    return _replace_nan(metrics)


def write_outputs(directory: Path, statistics: RunStatistics, coco_ids: dict[str, CocoIds]) -> None:
    """Write the three files. `coco_ids` has those of each rollout, by its ID."""
    rollouts = statistics.run.rollouts
    write_atomic(directory / METRICS_FILE, json.dumps(build_metrics(statistics), indent=2).encode() + b"\n")
    results = [result for rollout in rollouts for result in _build_results(rollout, coco_ids[rollout.id])]
    write_atomic(directory / PREDICTIONS_FILE, json.dumps(results).encode() + b"\n")
    header = ["file_name", "issue", "label", "x1", "y1", "x2", "y2", "score", "predicted_label"]
    rows = (
        [issue.file_name, issue.issue, issue.label, *issue.box, round(issue.score, 4), issue.predicted_label]
        for issue in rank_label_issues(rollouts)
    )
    write_csv(directory / LABEL_ISSUES_FILE, header, rows)


def _build_results(rollout: Rollout, ids: CocoIds) -> list[dict[str, Any]]:
    """Return the COCO results of the source's classes. The format requires a score, so an unknown one is 1."""
    detection = rollout.detection
    assert detection is not None
    category_ids = {normalize_label(name): key for key, name in reversed(list(ids.class_names.items())) if name}
    image = {"image_id": detection.image_number if ids.image_id is None else ids.image_id, "file_name": rollout.id}
    return [
        image | {"category_id": category_ids[label], "bbox": box, "score": record.get("confidence", 1.0)}
        for record, box in zip(detection.boxes, convert_to_coco_boxes(detection.boxes, detection.original_size))
        if (label := normalize_label(record["label"])) in category_ids
    ]


def _replace_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _replace_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
