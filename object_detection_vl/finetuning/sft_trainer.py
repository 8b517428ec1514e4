"""The supervised stage: TRL's `SFTTrainer` on the evaluation's own prompts, with the loss on the answer alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from trl import SFTTrainer

from object_detection_vl.finetuning.data_workers import ParentBoundWorkers
from object_detection_vl.models.generation import ChatCodec
from object_detection_vl.scoring import AnswerKey

IGNORED_LABEL = -100


class DetectionSFTTrainer(ParentBoundWorkers, SFTTrainer):
    """An `SFTTrainer` whose data workers exit with it."""


@dataclass(frozen=True)
class AnswerCollator:
    """Collates rows of `trainers.trl.dataset`.

    The prompt and the answer are tokenized separately, so the answer follows the same tokens as in generation.
    """

    codec: ChatCodec

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return the model inputs and the labels, which are `IGNORED_LABEL` outside the answers."""
        inputs = dict(self.codec.encode_prompts([row["prompt"] for row in rows], [row["image"] for row in rows]))
        answers = (AnswerKey.from_json(row["answer_key"]).format_answer() for row in rows)
        answer_ids = [torch.tensor(self.codec.encode_answer(answer)) for answer in answers]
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
