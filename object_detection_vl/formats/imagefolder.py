"""The `imagefolder` layout of `datasets`: images beside a metadata file with one row for each sample."""

import json
import re
from collections.abc import Iterable
from functools import partial
from posixpath import basename, dirname, join, normpath
from typing import Any

from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import DatasetIndex, ReadOptions, format_query_id
from object_detection_vl.formats.columns import build_unrecognized_error
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.label_columns import (
    LABEL_COLUMNS,
    Table,
    TableRow,
    append_page,
    build_index,
    get_query,
)
from object_detection_vl.formats.text_files import LocatedRow, read_csv, read_json_lines, read_parquet_rows
from object_detection_vl.formats.writer import DatasetWriter

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = True
METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE_NAME_PATTERN = re.compile(r"\bfile_name\b", re.IGNORECASE)
_LABEL_COLUMN_PATTERN = re.compile(r"\b(?:ground_truth|objects)\b", re.IGNORECASE)
_OTHER_FORMAT_PATTERN = re.compile(r'"messages"|"conversations"|\bx_?min\b', re.IGNORECASE)


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the metadata files in `directory`."""
    candidates = directory.list_annotation_files(".jsonl", ".csv", ".parquet")
    files = [file for file in candidates if _is_metadata_file(directory, file)]
    if not files:
        return None
    issues: list[Issue] = []
    rows = []
    columns: dict[str, Any] = {}
    for file in files:
        for location, cells in _read_rows(directory, file, issues):
            columns.update(cells)
            try:
                rows.append(_build_row(directory, dirname(file), location, cells))
            except InputError as error:
                issues.append(Issue(IssueCode.INVALID_FILE, f"{location}: {error}"))
    label_column = next((name for name in LABEL_COLUMNS if name in columns), LABEL_COLUMNS[0])
    if columns and not columns.keys() >= {"file_name", label_column}:
        raise build_unrecognized_error(directory.get_display_path(files[0]), columns)
    labeled_splits = {row.split for row in rows if row.cells.get(label_column) not in (None, "")}
    unlabeled_splits = {row.split for row in rows} - labeled_splits - {""} if labeled_splits else set()
    rows = [row for row in rows if row.split not in unlabeled_splits]
    table = Table(
        name=str(directory.root),
        ids=[row.id for row in rows],
        splits=[row.split for row in rows],
        get_row=rows.__getitem__,
        label_column=label_column,
        has_queries=any(get_query(row.cells) for row in rows),
        is_own_export=directory.manifest.get("format") == "imagefolder",
    )
    index = build_index(table, options.box_format, issues)
    for split in unlabeled_splits:
        index.unlabeled_splits[split] = f"The {split} rows of {directory.root} have no {label_column}."
    return index


def _is_metadata_file(directory: DatasetDirectory, file: str) -> bool:
    has_standard_name = basename(file).lower() in METADATA_FILES
    if file.lower().endswith(".parquet") or not (has_standard_name or directory.annotation_file):
        return has_standard_name
    head = directory.read_head(file)
    has_own_columns = _FILE_NAME_PATTERN.search(head) and _LABEL_COLUMN_PATTERN.search(head)
    return bool(has_own_columns or not _OTHER_FORMAT_PATTERN.search(head))


def _read_rows(directory: DatasetDirectory, file: str, issues: list[Issue]) -> Iterable[LocatedRow]:
    name = directory.get_display_path(file)
    if file.lower().endswith(".jsonl"):
        return read_json_lines(directory.read_text(file), name, issues)
    if file.lower().endswith(".csv"):
        if table := read_csv(directory.read_text(file), name, _FILE_NAME_PATTERN):
            return table.rows
        raise DatasetError(IssueCode.INVALID_FILE, f"{name} has no file_name column. Set columns, or add one.")
    return read_parquet_rows(directory.resolve_path(file), name)


def _build_row(directory: DatasetDirectory, parent: str, location: str, cells: dict[str, Any]) -> TableRow:
    file_name = cells.get("file_name")
    if not isinstance(file_name, str) or not file_name.strip():
        raise InputError(f"file_name must be a non-empty string, got {file_name!r:.100}.")
    reference = append_page(directory, file_name.strip().replace("\\", "/"), cells.get("page"), location, [parent])
    image_id = normpath(join(parent, reference))
    directory_split = directory.infer_split(parent) or directory.infer_split(dirname(image_id))
    find_image = partial(directory.find_image, reference, location, [parent], directory_split)
    column_split = parse_split_value(cells.get("split"))
    if directory_split and column_split not in ("", directory_split):
        raise InputError(
            f"split is {cells['split']!r}, but the image is in a {directory_split} directory. "
            "Remove the split column, or rename the directory."
        )
    split = directory_split or column_split
    return TableRow(location, format_query_id(image_id, get_query(cells)), split, find_image, cells)


def write_dataset(writer: DatasetWriter) -> None:
    """Write each split's images beside its `metadata.jsonl`."""
    # `datasets` requires the same columns in every split.
    empty_query = {"query": "", "query_type": ""} if writer.has_queries else {}
    for split in writer.splits:
        with writer.open_file(join(split, "metadata.jsonl")) as stream:
            for record in writer.iterate_records(split):
                writer.move_image(record, split)
                row = {"file_name": record.name, "ground_truth": record.records} | empty_query | record.query_fields
                stream.write(json.dumps(row).encode() + b"\n")
