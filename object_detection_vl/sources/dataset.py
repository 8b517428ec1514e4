"""A labeled dataset, and its splits as sources."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args, override

from PIL import Image

from object_detection_vl.config import DEFAULT_MAX_CATEGORIES, LabelOrientation, QueryMode
from object_detection_vl.core.image_digests import compute_image_content_digest
from object_detection_vl.core.images import (
    ImageFile,
    ImageHeader,
    compute_image_digest,
    read_encoded_image,
    read_header,
    read_image,
)
from object_detection_vl.core.labels import deduplicate_labels, normalize_label
from object_detection_vl.core.sample import CocoIds, Sample
from object_detection_vl.core.splits import format_file_stem
from object_detection_vl.core.target import Target
from object_detection_vl.errors import InputError, check_choice
from object_detection_vl.formats.base import Annotation, DatasetIndex, ImageRecord, ReadOptions
from object_detection_vl.formats.discovery import finalize_index, read_directory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.normalization import NormalizedAnnotations, normalize_annotations
from object_detection_vl.formats.own_outputs import find_model_labelled_records
from object_detection_vl.formats.parquet import read_hub_dataset
from object_detection_vl.sources.base import (
    THUMBNAIL_SIZE,
    EncodedSample,
    SampleFingerprint,
    SampleInspection,
    SampleLayout,
    Source,
)
from object_detection_vl.sources.dataset_labels import LabelSpace
from object_detection_vl.sources.dataset_splits import SplitAssignment
from object_detection_vl.utils.hashing import compute_digest

_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".jsonl", ".csv", ".yaml", ".yml", ".xml", ".parquet", ".toml", ".zip")


class Dataset:
    """The index of a dataset with the user's settings applied. See `config.SourceConfig` for the keyword arguments.

    Attributes:
        index: The records.
        labels: The categories, or the captions.
        issues: The errors and warnings about the whole dataset. With `strict`, an error raises `DatasetError`.
    """

    TOLERATED_CODES = frozenset({IssueCode.EMPTY_BOX})
    """The errors whose boxes are dropped without an exception."""

    def __init__(
        self,
        name: str,
        strict: bool = True,  # noqa: FBT001, FBT002 (the keyword-only parameters are the user's settings)
        *,
        categories: str | Sequence[str] | None = None,
        queries: QueryMode | None = None,
        rename: Mapping[str, str] | None = None,
        max_categories: int | None = None,
        source_format: str | None = None,
        box_format: str | None = None,
        columns: Mapping[str, str] | None = None,
        label_orientation: LabelOrientation | None = None,
        image_root: str | Path | None = None,
        subset: str | None = None,
        image_size: int | None = None,
    ) -> None:
        if max_categories is not None and max_categories < 1:
            raise InputError(f"max_categories must be at least 1, got {max_categories}.")
        if label_orientation:
            check_choice("label_orientation", label_orientation, get_args(LabelOrientation))
        self.max_categories = max_categories
        self.label_orientation = label_orientation
        self.image_size = image_size
        self.index = _read_index(name, source_format, image_root, ReadOptions(box_format, subset, columns))
        self._strict = strict
        errors = [issue for issue in self.index.issues if issue.is_error and issue.code not in self.TOLERATED_CODES]
        if errors and strict:
            hint = f" `odvl check` lists {len(errors) - 1} more errors." if len(errors) > 1 else ""
            raise DatasetError(errors[0].code, errors[0].message + hint)
        if not self.index.ids and not errors:
            raise DatasetError(IssueCode.NO_LABELS, f"{name} has no labeled images.")
        self.labels = LabelSpace(self.index, name, categories, rename or {}, queries)
        if not (self.labels.categories or self.labels.has_captions or self.labels.has_queries or errors):
            raise DatasetError(IssueCode.NO_BOXES, f"{name} has no categories to request. Add some boxes.")
        self.model_labelled_indices = find_model_labelled_records(Path(name).expanduser(), self.index)
        self.splits = SplitAssignment(
            self.index, name, self.load_thumbnail, self.labels.excluded_indices, self.model_labelled_indices
        )
        self.issues = [*self.index.issues, *self.labels.issues]

    @cached_property
    def numbered_labels(self) -> dict[int, str]:
        """The labels by their number from 1, in the order in which the dataset declares them."""
        declared = next(filter(None, self.index.class_lists), None)
        return dict(enumerate(declared or deduplicate_labels(self.index.labels), 1))

    def load_thumbnail(self, record_index: int) -> Image.Image:
        """Return the reduced image of a record."""
        record = self.index.get_record(record_index)
        file = record.find_image()
        return read_image(file, _get_image_name(record, file), THUMBNAIL_SIZE)

    def normalize_record(self, record_index: int) -> tuple[ImageRecord, ImageFile, ImageHeader, NormalizedAnnotations]:
        """Return a record, its image's file and header, and its annotations on 0-1000."""
        record = self.index.get_record(record_index)
        file = record.find_image()
        header = read_header(file, _get_image_name(record, file))
        return record, file, header, normalize_annotations(record, header, self.label_orientation)

    def accept_annotations(self, normalized: NormalizedAnnotations) -> list[Annotation]:
        """Return the ground truth of a record, or raise its first error."""
        normalized.raise_first_error(self.TOLERATED_CODES)
        return normalized.annotations

    def create_source(self, indices: list[int], issues: list[Issue], *, has_automatic_holdout: bool) -> "DatasetSource":
        """Return the records at `indices` as a source that reports `issues` after the dataset's own."""
        return DatasetSource(self, indices, [*self.issues, *issues], has_automatic_holdout=has_automatic_holdout)

    def open_split(self, split: str | None) -> "DatasetSource":
        """Return the samples of `split`. See `open_source` for its values."""
        indices, issues = self.splits.select_indices(split)
        return self.create_source(indices, issues, has_automatic_holdout=self.splits.is_automatic)

    def open_splits(self) -> dict[str, Source]:
        """Return every split by name, including an automatic hold-out."""
        issues = self.splits.list_issues()
        if self._strict and (error := next((issue for issue in issues if issue.is_error), None)):
            raise error.to_error()
        has_automatic_holdout = self.splits.is_automatic or self.index.has_exported_holdout
        return {
            split: self.create_source(indices, issues, has_automatic_holdout=has_automatic_holdout)
            for split, indices in (self.splits.indices_by_split or {"": []}).items()
        }


