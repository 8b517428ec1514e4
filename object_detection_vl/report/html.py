"""Render the report's page."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import jinja2

from object_detection_vl.core.labels import normalize_label
from object_detection_vl.core.visualization import get_class_color
from object_detection_vl.evaluation.class_confusion import BACKGROUND
from object_detection_vl.evaluation.records import (
    VALIDATION_FILE,
    Rollout,
    Run,
    describe_validation,
    read_runs,
    read_stage_curves,
)
from object_detection_vl.evaluation.statistics import (
    COUNT_BINS,
    SIZE_BINS,
    Comparison,
    Grouping,
    RunStatistics,
    compare_runs,
    compute_statistics,
    format_ratio,
)
from object_detection_vl.report.gallery import MAX_CARDS, MAX_PAIRS, Gallery
from object_detection_vl.report.plots import plot_counts, plot_curves, plot_precision_recall
from object_detection_vl.report.summary import ReportSummary, list_warnings
from object_detection_vl.scoring.error_analysis import ErrorType
from object_detection_vl.utils.files import write_atomic

_MAX_ERROR_LENGTH = 300
_MAX_LISTED_ERRORS = 3
_MAX_CONFUSION_CLASSES = 20

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("object_detection_vl", "report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


def write_report(paths: Sequence[Path], output_file: Path) -> ReportSummary:
    """Write the report of the runs stored at `paths`. An existing `output_file` is replaced."""
    runs: list[RunStatistics] = []
    curve_plots = {}
    validation_notes = []
    for path in paths:
        stored_runs, curves = read_runs(path)
        for run in stored_runs:
            if any(run.name == other.run.name for other in runs):
                run.name += f" ({len(runs) + 1})"
            runs.append(compute_statistics(run))
        validation = read_stage_curves(path, VALIDATION_FILE)
        validation_notes += [
            f"{path.resolve().name}: {describe_validation(stage, rows)}" for stage, rows in validation.items() if rows
        ]
        for stage, rows in curves.items():
            if rows:
                scores = validation.get(stage, [])
                curve_plots[f"{path.resolve().name}, {stage}"] = plot_curves(rows, scores).to_data_url()
    comparisons = _compare_with_earlier_runs(runs)
    compared_names = {side.run.name for comparison in comparisons for side in (comparison.before, comparison.after)}
    gallery = Gallery()
    cards = [card for statistics in runs for card in gallery.build_cards(statistics, max(2, MAX_CARDS // len(runs)))]
    pairs = [gallery.build_pairs(comparison, max(2, MAX_PAIRS // len(comparisons))) for comparison in comparisons]
    page = _TEMPLATES.get_template("page.html").render(
        runs=runs,
        comparisons=list(zip(comparisons, pairs)),
        uncompared_names=[item.run.name for item in runs if len(runs) > 1 and item.run.name not in compared_names],
        cards=sorted(cards, key=lambda card: (card.f1, card.reward)),
        images=gallery.load_images(),
        curve_plots=curve_plots,
        validation_notes=validation_notes,
        count_plots={item.run.name: plot_counts(item.rollout_counts).to_data_url() for item in runs if item.reward},
        precision_plots={
            item.run.name: plot_precision_recall(item.coco).to_data_url()
            for item in runs
            if item.coco and item.coco.classes
        },
        groups=_list_groups(runs),
        list_confused_classes=_list_confused_classes,
        get_class_color=get_class_color,
        normalize_label=normalize_label,
        error_types=list(ErrorType),
        nonce=secrets.token_hex(8),
        format_ratio=format_ratio,
        describe_settings=_describe_settings,
        list_warnings=list_warnings,
        count_errors=_count_errors,
    )
    write_atomic(output_file, page.encode(errors="replace"))
    return ReportSummary(runs, comparisons, validation_notes)


def _compare_with_earlier_runs(runs: list[RunStatistics]) -> list[Comparison]:
    """Compare each run with the first earlier run that shares samples, and a training run's stages in sequence."""
    comparisons = []
    for index, after in enumerate(runs):
        for before in runs[:index]:
            if comparison := compare_runs(before, after):
                comparisons.append(comparison)
                break
        follows_sft = index >= 2 and after.run.name.replace(": after-", ": sft-") == runs[index - 1].run.name
        if follows_sft and (comparison := compare_runs(runs[index - 1], after)):
            comparisons.append(comparison)
    return comparisons


def _count_errors(run: Run) -> list[tuple[str, int]]:
    """Return the most frequent messages of the failed requests, each with its count."""
    return Counter(error[:_MAX_ERROR_LENGTH] for error in run.errors).most_common(_MAX_LISTED_ERRORS)


def _list_confused_classes(statistics: RunStatistics) -> list[str]:
    """Return the rows of the confusion matrix: the classes with the most errors, by name, and the background."""
    error_counts: defaultdict[str, float] = defaultdict(float)
    for (expected, predicted), count in statistics.confusion.items():
        for name in {expected, predicted} - {BACKGROUND}:
            error_counts[name] += count * (expected != predicted)
    names = sorted(error_counts, key=error_counts.__getitem__, reverse=True)[:_MAX_CONFUSION_CLASSES]
    return [*sorted(names), BACKGROUND]


def _describe_settings(rollout: Rollout) -> str:
    """Return the model, the dialect, the reward's formula and the sampling settings."""
    if rollout.detection and not rollout.detection.reply_count:
        return f"{rollout.model} · minimum confidence {rollout.detection.min_confidence:g}"
    settings: dict[str, Any] = rollout.reward_settings
    terms = [(settings["format_weight"], "format"), (settings["geometry_weight"], settings["reward"])]
    terms += [(weight, name) for name, weight in settings.get("extra_rewards", {}).items()]
    formula = " + ".join(f"{weight:g} {name}" for weight, name in terms)
    if similarity := settings.get("label_similarity"):
        formula += f" with {similarity}"
    settings = rollout.sampling | (
        {"minimum confidence": rollout.detection.min_confidence} if rollout.detection else {}
    )
    sampling = ", ".join(f"{name} {value}" for name, value in settings.items()) or "default sampling"
    return " · ".join([rollout.model, rollout.get_key().dialect, formula, sampling])


def _list_groups(runs: list[RunStatistics]) -> dict[str, list[str]]:
    """Return the group names of each grouping: bins in their own order, and other names alphabetically."""
    bin_order = {name: index for index, name in enumerate([*SIZE_BINS, *COUNT_BINS])}
    names = {grouping: {name for item in runs for name in item.groups[grouping]} for grouping in get_args(Grouping)}
    return {
        grouping: sorted(members, key=lambda name: (bin_order.get(name, -1), name))
        for grouping, members in names.items()
    }
