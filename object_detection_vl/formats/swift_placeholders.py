"""ms-swift's conversations, in which `<ref-object>` and `<bbox>` stand for the entries of `objects`, in order."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from object_detection_vl.errors import InputError, get_choice
from object_detection_vl.formats.base import DEFAULT_LABEL, parse_label, try_parse_annotation
from object_detection_vl.formats.box_formats import THOUSANDTHS
from object_detection_vl.formats.conversations import Message
from object_detection_vl.formats.grounding_turns import Turn, build_annotation, parse_turn, parse_written_boxes
from object_detection_vl.formats.requests import extract_query
from object_detection_vl.utils.files import decode_json

_REFERENCE = "<ref-object>"
_BOX = "<bbox>"
_PLACEHOLDER_PATTERN = re.compile(f"({_REFERENCE}|{_BOX})")
_STRUCTURE_PATTERN = re.compile(r"\{|<ref>|<\|object_ref_start\|>")
_BOX_FORMATS = {"real": "xyxy", "norm1": "xyxy_normalized", "norm1000": THOUSANDTHS}


class _Objects(NamedTuple):
    """The value of each `<ref-object>`, and the boxes of each `<bbox>`. `are_paired` if each reference has its own."""

    references: list[str]
    box_groups: list[list[Any]]
    box_format: str
    are_paired: bool


class _Part(NamedTuple):
    """Literal text, the value of a `<ref-object>`, or a `<bbox>` with its index."""

    text: str
    is_reference: bool = False
    box_index: int | None = None


def has_placeholders(messages: Sequence[Message]) -> bool:
    """Return whether any message has a placeholder."""
    return any(_PLACEHOLDER_PATTERN.search(message.text) for message in messages)


def fill_placeholders(location: str, objects_cell: Any, messages: Sequence[Message]) -> Iterator[Turn | None]:
    """Yield each request with its boxes, or `None` for a turn that is not a detection."""
    objects = _read_objects(objects_cell)
    counts = {name: sum(message.text.count(name) for message in messages) for name in (_REFERENCE, _BOX)}
    reference_count = len(objects.references)
    if counts[_BOX] != len(objects.box_groups) or counts[_REFERENCE] > reference_count:
        raise InputError(
            f"the placeholders {counts} do not match {reference_count} refs and {len(objects.box_groups)} boxes."
        )
    # Without placeholders for them, references that are as many as the boxes are their labels.
    are_paired = objects.are_paired or (not counts[_REFERENCE] and reference_count == counts[_BOX])
    references = iter(objects.references)
    box_indices = iter(range(counts[_BOX]))
    request: list[_Part] = []
    for message in messages:
        parts = list(_split_message(message.text, references, box_indices))
        if message.role == "user":
            request = parts
        elif message.role == "assistant":
            if not request or any(part.box_index is not None for part in request):  # It asks for a description.
                yield None
                continue
            labels = _assign_labels(request, parts)
            if not labels:
                yield parse_turn(location, _join_text(request), _join_text(parts))
                continue
            if are_paired:
                labels = {index: objects.references[index] for index in labels}
            annotations = [
                try_parse_annotation(f"{location}, box {index + 1}", build_annotation, label, box)
                for index, label in labels.items()
                for box in objects.box_groups[index]
            ]
            yield Turn(extract_query(_join_text(request)), annotations, objects.box_format)


def _split_message(text: str, references: Iterator[str], box_indices: Iterator[int]) -> Iterator[_Part]:
    for piece in _PLACEHOLDER_PATTERN.split(text):
        if piece == _REFERENCE:
            yield _Part(next(references), is_reference=True)
        else:
            yield _Part(piece, box_index=next(box_indices) if piece == _BOX else None)


def _join_text(parts: Sequence[_Part]) -> str:
    return "".join(part.text for part in parts)


def _assign_labels(request: Sequence[_Part], answer: Sequence[_Part]) -> dict[int, str]:
    """Return the label of each box index: the one in its JSON object or tag, or else the adjacent reference."""
    placeholders = [part for part in answer if part.is_reference or part.box_index is not None]
    if placeholders and placeholders[-1].is_reference and not placeholders[0].is_reference:
        ordered = placeholders[::-1]  # Each reference follows its boxes.
    else:
        ordered = [*request, *placeholders]
    labels = {}
    label = DEFAULT_LABEL
    for part in ordered:
        if part.is_reference:
            label = part.text
        elif part.box_index is not None:
            labels[part.box_index] = label
    return dict(sorted((labels | _read_structured_labels(answer)).items()))


def _read_structured_labels(answer: Sequence[_Part]) -> dict[int, str]:
    """Parse the answer with each box's index as its first coordinate, and return the labels that this finds."""
    if not any(_STRUCTURE_PATTERN.search(part.text) for part in answer if not part.is_reference):
        return {}
    texts = []
    for part in answer:
        if part.box_index is not None:
            texts.append(f"[{part.box_index}, 0, {part.box_index + 1}, 1]")
        else:
            texts.append(json.dumps(part.text, ensure_ascii=False)[1:-1] if part.is_reference else part.text)
    result, values = parse_written_boxes("".join(texts))
    box_indices = {part.box_index for part in answer}
    return {int(box[0]): label for box, label in zip(values, result.boxes.labels) if label and box[0] in box_indices}


def _read_objects(objects: Any) -> _Objects:
    """Parse ms-swift's `objects`, in its version 3 or version 2 layout."""
    if isinstance(objects, str):
        objects = decode_json(objects, "objects")
    if isinstance(objects, list) and all(isinstance(item, dict) for item in objects):
        box_formats = {_get_box_format(item) for item in objects} or {_get_box_format({})}
        if len(box_formats) > 1:
            raise InputError("objects has several values of bbox_type. Convert its boxes to one.")
        captions = [parse_label(item.get("caption"), "caption") for item in objects]
        box_groups = [_list_boxes(item.get("bbox")) for item in objects]
        return _Objects(captions, box_groups, box_formats.pop(), are_paired=True)
    if not isinstance(objects, dict) or not all(isinstance(objects.get(key) or [], list) for key in ("ref", "bbox")):
        raise InputError(f"objects must have the lists ref and bbox, got {objects!r:.100}.")
    references = [parse_label(name, "ref") for name in objects.get("ref") or []]
    box_groups = list(map(_list_boxes, objects.get("bbox") or []))
    return _Objects(references, box_groups, _get_box_format(objects), are_paired=False)


def _list_boxes(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value and isinstance(value[0], list) else [value]


def _get_box_format(item: dict[str, Any]) -> str:
    return get_choice("bbox_type", str(item.get("bbox_type") or "real").replace("_", ""), _BOX_FORMATS)
