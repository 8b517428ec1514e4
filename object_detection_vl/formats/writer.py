"""What a format's `write_dataset` receives: staged records, and atomic file operations."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import join
from typing import Any, BinaryIO

import msgspec

from object_detection_vl.core.box_ops import BoxLayout, ImageSize, convert_from_xyxy, denormalize_coordinates
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.formats.own_outputs import STAGING_DIRECTORY
from object_detection_vl.utils.files import open_atomic


class ExportRecord(msgspec.Struct, omit_defaults=True):
    """One exported image. The journal of an unfinished export stores these fields.

    Attributes:
        id: The sample's ID in its source.
        split: Empty for a dataset without splits.
        name: The image's file name. Staging makes its stem unique within the split.
        size: The image's size.
        records: The boxes and ignore regions on 0-1000.
        query: See `Sample`.
        query_type: See `Sample`.
        columns: Additional data for the format's writer.
    """

    id: str
    split: str
    name: str
    size: ImageSize
    records: list[BoxRecord]
    query: str | None = None
    query_type: str = ""
    columns: dict[str, Any] | None = None

    @property
    def stem(self) -> str:
        """The file name without its suffix."""
        return self.name.rpartition(".")[0]

    @property
    def query_fields(self) -> dict[str, str]:
        """The query and its type, without those that are unset."""
        return {key: value for key, value in (("query", self.query), ("query_type", self.query_type)) if value}

    def iterate_boxes(
        self, extent: tuple[float, float], layout: BoxLayout = "xyxy"
    ) -> Iterator[tuple[BoxRecord, list[float]]]:
        """Yield each record with its coordinates in `layout`, in a space whose bottom right corner is `extent`."""
        corners = denormalize_coordinates([record["bbox_2d"] for record in self.records], extent)
        return zip(self.records, convert_from_xyxy(corners, layout).tolist())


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
    """

    root: Path
    splits: Sequence[str]
    categories: Sequence[str]
    iterate_records: Callable[[str], Iterator[ExportRecord]]
    has_ignore_regions: bool
    has_queries: bool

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