class _LoadedRecord(NamedTuple):
    """A record with its image located and its annotations on 0-1000."""

    record: ImageRecord
    file: ImageFile
    header: ImageHeader
    annotations: list[Annotation]


class DatasetSource(Source):
    """The records of `dataset` at `indices`."""

    is_thread_safe = True

    def __init__(
        self, dataset: Dataset, indices: Sequence[int], issues: list[Issue], *, has_automatic_holdout: bool
    ) -> None:
        self.categories = dataset.labels.categories
        self.issues = issues
        self.warnings = [issue.message for issue in issues if not issue.is_error]
        self.has_automatic_holdout = has_automatic_holdout
        self.has_model_labels = not dataset.model_labelled_indices.isdisjoint(indices)
        self._dataset = dataset
        self._indices = indices

    @property
    @override
    def length(self) -> int:
        return len(self._indices)

    @override
    def __getitem__(self, index: int) -> Sample:
        return self._decode_sample(self._load_record(index), self._dataset.image_size)

    @override
    def load_full_resolution(self, index: int) -> Sample:
        return self._decode_sample(self._load_record(index), None)

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        loaded = self._load_record(index)
        target = self._build_target(loaded)
        records = target.boxes.to_records(with_ignored=True)
        content = [compute_image_digest(loaded.file), records, target.categories, self._dataset.image_size]
        if target.query:  # Samples without a query keep the digests of stored runs.
            content.append(target.query)
        return SampleFingerprint(loaded.record.id, compute_digest(*content))

    @override
    def get_sample_id(self, index: int) -> str:
        return self._dataset.index.ids[self._indices[index]]

    @override
    def get_layout(self, index: int) -> SampleLayout:
        loaded = self._load_record(index)
        return SampleLayout(loaded.header.size, self._build_target(loaded).boxes)

    @override
    def get_group_key(self, index: int) -> str:
        return self._group_keys[index]

    @override
    def check_sample(self, index: int) -> None:
        self._decode_sample(self._load_record(index), THUMBNAIL_SIZE)

    @override
    def get_split_key(self, index: int) -> str:
        return self._split_keys[index]

    @override
    def get_image_digest(self, index: int) -> str:
        return compute_image_content_digest(self._dataset.index.get_record(self._indices[index]).find_image())

    @override
    def load_thumbnail(self, index: int) -> Image.Image:
        return self._dataset.load_thumbnail(self._indices[index])

    @override
    def is_model_labelled(self, index: int) -> bool:
        return self._indices[index] in self._dataset.model_labelled_indices

    @override
    def get_coco_ids(self, index: int) -> CocoIds:
        dataset = self._dataset
        if dataset.index.get_coco_ids:
            image_id, labels = dataset.index.get_coco_ids(self._indices[index])
        else:
            image_id, labels = None, dataset.numbered_labels
        return CocoIds(image_id, {key: dataset.labels.find_category(str(label)) for key, label in labels.items()})

    @override
    def get_tiling_reference(self) -> Source:
        training_indices = self._dataset.splits.indices_by_split.get("train") or self._indices
        return DatasetSource(self._dataset, training_indices, [], has_automatic_holdout=self.has_automatic_holdout)

    @override
    def inspect_sample(self, index: int) -> SampleInspection:
        try:
            record = self._dataset.index.get_record(self._indices[index])
        except InputError as error:
            return SampleInspection(None, [Issue.from_error(error, IssueCode.INVALID_FILE)])
        try:
            file = record.find_image()
            header = read_header(file, _get_image_name(record, file))
            normalized = normalize_annotations(record, header, self._dataset.label_orientation)
            loaded = _LoadedRecord(record, file, header, normalized.annotations)
            sample = self._decode_sample(loaded, self._dataset.image_size)
        except InputError as error:
            issues = [Issue.from_error(error, IssueCode.UNREADABLE_IMAGE), *normalize_annotations(record, None).issues]
            return SampleInspection(None, issues)
        selected = self._dataset.labels.select_annotations(loaded.annotations, sample.categories)
        return SampleInspection(sample, normalized.issues, [box.location for box in selected if not box.is_ignored])

    @override
    def load_encoded_sample(self, index: int) -> EncodedSample:
        loaded = self._load_record(index)
        image, size = read_encoded_image(loaded.file, _get_image_name(loaded.record, loaded.file))
        target = self._build_target(loaded, self.categories)
        return EncodedSample(loaded.record.id, format_file_stem(loaded.record.id), image, size, target)

    @cached_property
    def _group_keys(self) -> list[str]:
        return list(map(self._dataset.index.get_group_key, self._indices))

    @cached_property
    def _split_keys(self) -> list[str]:
        return self._dataset.splits.list_split_keys(self._indices)

    def _load_record(self, index: int) -> _LoadedRecord:
        record, file, header, normalized = self._dataset.normalize_record(self._indices[index])
        return _LoadedRecord(record, file, header, self._dataset.accept_annotations(normalized))

    def _build_target(self, loaded: _LoadedRecord, categories: tuple[str, ...] | None = None) -> Target:
        """Return the request for `categories`, or by default for those that fit in the record's prompt."""
        labels = self._dataset.labels
        if categories is None:
            label_count = len({annotation.label for annotation in loaded.annotations})
            max_count = self._dataset.max_categories or max(DEFAULT_MAX_CATEGORIES, label_count)
            categories = labels.sample_categories(loaded.record.id, loaded.annotations, max_count)
        query = loaded.record.query if labels.has_queries else None
        boxes = labels.build_boxes(loaded.annotations, categories)
        query_type = loaded.record.query_type if query else ""
        return Target(boxes, categories, query=query, query_type=query_type, has_captions=labels.has_captions)

    def _decode_sample(self, loaded: _LoadedRecord, max_side: int | None) -> Sample:
        image = read_image(loaded.file, _get_image_name(loaded.record, loaded.file), max_side)
        return Sample(loaded.record.id, image, **self._build_target(loaded).get_target_fields())


