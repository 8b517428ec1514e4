"""Parquet files, saved `datasets` directories and Hub datasets. Their images stay on disk until requested."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import batched, chain, count
from posixpath import basename, join
from typing import Any

from object_detection_vl.formats.base import DatasetIndex, ReadOptions
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.imagefolder import METADATA_FILES
from object_detection_vl.formats.issues import DatasetError, IssueCode
from object_detection_vl.formats.writer import DatasetWriter, get_staged_path
from object_detection_vl.utils.files import decode_json

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = True
MAX_SHARD_BYTES = 256 * 2**20
ROW_GROUP_SIZE = 100
_SPLIT_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_HUB_SPLIT_NAMES = {"val": "validation", "": "train"}


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the Parquet files in `directory`, or the dataset that `save_to_disk` wrote there."""
    paths_by_split = defaultdict(list)
    for file in directory.list_annotation_files(".parquet"):
        if basename(file).lower() not in METADATA_FILES:
            paths_by_split[directory.infer_file_split(file)].append(str(directory.resolve_path(file)))
    is_saved_dataset = not directory.annotation_file and bool(
        {"dataset_dict.json", "state.json"} & set(directory.list_annotation_files(".json"))
    )
    if not paths_by_split and not is_saved_dataset:
        return None
    if not paths_by_split:
        _check_saved_paths(directory)

    def load_splits(datasets: Any) -> Mapping[str, Any]:
        if paths_by_split:
            return {split: datasets.Dataset.from_parquet(paths) for split, paths in paths_by_split.items()}
        saved = datasets.load_from_disk(str(directory.root))
        return saved if isinstance(saved, Mapping) else {"": saved}

    name = directory.get_display_path(directory.annotation_file or "")
    return _load_index(load_splits, name, f"{name} cannot be read as a table", options, directory)


def read_hub_dataset(name: str, options: ReadOptions) -> DatasetIndex:
    """Download and index the Hugging Face dataset `name`."""
    failure = f"{name} is neither a local path nor a dataset on the Hugging Face Hub"
    return _load_index(lambda datasets: datasets.load_dataset(name, options.subset), name, failure, options, None)


def _load_index(
    load_splits: Callable[[Any], Mapping[str, Any]],
    name: str,
    failure: str,
    options: ReadOptions,
    directory: DatasetDirectory | None,
) -> DatasetIndex:
    import datasets  # It takes a second to import, so other formats must not pay for it.

    from object_detection_vl.formats.arrow_tables import index_splits

    try:
        splits = load_splits(datasets)
    except Exception as error:  # The errors of datasets and pyarrow have no common base class.
        raise DatasetError(IssueCode.INVALID_FILE, f"{failure} ({error.__cause__ or error}).") from None
    return index_splits(splits, name, options, directory)


def _check_saved_paths(directory: DatasetDirectory) -> None:
    """Raise `DatasetError` if a saved dataset names a split or a data file outside its directory."""

    def read_field(file: str, key: str) -> list[Any]:
        value = decode_json(directory.read_text(file), directory.get_display_path(file), dict[str, Any]).get(key)
        return value if isinstance(value, list) else []

    splits = [""]
    if "dataset_dict.json" in directory.files:
        splits = read_field("dataset_dict.json", "splits")
        for split in splits:
            if not isinstance(split, str) or not _SPLIT_NAME_PATTERN.fullmatch(split):
                message = f"{directory.root}/dataset_dict.json: a split must be a directory name, got {split!r:.100}."
                raise DatasetError(IssueCode.OUTSIDE_DATASET, message)
    for split in splits:
        for data_file in read_field(join(split, "state.json"), "_data_files"):
            if isinstance(data_file, dict):
                directory.resolve_path(join(split, str(data_file.get("filename"))))


def write_dataset(writer: DatasetWriter) -> None:
    """Write shards with embedded images under `data/`, as the Hub stores them."""
    import pyarrow
    import pyarrow.parquet

    schema = _build_schema(writer)
    for split in writer.splits:
        row_groups = batched(_iterate_rows(writer, split), ROW_GROUP_SIZE)
        for shard_index, first_group in zip(count(), row_groups):
            file = f"data/{_HUB_SPLIT_NAMES.get(split, split)}-{shard_index:05}.parquet"
            with writer.open_file(file) as stream, pyarrow.parquet.ParquetWriter(stream, schema) as shard:
                for rows in chain([first_group], row_groups):
                    shard.write_table(pyarrow.Table.from_pylist(list(rows), schema))
                    if stream.tell() >= MAX_SHARD_BYTES:
                        break


def _build_schema(writer: DatasetWriter) -> Any:
    from datasets import Features, Image, List, Value

    box = {"bbox_2d": List(Value("float64")), "label": Value("string")}
    if writer.has_ignore_regions:
        box["ignore"] = Value("bool")
    if writer.has_confidence:
        box["confidence"] = Value("float64")
    features = {"id": Value("string"), "image": Image(), "ground_truth": List(box)}
    if writer.has_queries:
        features |= {"query": Value("string"), "query_type": Value("string")}
    return Features(features).arrow_schema


def _iterate_rows(writer: DatasetWriter, split: str) -> Iterator[dict[str, Any]]:
    for record in writer.iterate_records(split):
        image = {"bytes": get_staged_path(writer.root, record).read_bytes(), "path": record.name}
        yield {"id": record.id, "image": image, "ground_truth": record.records, **record.query_fields}
