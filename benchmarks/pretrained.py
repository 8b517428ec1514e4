"""Train SmolVLM-256M to find white blood cells in the BCCD dataset, on a CPU. The last line printed is JSON.

uv run --extra train benchmarks/pretrained.py --source BCCD_DIRECTORY --seed 0
"""

import argparse
import json
import logging
import time
import tomllib
from pathlib import Path

from object_detection_vl.core.images import decode_data_url
from object_detection_vl.core.visualization import Preview, build_contact_sheet
from object_detection_vl.evaluation.records import read_runs
from object_detection_vl.finetuning.runner import train
from object_detection_vl.inference.evaluators import plan_model_evaluation
from object_detection_vl.scoring.metrics import sum_counts

CONFIG_FILE = Path(__file__).parents[1] / "examples/blood_cells.toml"
PICTURE_IMAGE_COUNT = 5


def compute_shuffled_f1(rollouts):
    """A greedy reply depends only on its image, so shifting the replies is equivalent to shuffling the images."""
    replies = [rollout.reply for rollout in rollouts]
    scores = (
        rollout.get_key().score(replies[index - shift])
        for shift in range(1, len(rollouts))
        for index, rollout in enumerate(rollouts)
    )
    return sum_counts(result.counts for result in scores).f1


def draw_before_and_after(before, after, file):
    """Draw the first held-out images, whatever their scores, with the boxes of each run's replies."""
    previews = []
    for name, run in (("before", before), ("after", after)):
        for index, url in sorted(run.iterate_images(list(range(PICTURE_IMAGE_COUNT)))):
            rollout = run.rollouts[index]
            caption = f"{name}: {' '.join(rollout.reply.split())[:60]}"
            previews.append(Preview(decode_data_url(url, 512), rollout.rescore().parse_result.boxes, caption))
    build_contact_sheet(previews, PICTURE_IMAGE_COUNT).save(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", default="test", help="the settings were tuned on val")
    parser.add_argument("--output", type=Path)
    parser.add_argument("--picture", type=Path, help="an image file for the before-and-after picture")
    flags = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("object_detection_vl").setLevel(logging.INFO)
    settings = tomllib.loads(CONFIG_FILE.read_text()) | {"source": flags.source, "output": flags.output}
    start_time = time.perf_counter()
    directory = train(**settings, seed=flags.seed).output_directory
    minutes = (time.perf_counter() - start_time) / 60
    if flags.picture:
        draw_before_and_after(*read_runs(directory)[0], flags.picture)
    evaluation = plan_model_evaluation(None, flags.split, None, {}, model=directory)
    statistics = evaluation.run(evaluation.get_default_directory())
    figures = {
        "f1": statistics.counts.f1,
        "f1_50_95": statistics.f1_50_95,
        "f1_shuffled_images": compute_shuffled_f1(statistics.run.rollouts),
        "images": len(statistics.run.rollouts),
        "training_minutes": minutes,
    }
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
