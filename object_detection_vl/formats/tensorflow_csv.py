"""The CSV layout of the TensorFlow Object Detection API: one row for each box, with its corners in pixels."""

import csv
import re
from functools import partial
from posixpath import dirname, join, normpath
from typing import Any

from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import (
    CLASS_CODE_PATTERN,
    DEFAULT_LABEL,
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    format_query_id,
    parse_label,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import MAX_OVERHANG, resolve_box_format
from object_detection_vl.formats.columns import (
    CORNER_COLUMNS,
    build_unrecognized_error,
    find_score_column,
    match_columns,
)
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.label_columns import append_page, get_query
from object_detection_vl.formats.predictions import remove_prediction_tables
from object_detection_vl.formats.text_files import CsvTable, read_csv
from object_detection_vl.formats.values import GroupingMark, is_missing, parse_flag, parse_image_size, parse_number

_HEADER_PATTERN = re.compile(r"\bx[-_ ]?min\b", re.IGNORECASE)
_CLASS_FILE_PATTERN = re.compile(r"class[^/]*\Z", re.IGNORECASE)


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the CSV files in `directory` that have corner columns. A row without a box is an image without objects."""
    candidates = directory.list_annotation_files(".csv", ".tsv")
    files = [file for file in candidates if _HEADER_PATTERN.search(directory.read_head(file))]
    if not files:
        return None
    records: list[ImageRecord] = []
    issues: list[Issue] = []
    tables = {}
    for file in files:
        if table := read_csv(directory.read_text(file), directory.get_display_path(file), _HEADER_PATTERN):
            # Only the rows of a table with scores are held in memory, to be read twice.
            tables[file] = table._replace(rows=list(table.rows)) if find_score_column(table.columns) else table
    scored_rows = {file: table.rows if isinstance(table.rows, list) else [] for file, table in tables.items()}
    class_names = _read_class_descriptions(directory)
    for file in remove_prediction_tables(directory, scored_rows, issues):
        records += _read_records(directory, file, tables[file], class_names, issues)
    box_format = resolve_box_format(options.box_format, "xyxy", len(records), records.__getitem__, str(directory.root))
    records = list(map(box_format.apply_to_record, records))
    return DatasetIndex.from_records(records, issues, box_format=box_format.name, annotation_suffix=".csv")


def _read_records(
    directory: DatasetDirectory, file: str, table: CsvTable, class_names: dict[str, str], issues: list[Issue]
) -> list[ImageRecord]:
    columns = _match_columns(table, directory.get_display_path(file))
    parent = dirname(file)
    file_split = directory.infer_file_split(file)
    bases = (join(parent, file_split), join(parent, "images", file_split), parent, join(parent, "images"))
    grouping: GroupingMark = "comma" if table.delimiter == "," else "unknown"
    # The rows of an image share these cells, so they are parsed once.
    image_columns = [name for name in columns if name not in (*CORNER_COLUMNS, "label", "ignore", "bbox")]
    records_by_cells: dict[tuple[str, ...], ImageRecord] = {}
    records: dict[str, ImageRecord] = {}
    annotations: dict[str, list[Annotation | Issue]] = {}

    def add_record(location: str, cells: dict[str, str]) -> ImageRecord:
        file_name = parse_label(cells["image"], "filename").replace("\\", "/")
        reference = append_page(directory, file_name, cells.get("page"), location, bases)
        split = parse_split_value(cells.get("split")) or file_split
        path = normpath(join(parent if directory.infer_split(parent) else join(parent, split), reference))
        split = split or directory.infer_split(dirname(path))
        query = get_query(cells)
        record_id = format_query_id(path, query)
        size = parse_image_size(cells.get("width"), cells.get("height"))
        find_image = partial(directory.find_image, reference, location, bases, split)
        record = ImageRecord(record_id, split, find_image, annotations.setdefault(record_id, []), size, query=query)
        if records.setdefault(record_id, record).labeled_size != size:
            raise InputError(f"width and height must be the image's size in all of its rows, got {size}.")
        return record

    for location, row in table.rows:
        cells = {name: row.get(column, "") for name, column in columns.items()}
        key = tuple(cells[name] for name in image_columns)
        try:
            if key not in records_by_cells:
                records_by_cells[key] = add_record(location, cells)
        except InputError as error:
            issues.append(Issue(IssueCode.INVALID_FILE, f"{location}: {error}"))
            continue
        record = records_by_cells[key]
        if cells.get("label") in class_names:
            cells["label"] = class_names[cells["label"]]
        if not all(is_missing(cells[name]) for name in CORNER_COLUMNS):
            annotations[record.id].append(try_parse_annotation(location, _parse_box, cells, record, grouping))
    return list(records.values())


def _match_columns(table: CsvTable, name: str) -> dict[str, str]:
    """Return the file's spelling of each column that it has."""
    columns = match_columns(table.columns, {}, name)
    required = ["image", *CORNER_COLUMNS, *([] if columns.keys() & {"query", "prompt"} else ["label"])]
    if not columns.keys() >= set(required):
        raise build_unrecognized_error(name, table.columns)
    return columns


def _read_class_descriptions(directory: DatasetDirectory) -> dict[str, str]:
    """Return the name of each code in Open Images' `class-descriptions.csv`, which may have no header."""
    files = [file for file in directory.files if file.lower().endswith(".csv") and _CLASS_FILE_PATTERN.search(file)]
    rows = (row for file in files for row in csv.reader(directory.read_text(file).splitlines()))
    return {row[0]: row[1] for row in rows if len(row) == 2 and CLASS_CODE_PATTERN.fullmatch(row[0])}


def _parse_box(location: str, cells: dict[str, Any], record: ImageRecord, grouping: GroupingMark) -> Annotation:
    limit = max(record.labeled_size) * (1 + MAX_OVERHANG) if record.labeled_size else None
    corners = [parse_number(cells[name], name, grouping, limit) for name in CORNER_COLUMNS]
    label = parse_label(cells.get("label") or (DEFAULT_LABEL if record.query else None), "class")
    return Annotation(location, label, corners, "ignore" in cells and parse_flag(cells["ignore"]))
