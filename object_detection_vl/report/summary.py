"""The headline figures and warnings of a report, as text."""

from typing import NamedTuple

from object_detection_vl.evaluation.statistics import Comparison, RunStatistics, format_counts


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


def list_warnings(statistics: RunStatistics) -> list[str]:
    """Return the warnings about a run, for the terminal and for the page."""
    warnings = []
    if statistics.dialect_mismatch:
        flag = "--dialect" if statistics.run.is_training_evaluation else "--env.taskset.dialect"
        warnings.append(statistics.dialect_mismatch.format_warning(flag))
    if line_count := statistics.run.truncated_line_count:
        warnings.append(f"{line_count} incomplete lines were skipped. The run is still being written, or was killed.")
    return warnings
