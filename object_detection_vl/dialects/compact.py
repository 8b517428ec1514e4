"""The `compact` dialect: `{"window":[[x1,y1,x2,y2],...]}`, about half the tokens of one JSON object for each box.

No pretrained model writes it, so it is for models that get a supervised stage.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from object_detection_vl.dialects.base import AnswerRows, DecodedAnswer, Dialect
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.dialects.scanner import MAX_BOXES

_DECODER = msgspec.json.Decoder(dict[str, list[tuple[float, float, float, float]]])
_STRING_OR_BOX_PATTERN = re.compile(r'"(?:[^"\\]++|\\.)*+"|(?P<box>\[\s*+[-\d][^\[\]]*+\])')


def _format_rows(rows: AnswerRows, categories: Sequence[str]) -> str:
    boxes_by_label = defaultdict(list)
    for box, label in rows:
        boxes_by_label[label].append(box)
    return json.dumps(boxes_by_label or [], ensure_ascii=False, separators=(",", ":"))


def _decode_answer(text: str) -> DecodedAnswer | None:
    try:
        boxes_by_label = _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    labels = [label.strip() for label, boxes in boxes_by_label.items() for _ in boxes]
    if len(labels) > MAX_BOXES or not all(labels):
        return None
    spans: list[Span] = [match.span() for match in _STRING_OR_BOX_PATTERN.finditer(text) if match["box"]]
    if len(spans) != len(labels):  # A repeated label would hide all but its last group.
        return None
    coordinates = np.array([box for boxes in boxes_by_label.values() for box in boxes]).reshape(-1, 4)
    return DecodedAnswer(coordinates, labels, spans.copy, lambda: [(span,) for span in spans])


COMPACT = Dialect(
    "compact",
    request="Detect {names}. ",
    query_request='Detect "{query}". ',
    answer_format="Reply {{{label}:[[x1,y1,x2,y2]]}} on 0-1000, or [].",
    format_rows=_format_rows,
    decode=_decode_answer,
)
# One digit for each coordinate. A small model learns large objects sooner without the digits that it cannot predict.
COMPACT_COARSE = replace(
    COMPACT, name="compact-coarse", answer_format="Reply {{{label}:[[x1,y1,x2,y2]]}} on 0-9, or [].", extent=9
)
