"""The CSV layout of the TensorFlow Object Detection API: one row for each box, with its corners in pixels."""

import re
from functools import partial
from posixpath import dirname, join, normpath
from typing import Any

from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import InputError, format_names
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
from object_detection_vl.formats.box_formats import MAX_OVERHANG, resolve_box_format
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.label_columns import append_page, get_query
from object_detection_vl.formats.text_files import CsvTable, read_csv
from object_detection_vl.formats.values import GroupingMark, is_missing, parse_flag, parse_image_size, parse_number

_HEADER_PATTERN = re.compile(r"\bx[-_ ]?min\b", re.IGNORECASE)
_CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
# The names of each column, without separators, in order of preference.
_COLUMN_ALIASES = {
    "filename": ("filename", "imagepath", "imagename", "image", "path", "file", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "ignore": ("ignore", "difficult", "iscrowd", "isgroupof"),
    "split": ("split", "set", "subset"),
    **{name: (name,) for name in (*_CORNER_COLUMNS, "page", "query", "prompt")},
}


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the CSV files in `directory` that have corner columns. A row without a box is an image without objects."""
    candidates = directory.list_annotation_files(".csv", ".tsv")
    files = [file for file in candidates if _HEADER_PATTERN.search(directory.read_head(file))]
    if not files:
        return None
    records: list[ImageRecord] = []
    issues: list[Issue] = []
    for file in files:
        if table := read_csv(directory.read_text(file), directory.get_display_path(file), _HEADER_PATTERN):
            records += _read_records(directory, file, table, issues)
    box_format = resolve_box_format(options.box_format, "xyxy", len(records), records.__getitem__, str(directory.root))
    records = list(map(box_format.apply_to_record, records))
    return DatasetIndex.from_records(records, issues, box_format=box_format.name, annotation_suffix=".csv")


def _read_records(directory: DatasetDirectory, file: str, table: CsvTable, issues: list[Issue]) -> list[ImageRecord]:
    columns = _match_columns(table, directory.get_display_path(file))
    parent = dirname(file)
    file_split = directory.infer_file_split(file)
    bases = (join(parent, file_split), join(parent, "images", file_split), parent, join(parent, "images"))
    grouping: GroupingMark = "comma" if table.delimiter == "," else "unknown"
    # The rows of an image share these cells, so they are parsed once.
    image_columns = [name for name in columns if name not in (*_CORNER_COLUMNS, "class", "ignore")]
    records_by_cells: dict[tuple[str, ...], ImageRecord] = {}
    records: dict[str, ImageRecord] = {}
    annotations: dict[str, list[Annotation | Issue]] = {}

    def add_record(location: str, cells: dict[str, str]) -> ImageRecord:
        file_name = parse_label(cells["filename"], "filename").replace("\\", "/")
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
        if not all(is_missing(cells[name]) for name in _CORNER_COLUMNS):
            annotations[record.id].append(try_parse_annotation(location, _parse_box, cells, record, grouping))
    return list(records.values())


def _match_columns(table: CsvTable, name: str) -> dict[str, str]:
    """Return the file's spelling of each column that it has."""
    spellings = {re.sub(r"[\W_]", "", column): column for column in table.columns}
    columns = {}
    for column, aliases in _COLUMN_ALIASES.items():
        if spelling := next((spellings[alias] for alias in aliases if alias in spellings), None):
            columns[column] = spelling
    required = ["filename", *_CORNER_COLUMNS, *([] if columns.keys() & {"query", "prompt"} else ["class"])]
    if missing := [column for column in required if column not in columns]:
        message = f"{name} lacks the columns {format_names(missing)}. It has {format_names(table.columns)}."
        raise DatasetError(IssueCode.INVALID_FILE, message)
    return columns


def _parse_box(location: str, cells: dict[str, Any], record: ImageRecord, grouping: GroupingMark) -> Annotation:
    limit = max(record.labeled_size) * (1 + MAX_OVERHANG) if record.labeled_size else None
    corners = [parse_number(cells[name], name, grouping, limit) for name in _CORNER_COLUMNS]
    label = parse_label(cells.get("class") or (DEFAULT_LABEL if record.query else None), "class")
    return Annotation(location, label, corners, "ignore" in cells and parse_flag(cells["ignore"]))
