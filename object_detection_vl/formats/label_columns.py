"""The columns of a table with one row for each sample: `ground_truth`, `objects` or `bbox`, `query` and `page`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from object_detection_vl.core.box_ops import COORDINATE_MAX, parse_coordinates
from object_detection_vl.core.images import MULTI_PAGE_SUFFIXES, PAGE_SEPARATOR, ImageFile, Page
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.base import (
    DEFAULT_LABEL,
    Annotation,
    DatasetIndex,
    ImageRecord,
    parse_label,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import MAX_OVERHANG, THOUSANDTHS, BoxFormat, resolve_box_format
from object_detection_vl.formats.columns import CORNER_COLUMNS, build_unrecognized_error
from object_detection_vl.formats.conversations import extract_user_text
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.values import is_missing, parse_flag, parse_image_size
from object_detection_vl.utils.files import decode_json

LABEL_COLUMNS = ("ground_truth", "objects")
FLAT_LABEL_COLUMN = "bbox"
"""It holds one box or a list of them, beside the columns `label` and `ignore`."""
QUERY_COLUMNS = ("query", "prompt")
OPTIONAL_COLUMNS = ("width", "height", "page", "query_type", *QUERY_COLUMNS)
CLASS_KEYS = ("category_name", "category", "categories", "label", "labels", "class", "classes", "name", "category_id")
CAPTION_KEYS = ("caption", "phrase")
_BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
_CROWD_KEYS = ("iscrowd", "is_crowd", "ignore")
_FIELD_KEYS = frozenset({*CLASS_KEYS, *CAPTION_KEYS, *_BOX_KEYS, *_CROWD_KEYS, "bbox_2d"})


class TableRow(NamedTuple):
    """The cells of a sample's row. See `ImageRecord` for the other fields."""

    location: str
    id: str
    split: str
    find_image: Callable[[], ImageFile]
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    """The rows of all splits.

    Attributes:
        name: The dataset, for messages.
        ids: The ID of each row.
        splits: The split of each row.
        get_row: Returns the row at an index.
        label_column: One of `LABEL_COLUMNS`, or `FLAT_LABEL_COLUMN`.
        has_queries: Whether any row has a query.
        class_names: The names of integer classes.
        classes: The distinct class values, if they are known without parsing every row.
        is_own_export: Whether this package wrote the table, so that `ground_truth` is on 0-1000.
        has_named_corners: Whether the boxes come from the columns `xmin`, `ymin`, `xmax` and `ymax`.
    """

    name: str
    ids: list[str]
    splits: list[str]
    get_row: Callable[[int], TableRow]
    label_column: str
    has_queries: bool
    class_names: Sequence[str] = ()
    classes: Sequence[int | str] | None = None
    is_own_export: bool = False
    has_named_corners: bool = False


def build_index(table: Table, requested_box_format: str | None, issues: Iterable[Issue] = ()) -> DatasetIndex:
    """Index `table`. Records are parsed when requested, so memory does not grow with the number of boxes."""
    parser = _RowParser(table)
    default = THOUSANDTHS if table.label_column == "ground_truth" else None
    default = default or ("xyxy" if table.has_named_corners else None)
    requested_box_format = requested_box_format or (default if table.is_own_export else None)
    box_format = resolve_box_format(requested_box_format, default, len(table.ids), parser.parse_row, table.name)
    parser.box_format = box_format
    issues = list(issues)
    if table.classes is None:
        for index in range(len(table.ids)):
            issues += [issue for issue in parser.parse_row(index).annotations if isinstance(issue, Issue)]
    else:
        for value in table.classes:
            try:
                parser.parse_class(value)
            except InputError as error:
                issues.append(Issue(IssueCode.INVALID_ANNOTATION, f"{table.name}: {error}"))
    return DatasetIndex(
        ids=table.ids,
        splits=table.splits,
        get_record=parser.parse_row,
        labels=[*table.class_names, *sorted(parser.labels)],
        issues=issues,
        box_format=box_format.name,
        class_lists=[list(table.class_names)],
        has_class_names=not parser.has_unnamed_classes,
        has_queries=table.has_queries,
    )


def select_label_column(
    columns: Collection[str], setting: Collection[str], name: str, available: Collection[str]
) -> str:
    """Return which of our `columns` holds the boxes, preferring one in the user's `setting`.

    `name` and `available` describe the table in the `DatasetError` about a missing column.
    """
    has_label = any(column in columns for column in ("label", *QUERY_COLUMNS))
    has_flat_boxes = has_label and ("bbox" in columns or all(column in columns for column in CORNER_COLUMNS))
    candidates = [column for column in LABEL_COLUMNS if column in columns]
    if any(column in setting for column in ("bbox", *CORNER_COLUMNS)):
        candidates = []
    candidates.sort(key=lambda column: column not in setting)
    if "image" not in columns or not (candidates or has_flat_boxes):
        raise build_unrecognized_error(name, available)
    return candidates[0] if candidates else FLAT_LABEL_COLUMN


