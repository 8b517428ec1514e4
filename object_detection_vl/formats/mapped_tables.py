"""CSV, JSON and JSON Lines tables of any layout, read through the user's `columns` setting."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from posixpath import dirname, join, normpath
from typing import Any

from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import DatasetIndex, ReadOptions, format_query_id, parse_label
from object_detection_vl.formats.columns import (
    build_unrecognized_error,
    match_columns,
    parse_columns_setting,
    select_cells,
)
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.label_columns import (
    FLAT_LABEL_COLUMN,
    Table,
    TableRow,
    append_page,
    build_index,
    get_query,
    list_flat_items,
    select_label_column,
)
from object_detection_vl.formats.predictions import remove_prediction_tables
from object_detection_vl.formats.text_files import LocatedRow, read_csv, read_json_rows, read_parquet_rows

_CSV_SUFFIXES = (".csv", ".tsv")
_SUFFIXES = (*_CSV_SUFFIXES, ".jsonl", ".json", "metadata.parquet")
_HEADER_PATTERN = re.compile(r"\w.*[,;\t|]")


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the tables in `directory` that have the columns in `options.columns`."""
    setting = parse_columns_setting(options.columns or {})
    issues: list[Issue] = []
    tables = {}
    first_error = None
    for file in directory.list_annotation_files(*_SUFFIXES):
        file_issues: list[Issue] = []
        if rows := list(_read_rows(directory, file, file_issues)):
            try:
                tables[file] = rows, _match_file_columns(directory, file, rows, setting)
                issues += file_issues
            except DatasetError as error:
                first_error = first_error or error
                issues.append(Issue(IssueCode.SKIPPED_DATA, f"{error} The file is skipped."))
    if not tables:
        if first_error:
            raise first_error
        return None
    files = remove_prediction_tables(directory, {file: rows for file, (rows, _) in tables.items()}, issues)
    first_columns = tables[files[0]][1]
    label_column = select_label_column(first_columns, setting, str(directory.root), first_columns.values())
    samples: dict[str, TableRow] = {}
    for file in files:
        rows, columns = tables[file]
        for location, cells in rows:
            try:
                row = _build_row(directory, file, location, select_cells(cells, columns))
                _add_row(samples, row, label_column)
            except InputError as error:
                issues.append(Issue(IssueCode.INVALID_FILE, f"{location}: {error}"))
    sample_rows = list(samples.values())
    table = Table(
        name=str(directory.root),
        ids=list(samples),
        splits=[row.split for row in sample_rows],
        get_row=sample_rows.__getitem__,
        label_column="objects" if label_column == FLAT_LABEL_COLUMN else label_column,
        has_queries=any(get_query(row.cells) for row in sample_rows),
        has_named_corners="xmin" in first_columns and "bbox" not in first_columns,
    )
    return build_index(table, options.box_format, issues)


def check_no_unrecognized_table(directory: DatasetDirectory) -> None:
    """Raise the error that suggests the `columns` setting if `directory` has a table."""
    for file in directory.list_annotation_files(*_SUFFIXES):
        row = None
        with suppress(InputError, OSError):
            row = next(iter(_read_rows(directory, file, [])), None)
        if row and len(row.cells) > 1:
            raise build_unrecognized_error(directory.get_display_path(file), row.cells)


def _read_rows(directory: DatasetDirectory, file: str, issues: list[Issue]) -> Iterable[LocatedRow]:
    name = directory.get_display_path(file)
    if file.lower().endswith(".parquet"):
        return read_parquet_rows(directory.resolve_path(file), name)
    if file.lower().endswith(_CSV_SUFFIXES):
        table = read_csv(directory.read_text(file), name, _HEADER_PATTERN)
        return table.rows if table else []
    head = directory.read_head(file)
    is_table = file.lower().endswith(".jsonl") or re.match(r"\[\s*+\{|\{.*\}\s*\n\s*+\{", head)
    return read_json_rows(directory.read_text(file), name, issues) if is_table else []


def _match_file_columns(
    directory: DatasetDirectory, file: str, rows: list[LocatedRow], setting: Mapping[str, str]
) -> dict[str, str]:
    name = directory.get_display_path(file)
    available = dict.fromkeys(column for row in rows for column in row.cells)
    if file.lower().endswith(_CSV_SUFFIXES):  # `read_csv` converts the header to lowercase.
        setting = {column: source.lower() for column, source in setting.items()}
    columns = match_columns(available, setting, name)
    select_label_column(columns, setting, name, available)
    return columns


def _build_row(directory: DatasetDirectory, file: str, location: str, cells: dict[str, Any]) -> TableRow:
    parent = dirname(file)
    split = parse_split_value(cells.get("split")) or directory.infer_file_split(file)
    bases = (join(parent, split), join(parent, "images", split), parent, join(parent, "images"))
    file_name = parse_label(cells["image"], "image").replace("\\", "/")
    reference = append_page(directory, file_name, cells.get("page"), location, bases)
    path = normpath(join(parent if directory.infer_split(parent) else join(parent, split), reference))
    split = split or directory.infer_split(dirname(path))
    find_image = partial(directory.find_image, reference, location, bases, split)
    return TableRow(location, format_query_id(path, get_query(cells)), split, find_image, cells)


def _add_row(samples: dict[str, TableRow], row: TableRow, label_column: str) -> None:
    """Add `row` to its sample. A table with a `bbox` column may have a row for each box."""
    first = samples.setdefault(row.id, row)
    if label_column != FLAT_LABEL_COLUMN:
        if first is not row:
            raise InputError(f"{row.id} is listed more than once. Keep one row.")
        return
    if first is row:
        row.cells["objects"] = []
    elif any(first.cells.get(side) != row.cells.get(side) for side in ("width", "height")):
        raise InputError("width and height must be the image's size in all of its rows.")
    objects = first.cells["objects"]
    # Several annotators may give one object the same referring expression.
    objects += [item for item in list_flat_items(row.cells) if not (get_query(row.cells) and item in objects)]
