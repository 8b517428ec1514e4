"""Match the columns of a table to ours, by the user's `columns` setting and by their usual names."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from object_detection_vl.errors import InputError, check_choice, format_names
from object_detection_vl.formats.issues import DatasetError, IssueCode

CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
# The usual names of each column, without separators, in order of preference.
_USUAL_NAMES = {
    "image": ("filename", "imagepath", "imagename", "image", "path", "file", "imageid"),
    "label": ("class", "classname", "label", "labelname", "category", "name"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "ignore": ("ignore", "difficult", "iscrowd", "isgroupof"),
    "split": ("split", "set", "subset"),
    "query_type": ("querytype",),
    **{name: (name,) for name in (*CORNER_COLUMNS, "page", "query", "prompt", "bbox", "objects")},
    "ground_truth": ("groundtruth",),
}
_SYNONYMS = {"file_name": "image", "filename": "image", "class": "label"}
_SCORE_NAMES = frozenset({"score", "scores", "confidence", "conf", "probability", "prob", "confidencescore"})


def parse_columns_setting(columns: Mapping[str, str]) -> dict[str, str]:
    """Return the setting with our canonical column names as its keys, or raise `InputError`."""
    parsed = {_SYNONYMS.get(column, column): source.strip() for column, source in columns.items()}
    for column in parsed:
        check_choice("key of columns", column, _USUAL_NAMES)
    if len(list_sources(parsed.get("bbox", ""))) not in (1, 4):
        raise InputError(f"columns: bbox must name one column, or four with commas, got {parsed['bbox']!r}.")
    return parsed


def list_sources(source: str) -> list[str]:
    """Return the column names in a value of the setting."""
    return [name.strip() for name in source.split(",")]


def get_top_level_column(source: str, available: Collection[str]) -> str:
    """Return the column that holds `source`, which may be a nested field such as `annotations.boxes`."""
    return source if source in available else source.partition(".")[0]


def match_columns(available: Collection[str], requested: Mapping[str, str], name: str) -> dict[str, str]:
    """Return the source of each of our columns in the table `name`: the `requested` one, or else a usual one."""
    used = {get_top_level_column(source, available) for value in requested.values() for source in list_sources(value)}
    if missing := sorted(used.difference(available)):
        message = f"columns names {format_names(missing)}, which {name} lacks. It has {format_names(available, 50)}."
        raise DatasetError(IssueCode.INVALID_FILE, message)
    spellings = {_remove_separators(column): column for column in available if column not in used}
    columns = {}
    for column, usual_names in _USUAL_NAMES.items():
        if spelling := next((spellings[usual] for usual in usual_names if usual in spellings), None):
            columns[column] = spelling
    return columns | dict(requested)


def find_score_column(available: Collection[str]) -> str | None:
    """Return the column that holds a detector's confidence, if there is one."""
    return next((column for column in available if _remove_separators(column) in _SCORE_NAMES), None)


def build_unrecognized_error(name: str, available: Collection[str]) -> DatasetError:
    """Return the error for the table `name`, whose image, box or label column is not recognized."""
    return DatasetError(
        IssueCode.INVALID_FILE,
        f"{name} has the columns {format_names(available, 50)}, among which the image, the boxes or their labels are "
        'not recognized. Set columns, as in {"image": "path", "bbox": "boxes", "label": "classes"} or '
        '{"bbox": "x1,y1,x2,y2", "query": "instruction"}.',
    )


def select_cells(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Return the cells of `row` under our names. Four columns of coordinates become one `bbox` cell."""
    cells = {}
    for column, source in columns.items():
        values = [_get_field(row, name) for name in list_sources(source)]
        cells[column] = values[0] if len(values) == 1 else _join_coordinates(values)
    if "bbox" not in cells and cells.keys() >= set(CORNER_COLUMNS):
        cells["bbox"] = _join_coordinates([cells[column] for column in CORNER_COLUMNS])
    return cells


def _join_coordinates(values: list[Any]) -> list[Any]:
    """Return one box for four numbers, or a list of boxes for four lists of one length."""
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return list(map(list, zip(*values)))
    return values


def _get_field(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_get_field(item, path) for item in value]
    if not isinstance(value, Mapping):
        return None
    key, _, rest = path.partition(".")
    return value.get(path) if path in value or not rest else _get_field(value.get(key), rest)


def _remove_separators(column: str) -> str:
    return re.sub(r"[\W_]", "", column).lower()
