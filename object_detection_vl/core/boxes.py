"""`Boxes`, the package's only box type."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
"""How a box is stored: `{"bbox_2d": [x1, y1, x2, y2], "label": "name"}`, and any `confidence`, `data` or `ignore`."""


@dataclass(frozen=True, eq=False, slots=True)
class Boxes:
    """N labelled boxes in one image. Construction converts the arrays, and raises `InputError` unless they are valid.

    Attributes:
        xyxy: Array of shape (N, 4): x1, y1, x2, y2 on 0-1000, with x1 <= x2 and y1 <= y2. Never pixels.
        labels: N strings.
        ignored: Crowd and ignore regions of a ground truth, or `None`.
        confidence: Array of shape (N,), from 0 to 1 and NaN where it is unknown, or `None`.
        data: Further arrays of N values, by name. Selection, tiling and merging keep them, like `confidence`.
    """

    xyxy: FloatArray = field(default_factory=lambda: np.empty((0, 4)))
    labels: tuple[str, ...] = ()
    ignored: "Boxes | None" = None
    confidence: FloatArray | None = None
    data: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.labels, str) or not all(isinstance(label, str) for label in self.labels):
            raise InputError(f"labels must be a sequence with one string for each box, got {self.labels!r:.200}.")
        confidence = None if self.confidence is None else np.asarray(self.confidence, dtype=np.float64)
        data = {name: np.asarray(values) for name, values in self.data.items()}
        xyxy = np.asarray(self.xyxy, dtype=np.float64)
        self._assign(xyxy, tuple(self.labels), self.ignored or None, confidence, data)
        for name, values in {"xyxy": xyxy, "confidence": confidence, **data}.items():
            shape = (len(self), 4) if name == "xyxy" else (len(self),)
            if values is not None and values.shape != shape:
                raise InputError(
                    f"{name} must have the shape {shape}, with one row for each label, got {values.shape}."
                )
        if confidence is not None and ((confidence < 0) | (confidence > 1)).any():
            raise InputError(f"confidence must be from 0 to 1, got {confidence.tolist()!r:.200}.")
        is_in_range = (self.xyxy >= -COORDINATE_TOLERANCE) & (self.xyxy <= COORDINATE_MAX + COORDINATE_TOLERANCE)
        is_ordered = self.xyxy[:, :2] <= self.xyxy[:, 2:]
        if not (is_in_range.all() and is_ordered.all()):
            invalid_box = self.xyxy[np.argmin(is_in_range.all(axis=1) & is_ordered.all(axis=1))]
            raise InputError(
                f"bbox_2d must be x1, y1, x2, y2 on 0-1000 with x1 <= x2 and y1 <= y2, got {invalid_box.tolist()}."
            )

    def _assign(self, *values: Any) -> Self:
        for name, value in zip(("xyxy", "labels", "ignored", "confidence", "data"), values, strict=True):
            object.__setattr__(self, name, value)
        return self

    @classmethod
    def from_xyxy(cls, xyxy: ArrayLike, labels: Iterable[str], ignored: "Boxes | None" = None, **arrays: Any) -> Self:
        """Create boxes from coordinates on 0-1000, of shape (N, 4) or (4,). `arrays` are `confidence` and `data`."""
        label_tuple: Any = labels if isinstance(labels, str) else tuple(labels)
        return cls(to_box_array(xyxy), label_tuple, ignored, **arrays)

    @classmethod
    def from_validated(cls, xyxy: FloatArray, labels: tuple[str, ...], ignored: "Boxes | None" = None) -> Self:
        """Create boxes without validation, for a caller that has already enforced every invariant."""
        return object.__new__(cls)._assign(xyxy, labels, ignored, None, {})

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        """Create boxes from `{"bbox_2d": [...], "label": "..."}` records. `"ignore": true` marks an ignore region."""
        parsed = [(*parse_record(record), record) for record in records]
        rows = [record for _, _, record in parsed]
        confidence = [row.get("confidence") for row in rows]
        names = dict.fromkeys(name for row in rows for name in row.get("data") or ())
        boxes = cls.from_xyxy(
            [box for box, _, _ in parsed],
            [label for _, label, _ in parsed],
            confidence=confidence if confidence.count(None) < len(rows) else None,
            data={name: [(row.get("data") or {}).get(name) for row in rows] for name in names},
        )
        is_region = np.array([bool(row.get("ignore")) for row in rows])
        return replace(boxes.select(~is_region), ignored=boxes.select(is_region)) if is_region.any() else boxes

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> Self:
        """Return the boxes of all `parts`, without ignore regions. A missing value is NaN or `None`."""
        confidence = None
        if any(part.confidence is not None for part in parts):
            confidence = np.concatenate(
                [np.full(len(p), np.nan) if p.confidence is None else p.confidence for p in parts]
            )
        names = dict.fromkeys(name for part in parts for name in part.data)
        data: dict[str, Any] = {
            name: [value for p in parts for value in p.data.get(name, [None] * len(p))] for name in names
        }
        labels = tuple(label for part in parts for label in part.labels)
        return cls(np.vstack([np.empty((0, 4)), *(part.xyxy for part in parts)]), labels, None, confidence, data)

    def to_records(self, *, with_ignored: bool = False) -> list[BoxRecord]:
        """Return one record for each box, followed by the ignore regions if `with_ignored` is set."""
        records = [{"bbox_2d": box, "label": label} for box, label in zip(self.xyxy.tolist(), self.labels)]
        for record, confidence in zip(records, () if self.confidence is None else self.confidence.tolist()):
            if not math.isnan(confidence):
                record["confidence"] = confidence
        for name, values in self.data.items():
            for record, value in zip(records, values.tolist()):
                record.setdefault("data", {})[name] = value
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
        labels = tuple(self.labels[index] for index in indices.tolist())
        confidence = None if self.confidence is None else self.confidence[indices]
        data = {name: values[indices] for name, values in self.data.items()}
        return object.__new__(type(self))._assign(self.xyxy[indices], labels, self.ignored, confidence, data)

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


def parse_record(record: object) -> tuple[list[float], str]:
    """Return the coordinates and the stripped label of a record, or raise `InputError`."""
    label = record.get("label") if isinstance(record, Mapping) else None
    if not isinstance(record, Mapping) or not isinstance(label, str) or not label.strip():
        expected = '{"bbox_2d": [x1, y1, x2, y2], "label": "name"}'
        raise InputError(f"A box must look like {expected}, got {record!r:.200}.")
    return parse_coordinates(record.get("bbox_2d"), "bbox_2d"), label.strip()
