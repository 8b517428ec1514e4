"""The most common answer syntax: a JSON array with one object for each box."""

import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from object_detection_vl.dialects.base import AnswerRows, DecodedAnswer
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.dialects.scanner import MAX_BOXES


class JsonArraySyntax:
    """Writes and decodes `[{"<box_key>": [...], "label": "..."}, ...]`."""

    def __init__(self, box_key: str) -> None:
        self._box_key = box_key
        self._box_pattern = re.compile(rf'"{re.escape(box_key)}"\s*+:\s*+(\[[^\]]*+\])')
        fields = [("box", tuple[float, float, float, float]), ("label", str)]
        element_type = msgspec.defstruct("Element", fields, rename={"box": box_key}, gc=False)
        self._decoder: msgspec.json.Decoder[list[Any]]
        self._decoder = msgspec.json.Decoder(list[element_type])  # type: ignore[valid-type]

    def format_rows(self, rows: AnswerRows, categories: Sequence[str]) -> str:
        """Return the array for `rows`."""
        return json.dumps([{self._box_key: box, "label": label} for box, label in rows], ensure_ascii=False)

    def decode_answer(self, text: str) -> DecodedAnswer | None:
        """Return the boxes of `text` if it is exactly one such array, else `None`."""
        key_count = text.count(f'"{self._box_key}"')
        if key_count > MAX_BOXES:
            return None
        try:
            elements = self._decoder.decode(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        labels = [element.label.strip() for element in elements]
        if len(labels) != key_count or not all(labels):  # A repeated key would hide all but its last box.
            return None
        values = np.fromiter(chain.from_iterable([element.box for element in elements]), np.float64, 4 * key_count)
        return DecodedAnswer(
            values.reshape(-1, 4), labels, partial(_find_element_spans, text), partial(self._find_value_spans, text)
        )

    def _find_value_spans(self, array_text: str) -> list[tuple[Span, ...]]:
        matches = (self._box_pattern.search(array_text, *span) for span in _find_element_spans(array_text))
        return [(match.span(1),) if match else () for match in matches]


def _find_element_spans(array_text: str) -> list[Span]:
    spans = []
    end = 0
    for element in msgspec.json.decode(array_text, type=list[msgspec.Raw]):
        element_text = bytes(element).decode()
        start = array_text.index(element_text, end)
        end = start + len(element_text)
        spans.append((start, end))
    return spans
