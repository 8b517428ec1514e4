"""Measure the ground-truth answers of a run, and check that the model's tokenizer can write them."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tqdm import tqdm

from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.dialects import parse
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.finetuning.data import RunData
from object_detection_vl.finetuning.token_limits import count_answer_tokens
from object_detection_vl.models.codec import ChatCodec
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.sources.base import SampleLayout

MEASURED_SAMPLE_COUNT = 200
_CHARACTERS_PER_BOX = 40
_PROBE_BOX = (100, 100, 500, 500)


class AnswerLengths(NamedTuple):
    """The token counts of a random sample of the training answers, and that of the longest answer of the run."""

    sampled: list[int]
    longest: int


@dataclass(frozen=True)
class AnswerMeter:
    """Writes answers in the dialect of `key`, and tokenizes them with `codec`."""

    codec: ChatCodec
    key: AnswerKey

    def measure_answers(self, data: RunData) -> AnswerLengths:
        """Measure every sample of a finite source, and the first ones of an infinite source."""
        layouts = list(_iterate_training_layouts(data))
        if not any(layout.boxes for layout in layouts):
            raise InputError("No training sample has a box, so there is nothing to learn. Check --categories.")
        self._check_labels({label for layout in layouts for label in layout.boxes.labels})
        sampled = layouts[:: -(-len(layouts) // MEASURED_SAMPLE_COUNT)]
        for examples in filter(None, [data.validation, *data.evaluations.values()]):
            layouts += map(examples.source.get_layout, examples.source_indices or ())
        longest = heapq.nlargest(MEASURED_SAMPLE_COUNT, layouts, key=_estimate_answer_size)
        return AnswerLengths(list(map(self._count_tokens, sampled)), max(map(self._count_tokens, longest)))

    def _format_answer(self, boxes: Boxes) -> str:
        categories = list(dict.fromkeys(boxes.labels))
        return DIALECTS[self.key.dialect].format_answer(boxes, categories, self.key.image_size)

    def _count_tokens(self, layout: SampleLayout) -> int:
        return count_answer_tokens(self.codec.processor.tokenizer, self._format_answer(layout.boxes))

    def _check_labels(self, labels: set[str]) -> None:
        if unwritable := [label for label in sorted(labels) if not self._can_write(label)]:
            raise InputError(
                f"The model's tokenizer cannot write an answer with the label {format_names(map(repr, unwritable), 5)} "
                f"in the dialect {self.key.dialect}. Give it another name with --rename, or choose another model."
            )

    def _can_write(self, label: str) -> bool:
        answer = self._format_answer(Boxes.from_xyxy(_PROBE_BOX, [label]))
        decoded = self.codec.decode_reply(self.codec.encode_answer(answer)).text
        expected, actual = (parse(text, (), self.key.dialect, self.key.image_size).boxes for text in (answer, decoded))
        return list(map(normalize_label, expected.labels)) == list(map(normalize_label, actual.labels))


def _iterate_training_layouts(data: RunData) -> Iterator[SampleLayout]:
    for part in data.training.source.list_parts():
        indices = range(MEASURED_SAMPLE_COUNT if part.length is None else part.length)
        yield from map(part.get_layout, tqdm(indices, "measuring answers", leave=False, disable=None))


def _estimate_answer_size(layout: SampleLayout) -> int:
    return sum(_CHARACTERS_PER_BOX + len(label.encode()) for label in layout.boxes.labels)
