"""The report's plots, as PNG images."""

import io
import math
import warnings
from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from object_detection_vl.core.images import EncodedImage
from object_detection_vl.core.visualization import get_class_color
from object_detection_vl.evaluation.coco_metrics import CocoMetrics
from object_detection_vl.evaluation.records import CurveRows
from object_detection_vl.scoring.metrics import DetectionCounts

GRPO_CURVE_TITLES = {
    "reward": "reward",
    "rewards/format/mean": "format",
    "rewards/geometry/mean": "geometry",
    "reward_group_std": "reward std within a group",
    "f1": "F1, mean over rollouts",
    "entropy": "entropy",
    "kl": "KL",
    "completions/mean_length": "completion length",
    "completions/clipped_ratio": "truncated replies",
    "frac_reward_zero_std": "tied groups",
}
SFT_CURVE_TITLES = {"loss": "loss", "mean_token_accuracy": "token accuracy", "entropy": "entropy"}
_COLOR = "#0072b2"
_KEPT_COLOR = "#d55e00"
_MAX_CURVE_COUNT = 10
_MAX_LABEL_LENGTH = 24
_COLUMN_COUNT = 4


def plot_counts(counts: list[DetectionCounts]) -> EncodedImage:
    """Plot the predicted against the ground-truth box count of each rollout. Outliers sit on the top edge."""
    limit = max(item.ground_truth for item in counts) * 1.5 + 3
    points = Counter((item.ground_truth, min(item.predictions, limit)) for item in counts)
    figure = Figure((3.6, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color="gray", linewidth=1)
    areas = [14 * math.sqrt(frequency) for frequency in points.values()]
    x_values, y_values = zip(*points)
    axes.scatter(x_values, y_values, s=areas, color=_COLOR, alpha=0.55, linewidths=0, clip_on=False)
    axes.set(xlabel="ground-truth count", ylabel="predicted count", xlim=(0, limit), ylim=(0, limit))
    return _encode_figure(figure)


def plot_precision_recall(metrics: CocoMetrics) -> EncodedImage:
    """Plot the interpolated precision against the recall at IoU 0.5, for each class or for the worst ones."""
    figure = Figure((4.2, 3.4), layout="constrained")
    axes = figure.subplots()
    classes = sorted(metrics.classes.items(), key=lambda item: item[1].ap_50)[:_MAX_CURVE_COUNT]
    recall = np.linspace(0, 1, 101)
    lines = [axes.plot(recall, item.curve, color=get_class_color(name), clip_on=False)[0] for name, item in classes]
    labels = [f"{name[:_MAX_LABEL_LENGTH]} {item.ap_50:.2f}" for name, item in classes]
    title = "AP at 0.5" if len(classes) == len(metrics.classes) else f"the {len(classes)} lowest APs at 0.5"
    legend = axes.legend(lines, labels, title=title, fontsize="small", title_fontsize="small", framealpha=0.6)
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    with warnings.catch_warnings(action="ignore"):  # The font lacks some scripts, which the table beside it shows.
        return _encode_figure(figure)


def plot_curves(rows: CurveRows, validation_rows: CurveRows) -> EncodedImage:
    """Plot each logged metric of one training stage against the step, and its validation scores."""
    titles = GRPO_CURVE_TITLES if "reward" in rows[0] else SFT_CURVE_TITLES
    names = [name for name in titles if any(row.get(name) is not None for row in rows)]
    row_count = max(1, math.ceil((len(names) + bool(validation_rows)) / _COLUMN_COUNT))
    figure = Figure((12, 2.4 * row_count), layout="constrained")
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, number)
        steps, values = zip(*((row["step"], row[name]) for row in rows if row.get(name) is not None))
        axes.plot(steps, values, ".-", color=_COLOR, linewidth=1, markersize=2)
        axes.set(title=titles[name], xlabel="step")
    if validation_rows:
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, len(names) + 1)
        axes.plot(*zip(*((row["step"], row["score"]) for row in validation_rows)), "o-", color=_COLOR, markersize=4)
        for row in validation_rows:
            if row.get("is_kept"):
                axes.plot(row["step"], row["score"], "*", color=_KEPT_COLOR, markersize=14, label="kept")
                axes.legend(frameon=False)
        axes.set(title=validation_rows[-1]["metric"], xlabel="step")
    return _encode_figure(figure)


def _encode_figure(figure: Figure) -> EncodedImage:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return EncodedImage(buffer.getvalue(), "png")
