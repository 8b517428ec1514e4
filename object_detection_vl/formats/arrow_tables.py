"""Index memory-mapped `datasets.Dataset` objects without converting their rows to Python."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
import pyarrow
import pyarrow.compute

from object_detection_vl.core.images import ImageFile
from object_detection_vl.core.splits import SPLIT_NAMES, compute_group_key, parse_split_value
from object_detection_vl.errors import format_names
from object_detection_vl.formats.base import DatasetIndex, ReadOptions
from object_detection_vl.formats.columns import (
    build_unrecognized_error,
    get_top_level_column,
    list_sources,
    match_columns,
    parse_columns_setting,
    select_cells,
)
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, IssueCode
from object_detection_vl.formats.label_columns import (
    CLASS_KEYS,
    FLAT_LABEL_COLUMN,
    LABEL_COLUMNS,
    OPTIONAL_COLUMNS,
    QUERY_COLUMNS,
    Table,
    TableRow,
    append_page,
    build_index,
    get_query,
    select_label_column,
)
from object_detection_vl.utils.hashing import compute_file_digest


class _JsonBox(msgspec.Struct, gc=False):
    label: str


class _ArrowSplit:
    """The rows of one split, which `datasets` calls `split`."""

    def __init__(
        self, dataset: Any, name: str, split: str, columns: Mapping[str, str], directory: DatasetDirectory | None
    ) -> None:
        self.split = SPLIT_NAMES.get(split.lower(), split)
        self.ids = [f"{split or 'row'}-{index}" for index in range(len(dataset))]
        self.row_splits = [self.split] * len(dataset)
        self.location = f"{name}, {split} row" if split else f"{name}, row"
        self.directory = directory
        self.images = dataset.data.column(columns["image"])
        self.sources = {column: source for column, source in columns.items() if column not in ("image", "split")}
        names = (source for value in self.sources.values() for source in list_sources(value))
        used = {get_top_level_column(source, dataset.column_names) for source in names}
        self.columns = {column: dataset.data.column(column) for column in dataset.column_names if column in used}
        self.has_queries = any(key in columns for key in QUERY_COLUMNS) and any(
            get_query(self.get_row(index).cells) for index in range(len(dataset))
        )

    def get_row(self, index: int) -> TableRow:
        location = f"{self.location} {index + 1}"
        cells = select_cells({name: column[index].as_py() for name, column in self.columns.items()}, self.sources)
        return TableRow(
            location, self.ids[index], self.row_splits[index], partial(self.find_image, index, cells.get("page")), cells
        )

    def find_image(self, index: int, page: object) -> ImageFile:
        location = f"{self.location} {index + 1}"
        data, path = self._read_image_cell(index)
        if data is not None:
            return data
        if self.directory and path:
            return self.directory.find_image(append_page(self.directory, path, page, location, [""]), location)
        return _resolve_downloaded_path(path, location)

    def get_original_name(self, index: int) -> str:
        """Return the image's file name if that identifies it, else a digest of its bytes. Row numbers are unstable."""
        path = self._distinct_paths[index] if self._distinct_paths else None
        if path and (not self.has_queries or compute_group_key(path) != path):
            return path
        data, path = self._read_image_cell(index)
        return (path or self.ids[index]) if data is None else compute_file_digest(data)

    @cached_property
    def _distinct_paths(self) -> list[str] | None:
        if not pyarrow.types.is_struct(self.images.type) or "path" not in self.images.type.names:
            return None
        paths = pyarrow.compute.struct_field(self.images, "path").to_pylist()
        return paths if len(set(paths) - {None, ""}) > len(paths) / 2 else None

    def _read_image_cell(self, index: int) -> tuple[bytes | None, str | None]:
        cell = self.images[index].as_py()
        data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
        return data if isinstance(data, bytes) else None, path if isinstance(path, str) else None


def index_splits(
    datasets: Mapping[str, Any], name: str, options: ReadOptions, directory: DatasetDirectory | None
) -> DatasetIndex:
    """Index `datasets`, which maps split names to tables. `directory` is `None` for a Hub dataset."""
    all_columns = list(dict.fromkeys(column for dataset in datasets.values() for column in dataset.column_names))
    columns, label_column = _match_table_columns(all_columns, options, name)
    if any(columns["image"] not in dataset.column_names for dataset in datasets.values()):
        raise build_unrecognized_error(name, all_columns)
    label_source = get_top_level_column(list_sources(columns.get(label_column) or columns["xmin"])[0], all_columns)
    labeled = {str(split): dataset for split, dataset in datasets.items() if _has_labels(dataset, label_source)}
    if not labeled:
        raise DatasetError(IssueCode.NO_LABELS, f"{name} has no row with a value for {label_source}.")
    is_flat = label_column == FLAT_LABEL_COLUMN
    class_source = columns.get("label", "") if is_flat else columns[label_column]
    class_lists = [_find_class_names(_get_feature(dataset.features, class_source)) for dataset in labeled.values()]
    if any(names != class_lists[0] for names in class_lists):
        message = f"The splits of {name} number their classes differently. Cast them to one ClassLabel."
        raise DatasetError(IssueCode.INVALID_CLASS_NAMES, message)
    splits = [_ArrowSplit(dataset, name, split, columns, directory) for split, dataset in labeled.items()]
    if (
        len(datasets) == 1 and columns.get("split") in all_columns
    ):  # Beside real splits, the column is a remnant of earlier ones.
        values = next(iter(labeled.values())).data.column(columns["split"]).to_pylist()
        splits[0].row_splits = [parse_split_value(value) or splits[0].split for value in values]
    elif all(split.split != "val" for split in splits):
        for table_split in splits:
            table_split.row_splits = [parse_split_value(table_split.split) or table_split.split] * len(table_split.ids)
    starts = [0, *accumulate(len(split.ids) for split in splits)]

    def call_on_row(method: Any, index: int) -> Any:
        split_index = bisect_right(starts, index) - 1
        return method(splits[split_index], index - starts[split_index])

    classes = [
        _list_classes(split.columns[label_source], label_column)
        if label_source == columns.get(label_column) and not is_flat
        else None
        for split in splits
    ]
    table = Table(
        name=name,
        ids=[row_id for split in splits for row_id in split.ids],
        splits=[row_split for split in splits for row_split in split.row_splits],
        get_row=partial(call_on_row, _ArrowSplit.get_row),
        label_column=label_column,
        has_queries=any(split.has_queries for split in splits),
        class_names=class_lists[0],
        classes=None if None in classes else [value for values in classes for value in values or ()],
        is_own_export=directory is not None and directory.manifest.get("format") == "parquet",
        has_named_corners=is_flat and "bbox" not in columns,
    )
    index = build_index(table, options.box_format)
    index.get_original_name = partial(call_on_row, _ArrowSplit.get_original_name)
    if is_flat and not table.has_queries:
        _check_one_row_per_image(index, name)
    for split in map(str, datasets.keys() - labeled.keys()):
        index.unlabeled_splits[SPLIT_NAMES.get(split.lower(), split)] = f"The {split} rows of {name} have no labels."
    return index


