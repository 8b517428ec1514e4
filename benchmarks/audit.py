"""What does each reward prefer? Blind answers, padding, and the ranking of real replies to one image.

    uv run benchmarks/audit.py --real DATASET --replies DIRECTORY [--plot docs/images/audit.png]

DATASET has windows, such as the CMP facades; without it, generated scenes are used.
real_replies.py describes DIRECTORY.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from peers import PEER_REWARDS, compute_coco_ap
from real_replies import read_cases

from object_detection_vl import Boxes, open_source, score
from object_detection_vl.core.box_ops import compute_sizes
from object_detection_vl.core.visualization import COLORS
from object_detection_vl.dialects import ParseResult
from object_detection_vl.registries import REWARDS
from object_detection_vl.scoring.blind_baselines import build_blind_predictions
from object_detection_vl.scoring.rewards import compute_soft_f1_reward

TIE_TOLERANCE = 1e-9
GROUP_SIZE = 8


def compute_geometry(reward, predictions, ground_truth):
    return score(ParseResult(predictions), ground_truth, reward).geometry


def build_windows(xyxy) -> Boxes:
    xyxy = np.clip(xyxy, 0, 1000)
    return Boxes.from_xyxy(xyxy, ["window"] * len(xyxy))


def sample_untrained_answer(rng) -> Boxes:
    """Return a few boxes of any size at any position."""
    origins = rng.uniform(0, 900, (rng.integers(1, 5), 2))
    return build_windows(np.hstack([origins, origins + rng.uniform(20, 300, origins.shape)]))


def iterate_padded_answers(rng, ground_truth: Boxes):
    """Yield a partial answer with that answer plus duplicates, or plus tiny boxes on the objects that it missed."""
    for count in {1, max(1, len(ground_truth) // 4), max(1, len(ground_truth) // 2)}:
        found = ground_truth.xyxy[:count]
        missed = ground_truth.xyxy[count:]
        answer = found + np.tile(compute_sizes(found), 2) * rng.normal(0, 0.04, found.shape)
        tiny_boxes = np.tile((missed[:, :2] + missed[:, 2:]) / 2, 2) + np.array([-1, -1, 1, 1])
        for padding in (answer[:1], np.resize(answer, missed.shape), tiny_boxes[:1], tiny_boxes):
            if len(padding):
                yield build_windows(answer), build_windows(np.vstack([answer, padding]))


def audit_constructed_answers(ground_truths, rewards):
    """Return the median reward of each blind strategy, and the fractions of padded answers and tied groups."""
    rng = np.random.default_rng(0)
    blind_rewards = defaultdict(lambda: defaultdict(list))
    outcomes = defaultdict(lambda: defaultdict(list))
    for ground_truth, other in zip(ground_truths, [*ground_truths[1:], ground_truths[0]]):
        padded_pairs = list(iterate_padded_answers(rng, ground_truth))
        untrained_group = [sample_untrained_answer(rng) for _ in range(GROUP_SIZE)]
        for name, reward in rewards.items():
            for strategy, answer in build_blind_predictions(ground_truth, other).items():
                blind_rewards[strategy][name].append(reward(answer, ground_truth))
            gains = np.array(
                [reward(padded, ground_truth) - reward(answer, ground_truth) for answer, padded in padded_pairs]
            )
            outcomes["padding is rewarded"][name] += list(gains > TIE_TOLERANCE)
            outcomes["padding is not penalized"][name] += list(gains > -TIE_TOLERANCE)
            spread = np.ptp([reward(answer, ground_truth) for answer in untrained_group])
            outcomes["untrained groups are tied"][name].append(spread < TIE_TOLERANCE)
    return reduce_table(blind_rewards, np.median), reduce_table(outcomes, np.mean)


def audit_real_replies(directory, rewards):
    """Return the fraction of pairs of replies to one image that a metric orders one way and the reward the other."""
    misranked = defaultdict(lambda: defaultdict(list))
    for case in read_cases(directory):
        ground_truth = case[0][0].boxes
        if not ground_truth:
            continue
        results = [key.score(reply["reply"]) for key, reply in case]
        answers = [result.parse_result.boxes for result in results]
        metrics = {
            "F1 at 0.5": [result.metrics["f1"] for result in results],
            "F1 at 0.5:0.95": [result.metrics["f1_50_95"] for result in results],
            "AP": [compute_coco_ap(answer, ground_truth) for answer in answers],
        }
        for name, reward in rewards.items():
            values = [reward(answer, ground_truth) for answer in answers]
            for metric, metric_values in metrics.items():
                is_better = np.subtract.outer(metric_values, metric_values) > TIE_TOLERANCE
                misranked[f"misranked, by {metric}"][name] += list(
                    np.subtract.outer(values, values)[is_better] < -TIE_TOLERANCE
                )
    return reduce_table(misranked, np.mean)


def reduce_table(table, statistic):
    return {row: {name: float(statistic(values)) for name, values in cells.items()} for row, cells in table.items()}


def plot_tables(tables, file: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    for axes, (label, table) in zip(figure.subplots(1, 2), tables.items()):
        for index, name in enumerate(next(iter(table.values()))):
            positions = np.arange(len(table)) + (index - 2.5) * 0.14
            axes.barh(
                positions,
                [cells[name] for cells in table.values()],
                0.13,
                label=name,
                color=COLORS[index % len(COLORS)],
            )
        axes.set(yticks=range(len(table)), yticklabels=list(table), xlabel=f"{label} (lower is better)")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--real")
    parser.add_argument("--replies", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument(
        "--constants", nargs="*", default=[], help="other soft_f1 constants, as IOU,PROXIMITY[,START,WIDTH]"
    )
    flags = parser.parse_args()
    for text in flags.constants:
        constants = [float(value) for value in text.split(",")]
        REWARDS.register(text, lambda overlap, constants=constants: compute_soft_f1_reward(overlap, *constants))
    rewards = {name: partial(compute_geometry, name) for name in REWARDS} | PEER_REWARDS
    source = open_source(flags.real, "all", categories="window") if flags.real else open_source(split="test")
    ground_truths = [source.get_layout(index).boxes for index in range(source.length or 100)]
    blind_table, fraction_table = audit_constructed_answers([boxes for boxes in ground_truths if boxes], rewards)
    if flags.replies:
        fraction_table |= audit_real_replies(flags.replies, rewards)
    print("| | " + " | ".join(rewards) + " |\n|" + " --- |" * (len(rewards) + 1))
    for row, cells in (blind_table | fraction_table).items():
        print(f"| {row} | " + " | ".join(f"{value:.3f}" for value in cells.values()) + " |")
    if flags.plot:
        plot_tables({"Median reward of a blind answer": blind_table, "Fraction of cases": fraction_table}, flags.plot)


if __name__ == "__main__":
    main()
