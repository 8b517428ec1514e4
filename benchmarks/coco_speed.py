"""Time our mAP against pycocotools on 5,000 images, from boxes in memory to the figure. The last line printed is JSON.

uv run benchmarks/coco_speed.py --seed 0
"""

import argparse
import contextlib
import io
import json
import time

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from object_detection_vl.evaluation.coco_metrics import CocoImage, compute_coco_metrics, convert_to_coco_boxes

IMAGE_COUNT = 5000
SIZE = (640, 480)


def sample_image(rng, class_count):
    """Return about 7 objects, as in COCO, and three predictions for each."""
    count = rng.integers(1, 14)
    corners = rng.uniform(0, 700, (count, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(30, 300, (count, 2))])
    labels = [f"class {number}" for number in rng.integers(class_count, size=count)]
    ground_truth = [{"bbox_2d": box, "label": label} for box, label in zip(xyxy.tolist(), labels)]
    moved = np.tile(xyxy, (3, 1)) + rng.uniform(-14, 14, (3 * count, 4))
    predictions = [
        {"bbox_2d": box, "label": label, "confidence": rng.random()} for box, label in zip(moved.tolist(), labels * 3)
    ]
    return CocoImage(SIZE, ground_truth, predictions)


def list_annotations(images, field):
    return [
        {"image_id": image_id, "category_id": int(record["label"].split()[1]), "bbox": box, "area": box[2] * box[3]}
        | {"iscrowd": 0, "score": record.get("confidence")}
        for image_id, image in enumerate(images)
        for record, box in zip(getattr(image, field), convert_to_coco_boxes(getattr(image, field), SIZE))
    ]


def run_pycocotools(annotations, results, class_count):
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(IMAGE_COUNT)],
        "categories": [{"id": number} for number in range(class_count)],
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
    }
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluator.params.maxDets = [100]  # One limit is all that mAP needs, and is its fastest setting.
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0]
    return precision[precision > -1].mean()


def measure_speed(seed, class_count):
    rng = np.random.default_rng(seed)
    images = [sample_image(rng, class_count) for _ in range(IMAGE_COUNT)]
    inputs = list_annotations(images, "ground_truth"), list_annotations(images, "predictions")
    start_time = time.process_time()
    actual = compute_coco_metrics(images).map_50_95
    our_seconds = time.process_time() - start_time
    start_time = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        expected = run_pycocotools(*inputs, class_count)
    peer_seconds = time.process_time() - start_time
    return {
        "speedup": round(peer_seconds / our_seconds, 1),
        "our_seconds": round(our_seconds, 2),
        "difference": float(f"{abs(actual - expected):.1g}"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    print(json.dumps({f"{count} classes": measure_speed(seed, count) for count in (3, 80)}))
