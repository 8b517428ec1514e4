"""What a format's `write_dataset` receives: staged records, and atomic file operations."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import join
from typing import Any, BinaryIO, Self

import msgspec

from object_detection_vl.core.box_ops import BoxLayout, ImageSize, convert_from_xyxy, denormalize_coordinates
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.core.target import Target
from object_detection_vl.formats.own_outputs import STAGING_DIRECTORY
from object_detection_vl.utils.files import open_atomic


@dataclass
class ExportRecord:
    """One exported image: a line in the journal of an unfinished export.

    Attributes:
        id: The sample's ID in its source.
        split: Empty for a dataset without splits.
        name: The image's file name. Staging makes its stem unique within the split.
        size: The image's size.
        target: The boxes, the ignore regions and any query.
        columns: Additional data for the format's writer.
    """

    id: str
    split: str
    name: str
    size: ImageSize
    target: Target
    columns: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, line: bytes) -> Self:
        """Decode the result of `to_json`."""
        row = msgspec.json.decode(line)
        target = Target.from_dict(row | {"truth": row["records"]})
        return cls(row["id"], row["split"], row["name"], tuple(row["size"]), target, row.get("columns"))

    def to_json(self) -> bytes:
        """Return the journal's line, without its line break."""
        row = {"id": self.id, "split": self.split, "name": self.name, "size": self.size, "columns": self.columns}
        return msgspec.json.encode(row | {"records": self.records} | self.query_fields)

    @cached_property
    def records(self) -> list[BoxRecord]:
        """The boxes and the ignore regions on 0-1000."""
        return self.target.boxes.to_records(with_ignored=True)

    @property
    def stem(self) -> str:
        """The file name without its suffix."""
        return self.name.rpartition(".")[0]

    @property
    def query_fields(self) -> dict[str, str]:
        """The query and its type, without those that are unset."""
        return {name: value for name in ("query", "query_type") if (value := getattr(self.target, name))}

    def iterate_boxes(
        self, extent: tuple[float, float], layout: BoxLayout = "xyxy"
    ) -> Iterator[tuple[BoxRecord, list[float]]]:
        """Yield each record with its coordinates in `layout`, in a space whose bottom right corner is `extent`."""
        corners = denormalize_coordinates([record["bbox_2d"] for record in self.records], extent)
        return zip(self.records, convert_from_xyxy(corners, layout).tolist())


def get_score_field(box: BoxRecord, name: str = "score") -> dict[str, float]:
    """Return the confidence of `box` under a format's `name` for it, or nothing if it has none."""
    return {name: box["confidence"]} if "confidence" in box else {}


def get_staged_path(root: Path, record: ExportRecord) -> Path:
    """Return the path of a record's image until the format's writer moves it."""
    return root / STAGING_DIRECTORY / f"{record.split}-{record.name}.part"


@dataclass(frozen=True)
class DatasetWriter:
    """A completely staged export.

    Attributes:
        root: The output directory.
        splits: The splits that have records.
        categories: Every label, in class order.
        iterate_records: Yields the records of one split from disk, so that memory use is constant.
        has_ignore_regions: Whether any record has one.
        has_queries: Whether any record has one.
        has_confidence: Whether any box has one.
    """

    root: Path
    splits: Sequence[str]
    categories: Sequence[str]
    iterate_records: Callable[[str], Iterator[ExportRecord]]
    has_ignore_regions: bool
    has_queries: bool
    has_confidence: bool

    def get_class_index(self, label: str) -> int:
        """Return the index of `label` in `categories`."""
        return self._class_indices[normalize_label(label)]

    def move_image(self, record: ExportRecord, directory: str) -> str:
        """Move a staged image into `directory`, unless an interrupted run has. Return its path relative to `root`."""
        (self.root / directory).mkdir(parents=True, exist_ok=True)
        staged_path = get_staged_path(self.root, record)
        if staged_path.exists():
            staged_path.replace(self.root / directory / record.name)
        return join(directory, record.name)

    def open_file(self, file: str) -> AbstractContextManager[BinaryIO]:
        """Open `file`, relative to `root`, for an atomic write."""
        return open_atomic(self.root / file, self.root / STAGING_DIRECTORY / "writing.part")

    def write_text(self, file: str, text: str) -> None:
        """Write `text` to `file` atomically, as UTF-8."""
        with self.open_file(file) as stream:
            stream.write(text.encode())

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return {normalize_label(name): index for index, name in enumerate(self.categories)}


def write_json_array(stream: BinaryIO, values: Iterable[Any]) -> None:
    """Write `values` as a JSON array with one element on each line."""
    stream.write(b"[")
    for index, value in enumerate(values):
        stream.write((b",\n" if index else b"\n") + json.dumps(value).encode())
    stream.write(b"\n]")
