"""The running summary of an evaluation, in constant memory. Failed requests are counted apart from the scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from object_detection_vl.evaluation.dialect_mismatch import MAX_COMPARED_REPLIES, detect_dialect_mismatch
from object_detection_vl.evaluation.records import convert_episode
from object_detection_vl.evaluation.statistics import format_counts
from object_detection_vl.evaluation.whole_images import TileMerger
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.scoring.metrics import DetectionCounts, sum_counts

_MAX_ERROR_LENGTH = 300


@dataclass
class RunSummary:
    """Totals over the episodes added so far, and sentences for the user in `warnings`."""

    warnings: list[str] = field(default_factory=list)
    scored_count: int = 0
    failed_count: int = 0
    truncated_count: int = 0
    reward_sum: float = 0.0
    counts: DetectionCounts = field(default_factory=DetectionCounts)
    last_error: str = ""
    _tile_merger: TileMerger = field(default_factory=TileMerger)
    _replies: dict[str, tuple[AnswerKey, str]] = field(default_factory=dict)

    def add_episode(self, episode: Mapping[str, Any]) -> None:
        """Add one serialized episode."""
        for rollout in convert_episode(episode):
            if rollout.error is not None:
                self.failed_count += 1
                self.last_error = rollout.error[:_MAX_ERROR_LENGTH]
                continue
            result = rollout.rescore()
            self.scored_count += 1
            self.truncated_count += rollout.truncated
            self.reward_sum += rollout.reward
            self.counts = sum_counts([self.counts, result.counts])
            self._tile_merger.add_tile(rollout.get_key(), result.parse_result.boxes)
            if len(self._replies) < MAX_COMPARED_REPLIES and rollout.get_key().boxes:
                self._replies[rollout.id] = rollout.get_key(), rollout.reply

    def format_progress(self) -> str:
        """Return the text for the progress bar."""
        reward = self.reward_sum / max(1, self.scored_count)
        return f"reward {reward:.3f}, F1 {self.counts.f1:.3f}, {self.failed_count} failed"

    def format_lines(self) -> list[str]:
        """Return the lines that end a run."""
        lines = list(self.warnings)
        if self.scored_count:
            reward = self.reward_sum / self.scored_count
            lines.append(f"reward {reward:.3f}, {format_counts(self.counts)} over {self.scored_count} rollouts")
        if self._tile_merger.image_count:
            merger = self._tile_merger
            lines.append(f"whole images: {format_counts(merger.counts)} over {merger.image_count} images")
        if self.truncated_count:
            lines.append(
                f"{self.truncated_count} replies were truncated, which lowers the score. Raise --sampling.max-tokens."
            )
        if self.failed_count:
            lines.append(
                f"{self.failed_count} rollouts failed and are not scored (--resume retries them): {self.last_error}"
            )
        if mismatch := detect_dialect_mismatch(self._replies.values()):
            lines.append(mismatch.format_warning("--env.taskset.dialect"))
        return lines