def select_present_labels(name: str, defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Return `defaults` with only those `rename` keys and `categories` that the dataset `name` has.

    If it has none of the categories they all remain, so that opening it fails and lists its own.
    """
    settings = defaults | options
    if not (defaults.get("rename") or defaults.get("categories")):
        return defaults
    read_options = ReadOptions(settings.get("box_format"), settings.get("subset"), settings.get("columns"))
    index = _read_index(name, settings.get("source_format"), settings.get("image_root"), read_options)
    labels = set(map(normalize_label, index.labels))
    rename = {old: new for old, new in (settings.get("rename") or {}).items() if normalize_label(old) in labels}
    labels = (labels - set(map(normalize_label, rename))) | set(map(normalize_label, rename.values()))
    categories = [category for category in defaults.get("categories") or () if normalize_label(category) in labels]
    return defaults | {"rename": rename or None, "categories": categories or defaults.get("categories")}


def _get_image_name(record: ImageRecord, file: ImageFile) -> str:
    return record.id if isinstance(file, bytes) else str(file)


def _read_index(
    name: str, source_format: str | None, image_root: str | Path | None, options: ReadOptions
) -> DatasetIndex:
    path = Path(name).expanduser()
    if name and path.exists():
        return read_directory(path, source_format, Path(image_root).expanduser() if image_root else None, options)
    if _HUB_ID_PATTERN.fullmatch(name) and not path.parent.exists() and path.suffix not in _FILE_SUFFIXES:
        return finalize_index(read_hub_dataset(name, options), name, "parquet", options)
    raise InputError(
        f"{name}: no such file or directory. A source is `facades`, a path, a Hugging Face ID or `module:factory`."
    )
