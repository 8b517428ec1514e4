"""Pooled statistics of a run, and the paired comparison of two runs."""

import math
import warnings
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import FloatArray, compute_areas
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.evaluation.class_confusion import NOT_REQUESTED, ConstantBoxFinder, count_confusions
from object_detection_vl.evaluation.coco_metrics import CocoMetrics, compute_rollout_metrics
from object_detection_vl.evaluation.dialect_mismatch import DialectMismatch, detect_dialect_mismatch
from object_detection_vl.evaluation.records import Rollout, Run
from object_detection_vl.evaluation.whole_images import TileMerger
from object_detection_vl.scoring import Score
from object_detection_vl.scoring.error_analysis import ErrorAnalysis, ErrorType, classify_errors
from object_detection_vl.scoring.metrics import DetectionCounts, compute_f1, sum_counts

SIZE_BINS = {"under 16 px": 16, "16 to 32 px": 32, "32 to 96 px": 96, "96 px and over": math.inf}
COUNT_BINS = {"none": 1, "1 to 5": 6, "6 to 15": 16, "16 to 40": 41, "over 40": math.inf}
MIN_PAIRED_SAMPLES = 10
# The columns of `RunStatistics.compute_sample_means`.
_REWARD_COLUMN = 0
_COUNT_COLUMNS = slice(1, 4)
F1_COLUMN = 4
_RESAMPLE_COUNT = 2000

SampleKey = tuple[str, str]
"""A sample's ID and digest."""
Grouping = Literal["class", "object size", "object count", "style", "query type"]


