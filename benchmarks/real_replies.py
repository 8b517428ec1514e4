"""Compare our F1 on real replies with the F1 that their benchmark logged.

    uv run benchmarks/real_replies.py DIRECTORY

DIRECTORY holds replies.jsonl.gz, from Roboflow's vlm-exam. A row has `ground_truth` on 0-1000 and `replies`, each with
`model`, `reply`, `coordinate_format`, `sent_size` and `logged_f1`.
"""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from object_detection_vl import Boxes
from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.scoring import AnswerKey

MAX_MEAN_SHORTFALL = 0.005


def read_cases(directory: Path):
    """Yield, for each image, a list of (answer key, reply record) with one entry for each model."""
    with gzip.open(directory / "replies.jsonl.gz") as lines:
        for row in map(json.loads, lines):
            categories = deduplicate_labels(record["label"] for record in row["ground_truth"])
            yield [
                (
                    AnswerKey(
                        Boxes.from_records(row["ground_truth"]),
                        tuple(categories),
                        dialect=get_dialect_name(reply),
                        image_size=tuple(reply["sent_size"]),
                    ),
                    reply,
                )
                for reply in row["replies"]
            ]


def get_dialect_name(reply):
    if "absolute" in reply["coordinate_format"]:
        return "pixels"
    return "gemini" if reply["coordinate_format"].startswith("yxyx") else "qwen3"


def compute_mean_f1(directory: Path) -> dict[str, tuple[float, float]]:
    """Return our and the logged mean F1 of each model."""
    scores = defaultdict(list)
    for case in read_cases(directory):
        for key, reply in case:
            scores[reply["model"]].append((key.score(reply["reply"]).metrics["f1"], reply["logged_f1"]))
    return {model: tuple(map(fmean, zip(*pairs))) for model, pairs in scores.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    results = compute_mean_f1(parser.parse_args().directory)
    for model, (ours, logged) in results.items():
        print(f"{model:24} ours {ours:.4f}, logged {logged:.4f}, difference {ours - logged:+.4f}")
    shortfall = max(logged - ours for ours, logged in results.values())
    print(json.dumps({"largest_shortfall": round(shortfall, 4), "is_within_limit": shortfall <= MAX_MEAN_SHORTFALL}))
