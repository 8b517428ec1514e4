"""Grounding conversations in the ShareGPT and ms-swift layouts. Each request and answer becomes one record."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from posixpath import dirname, join, normpath
from typing import Any, NamedTuple

from object_detection_vl.core.box_ops import COORDINATE_MAX, parse_coordinates
from object_detection_vl.dialects import ParseIssue, parse
from object_detection_vl.errors import InputError, format_names, get_choice
from object_detection_vl.formats.base import (
    DEFAULT_LABEL,
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    format_query_id,
    parse_label,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import BOX_FORMATS, THOUSANDTHS, resolve_box_format
from object_detection_vl.formats.conversations import Message, parse_messages
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.text_files import LocatedRow, read_json_lines
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.utils.files import decode_json

_CONVERSATION_PATTERN = re.compile(r'"(?:messages|conversations|response)"\s*:')
_IMAGE_PATTERN = re.compile(r'"images?"\s*:|<img>')
_PLACEHOLDER_PATTERN = re.compile(r"(<ref-object>|<bbox>)")
_BOX_TOKEN_PATTERN = re.compile(r"<box>|<\|box_start\|>|<\|begin_of_box\|>")
_Y_FIRST_PATTERN = re.compile(r'"box_2d"|<loc\d{4}>')
_SWIFT_BOX_FORMATS = {"real": "xyxy", "norm1": "xyxy_normalized", "norm1000": THOUSANDTHS}
_UNCLIPPED_SIZE = (1_024_000, 1_024_000)
"""Parsing an answer as pixels of an image of this size recovers its numbers as written."""
_DATA_LOSS_ISSUES = {
    ParseIssue.TRUNCATED,
    ParseIssue.TOO_MANY_BOXES,
    ParseIssue.INVALID_COORDINATES,
    ParseIssue.REVERSED_CORNERS,
}


class _Turn(NamedTuple):
    """A request with its boxes. `box_format` is `None` if the row does not state it."""

    query: str | None
    annotations: list[Annotation | Issue]
    box_format: str | None
    query_type: str = ""


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the conversations in `directory`. A request becomes the query of its record."""
    files = [file for file in directory.list_annotation_files(".jsonl", ".json") if _is_conversation(directory, file)]
    if not files:
        return None
    issues: list[Issue] = []
    records: list[ImageRecord] = []
    stated_formats = []
    skipped = []
    for file in files:
        for location, row in _read_rows(directory, file, issues):
            try:
                messages = _read_messages(row)
                reference = _get_image_reference(row, messages)
                turns = _parse_turns(location, row, messages) if reference else [None]
            except InputError as error:
                issues.append(Issue(IssueCode.INVALID_ANNOTATION, f"{location}: {error}"))
                continue
            if None in turns or not turns:
                skipped.append(location)
            for turn in filter(None, turns):
                records.append(_build_record(directory, file, location, reference, turn))
                stated_formats.append(turn.box_format)
    if skipped:
        message = (
            f"Turns that are not a request about an image answered with boxes are skipped: {format_names(skipped, 3)}."
        )
        issues.append(Issue(IssueCode.SKIPPED_DATA, message))
    unstated = [record for record, name in zip(records, stated_formats) if name is None]
    inferred = resolve_box_format(
        options.box_format, THOUSANDTHS, len(unstated), unstated.__getitem__, str(directory.root)
    )
    formats = [inferred if options.box_format or not name else BOX_FORMATS[name] for name in stated_formats]
    records = [box_format.apply_to_record(record) for box_format, record in zip(formats, records)]
    return DatasetIndex.from_records(
        records,
        issues,
        box_format=(formats[0] if formats else inferred).name,
        annotation_suffix="." + files[0].rpartition(".")[2].lower(),
    )


def _is_conversation(directory: DatasetDirectory, file: str) -> bool:
    head = directory.read_head(file)
    return bool(_CONVERSATION_PATTERN.search(head) and (_IMAGE_PATTERN.search(head) or "<image>" in head))


