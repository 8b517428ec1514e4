"""Voting and the ranking of label errors, on real replies. The last line printed is JSON.

    uv run benchmarks/voting.py DIRECTORY

DIRECTORY is that of real_replies.py. The replies of its six Qwen models to an image stand in for six samples. For the
ranking, errors are planted in 5% of the ground-truth boxes: a third are deleted, relabelled and moved each.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from real_replies import read_cases

from object_detection_vl import Boxes, score
from object_detection_vl.core.box_ops import compute_iou, compute_sizes
from object_detection_vl.dialects import ParseResult
from object_detection_vl.evaluation.label_issues import rank_label_issues
from object_detection_vl.evaluation.records import Detection, Rollout
from object_detection_vl.scoring.confidence import find_confident_boxes
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.scoring.voting import get_vote_threshold, merge_by_vote, remove_repeated_boxes

ERROR_RATE = 0.05
SIZE = (1000, 1000)


def compute_pooled_f1(keys, predictions):
    return sum_counts(score(ParseResult(boxes), key.boxes).counts for key, boxes in zip(keys, predictions)).f1


def plant_errors(key, rng):
    """Return the corrupted ground truth, and the box at which each error shows."""
    records = []
    errors = []
    for record, size in zip(key.boxes.to_records(), compute_sizes(key.boxes.xyxy)):
        other_labels = [name for name in key.categories if name != record["label"]]
        kind = (
            rng.choice(["delete", "move", "relabel"][: 2 + bool(other_labels)]) if rng.random() < ERROR_RATE else None
        )
        if kind == "move":
            offset = rng.choice([-1, 1], 2) * rng.uniform(0.2, 0.35, 2) * size
            record["bbox_2d"] = np.clip(record["bbox_2d"] + np.tile(offset, 2), 0, 1000).tolist()
        elif kind == "relabel":
            record["label"] = str(rng.choice(other_labels))
        errors += [record["bbox_2d"]] * bool(kind)
        records += [record] * (kind != "delete")
    return Boxes.from_records(records), errors


def measure_ranking(keys, predictions, rng):
    rollouts = []
    errors = {}
    for number, (key, boxes) in enumerate(zip(keys, predictions)):
        ground_truth, errors[str(number)] = plant_errors(key, rng)
        detection = Detection(boxes.to_records(), SIZE)
        rollouts.append(Rollout(str(number), "", key=replace(key, boxes=ground_truth), detection=detection))
    issues = rank_label_issues(rollouts)

    def count_found(rows):
        found = set()
        for issue in rows:
            iou = compute_iou(np.array([issue.box]), np.reshape(errors[issue.file_name], (-1, 4)))[0]
            found |= {(issue.file_name, index) for index in np.flatnonzero(iou >= 0.5)}
        return len(found)

    tenth = len(issues) // 10
    random_counts = [count_found(issues[index] for index in rng.permutation(len(issues))[:tenth]) for _ in range(20)]
    return {
        "planted_errors": sum(map(len, errors.values())),
        "listed_rows": len(issues),
        "found_in_list": count_found(issues),
        "found_in_first_tenth": count_found(issues[:tenth]),
        "found_in_random_tenth": round(fmean(random_counts), 1),
    }


def measure_voting(directory, seed):
    cases = [[item for item in case if "qwen" in item[1]["model"].lower()] for case in read_cases(directory)]
    keys = [case[0][0] for case in cases]
    samples = [[key.score(reply["reply"]).parse_result.boxes for key, reply in case] for case in cases]
    voted = [merge_by_vote(list(map(remove_repeated_boxes, replies))) for replies in samples]
    threshold = get_vote_threshold(len(samples[0]))
    kept = [boxes.select(find_confident_boxes(boxes, threshold)) for boxes in voted]
    figures = {
        "samples": len(samples[0]),
        "single_f1": round(fmean(compute_pooled_f1(keys, replies) for replies in zip(*samples)), 3),
        "voted_f1_on_odd_images": round(compute_pooled_f1(keys[1::2], kept[1::2]), 3),  # The even ones were tuned on.
        "voted_f1": round(compute_pooled_f1(keys, kept), 3),
    }
    return figures | measure_ranking(keys, voted, np.random.default_rng(seed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    print(json.dumps(measure_voting(flags.directory, flags.seed)))
