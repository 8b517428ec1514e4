"""Grounding conversations in the ShareGPT and ms-swift layouts. Each request and answer becomes one record."""

import re
from functools import partial
from itertools import pairwise
from posixpath import basename, dirname, join, normpath
from typing import Any

from object_detection_vl.core.target import Target
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.base import (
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
from object_detection_vl.formats.grounding_turns import Turn, build_annotation, parse_turn
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.swift_placeholders import fill_placeholders, has_placeholders
from object_detection_vl.formats.text_files import read_json_rows
from object_detection_vl.utils.files import decode_json

LLAMA_FACTORY_INDEX_FILE = "dataset_info.json"
_CONVERSATION_PATTERN = re.compile(r'"(?:messages|conversations|response)"\s*:')
_IMAGE_PATTERN = re.compile(r'"images?"\s*:|<img>')


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the conversations in `directory`. What a request refers to becomes the query of its record."""
    files = [file for file in directory.list_annotation_files(".jsonl", ".json") if _is_conversation(directory, file)]
    if not files:
        return None
    issues: list[Issue] = []
    records: list[ImageRecord] = []
    stated_formats = []
    skipped = []
    for file in files:
        for location, row in read_json_rows(directory.read_text(file), directory.get_display_path(file), issues):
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
        options.box_format, THOUSANDTHS, len(unstated), unstated.__getitem__, str(directory.root), may_be_resized=True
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
    if basename(file) == LLAMA_FACTORY_INDEX_FILE:  # It names the columns of conversations, and holds none.
        return False
    head = directory.read_head(file)
    return bool(_CONVERSATION_PATTERN.search(head) and (_IMAGE_PATTERN.search(head) or "<image>" in head))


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


def _build_record(directory: DatasetDirectory, file: str, location: str, reference: str, turn: Turn) -> ImageRecord:
    parent = dirname(file)
    path = normpath(join(parent, reference))
    split = directory.infer_file_split(file) or directory.infer_split(dirname(path))
    find_image = partial(directory.find_image, reference, location, (parent, join(parent, "images"), ""), split)
    record_id = format_query_id(path, turn.query)
    return ImageRecord(record_id, split, find_image, turn.annotations, query=turn.query, query_type=turn.query_type)


def _parse_turns(location: str, row: dict[str, Any], messages: list[Message]) -> list[Turn | None]:
    """Return each request with its answer, or `None` for a turn that is not a detection."""
    if isinstance(row.get("solution"), str) and '"truth"' in row["solution"]:  # Written by this package.
        target = Target.from_dict(decode_json(row["solution"], "solution", dict[str, Any]))
        boxes: list[Annotation | Issue] = [
            try_parse_annotation(location, build_annotation, box.get("label"), box.get("bbox_2d"), box.get("ignore"))
            for box in target.boxes.to_records(with_ignored=True)
        ]
        return [Turn(target.query, boxes, THOUSANDTHS, target.query_type)]
    if has_placeholders(messages):
        return list(fill_placeholders(location, row.get("objects"), messages))
    return [
        parse_turn(location, request.text, answer.text)
        for request, answer in pairwise(messages)
        if (request.role, answer.role) == ("user", "assistant")
    ]
