"""Which reward corrects which defect? Each reward and the default, from each planted defect, on three seeds.

uv run --extra train benchmarks/reward_choice.py --plot docs/images/reward-choice.png
"""

from itertools import product
from pathlib import Path

import numpy as np
from learning import DEFECTS, build_parser, run_experiment
from matplotlib.figure import Figure

from object_detection_vl.core.visualization import COLORS
from object_detection_vl.registries import REWARDS

COLUMNS = (*REWARDS, "default")
SMOOTHING_STEPS = 8


def format_row(title, results, defect, metric):
    """`results` maps a defect and a reward to one result for each seed."""
    columns = [[run[f"{metric}_before"] for run in results[defect, "default"]]]
    columns += [[run[f"{metric}_after"] for run in results[defect, reward]] for reward in COLUMNS]
    cells = (f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})" for values in columns)
    return f"| {title} | {' | '.join(cells)} |"


def format_table(results):
    lines = [f"| Planted defect | Before | {' | '.join(COLUMNS)} |", "|" + " --- |" * (len(COLUMNS) + 2)]
    lines += [format_row(defect, results, defect, "f1") for defect in DEFECTS]
    lines += [format_row(f"{name}: padded replies", results, name, "padded") for name in DEFECTS if "padding" in name]
    return "\n".join(lines)


def plot_curves(results, file):
    figure = Figure((14, 3.2), layout="constrained")
    kernel = np.ones(SMOOTHING_STEPS) / SMOOTHING_STEPS
    for axes, defect in zip(figure.subplots(1, len(DEFECTS), sharey=True), DEFECTS):
        for reward, color in zip(COLUMNS, COLORS):
            curve = np.convolve(np.mean([run["curve"] for run in results[defect, reward]], axis=0), kernel, "valid")
            axes.plot(np.arange(len(curve)) + SMOOTHING_STEPS, curve, color=color, label=reward)
        axes.set(title=defect, xlabel="step")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("F1 of sampled replies")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(COLUMNS), frameon=False)
    figure.savefig(file, dpi=100)


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--plot", type=Path)
    parser.set_defaults(steps=40)
    flags = parser.parse_args()
    results = {
        (defect, reward): [run_experiment(flags.work, seed, defect, reward, flags.steps) for seed in flags.seeds]
        for defect, reward in product(DEFECTS, COLUMNS)
    }
    print(format_table(results))
    if flags.plot:
        plot_curves(results, flags.plot)


if __name__ == "__main__":
    main()
