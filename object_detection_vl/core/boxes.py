"""`Boxes`, the package's only box type."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from object_detection_vl.core.box_ops import (
    COORDINATE_MAX,
    FloatArray,
    ImageSize,
    compute_areas,
    denormalize_coordinates,
    parse_coordinates,
    to_box_array,
)
from object_detection_vl.errors import InputError

COORDINATE_TOLERANCE = 1e-6

BoxRecord = dict[str, Any]
"""`{"bbox_2d": [x1, y1, x2, y2], "label": "name"}`, with `"ignore": True` for an ignore region."""


@dataclass(frozen=True, eq=False, slots=True)
class Boxes:
    """N labeled boxes in one image. Construction raises `InputError` unless they are valid.

    Attributes:
        xyxy: Array of shape (N, 4): x1, y1, x2, y2 on 0-1000, with x1 <= x2 and y1 <= y2. Never pixels.
        labels: N strings.
        ignored: Crowd and ignore regions of a ground truth, or `None`.
    """

    xyxy: FloatArray = field(default_factory=lambda: np.empty((0, 4)))
    labels: tuple[str, ...] = ()
    ignored: "Boxes | None" = None

    def __post_init__(self) -> None:
        if isinstance(self.labels, str) or not all(isinstance(label, str) for label in self.labels):
            raise InputError(f"labels must be a sequence with one string for each box, got {self.labels!r:.200}.")
        if not isinstance(self.xyxy, np.ndarray) or self.xyxy.shape != (len(self.labels), 4):
            raise InputError(
                f"xyxy must be an array of shape ({len(self.labels)}, 4), with one row for each label, "
                f"got {type(self.xyxy).__name__} of shape {np.shape(self.xyxy)}."
            )
        is_in_range = (self.xyxy >= -COORDINATE_TOLERANCE) & (self.xyxy <= COORDINATE_MAX + COORDINATE_TOLERANCE)
        is_ordered = self.xyxy[:, :2] <= self.xyxy[:, 2:]
        if not (is_in_range.all() and is_ordered.all()):
            invalid_box = self.xyxy[np.argmin(is_in_range.all(axis=1) & is_ordered.all(axis=1))]
            raise InputError(
                f"bbox_2d must be x1, y1, x2, y2 on 0-1000 with x1 <= x2 and y1 <= y2, got {invalid_box.tolist()}."
            )

    @classmethod
    def from_xyxy(cls, xyxy: ArrayLike, labels: Iterable[str], ignored: "Boxes | None" = None) -> Self:
        """Create boxes from coordinates on 0-1000, of shape (N, 4) or (4,)."""
        label_tuple: Any = labels if isinstance(labels, str) else tuple(labels)
        return cls(to_box_array(xyxy), label_tuple, ignored or None)

    @classmethod
    def from_validated(cls, xyxy: FloatArray, labels: tuple[str, ...], ignored: "Boxes | None" = None) -> Self:
        """Create boxes without validation, for a caller that has already enforced every invariant."""
        boxes = object.__new__(cls)
        object.__setattr__(boxes, "xyxy", xyxy)
        object.__setattr__(boxes, "labels", labels)
        object.__setattr__(boxes, "ignored", ignored)
        return boxes

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        """Create boxes from `{"bbox_2d": [...], "label": "..."}` records. `"ignore": true` marks an ignore region."""
        objects: list[tuple[list[float], str]] = []
        regions: list[tuple[list[float], str]] = []
        for record in records:
            parsed = parse_record(record)
            (regions if record.get("ignore") else objects).append(parsed)
        ignored = cls.from_xyxy([box for box, _ in regions], [label for _, label in regions]) if regions else None
        return cls.from_xyxy([box for box, _ in objects], [label for _, label in objects], ignored)

    def to_records(self, *, with_ignored: bool = False) -> list[BoxRecord]:
        """Return one record for each box, followed by the ignore regions if `with_ignored` is set."""
        records = build_records(self.xyxy, self.labels)
        if with_ignored and self.ignored:
            records += [{**record, "ignore": True} for record in self.ignored.to_records()]
        return records

    def to_pixels(self, image_size: ImageSize) -> FloatArray:
        """Return the coordinates, of shape (N, 4), in pixels of an image of `image_size`."""
        return denormalize_coordinates(self.xyxy, image_size)

    @property
    def areas(self) -> FloatArray:
        """The areas on 0-1000, of shape (N,)."""
        return compute_areas(self.xyxy)

    def select(self, selector: Any) -> Self:
        """Return the boxes that a boolean mask, a slice or a sequence of indices selects, with the ignore regions."""
        indices = np.arange(len(self))[selector]
        return self.from_validated(self.xyxy[indices], tuple(self.labels[index] for index in indices), self.ignored)

    def sort_in_reading_order(self) -> Self:
        """Return the boxes by row from the top, and from the left within a row.

        A box joins the current row if its top edge is above the center of the row's first box.
        """
        row_indices = np.zeros(len(self), dtype=np.intp)
        row_index = 0
        row_center = -np.inf
        for index in np.lexsort((self.xyxy[:, 0], self.xyxy[:, 1])):
            _, top, _, bottom = self.xyxy[index]
            if top > row_center:
                row_index += 1
                row_center = (top + bottom) / 2
            row_indices[index] = row_index
        return self.select(np.lexsort((self.xyxy[:, 1], self.xyxy[:, 0], row_indices)))

    def __len__(self) -> int:
        return len(self.labels)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return NotImplemented
        return self.to_records(with_ignored=True) == other.to_records(with_ignored=True)


def build_records(xyxy: FloatArray, labels: Iterable[str]) -> list[BoxRecord]:
    """Return one record for each row of `xyxy`, in the units of `xyxy`."""
    return [{"bbox_2d": box, "label": label} for box, label in zip(xyxy.tolist(), labels)]


def parse_record(record: object) -> tuple[list[float], str]:
    """Return the coordinates and the stripped label of a record, or raise `InputError`."""
    label = record.get("label") if isinstance(record, Mapping) else None
    if not isinstance(record, Mapping) or not isinstance(label, str) or not label.strip():
        expected = '{"bbox_2d": [x1, y1, x2, y2], "label": "name"}'
        raise InputError(f"A box must look like {expected}, got {record!r:.200}.")
    return parse_coordinates(record.get("bbox_2d"), "bbox_2d"), label.strip()
