"""COCO's average precision, computed by hotcoco. Every box counts, where COCO's default keeps 100 for an image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import FloatArray, ImageSize, convert_from_xyxy, denormalize_coordinates
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.labels import deduplicate_labels, normalize_label
from object_detection_vl.evaluation.records import Rollout

SIZE_NAMES = ("small", "medium", "large")
"""Areas under 32², up to 96² and over that, in pixels of the original image."""
_PIXEL_DECIMALS = 7
"""Rounding undoes the conversion to 0-1000, so that an IoU of exactly 0.5 stays on its side of the threshold."""
_UNLABELLED_CLASS = "object"


class CocoImage(NamedTuple):
    """The records of one image, on 0-1000."""

    size: ImageSize
    ground_truth: list[BoxRecord]
    predictions: list[BoxRecord]


class ClassPrecision(NamedTuple):
    """The average precision of a class, and its precision at IoU 0.5 for each recall from 0 to 1 in steps of 0.01."""

    ap_50_95: float
    ap_50: float
    curve: FloatArray


@dataclass(frozen=True)
class CocoMetrics:
    """The mean over the classes that have ground truth. A value is NaN without any."""

    map_50_95: float
    map_50: float
    map_by_size: dict[str, float]
    classes: dict[str, ClassPrecision]


def compute_rollout_metrics(rollouts: Sequence[Rollout]) -> CocoMetrics | None:
    """Return the metrics of `rollouts`, each as one image, or `None` if their labels are free text."""
    if not rollouts or any(rollout.get_key().label_comparison == "similarity" for rollout in rollouts):
        return None
    ordered = sorted(rollouts, key=lambda rollout: (rollout.detection and rollout.detection.image_number) or 0)
    return compute_coco_metrics(list(map(_convert_rollout, ordered)))


def compute_coco_metrics(images: Sequence[CocoImage]) -> CocoMetrics:
    """Score `images`. A prediction without a confidence counts as certain, and ties go to the earlier one."""
    import hotcoco

    names = deduplicate_labels(dict.fromkeys(box["label"] for image in images for box in image.ground_truth))
    class_ids = {normalize_label(name): number for number, name in enumerate(names, 1)}
    annotations = [
        {"id": number, "image_id": image_id, "category_id": class_id, "bbox": box, "area": box[2] * box[3]}
        | {"iscrowd": int("ignore" in record)}
        for number, (image_id, class_id, box, record) in enumerate(_iterate_boxes(images, "ground_truth", class_ids), 1)
    ]
    results = [
        [image_id, *box, record.get("confidence", 1.0), class_id]
        for image_id, class_id, box, record in _iterate_boxes(images, "predictions", class_ids)
    ]
    if not annotations:
        return CocoMetrics(math.nan, math.nan, dict.fromkeys(SIZE_NAMES, math.nan), {})
    ground_truth = hotcoco.COCO(
        {
            "images": [
                {"id": index, "width": width, "height": height} for index, ((width, height), _, _) in enumerate(images)
            ],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
            "annotations": annotations,
        }
    )
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(np.reshape(results, (-1, 7))), "bbox")
    evaluator.params.max_dets = [max(1, *(len(image.predictions) for image in images))]
    evaluator.evaluate()
    evaluator.accumulate()
    accumulated: Any = evaluator.eval
    precision = np.asarray(accumulated["precision"])[..., -1]  # By IoU threshold, recall, class and size.
    classes = {
        name: ClassPrecision(_average(values), _average(values[0]), values[0])
        for name, values in zip(names, np.moveaxis(precision[..., 0], 2, 0))
        if values.max() >= 0
    }
    map_by_size = {name: _average(precision[..., index]) for index, name in enumerate(SIZE_NAMES, 1)}
    return CocoMetrics(_average(precision[..., 0]), _average(precision[0, ..., 0]), map_by_size, classes)


def convert_to_coco_boxes(records: Sequence[BoxRecord], image_size: ImageSize) -> list[list[float]]:
    """Return the left, top, width and height of each record, in pixels."""
    corners = denormalize_coordinates([record["bbox_2d"] for record in records], image_size)
    return convert_from_xyxy(corners, "xywh").round(_PIXEL_DECIMALS).tolist()


def _convert_rollout(rollout: Rollout) -> CocoImage:
    key = rollout.get_key()
    detection = rollout.detection
    predictions = detection.boxes if detection else rollout.rescore().parse_result.boxes.to_records()
    ground_truth = key.boxes.to_records(with_ignored=True)
    if key.label_comparison == "none":
        ground_truth = [record | {"label": _UNLABELLED_CLASS} for record in ground_truth]
        predictions = [record | {"label": _UNLABELLED_CLASS} for record in predictions]
    return CocoImage(detection.original_size if detection else key.image_size, ground_truth, predictions)


def _iterate_boxes(
    images: Sequence[CocoImage], field: str, class_ids: dict[str, int]
) -> Iterator[tuple[int, int, list[float], BoxRecord]]:
    for image_id, image in enumerate(images):
        records = getattr(image, field)
        for record, box in zip(records, convert_to_coco_boxes(records, image.size)):
            if class_id := class_ids.get(normalize_label(record["label"])):
                yield image_id, class_id, box, record


def _average(precision: FloatArray) -> float:
    defined = precision[precision >= 0]  # COCO writes -1 where a class has no ground truth.
    return float(defined.mean()) if defined.size else math.nan