def list_flat_items(cells: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a record for each box in the cell `bbox`. `label` and `ignore` have one value, or one for each box."""
    boxes = _decode_list(cells.get("bbox"), "bbox")
    if boxes is None or boxes == "":
        raise InputError("bbox is missing. Write [] for an image without objects.")
    if isinstance(boxes, list) and all(map(is_missing, boxes)):
        return []
    if not isinstance(boxes, list) or not isinstance(boxes[0], list):
        boxes = [boxes]
    fields = {"bbox": boxes}
    for column in ("label", "ignore"):
        value = _decode_list(cells.get(column), column)
        fields[column] = value if isinstance(value, list) else [value] * len(boxes)
        if len(fields[column]) != len(boxes):
            raise InputError(f"{column} must have one value for each of the {len(boxes)} boxes, got {value!r:.100}.")
    return [dict(zip(fields, values)) for values in zip(*fields.values())]


def _decode_list(cell: Any, column: str) -> Any:
    """Return the list in a cell that holds one as JSON, or else the cell."""
    is_json = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
    return decode_json(cell, column) if is_json else cell


def get_query(cells: Mapping[str, Any]) -> str | None:
    """Return the text of the `query` or else the `prompt` cell, which may hold chat messages."""
    return next(filter(None, (extract_user_text(cells.get(column)) for column in QUERY_COLUMNS)), None)


def append_page(directory: DatasetDirectory, reference: str, page: object, location: str, bases: Sequence[str]) -> str:
    """Return `reference` with the number in a `page` cell. For a file without pages, the cell is only metadata."""
    if is_missing(page) or not reference.lower().endswith(tuple(MULTI_PAGE_SUFFIXES)):
        return reference
    try:
        path = directory.resolve_path(directory.find_image_file(reference.replace("\\", "/"), location, bases))
        has_pages = isinstance(directory.list_pages(path)[0], Page)
    except InputError:  # It is reported when the sample is loaded.
        has_pages = True
    return f"{reference}{PAGE_SEPARATOR}{str(page).strip().removesuffix('.0')}" if has_pages else reference


class _RowParser:
    """Parses rows, and collects their labels. Coordinates stay uninterpreted until `box_format` is set."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.box_format: BoxFormat | None = None
        self.labels: set[str] = set()
        self.has_unnamed_classes = False

    def parse_row(self, index: int) -> ImageRecord:
        row = self.table.get_row(index)
        record = ImageRecord(row.id, row.split, row.find_image, [])
        is_thousandths = self.box_format is not None and self.box_format.name == THOUSANDTHS
        try:
            query = get_query(row.cells)
            size = None if is_thousandths else parse_image_size(row.cells.get("width"), row.cells.get("height"))
            items = _list_items(row.cells, self.table.label_column)
        except InputError as error:
            return record._replace(annotations=[Issue(IssueCode.INVALID_ANNOTATION, f"{row.location}: {error}")])
        default_label = DEFAULT_LABEL if query else None
        annotations = [
            try_parse_annotation(f"{row.location}, box {number}", self._parse_item, item, default_label)
            for number, item in enumerate(items, 1)
        ]
        query_type = str(row.cells.get("query_type") or "")
        record = record._replace(
            annotations=annotations, labeled_size=size, is_upright=is_thousandths, query=query, query_type=query_type
        )
        return self.box_format.apply_to_record(record) if self.box_format else record

    def parse_class(self, value: object) -> str:
        names = self.table.class_names
        if isinstance(value, int) and names:
            if not 0 <= value < len(names):
                raise InputError(f"the class {value} has no name. The names cover 0 to {len(names) - 1}.")
            value = names[value]
        elif isinstance(value, int):
            self.has_unnamed_classes = True
            value = str(value)
        label = parse_label(value, f"the class ({format_names(CLASS_KEYS)})")
        self.labels.add(label)
        return label

    def _parse_item(self, location: str, item: Mapping[str, Any], default_label: str | None) -> Annotation:
        if self.table.label_column == "ground_truth":
            coordinates = parse_coordinates(item.get("bbox_2d"), "bbox_2d")
            class_value = _get_first(item, ("label", *CAPTION_KEYS))
        else:
            coordinates = parse_coordinates(_get_first(item, _BOX_KEYS), "bbox")
            class_value = _get_first(item, (*CLASS_KEYS, *CAPTION_KEYS))
        if self.box_format and self.box_format.name == THOUSANDTHS:
            _check_thousandths(coordinates)
        label = self.parse_class(default_label if class_value is None else class_value)
        crowd_flag = _get_first(item, _CROWD_KEYS)
        return Annotation(location, label, coordinates, crowd_flag is not None and parse_flag(crowd_flag))


def _check_thousandths(coordinates: list[float]) -> None:
    if min(coordinates) < -COORDINATE_MAX * MAX_OVERHANG or max(coordinates) > COORDINATE_MAX * (1 + MAX_OVERHANG):
        raise InputError(f"bbox_2d {coordinates} is outside 0-1000. Scale it to that range, or set box_format.")
    if 0 < max(coordinates) <= 1:
        raise InputError(f"bbox_2d {coordinates} is in fractions. Multiply it by 1000, or set box_format.")


def _list_items(cells: Mapping[str, Any], column: str) -> Sequence[Mapping[str, Any]]:
    """Return one mapping for each box of a cell: a list of records, a record of lists, or either as JSON."""
    if column == FLAT_LABEL_COLUMN:
        return list_flat_items(cells)
    value = cells.get(column)
    if value is None or value == "":
        raise InputError(f"{column} is missing. Write [] for an image without objects.")
    if isinstance(value, str):
        value = decode_json(value, column)
    if isinstance(value, dict):
        fields = {key: cell for key, cell in value.items() if key in _FIELD_KEYS}
        if not all(isinstance(cell, list) for cell in fields.values()) or len(set(map(len, fields.values()))) != 1:
            raise InputError(f"{column} must be a list of boxes, or lists of one length, got {value!r:.100}.")
        return [dict(zip(fields, cells)) for cells in zip(*fields.values())]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"{column} must be a list of records, got {value!r:.100}.")
    return value


def _get_first(item: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if item.get(key) is not None:
            return item[key]
    return None
