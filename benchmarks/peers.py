"""Published detection rewards, written from their definitions, and AP from pycocotools.

Replies have no confidence scores, so each function treats the order of the boxes as their ranking.
"""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from object_detection_vl import Boxes
from object_detection_vl.core.box_ops import convert_from_xyxy
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.scoring.matching import PairwiseOverlap


def compute_coco_ap(predictions: Boxes, ground_truth: Boxes) -> float:
    """Return AP over IoU 0.5 to 0.95, averaged over the classes of the ground truth."""
    class_ids = {key: index for index, key in enumerate(sorted(set(map(normalize_label, ground_truth.labels))))}
    predictions = predictions.select(
        np.flatnonzero([normalize_label(label) in class_ids for label in predictions.labels])
    )
    if not predictions:
        return 0.0

    def build_coco(boxes: Boxes) -> COCO:
        common = {"image_id": 1, "area": 1, "iscrowd": 0, "score": 1}
        rows = zip(convert_from_xyxy(boxes.xyxy, "xywh").tolist(), boxes.labels)
        annotations = [
            {"id": number, "bbox": box, "category_id": class_ids[normalize_label(label)]} | common
            for number, (box, label) in enumerate(rows, 1)
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": 1}],
            "categories": [{"id": index} for index in class_ids.values()],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(build_coco(ground_truth), build_coco(predictions), "bbox")
        evaluation.params.maxDets = [1000]
        evaluation.params.areaRng = [[0, 1e10]]
        evaluation.evaluate()
        evaluation.accumulate()
    return float(evaluation.eval["precision"].mean())


def compute_visual_rft_reward(predictions: Boxes, ground_truth: Boxes) -> float:
    """Its IoU reward: exact duplicates are dropped, matching is greedy above IoU 0.5, and labels are ignored."""
    if not predictions:
        return 0.0
    predictions = predictions.select(np.sort(np.unique(predictions.xyxy, axis=0, return_index=True)[1]))
    iou = PairwiseOverlap(predictions, ground_truth).iou
    total = 0.0
    for row in iou:
        if row.max() > 0.5:
            total += row.max()
            iou[:, row.argmax()] = 0
    return total / max(iou.shape)


def compute_vlm_r1_reward(predictions: Boxes, ground_truth: Boxes) -> float:
    """Its odLength reward: AP, reduced in proportion to the boxes beyond the ground-truth count."""
    return compute_coco_ap(predictions, ground_truth) * min(1, len(ground_truth) / max(1, len(predictions)))


def compute_rex_omni_reward(predictions: Boxes, ground_truth: Boxes) -> float:
    """The harmonic mean of each side's best IoU, with no threshold and no one-to-one matching."""
    iou = PairwiseOverlap(predictions, ground_truth).same_label_iou
    if not iou.any():
        return 0.0
    precision = iou.max(axis=1).mean()
    recall = iou.max(axis=0).mean()
    return float(2 * precision * recall / (precision + recall))


PEER_REWARDS = {
    "Visual-RFT": compute_visual_rft_reward,
    "VLM-R1": compute_vlm_r1_reward,
    "Rex-Omni": compute_rex_omni_reward,
}
