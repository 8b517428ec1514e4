"""The supervised stage: TRL's `SFTTrainer` on the evaluation's own prompts, with the loss on the answer alone."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from trl import SFTTrainer

from object_detection_vl.finetuning import micro_batches
from object_detection_vl.finetuning.data_workers import ParentBoundWorkers
from object_detection_vl.finetuning.micro_batches import Batch
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.scoring import AnswerKey

IGNORED_LABEL = -100

Row = dict[str, Any]
"""A row of `trainers.trl.dataset`."""


@dataclass(frozen=True)
class AnswerCollator:
    """Collates rows into one padded batch.

    The prompt and the answer are tokenized separately, so the answer follows the same tokens as in generation.
    """

    codec: ChatCodec

    def __call__(self, rows: Sequence[Row]) -> Batch:
        """Return the model inputs and the labels, which are `IGNORED_LABEL` outside the answers."""
        return self.collate_answers(rows, list(map(self.encode_answer, rows)))

    def encode_answer(self, row: Row) -> torch.Tensor:
        """Return the tokens of the reply that `row` expects."""
        return torch.tensor(self.codec.encode_answer(AnswerKey.from_json(row["answer_key"]).format_answer()))

    def collate_answers(self, rows: Sequence[Row], answer_ids: list[torch.Tensor]) -> Batch:
        """Return the batch of `rows`, whose answers are already encoded."""
        inputs = dict(self.codec.encode_prompts([row["prompt"] for row in rows], [row["image"] for row in rows]))
        labels = pad_sequence(answer_ids, batch_first=True, padding_value=IGNORED_LABEL)
        is_padding = labels == IGNORED_LABEL
        pad_token_id = self.codec.processor.tokenizer.pad_token_id
        for name in inputs:
            if name.endswith("token_type_ids"):
                inputs[name] = pad(inputs[name], (0, labels.size(1)))
        inputs["labels"] = pad(labels, (inputs["input_ids"].size(1), 0), value=IGNORED_LABEL)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], labels.masked_fill(is_padding, pad_token_id)], dim=1)
        inputs["attention_mask"] = torch.cat([inputs["attention_mask"], (~is_padding).long()], dim=1)
        return inputs


@dataclass(frozen=True)
class MicroBatchCollator:
    """Collates rows into micro-batches of similar length, so that one long answer costs no other row anything.

    Attributes:
        collator: Collates one micro-batch.
        prompt_length: The expected tokens in a prompt.
        token_budget: The most tokens in a micro-batch of several rows.
        batch_cost: The time of an additional forward and backward pass, in tokens.
    """

    collator: AnswerCollator
    prompt_length: int
    token_budget: int
    batch_cost: int

    def __call__(self, rows: Sequence[Row]) -> Batch:
        """Return the `micro_batches`, and the answers as `labels`, from which the trainer counts the step's tokens."""
        answer_ids = list(map(self.collator.encode_answer, rows))
        groups = micro_batches.split_by_token_budget(
            range(len(rows)), list(map(len, answer_ids)), self.token_budget, self.prompt_length, self.batch_cost
        )
        batches = [
            self.collator.collate_answers([rows[index] for index in group], [answer_ids[index] for index in group])
            for group in groups
        ]
        return {
            "micro_batches": batches,
            "labels": pad_sequence(answer_ids, batch_first=True, padding_value=IGNORED_LABEL),
        }


class DetectionSFTTrainer(ParentBoundWorkers, SFTTrainer):
    """An `SFTTrainer` for the batches of a `MicroBatchCollator`. The loss and the gradient are TRL's."""

    model: Any
    data_collator: Any

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> torch.Tensor:
        """Accumulate the gradient of each micro-batch. One that exceeds the token budget is checkpointed."""
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:  # The collator has made one micro-batch.
            return super().training_step(model, inputs["micro_batches"][0], num_items_in_batch)
        losses = []
        with micro_batches.synchronize_once(self.model, self.accelerator):
            for batch in inputs["micro_batches"]:
                is_over_budget = batch["input_ids"].numel() > self.data_collator.token_budget
                with micro_batches.enable_activation_checkpointing(self.model) if is_over_budget else nullcontext():
                    losses.append(super().training_step(self.model, batch, num_items_in_batch))
        return torch.stack(losses).sum()

    def _get_num_items_in_batch(self, batch_samples: list[Batch], device: torch.device) -> torch.Tensor:
        count = torch.stack([(batch["labels"] != IGNORED_LABEL).sum() for batch in batch_samples]).sum().to(device)
        return self.accelerator.reduce(count, "sum") if self.args.average_tokens_across_devices else count