def _match_table_columns(available: list[str], options: ReadOptions, name: str) -> tuple[dict[str, str], str]:
    """Return the source of each of our columns that is read, and the one that holds the boxes."""
    setting = parse_columns_setting(options.columns or {})
    if setting:
        embedded = {"image": "image"} if "image" in available else {}  # It is preferred to a column of file names.
        columns = match_columns(available, embedded | setting, name)
    else:
        columns = {
            column: column for column in ("image", "split", *LABEL_COLUMNS, *OPTIONAL_COLUMNS) if column in available
        }
    label_column = select_label_column(columns, setting, name, available)
    unused = {*LABEL_COLUMNS} - {label_column}
    return {column: source for column, source in columns.items() if column not in unused}, label_column


def _check_one_row_per_image(index: DatasetIndex, name: str) -> None:
    """Raise `DatasetError` for a row for each box, since every row would lack the image's other objects."""
    record_indices = range(len(index.ids))
    if not index.get_original_name or any(len(index.get_record(row).annotations) > 1 for row in record_indices):
        return
    counts = Counter(zip(index.splits, map(index.get_original_name, record_indices)))
    if repeated := [image for (_, image), count in counts.items() if count > 1]:
        message = f"{name} has several rows for {format_names(repeated, 3)}. Group each image's boxes in one row."
        raise DatasetError(IssueCode.DUPLICATE_IMAGE_RECORD, message)


def _get_feature(features: Any, source: str) -> Any:
    """Return the feature of a column or of a nested field, or `None`."""
    if source in features:
        return features[source]
    for key in source.split("."):
        features = getattr(features, "feature", features)
        features = features.get(key) if isinstance(features, Mapping) else None
    return features


def _has_labels(dataset: Any, label_column: str) -> bool:
    return label_column in dataset.column_names and dataset.data.column(label_column).null_count < len(dataset)


def _list_classes(column: Any, column_name: str) -> list[int | str] | None:
    """Return the distinct class values in a label column, or `None` if its rows must be parsed to find them."""
    if column.null_count:
        return None
    if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
        decode = msgspec.json.Decoder(list[_JsonBox]).decode
        with suppress(msgspec.DecodeError, RecursionError):
            if column_name == "ground_truth":
                return list({box.label for chunk in column.chunks for cell in chunk for box in decode(cell.as_py())})
        return None
    keys = ("label",) if column_name == "ground_truth" else CLASS_KEYS
    values = set()
    for chunk in column.chunks:
        while not pyarrow.types.is_primitive(chunk.type) and chunk.type.num_fields:
            if not pyarrow.types.is_struct(chunk.type):
                chunk = pyarrow.compute.list_flatten(chunk)
            elif key := next((key for key in keys if key in chunk.type.names), None):
                chunk = pyarrow.compute.struct_field(chunk, key)
            else:
                return None
        values.update(pyarrow.compute.unique(chunk).to_pylist())
    return list(values) if all(isinstance(value, int | str) for value in values) else None


def _find_class_names(feature: Any) -> list[str]:
    """Return the names of the `ClassLabel` in a label column's feature, however it is nested."""
    if isinstance(feature, Mapping):
        return next((names for key in CLASS_KEYS if (names := _find_class_names(feature.get(key)))), [])
    inner = getattr(feature, "feature", None)
    return _find_class_names(inner) if inner is not None else list(getattr(feature, "names", None) or [])


def _resolve_downloaded_path(path: str | None, location: str) -> Path:
    """Return a file that a Hub dataset refers to. It must have been downloaded with the dataset."""
    from datasets.config import HF_DATASETS_CACHE
    from huggingface_hub.constants import HF_HUB_CACHE

    file = Path(str(path)).resolve()
    if not any(file.is_relative_to(Path(cache).resolve()) for cache in (HF_HUB_CACHE, HF_DATASETS_CACHE)):
        message = f"{location}: the image {path!r:.200} is not in the dataset. Download the dataset to a directory."
        raise DatasetError(IssueCode.MISSING_IMAGE, message)
    return file