def _read_rows(directory: DatasetDirectory, file: str, issues: list[Issue]) -> Iterable[LocatedRow]:
    name = directory.get_display_path(file)
    text = directory.read_text(file)
    if not text.lstrip().startswith("["):
        return read_json_lines(text, name, issues)
    rows = decode_json(text, name, list[dict[str, Any]])
    return (LocatedRow(f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _read_messages(row: dict[str, Any]) -> list[Message]:
    messages = row.get("messages", row.get("conversations"))
    if messages is None and "response" in row:
        messages = [{"role": "user", "content": row.get("query")}, {"role": "assistant", "content": row["response"]}]
    return parse_messages(messages)


def _get_image_reference(row: dict[str, Any], messages: list[Message]) -> str:
    images = row.get("images") or row.get("image") or [image for message in messages for image in message.images]
    images = images if isinstance(images, list) else [images]
    if len(images) > 1:
        raise InputError(f"a conversation must have one image, got {len(images)}.")
    if not images:
        return ""
    image = images[0].get("path") if isinstance(images[0], dict) else images[0]
    return parse_label(image, "the image's path").replace("\\", "/")


def _build_record(directory: DatasetDirectory, file: str, location: str, reference: str, turn: _Turn) -> ImageRecord:
    parent = dirname(file)
    path = normpath(join(parent, reference))
    split = directory.infer_file_split(file) or directory.infer_split(dirname(path))
    find_image = partial(directory.find_image, reference, location, (parent, join(parent, "images"), ""), split)
    record_id = format_query_id(path, turn.query)
    return ImageRecord(record_id, split, find_image, turn.annotations, query=turn.query, query_type=turn.query_type)


def _parse_turns(location: str, row: dict[str, Any], messages: list[Message]) -> list[_Turn | None]:
    """Return each request with its answer, or `None` for a turn that is not a detection."""
    if isinstance(row.get("solution"), str) and '"truth"' in row["solution"]:  # Written by this package.
        key = decode_json(row["solution"], "solution", AnswerKey)
        boxes: list[Annotation | Issue] = [
            try_parse_annotation(location, _build_annotation, box.get("label"), box.get("bbox_2d"), box.get("ignore"))
            for box in key.ground_truth
        ]
        return [_Turn(key.query, boxes, THOUSANDTHS, key.query_type)]
    if any(_PLACEHOLDER_PATTERN.search(message.text) for message in messages):
        return list(_fill_placeholders(location, row.get("objects"), messages))
    return [
        _parse_answer(location, request.text, answer.text)
        for request, answer in pairwise(messages)
        if (request.role, answer.role) == ("user", "assistant")
    ]


def _fill_placeholders(location: str, objects: Any, messages: list[Message]) -> Iterator[_Turn | None]:
    """Replace ms-swift's `<ref-object>` and `<bbox>` in order. A box has the label of the last reference before it."""
    references, boxes, box_format = _read_objects(objects)
    counts = {name: sum(message.text.count(name) for message in messages) for name in ("<ref-object>", "<bbox>")}
    if counts["<bbox>"] != len(boxes) or counts["<ref-object>"] > len(references):
        raise InputError(f"the placeholders {counts} do not match {len(references)} refs and {len(boxes)} boxes.")
    # Without placeholders for them, references that are as many as the boxes are their labels.
    box_labels = references if not counts["<ref-object>"] and len(references) == len(boxes) else None
    remaining_references = iter(references)
    remaining_boxes = iter(enumerate(boxes))
    label = DEFAULT_LABEL
    request = None
    for message in messages:
        text = ""
        annotations = []
        if message.role == "user":
            label = DEFAULT_LABEL
        for part in _PLACEHOLDER_PATTERN.split(message.text):
            if part == "<ref-object>":
                label = next(remaining_references)
                text += label
            elif part == "<bbox>":
                index, box = next(remaining_boxes)
                box_label = box_labels[index] if box_labels else label
                annotations.append(
                    try_parse_annotation(f"{location}, box {index + 1}", _build_annotation, box_label, box)
                )
            else:
                text += part
        if message.role == "user":
            request = None if annotations else text  # A request that contains a box asks for a description.
        elif message.role == "assistant":
            is_detection = request is not None and (annotations or not boxes)
            yield _Turn(request or None, annotations, box_format) if is_detection else None


def _read_objects(objects: Any) -> tuple[list[str], list[Any], str]:
    """Return the references, the boxes and the box format of ms-swift's `objects`, in its version 3 or 2 layout."""
    if isinstance(objects, str):
        objects = decode_json(objects, "objects")
    if isinstance(objects, list) and all(isinstance(item, dict) for item in objects):
        box_type = objects[0].get("bbox_type") if objects else None
        boxes = [item.get("bbox") for item in objects]
        objects = {"ref": [item.get("caption") for item in objects], "bbox": boxes, "bbox_type": box_type}
    if not isinstance(objects, dict) or not all(isinstance(objects.get(key) or [], list) for key in ("ref", "bbox")):
        raise InputError(f"objects must have the lists ref and bbox, got {objects!r:.100}.")
    box_format = get_choice("bbox_type", str(objects.get("bbox_type") or "real").replace("_", ""), _SWIFT_BOX_FORMATS)
    return [parse_label(name, "ref") for name in objects.get("ref") or []], objects.get("bbox") or [], box_format


def _build_annotation(location: str, label: object, box: object, is_ignored: object = None) -> Annotation:
    return Annotation(location, parse_label(label, "label"), parse_coordinates(box, "bbox"), bool(is_ignored))


def _parse_answer(location: str, request: str, answer: str) -> _Turn | None:
    """Read the boxes that the text of `answer` spells out."""
    if _Y_FIRST_PATTERN.search(answer):
        raise InputError("the answer has box_2d or <loc> boxes, whose axis order varies. Write bbox_2d, with x first.")
    result = parse(answer, (), "pixels", _UNCLIPPED_SIZE)
    if not result.boxes and not result.has_empty_list:
        return None
    if problems := [issue.value for issue in result.issues if issue in _DATA_LOSS_ISSUES]:
        raise InputError(f"the answer cannot be used as ground truth: {', '.join(problems)}.")
    values = (result.boxes.xyxy * (_UNCLIPPED_SIZE[0] / COORDINATE_MAX)).round(6).tolist()
    annotations: list[Annotation | Issue] = [
        Annotation(f"{location}, box {number}", label.strip() or DEFAULT_LABEL, box)
        for number, (label, box) in enumerate(zip(result.boxes.labels, values), 1)
    ]
    return _Turn(request or None, annotations, THOUSANDTHS if _BOX_TOKEN_PATTERN.search(answer) else None)
