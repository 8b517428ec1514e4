"""Parse a reply: an exact decoder reads a clean answer, and the scanner recovers boxes from any other."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from object_detection_vl.config import DEFAULT_DIALECT
from object_detection_vl.core.box_ops import COORDINATE_MAX, FloatArray, ImageSize
from object_detection_vl.core.boxes import COORDINATE_TOLERANCE, Boxes
from object_detection_vl.dialects.base import SWAP_AXES, Dialect
from object_detection_vl.dialects.issues import ParseIssue
from object_detection_vl.dialects.reasoning import (
    AnswerSection,
    extract_answer,
    is_undelimited_reasoning,
    isolate_final_answer,
)
from object_detection_vl.dialects.scan_result import ScanResult, Span
from object_detection_vl.dialects.scanner import BoxLimitError
from object_detection_vl.dialects.tokens import find_number_spans
from object_detection_vl.registries import DIALECTS

MAX_SCANNED_LENGTH = 1_000_000
"""An unclean answer is read up to this many characters, which is 500 for each of `MAX_BOXES` boxes."""
_FENCE = "```"
_FENCE_OPENING_PATTERN = re.compile(r"```(?:json)?", re.IGNORECASE)
_BRACKET_PAIRS = (("[", "]"), ("{", "}"), ("(", ")"), ("［", "］"), ("<", ">"))


@dataclass(slots=True)
class ParseResult:
    """The boxes of a reply, and how the reply deviates from the requested format.

    Attributes:
        boxes: The predictions, on 0-1000 and in the order written.
        issues: Why the reply is not clean.
        truncated: Whether the reply ends before it is complete.
        has_empty_list: Whether the reply answers "none" with an explicit empty list.
        find_spans: Returns the start and end of each box, in characters of the original reply.
        find_coordinate_spans: Returns for each box the spans of its x1, y1, x2 and y2 in the original reply, or `[]` if
            they cannot be located. The span of a coordinate token covers its digits.
    """

    boxes: Boxes
    issues: tuple[ParseIssue, ...] = ()
    truncated: bool = False
    has_empty_list: bool = False
    find_spans: Callable[[], list[Span]] = field(default=list, repr=False, compare=False)
    find_coordinate_spans: Callable[[], list[list[Span]]] = field(default=list, repr=False, compare=False)

    @property
    def clean(self) -> bool:
        """Whether the reply is exactly the requested format."""
        return not self.issues

    @property
    def has_answer(self) -> bool:
        """Whether the reply gives boxes or explicitly gives none."""
        return not self.issues or self.has_empty_list or bool(self.boxes)

    @property
    def problems(self) -> tuple[str, ...]:
        """The message of each issue."""
        return tuple(issue.value for issue in self.issues)


def parse(
    reply: str | None,
    categories: Sequence[str] = (),
    dialect: str = DEFAULT_DIALECT,
    image_size: ImageSize | None = None,
    *,
    truncated: bool = False,
) -> ParseResult:
    """Extract the boxes from a model's reply. No reply raises an exception.

    Args:
        reply: The model's text.
        categories: The requested categories, which supply the labels that an unclean reply omits.
        dialect: A key of `registries.DIALECTS`.
        image_size: The size of the image that was sent. Pixel dialects require it.
        truncated: Whether the server reported that the reply reached its token limit.
    """
    syntax = DIALECTS[dialect]
    syntax.get_extent(image_size)  # A missing size raises for every reply.
    section = extract_answer(reply or "", reached_token_limit=truncated)
    issues = [ParseIssue.UNCLOSED_REASONING] if section.has_unclosed_reasoning else []
    if section.lacks_delimiters:
        issues.append(ParseIssue.UNDELIMITED_REASONING)
    truncated = truncated or section.has_unclosed_reasoning
    if not section.text and (section.follows_reasoning or section.has_unclosed_reasoning):
        return ParseResult(Boxes(), (*issues, ParseIssue.NO_ANSWER), truncated)

    bare_answer = _strip_wrappers(section.text, syntax)
    if bare_answer == "[]":
        return ParseResult(Boxes(), tuple(issues), truncated, has_empty_list=True)
    decoded = syntax.decode(bare_answer) if syntax.decode else None
    if decoded is None:
        category_list = [categories] if isinstance(categories, str) else categories
        return _recover_boxes(section, bare_answer, category_list, syntax, image_size, issues, truncated=truncated)

    def find_spans() -> list[Span]:
        return _shift_spans(decoded.find_spans(), section.offset + section.text.index(bare_answer))

    def find_coordinate_spans() -> list[list[Span]]:
        offset = section.offset + section.text.index(bare_answer)
        return _locate_coordinates(bare_answer, offset, decoded.find_value_spans(), decoded.coordinates, syntax)

    boxes = _repair_boxes(syntax.normalize_coordinates(decoded.coordinates, image_size), decoded.labels, issues)
    return ParseResult(boxes, tuple(issues), truncated, not decoded.labels, find_spans, find_coordinate_spans)


def _recover_boxes(
    section: AnswerSection,
    bare_answer: str,
    categories: Sequence[str],
    dialect: Dialect,
    image_size: ImageSize | None,
    issues: list[ParseIssue],
    *,
    truncated: bool,
) -> ParseResult:
    text = section.text[:MAX_SCANNED_LENGTH]
    is_native = bool(dialect.answer_pattern and re.fullmatch(dialect.answer_pattern, bare_answer))
    is_incomplete = not is_native and (len(text) < len(section.text) or _is_truncated(text))
    try:
        scanned = _scan_final_answer(text, categories, dialect)
    except BoxLimitError:
        return ParseResult(Boxes(), (ParseIssue.TOO_MANY_BOXES,), truncated or is_incomplete)
    spans = [box.span for box in scanned.boxes]
    answer_span = (min(spans)[0], max(spans)[1]) if spans else scanned.empty_list_span
    may_be_reasoning = not (is_native or section.follows_reasoning)
    if answer_span and may_be_reasoning and is_undelimited_reasoning(text, answer_span, reached_token_limit=truncated):
        return ParseResult(Boxes(), (ParseIssue.UNCLOSED_REASONING, ParseIssue.NO_ANSWER), truncated=True)

    default_label = categories[0] if len(categories) == 1 else ""
    labels = [box.label or default_label for box in scanned.boxes]
    if is_incomplete:
        issues.append(ParseIssue.TRUNCATED)
    elif not is_native:
        issues.append(_classify_format_error(text, has_answer=bool(answer_span or scanned.has_keyed_answer)))
    if scanned.has_invalid_box:
        issues.append(ParseIssue.INVALID_COORDINATES)
    if not all(labels) or (not is_native and any(box.label is None for box in scanned.boxes)):
        issues.append(ParseIssue.MISSING_LABEL)
    coordinates = np.array([box.coordinates for box in scanned.boxes]).reshape(-1, 4)
    boxes = _repair_boxes(dialect.normalize_coordinates(coordinates, image_size), labels, issues)
    has_empty_list = bool(scanned.empty_list_span) and not (labels or is_incomplete or scanned.has_invalid_box)
    spans = _shift_spans(spans, section.offset)

    def find_coordinate_spans() -> list[list[Span]]:
        value_spans = [box.value_spans for box in scanned.boxes]
        return _locate_coordinates(text, section.offset, value_spans, coordinates, dialect)

    truncated = truncated or is_incomplete
    return ParseResult(boxes, tuple(issues), truncated, has_empty_list, spans.copy, find_coordinate_spans)


def _locate_coordinates(
    text: str, offset: int, value_spans: list[tuple[Span, ...]], coordinates: FloatArray, dialect: Dialect
) -> list[list[Span]]:
    """Return the spans of x1, y1, x2 and y2 of each box of `text`, which starts at `offset` of the reply."""
    located: list[list[Span]] = []
    for box_value_spans, written in zip(value_spans, coordinates.tolist()):
        spans = find_number_spans(text, box_value_spans)
        if len(spans) != 4:
            located.append([])
            continue
        order = list(SWAP_AXES if dialect.y_first else range(4))
        for low, high in ((0, 2), (1, 3)):
            if written[order[low]] > written[order[high]]:  # `_repair_boxes` swaps reversed corners.
                order[low], order[high] = order[high], order[low]
        located.append(_shift_spans([spans[index] for index in order], offset))
    return located


def _scan_final_answer(text: str, categories: Sequence[str], dialect: Dialect) -> ScanResult:
    """Scan the part of `text` that is marked as the final answer, or all of it if that part has no answer."""
    if final_answer := isolate_final_answer(text):
        scanned = dialect.scan_boxes(final_answer, categories)
        if scanned.boxes or scanned.empty_list_span:
            return scanned
    return dialect.scan_boxes(text, categories)


def _shift_spans(spans: list[Span], offset: int) -> list[Span]:
    return [(start + offset, end + offset) for start, end in spans]


def _strip_wrappers(answer: str, dialect: Dialect) -> str:
    for opening, closing in dialect.wrappers:
        if answer.startswith(opening) and answer.endswith(closing):
            answer = answer[len(opening) : -len(closing)].strip()
    if answer.endswith(_FENCE) and len(answer) > 2 * len(_FENCE) and (fence := _FENCE_OPENING_PATTERN.match(answer)):
        return answer[fence.end() : -len(_FENCE)].strip()
    return answer


def _is_truncated(answer: str) -> bool:
    if answer.endswith((_FENCE, "]", "］")):
        return False
    return answer.endswith(";") or any(answer.count(left) > answer.count(right) for left, right in _BRACKET_PAIRS)


def _classify_format_error(answer: str, *, has_answer: bool) -> ParseIssue:
    if not has_answer:
        return ParseIssue.NO_ANSWER if answer else ParseIssue.EMPTY_REPLY
    if answer.count(_FENCE) > 2:
        return ParseIssue.MULTIPLE_FENCES
    if not answer.startswith((_FENCE, "[", "{", "［", "<")) or not answer.endswith((_FENCE, "]", "}", "］", ">")):
        return ParseIssue.SURROUNDING_TEXT
    return ParseIssue.INVALID_SYNTAX


def _repair_boxes(xyxy: FloatArray, labels: list[str], issues: list[ParseIssue]) -> Boxes:
    """Clip `xyxy` to 0-1000 and order its corners. Append an issue to `issues` for each kind of repair."""
    if not labels:
        return Boxes()
    if xyxy.min() < 0 or xyxy.max() > COORDINATE_MAX + COORDINATE_TOLERANCE:
        issues.append(ParseIssue.OUT_OF_BOUNDS)
        xyxy = xyxy.clip(0, COORDINATE_MAX)
    top_left = xyxy[:, :2]
    bottom_right = xyxy[:, 2:]
    if np.count_nonzero(top_left >= bottom_right):
        if (top_left > bottom_right).any():
            issues.append(ParseIssue.REVERSED_CORNERS)
        if (top_left == bottom_right).any():
            issues.append(ParseIssue.ZERO_AREA)
        xyxy = np.hstack([np.minimum(top_left, bottom_right), np.maximum(top_left, bottom_right)])
    return Boxes.from_validated(xyxy, tuple(labels))
