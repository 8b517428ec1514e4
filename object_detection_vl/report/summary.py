"""The headline figures and warnings of a report, as text."""

from typing import NamedTuple

from object_detection_vl.evaluation.statistics import Comparison, RunStatistics, format_counts, format_ratio


class ReportSummary(NamedTuple):
    """The statistics of each run in a report, the comparisons between them, and which steps training kept."""

    runs: list[RunStatistics]
    comparisons: list[Comparison]
    validation_notes: list[str]

    def format_lines(self) -> list[str]:
        """Return the headline figures."""
        lines = list(self.validation_notes)
        for statistics in self.runs:
            run = statistics.run
            scores = "no score"
            if statistics.reward:
                scores = f"reward {statistics.reward.value:.3f}, {format_counts(statistics.counts)}"
            lines.append(f"{run.name}: {scores} over {len(run.rollouts)} rollouts; {len(run.errors)} failed requests")
            if statistics.reward:
                lines.append(f"  {_format_further_scores(statistics)}")
            if statistics.tiles.image_count:
                lines.append(
                    f"  whole images: {format_counts(statistics.tiles.counts)} "
                    f"over {statistics.tiles.image_count} images"
                )
            lines += list_warnings(statistics)
        for comparison in self.comparisons:
            lines.append(
                f"{comparison.after.run.name} against {comparison.before.run.name}: F1 {comparison.f1.value:+.3f} "
                f"on {len(comparison.f1_gains)} shared samples, {comparison.significance}"
            )
        return lines


def _format_further_scores(statistics: RunStatistics) -> str:
    scores = {"macro F1": statistics.macro_f1, "F1 at 0.5:0.95": statistics.f1_50_95}
    if statistics.coco:
        scores |= {"mAP at 0.5": statistics.coco.map_50, "mAP at 0.5:0.95": statistics.coco.map_50_95}
    text = ", ".join(f"{name} {format_ratio(value)}" for name, value in scores.items())
    return text if statistics.has_confidence or not statistics.coco else f"{text} (without confidences)"


def list_warnings(statistics: RunStatistics) -> list[str]:
    """Return the warnings about a run, for the terminal and for the page."""
    warnings = []
    if statistics.dialect_mismatch:
        flag = "--dialect" if statistics.run.is_from_odvl else "--env.taskset.dialect"
        warnings.append(statistics.dialect_mismatch.format_warning(flag))
    elif warning := statistics.constant_boxes.format_warning():  # Coordinates on 0-1 look like one box.
        warnings.append(warning)
    if line_count := statistics.run.truncated_line_count:
        warnings.append(f"{line_count} incomplete lines were skipped. The run is still being written, or was killed.")
    return warnings
