"""Evaluate a model during a run, and store the rollouts as `odvl report` reads them."""

from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from statistics import fmean

from accelerate import PartialState
from accelerate.utils import gather_object

from object_detection_vl.evaluation.calibration import ATTENTION_KEY
from object_detection_vl.evaluation.example import get_task_reference
from object_detection_vl.evaluation.records import Detection, Rollout
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.models.backend import Backend, Reply
from object_detection_vl.scoring.confidence import add_confidence, measure_attention
from object_detection_vl.scoring.metrics import sum_counts
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.files import write_atomic

_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Evaluator:
    """Scores greedy replies of at most `max_tokens` tokens from `backend`. Every process must call it."""

    config: TrainConfig
    backend: Backend
    max_tokens: int

    def collect_rollouts(self, examples: ExampleDataset) -> list[Rollout]:
        """Return one rollout for each example, in order, on every process."""
        state = PartialState()
        rollouts: dict[int, Rollout] = {}
        for chunk in batched(range(len(examples)), _CHUNK_SIZE):
            # A process without a share repeats one example, because vLLM's server mode needs a call from each.
            indices = chunk[state.process_index :: state.num_processes] or chunk[:1]
            replies = self.backend.generate_replies([examples[index].prompt for index in indices], self.max_tokens)
            local = [(index, self._build_rollout(examples, index, reply)) for index, reply in zip(indices, replies)]
            rollouts.update(gather_object(local))
        return [rollouts[index] for index in range(len(examples))]

    def compute_score(self, examples: ExampleDataset) -> float:
        """Return the mean reward if the user has defined one, and else the pooled F1. `examples` must have a box."""
        rollouts = self.collect_rollouts(examples)
        if self.config.selects_by_reward:
            return fmean(rollout.reward for rollout in rollouts)
        return sum_counts(rollout.rescore().counts for rollout in rollouts).f1

    def write_rollouts(self, examples: ExampleDataset, file: Path) -> None:
        """Evaluate and write `file`, unless an earlier attempt of the run wrote it."""
        is_written = file.exists()
        PartialState().wait_for_everyone()
        if is_written:
            return
        lines = [rollout.to_json_line() for rollout in self.collect_rollouts(examples)]
        if PartialState().is_main_process:
            write_atomic(file, b"".join(lines))
        PartialState().wait_for_everyone()

    def _build_rollout(self, examples: ExampleDataset, index: int, reply: Reply) -> Rollout:
        example = examples[index]
        result = example.key.score(reply.text, self.config, truncated=reply.truncated)
        parsed = result.parse_result
        source_index = examples.locate_sample(index)
        is_reduced = examples.source.may_exceed_image_size
        boxes = add_confidence(parsed, reply.token_spans, reply.logprobs)
        if reply.attention is not None:
            boxes = replace(boxes, data={ATTENTION_KEY: measure_attention(parsed, reply.token_spans, reply.attention)})
        detection = Detection(
            boxes.to_records(),
            examples.source.get_layout(source_index).image_size if is_reduced else example.sample.image.size,
            issues=[issue.name for issue in parsed.issues],
            has_answer=parsed.has_answer,
            token_count=reply.token_count,
        )
        return Rollout(
            *get_task_reference(examples.source, source_index, self.config.image_size),
            model=self.config.model,
            key=example.key,
            reply=reply.text,
            reward=result.total,
            reward_settings=self.config.get_reward_options(),
            truncated=parsed.truncated,
            style=example.sample.style,
            image=example.prompt.image_url,
            prompt="\n\n".join(filter(None, [example.prompt.system_prompt, example.prompt.text])),
            sampling={"temperature": 0.0, "max_tokens": self.max_tokens},
            detection=detection,
        )
