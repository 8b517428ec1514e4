"""Read the boxes that answer a request in a conversation."""

import re
from typing import NamedTuple

from object_detection_vl.core.box_ops import COORDINATE_MAX, parse_coordinates
from object_detection_vl.dialects import ParseIssue, ParseResult, parse
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import DEFAULT_LABEL, Annotation, parse_label
from object_detection_vl.formats.box_formats import THOUSANDTHS
from object_detection_vl.formats.issues import Issue
from object_detection_vl.formats.requests import extract_query, is_negative_answer
from object_detection_vl.registries import DIALECTS

_COORDINATE_TOKENS_PATTERN = re.compile(r"(<\|box_start\|>)?(?:<\d++>){4}")
_Y_FIRST_PATTERN = re.compile(r'"box_2d"|<loc\d{4}>')
_UNCLIPPED_SIZE = (1_024_000, 1_024_000)
"""Parsing an answer as pixels of an image of this size recovers its numbers as written."""
_DATA_LOSS_ISSUES = {
    ParseIssue.TRUNCATED,
    ParseIssue.TOO_MANY_BOXES,
    ParseIssue.INVALID_COORDINATES,
    ParseIssue.REVERSED_CORNERS,
}


class Turn(NamedTuple):
    """A query with its boxes. `box_format` is `None` if the row does not state it."""

    query: str | None
    annotations: list[Annotation | Issue]
    box_format: str | None
    query_type: str = ""


def build_annotation(location: str, label: object, box: object, is_ignored: object = None) -> Annotation:
    """Return the annotation of a label and four numbers, or raise `InputError`."""
    return Annotation(location, parse_label(label, "label"), parse_coordinates(box, "bbox"), bool(is_ignored))


def parse_written_boxes(answer: str) -> tuple[ParseResult, list[list[float]]]:
    """Return the result of parsing `answer`, and its coordinates as written."""
    result = parse(answer, (), "pixels", _UNCLIPPED_SIZE)
    return result, (result.boxes.xyxy * (_UNCLIPPED_SIZE[0] / COORDINATE_MAX)).round(6).tolist()


def parse_turn(location: str, request: str, answer: str) -> Turn | None:
    """Read the boxes that the text of `answer` spells out. Return `None` if it does not answer a request for boxes."""
    if _Y_FIRST_PATTERN.search(answer):
        raise InputError("the answer has box_2d or <loc> boxes, whose axis order varies. Write bbox_2d, with x first.")
    result, values = parse_written_boxes(answer)
    if not (values or result.has_empty_list or (is_negative_answer(request, answer) and _is_prose(result))):
        return None
    if problems := [issue.value for issue in result.issues if issue in _DATA_LOSS_ISSUES]:
        raise InputError(f"the answer cannot be used as ground truth: {', '.join(problems)}.")
    # Only a token for each coordinate implies a range. Tags such as <box> are also put around pixels.
    tokens = _COORDINATE_TOKENS_PATTERN.search(answer)
    if tokens and tokens[1]:
        scale = COORDINATE_MAX / DIALECTS["rex-omni"].get_extent(None)[0]
        values = [[value * scale for value in box] for box in values]
    annotations: list[Annotation | Issue] = [
        Annotation(f"{location}, box {number}", label.strip() or DEFAULT_LABEL, box)
        for number, (label, box) in enumerate(zip(result.boxes.labels, values), 1)
    ]
    return Turn(extract_query(request), annotations, THOUSANDTHS if tokens else None)


def _is_prose(result: ParseResult) -> bool:
    return result.issues == (ParseIssue.NO_ANSWER,)
