"""The `DatasetFormat` protocol, and what every reader returns: annotations in the units of their files."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, runtime_checkable

from object_detection_vl.core.box_ops import BoxLayout, ImageSize
from object_detection_vl.core.images import ImageFile
from object_detection_vl.core.sample import CocoIds
from object_detection_vl.core.splits import compute_group_key
from object_detection_vl.errors import InputError
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.utils.hashing import compute_digest

if TYPE_CHECKING:
    from object_detection_vl.formats.directory import DatasetDirectory
    from object_detection_vl.formats.writer import DatasetWriter

DEFAULT_LABEL = "object"
"""The label of a box that answers a query and has no label of its own."""
CLASS_CODE_PATTERN = re.compile(r"/[mg]/\w+")
"""Open Images names its classes by such codes."""
_QUERY_SEPARATOR = "#query="
IGNORE_LABEL_SUFFIX = " (ignore region)"
"""Marks an ignore region through tools that keep nothing about a box but its label."""


class Annotation(NamedTuple):
    """One object, in the units of its `ImageRecord`.

    Attributes:
        location: The file and row, for messages.
        label: The class name or caption.
        coordinates: Four numbers in `layout`.
        is_ignored: Whether it is a crowd or ignore region.
        layout: `None` selects the layout of the record.
        rotation: Clockwise degrees about the center of a box in pixels.
    """

    location: str
    label: str
    coordinates: Sequence[float]
    is_ignored: bool = False
    layout: BoxLayout | None = None
    rotation: float = 0.0


class ImageRecord(NamedTuple):
    """One image, or one query about an image, with its annotations.

    Attributes:
        id: Unique in the dataset; usually the image's relative path.
        split: Empty if the dataset gives none.
        find_image: Returns the image's file or bytes, or raises `InputError`.
        annotations: An invalid annotation is represented by its issue, so that one pass reports all of them.
        labeled_size: The image's size as the labeling tool recorded it.
        extent: The coordinates of the image's bottom right corner, or `None` for pixels.
        layout: The meaning of an annotation's four numbers.
        is_upright: Whether the format defines its coordinates on the image after EXIF rotation.
        query: The referring expression that the annotations answer.
        query_type: The kind of `query`.
    """

    id: str
    split: str
    find_image: Callable[[], ImageFile]
    annotations: Sequence[Annotation | Issue]
    labeled_size: ImageSize | None = None
    extent: tuple[float, float] | None = None
    layout: BoxLayout = "xyxy"
    is_upright: bool = False
    query: str | None = None
    query_type: str = ""

    @property
    def valid_annotations(self) -> list[Annotation]:
        """The annotations that could be parsed."""
        return [annotation for annotation in self.annotations if isinstance(annotation, Annotation)]


@dataclass
class DatasetIndex:
    """The records of a dataset. A reader may parse a record only when it is requested.

    Attributes:
        ids: The ID of each record.
        splits: The split of each record.
        get_record: Returns the record at an index.
        labels: Every spelling of every label, declared classes first.
        issues: An error among these prevents the dataset from opening.
        box_format: The coordinate convention in use, a key of `box_formats.BOX_FORMATS`.
        class_lists: Each list of classes that a file declares. Names in one list denote different classes.
        unlabeled_splits: For each split that exists but has no labels, a message. Its images are not in the index.
        annotation_suffix: The suffix of the annotation files, for a format that has one file for each split.
        has_class_names: False if the classes are only numbers.
        crowd_labels: The labels whose `iscrowd` annotations may well be single objects.
        has_queries: Whether any record has a query.
        has_captions: Whether the dataset declares its labels to be free text.
        has_exported_holdout: Whether the splits are the hold-out that `odvl export` wrote for an unsplit dataset.
        get_original_name: Returns a stable name for the image at an index, where `ids` are not stable.
        get_coco_ids: Returns the IDs that a COCO file gives to the image at an index and to its classes.
    """

    ids: list[str]
    splits: list[str]
    get_record: Callable[[int], ImageRecord]
    labels: list[str]
    issues: list[Issue] = field(default_factory=list)
    box_format: str = "xyxy"
    class_lists: list[list[str]] = field(default_factory=list)
    unlabeled_splits: dict[str, str] = field(default_factory=dict)
    annotation_suffix: str | None = None
    has_class_names: bool = True
    crowd_labels: set[str] = field(default_factory=set)
    has_queries: bool = False
    has_captions: bool = False
    has_exported_holdout: bool = False
    get_original_name: Callable[[int], str] | None = None
    get_coco_ids: Callable[[int], CocoIds] | None = None

    @classmethod
    def from_records(
        cls,
        records: Sequence[ImageRecord],
        issues: Iterable[Issue] = (),
        class_names: Sequence[str] = (),
        **fields: Any,
    ) -> Self:
        """Index parsed `records`. `class_names` are the declared classes, and `fields` are other attributes."""
        annotations = [annotation for record in records for annotation in record.annotations]
        labels = sorted({annotation.label for annotation in annotations if isinstance(annotation, Annotation)})
        return cls(
            ids=[record.id for record in records],
            splits=[record.split for record in records],
            get_record=records.__getitem__,
            labels=[*class_names, *labels],
            issues=[*issues, *(annotation for annotation in annotations if isinstance(annotation, Issue))],
            class_lists=[list(class_names)],
            has_queries=any(record.query for record in records),
            **fields,
        )

    def get_group_key(self, index: int) -> str:
        """Return the key that the record at `index` shares with all records derived from the same original."""
        return compute_group_key(self.get_original_name(index) if self.get_original_name else self.ids[index])


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings that affect a reader. See `config.SourceConfig`."""

    box_format: str | None = None
    subset: str | None = None
    columns: Mapping[str, str] | None = None


class DatasetFormat(Protocol):
    """A readable format. A module with this function satisfies the protocol."""

    def read_dataset(self, directory: "DatasetDirectory", options: ReadOptions) -> DatasetIndex | None:
        """Index `directory`, or return `None` if it has no files of this format. Invalid files raise `InputError`."""


@runtime_checkable
class WritableFormat(Protocol):
    """A format that can also be exported."""

    SUPPORTS_IGNORE_REGIONS: bool
    SUPPORTS_QUERIES: bool

    def write_dataset(self, writer: "DatasetWriter") -> None:
        """Write the annotation files and move the images. It may run again after an interruption."""


def try_parse_annotation(location: str, parse: Callable[..., Annotation], *arguments: Any) -> Annotation | Issue:
    """Return `parse(location, *arguments)`, or the issue for the `InputError` that it raises."""
    try:
        return parse(location, *arguments)
    except InputError as error:
        return Issue(IssueCode.INVALID_ANNOTATION, f"{location}: {error}")


def parse_label(value: object, field_name: str) -> str:
    """Return a stripped, non-empty label, or raise an `InputError` about `field_name`."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{field_name} must be a non-empty string, got {value!r:.100}.")
    return value.strip()


def format_query_id(image_id: str, query: str | None) -> str:
    """Return the ID of the record for `query` on an image. It does not depend on the image's other queries."""
    return f"{image_id}{_QUERY_SEPARATOR}{compute_digest(query)[:8]}" if query else image_id


def remove_query_suffix(record_id: str) -> str:
    """Return the image ID inside a result of `format_query_id`."""
    return record_id.partition(_QUERY_SEPARATOR)[0]


def iterate_spread_indices(length: int, first_pass_count: int) -> Iterator[int]:
    """Yield every index below `length`, starting with about `first_pass_count` evenly spaced ones."""
    stride = max(1, length // first_pass_count)
    return (index for start in range(stride) for index in range(start, length, stride))