class ConfidenceInterval(NamedTuple):
    """A statistic with its 95% bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass
class RunStatistics:
    """The statistics of a run. Every rollout of a sample has weight 1 / (that sample's rollouts) in the totals.

    Attributes:
        run: The run.
        rollout_f1: The F1 of each rollout, which orders the gallery.
        rollout_counts: The counts of each rollout.
        rollouts_by_sample: The indices of each sample's rollouts.
        error_counts: The weighted number of predicted and ground-truth boxes with each error type.
        groups: For each grouping, the weighted counts of each group.
        counts: The weighted counts of the run.
        clean_fraction: The fraction of rollouts with a clean reply.
        tiles: The scores of whole images, if the samples are tiles.
        reward: The mean reward, or `None` without rollouts.
        f1: The pooled F1, or `None` without rollouts.
        dialect_mismatch: Set if the replies fit another coordinate space.
        true_positives_50_95: The weighted true positives, averaged over the IoU thresholds from 0.5 to 0.95.
        confusion: The weighted number of boxes with each pair of a true and a predicted class.
        constant_boxes: Finds a box that every sample gets.
        coco: COCO's metrics, or `None` without rollouts or if the labels are free text.
    """

    run: Run
    rollout_f1: list[float] = field(default_factory=list)
    rollout_counts: list[DetectionCounts] = field(default_factory=list)
    rollouts_by_sample: defaultdict[SampleKey, list[int]] = field(default_factory=lambda: defaultdict(list))
    error_counts: defaultdict[ErrorType, float] = field(default_factory=lambda: defaultdict(float))
    groups: defaultdict[Grouping, dict[str, DetectionCounts]] = field(default_factory=lambda: defaultdict(dict))
    counts: DetectionCounts = field(default_factory=DetectionCounts)
    clean_fraction: float = 0.0
    tiles: TileMerger = field(default_factory=TileMerger)
    reward: ConfidenceInterval | None = None
    f1: ConfidenceInterval | None = None
    dialect_mismatch: DialectMismatch | None = None
    true_positives_50_95: float = 0.0
    confusion: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    constant_boxes: ConstantBoxFinder = field(default_factory=ConstantBoxFinder)
    coco: CocoMetrics | None = None

    @property
    def f1_50_95(self) -> float:
        """The pooled F1, averaged over the IoU thresholds from 0.5 to 0.95."""
        return self.counts._replace(true_positives=self.true_positives_50_95).f1

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that have ground truth, in which a rare class counts as much as a common one."""
        scores = [counts.f1 for counts in self.groups["class"].values() if counts.ground_truth]
        return fmean(scores) if scores else self.counts.f1

    @cached_property
    def has_confidence(self) -> bool:
        """Whether any prediction has a confidence, without which mAP ranks boxes in the order written."""
        detections = filter(None, (rollout.detection for rollout in self.run.rollouts))
        return any("confidence" in box for detection in detections for box in detection.boxes)

    def compute_mean_cost(self, name: Literal["seconds", "token_count"]) -> float | None:
        """Return the mean time or number of tokens for an image, or `None` if the run did not record it."""
        values = [getattr(rollout.detection, name, None) for rollout in self.run.rollouts]
        return fmean(known) if (known := [value for value in values if value is not None]) else None

    def get_f1_loss(self, error_type: ErrorType) -> float:
        """Return the part of 1 - F1 that `error_type` causes."""
        return self.error_counts[error_type] / (self.counts.predictions + self.counts.ground_truth or 1)

    def compute_sample_means(self, sample: SampleKey) -> list[float]:
        """Return a sample's reward, its three counts and its F1, each averaged over its rollouts."""
        indices = self.rollouts_by_sample[sample]
        rows = [
            (self.run.rollouts[index].reward, *self.rollout_counts[index], self.rollout_f1[index]) for index in indices
        ]
        return [math.fsum(column) / len(rows) for column in zip(*rows)]

    def add_to_group(self, grouping: Grouping, name: str, counts: DetectionCounts, weight: float) -> None:
        """Add `weight` times `counts` to a group."""
        weighted = DetectionCounts(*(weight * count for count in counts))
        self.groups[grouping][name] = sum_counts([self.groups[grouping].get(name, DetectionCounts()), weighted])


@dataclass(frozen=True)
class Comparison:
    """The change from `before` to `after` on their shared samples. `reward` is `None` if their formulas differ."""

    before: RunStatistics
    after: RunStatistics
    f1_gains: dict[SampleKey, float]
    f1: ConfidenceInterval
    reward: ConfidenceInterval | None

    @cached_property
    def map_values(self) -> tuple[float, float] | None:
        """The mAP at 0.5:0.95 of both runs on their shared samples, if it is defined."""
        before, after = (
            compute_rollout_metrics([item for item in side.run.rollouts if (item.id, item.digest) in self.f1_gains])
            for side in (self.before, self.after)
        )
        return (before.map_50_95, after.map_50_95) if before and after else None

    @property
    def significance(self) -> str:
        """Whether the change in F1 is significant, in words."""
        if len(self.f1_gains) < MIN_PAIRED_SAMPLES:
            return "too few shared samples to distinguish from noise"
        return "more than noise" if self.f1.low > 0 or self.f1.high < 0 else "within noise"


def format_ratio(value: float) -> str:
    """Return `value` with three decimals, or `n/a` for NaN."""
    return "n/a" if math.isnan(value) else f"{value:.3f}"


def format_counts(counts: DetectionCounts) -> str:
    """Return the F1, precision and recall of `counts`."""
    f1, precision, recall = map(format_ratio, (counts.f1, counts.precision, counts.recall))
    return f"F1 {f1} (precision {precision}, recall {recall})"


def compute_statistics(run: Run) -> RunStatistics:
    """Score every rollout of `run` again and pool the results."""
    statistics = RunStatistics(run)
    for index, rollout in enumerate(run.rollouts):
        statistics.rollouts_by_sample[rollout.id, rollout.digest].append(index)
    for rollout in run.rollouts:
        _add_rollout(statistics, rollout, 1 / len(statistics.rollouts_by_sample[rollout.id, rollout.digest]))
    if run.rollouts:
        means = np.array([statistics.compute_sample_means(sample) for sample in sorted(statistics.rollouts_by_sample)])
        statistics.counts = DetectionCounts(*means[:, _COUNT_COLUMNS].sum(axis=0).tolist())
        statistics.reward = bootstrap_statistic(means[:, _REWARD_COLUMN], np.mean)
        statistics.f1 = bootstrap_statistic(means[:, _COUNT_COLUMNS], _pool_f1)
        first_rollouts = (run.rollouts[indices[0]] for indices in statistics.rollouts_by_sample.values())
        statistics.dialect_mismatch = detect_dialect_mismatch(
            (rollout.get_key(), rollout.reply) for rollout in first_rollouts if rollout.has_whole_reply
        )
        statistics.coco = compute_rollout_metrics(run.rollouts)
    return statistics


def compare_runs(before: RunStatistics, after: RunStatistics) -> Comparison | None:
    """Return the paired difference, or `None` without shared samples. Other labels or sizes make another sample."""
    shared = sorted(before.rollouts_by_sample.keys() & after.rollouts_by_sample.keys())
    if not shared:
        return None
    means = np.array([[before.compute_sample_means(sample), after.compute_sample_means(sample)] for sample in shared])
    differences = means[:, 1] - means[:, 0]
    f1 = bootstrap_statistic(means[:, :, _COUNT_COLUMNS], lambda rows: _pool_f1(rows[:, 1]) - _pool_f1(rows[:, 0]))
    has_same_reward = before.run.rollouts[0].reward_settings == after.run.rollouts[0].reward_settings
    reward = bootstrap_statistic(differences[:, _REWARD_COLUMN], np.mean) if has_same_reward else None
    return Comparison(before, after, dict(zip(shared, differences[:, F1_COLUMN].tolist())), f1, reward)


def bootstrap_statistic(rows: FloatArray, statistic: Callable[[FloatArray], float]) -> ConfidenceInterval:
    """Return `statistic(rows)` with its interval. A row is an image, because its rollouts are not independent."""
    from scipy.stats import bootstrap  # It takes half a second to import, and vf-eval does not need it.

    resampled = np.array([statistic(rows)])
    if len(rows) > 1:
        with warnings.catch_warnings(action="ignore"):  # A resample without boxes has no F1.
            options = {"n_resamples": _RESAMPLE_COUNT, "method": "percentile", "batch": 100, "rng": 0}
            result = bootstrap([np.arange(len(rows))], lambda indices: statistic(rows[indices]), **options)
        resampled = result.bootstrap_distribution
    defined = resampled[~np.isnan(resampled)].tolist() or [math.nan]
    return ConfidenceInterval(float(statistic(rows)), *np.percentile(defined, [2.5, 97.5]).tolist())


def _pool_f1(counts: FloatArray) -> float:
    totals = counts.sum(axis=0)
    return compute_f1(*totals) if totals.any() else math.nan


def _add_rollout(statistics: RunStatistics, rollout: Rollout, weight: float) -> None:
    key = rollout.get_key()
    result = rollout.rescore()
    analysis = classify_errors(result)
    counts = DetectionCounts(analysis.predictions.count(None), len(analysis.predictions), len(analysis.ground_truth))
    statistics.rollout_counts.append(counts)
    statistics.rollout_f1.append(counts.f1 if any(counts) else float(result.parse_result.has_answer))
    statistics.clean_fraction += result.parse_result.clean / len(statistics.run.rollouts)
    statistics.true_positives_50_95 += (
        weight * result.metrics["f1_50_95"] * (counts.predictions + counts.ground_truth) / 2
    )
    if rollout is statistics.run.rollouts[statistics.rollouts_by_sample[rollout.id, rollout.digest][0]]:
        statistics.constant_boxes.add_sample(result.overlap.predictions, result.overlap.ground_truth)
    if key.label_comparison == "equality":
        for classes, count in count_confusions(result, key.categories).items():
            statistics.confusion[classes] += weight * count
    statistics.tiles.add_tile(key, result.parse_result.boxes)
    for error_type, count in Counter(filter(None, analysis.predictions + analysis.ground_truth)).items():
        statistics.error_counts[error_type] += weight * count
    statistics.add_to_group("object count", _find_bin(COUNT_BINS, counts.ground_truth), counts, weight)
    if rollout.style:
        statistics.add_to_group("style", rollout.style, counts, weight)
    if key.has_free_labels:
        statistics.add_to_group(
            "query type", key.query_type or ("referring" if key.query else "captions"), counts, weight
        )
    _add_boxes(statistics, rollout, result, analysis, weight)


def _add_boxes(
    statistics: RunStatistics, rollout: Rollout, result: Score, analysis: ErrorAnalysis, weight: float
) -> None:
    """Group each box by class and size. A true positive counts once, under its ground truth."""
    key = rollout.get_key()
    categories = {normalize_label(name): name for name in key.categories}
    box_counts: Counter[tuple[Grouping, str, DetectionCounts]] = Counter()
    for boxes, error_types, error_counts, match_counts in (
        (result.overlap.ground_truth, analysis.ground_truth, DetectionCounts(0, 0, 1), DetectionCounts(1, 1, 1)),
        (result.overlap.predictions, analysis.predictions, DetectionCounts(0, 1, 0), None),
    ):
        sizes = np.sqrt(
            compute_areas(boxes.to_pixels(rollout.detection.original_size if rollout.detection else key.image_size))
        ).tolist()
        for error_type, label, size in zip(error_types, boxes.labels, sizes):
            if counts := error_counts if error_type else match_counts:
                box_counts["object size", _find_bin(SIZE_BINS, size), counts] += 1
                if key.label_comparison == "equality":
                    box_counts["class", categories.get(normalize_label(label), NOT_REQUESTED), counts] += 1
    for (grouping, name, counts), box_count in box_counts.items():
        statistics.add_to_group(grouping, name, counts, weight * box_count)


def _find_bin(upper_bounds: dict[str, float], value: float) -> str:
    return list(upper_bounds)[bisect_right(list(upper_bounds.values()), value)]
