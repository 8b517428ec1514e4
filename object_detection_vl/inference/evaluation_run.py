"""The directory of `odvl eval`: store each rollout as it arrives, so that the same command continues the work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from tqdm import tqdm

from object_detection_vl.evaluation.records import EVALUATION_FILE, Rollout, read_runs
from object_detection_vl.evaluation.statistics import RunStatistics, compute_statistics
from object_detection_vl.inference.evaluation_data import EvaluationData
from object_detection_vl.inference.evaluation_outputs import write_outputs
from object_detection_vl.utils.files import lock_directory, open_atomic, recover_journal
from object_detection_vl.utils.identity import RunIdentity

DEFAULT_OUTPUT_ROOT = Path("outputs")


@dataclass(frozen=True)
class Evaluation:
    """What to score.

    Attributes:
        data: The samples.
        identity: The model or the predictions, the settings and the data.
        min_confidence: The threshold of the counts, which a stored run may change.
        produce_rollouts: Yields the rollout of each of the indices that it is given, in order.
    """

    data: EvaluationData
    identity: RunIdentity
    min_confidence: float
    produce_rollouts: Callable[[Sequence[int]], Iterator[Rollout]]

    def get_default_directory(self) -> Path:
        """Return a directory that is named after the identity."""
        return DEFAULT_OUTPUT_ROOT / f"eval-{self.identity.compute_digest()[:8]}"

    def run(self, directory: Path) -> RunStatistics:
        """Score the samples that have no result in `directory`, and rewrite its derived files."""
        source = self.data.source
        file = directory / EVALUATION_FILE
        if not file.exists():
            self.identity.check_directory(directory)
        with lock_directory(directory):
            if file.exists() and any(rollout.error is None for rollout in _read_rollouts(file)):
                self.identity.check_directory(directory)  # Without results, other settings lose nothing.
            self.identity.write_manifest(directory)
            stored_ids = self._keep_results(file)
            pending = [index for index in self.data.indices if source.get_sample_id(index) not in stored_ids]
            rollouts = self.produce_rollouts(pending) if pending else ()
            with file.open("ab", buffering=0) as journal:
                for rollout in tqdm(rollouts, total=len(self.data.indices), initial=len(stored_ids), unit="image"):
                    journal.write(rollout.to_json_line())
            statistics = compute_statistics(read_runs(directory)[0][0])
            coco_ids = {source.get_sample_id(index): source.get_coco_ids(index) for index in self.data.indices}
            write_outputs(directory, statistics, coco_ids)
        return statistics

    def _keep_results(self, file: Path) -> set[str]:
        """Drop the failed requests from `file`, give the others the current threshold, and return their IDs."""
        stored_ids = set()
        with open_atomic(file) as kept:
            for rollout in _read_rollouts(file):
                if rollout.detection:
                    rollout.detection.min_confidence = self.min_confidence
                    rollout.reward = rollout.rescore().total
                    kept.write(rollout.to_json_line())
                    stored_ids.add(rollout.id)
        return stored_ids


def _read_rollouts(file: Path) -> Iterator[Rollout]:
    return (msgspec.json.decode(line, type=Rollout) for line in recover_journal(file))
