"""Coordinate conventions, and which one a dataset's boxes follow."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, get_args

import numpy as np

from object_detection_vl.core.box_ops import (
    COORDINATE_MAX,
    BoolArray,
    BoxLayout,
    FloatArray,
    convert_to_xyxy,
    to_box_array,
)
from object_detection_vl.core.images import read_header
from object_detection_vl.errors import InputError, format_names, get_choice
from object_detection_vl.formats.base import ImageRecord, iterate_spread_indices
from object_detection_vl.formats.issues import DatasetError, IssueCode

MAX_OVERHANG = 0.02
"""Correct boxes exceed an image's edge by up to this fraction of its side."""
THOUSANDTHS = "xyxy_1000"
_MAX_ROUNDING_OVERHANG = 0.002
_MAX_MISFIT_FRACTION = 0.02
_MAX_DEFAULT_MISFIT_FRACTION = 0.1
_MIN_MISFIT_RATIO = 10
_SAMPLED_IMAGE_COUNT = 400
_MAX_EVIDENCE_BOX_COUNT = 20
"""Boxes are not independent: windows never reach the ground, however many there are."""
_MAX_CHANCE_PROBABILITY = 0.05
_MIN_EVIDENCE_BOX_COUNT = 5
_MAX_PATCH_ROUNDING = 14
"""Qwen2.5-VL rounds each side of an image to a multiple of 28 pixels."""
_RESIZING_HINT = (
    " If they are pixels of resized images, as in data prepared for Qwen2.5-VL, no box_format is right: scale them to "
    "the original images first."
)
_LAYOUT_DESCRIPTIONS: dict[BoxLayout, str] = {
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "center x, center y, width, height",
}
_UNITS = {
    "": (None, "in pixels"),
    "_normalized": (1.0, "on 0-1"),
    "_percent": (100.0, "on 0-100"),
    "_1000": (COORDINATE_MAX, "on 0-1000"),
}


class BoxFormat(NamedTuple):
    """A convention. `extent` is the coordinate of the right and bottom edges, or `None` for pixels."""

    name: str
    layout: BoxLayout
    extent: float | None
    description: str

    def apply_to_record(self, record: ImageRecord) -> ImageRecord:
        """Return `record` with its annotations interpreted in this convention."""
        return record._replace(layout=self.layout, extent=(self.extent, self.extent) if self.extent else None)


BOX_FORMATS = {
    layout + suffix: BoxFormat(layout + suffix, layout, extent, f"{_LAYOUT_DESCRIPTIONS[layout]} {units}")
    for suffix, (extent, units) in _UNITS.items()
    for layout in get_args(BoxLayout)
}


class _BoxSample(NamedTuple):
    """Distinct boxes as written, of shape (N, 4), and the sizes of their images, of shape (N, 2)."""

    values: FloatArray
    image_sizes: FloatArray

    def find_misfits(self, name: str, overhang: float = MAX_OVERHANG) -> BoolArray:
        box_format = BOX_FORMATS[name]
        corners = convert_to_xyxy(self.values, box_format.layout) / (box_format.extent or np.tile(self.image_sizes, 2))
        is_reversed = (corners[:, :2] > corners[:, 2:]).any(axis=1)
        is_outside = ((corners < -overhang) | (corners > 1 + overhang)).any(axis=1)
        return np.asarray(is_reversed | is_outside)

    def fits_format(self, name: str) -> bool:
        return bool(self.find_misfits(name).mean() <= _MAX_MISFIT_FRACTION)


def resolve_box_format(
    requested: str | None,
    default: str | None,
    record_count: int,
    get_record: Callable[[int], ImageRecord],
    name: str,
    *,
    may_be_resized: bool = False,
) -> BoxFormat:
    """Return the `requested` convention, or else the one that a sample of the dataset `name` determines.

    `default` is the convention that the file format specifies, if any. It is used unless the boxes contradict it.
    `may_be_resized` says that the boxes were written for a model, and so may be pixels of its resized input.

    Raises:
        DatasetError: The boxes do not determine the convention.
    """
    if requested:
        return get_choice("box_format", requested, BOX_FORMATS)
    sample = _sample_boxes(record_count, get_record)
    if may_be_resized:
        sample = sample._replace(image_sizes=sample.image_sizes + _MAX_PATCH_ROUNDING)
    candidates = _list_candidates(sample, default) if len(sample.values) else [default or "xyxy"]
    if len(candidates) == 1:
        return BOX_FORMATS[candidates[0]]
    if candidates:
        finding = "could be " + " or ".join(f"{key} ({BOX_FORMATS[key].description})" for key in candidates)
    else:
        finding = f"fit their images in none of {format_names(BOX_FORMATS)}"
    hint = _RESIZING_HINT if may_be_resized else ""
    raise DatasetError(
        IssueCode.AMBIGUOUS_BOX_FORMAT,
        f"{name}: the boxes, such as {sample.values[0].tolist()}, {finding}. Set box_format.{hint}",
    )


def _sample_boxes(record_count: int, get_record: Callable[[int], ImageRecord]) -> _BoxSample:
    def read_boxes(index: int) -> list[tuple[float, ...]]:
        try:
            record = get_record(index)
            boxes = [box.coordinates for box in record.valid_annotations if box.layout is None and not box.rotation]
            if not boxes:
                return []
            size = record.labeled_size or read_header(record.find_image(), record.id).size
        except InputError:  # It is reported when the sample is loaded.
            return []
        return [(*box, *size) for box in boxes]

    indices = islice(iterate_spread_indices(record_count, _SAMPLED_IMAGE_COUNT), 10 * _SAMPLED_IMAGE_COUNT)
    images = islice(filter(None, map(read_boxes, indices)), _SAMPLED_IMAGE_COUNT)
    rows = list(dict.fromkeys(row for image in images for row in image))
    return _BoxSample(to_box_array([row[:4] for row in rows]), np.array([row[4:] for row in rows]).reshape(-1, 2))


def _list_candidates(sample: _BoxSample, default: str | None) -> list[str]:
    is_fractional = np.quantile(sample.values.max(axis=1), 1 - _MAX_MISFIT_FRACTION) <= 1 + MAX_OVERHANG
    suffix = "_normalized" if is_fractional else ""
    fitting = _list_fitting_formats(sample, [layout + suffix for layout in _LAYOUT_DESCRIPTIONS])
    if default is None:
        may_be_thousandths = not is_fractional and _is_confined_to_thousandths(sample)
        return [*fitting, THOUSANDTHS] if may_be_thousandths else fitting
    if is_fractional and BOX_FORMATS[default].extent != 1:
        has_named_corners = BOX_FORMATS[default].layout == "xyxy" and sample.fits_format("xyxy_normalized")
        return ["xyxy_normalized"] if has_named_corners else fitting
    misfits = sample.find_misfits(default)
    is_contradicted = misfits.sum() > 1 and misfits.mean() > _MAX_DEFAULT_MISFIT_FRACTION
    if default == THOUSANDTHS and sample.fits_format("xyxy") and (misfits.any() or _is_confined_to_pixel_range(sample)):
        return [default, "xyxy"]
    return list(dict.fromkeys([default, *fitting])) if is_contradicted else [default]


def _list_fitting_formats(sample: _BoxSample, names: list[str]) -> list[str]:
    """Return the formats that fit. Small boxes fit several, so those that cross an edge far more often are dropped."""
    counts = {
        name: sample.find_misfits(name, _MAX_ROUNDING_OVERHANG).sum() for name in names if sample.fits_format(name)
    }
    return [name for name, count in counts.items() if count < _MIN_MISFIT_RATIO * (min(counts.values()) + 1)]


def _is_confined_to_thousandths(sample: _BoxSample) -> bool:
    """Return whether boxes in pixels of these images would be unlikely to all lie within 0-1000."""
    if len(sample.values) < _MIN_EVIDENCE_BOX_COUNT or sample.find_misfits(THOUSANDTHS, 0).any():
        return False
    return _is_unlikely(np.minimum(1, COORDINATE_MAX / sample.image_sizes))


def _is_confined_to_pixel_range(sample: _BoxSample) -> bool:
    """Return whether boxes on 0-1000 would be unlikely to all lie within their images' sizes in pixels."""
    return _is_unlikely(sample.image_sizes / COORDINATE_MAX)


def _is_unlikely(probabilities: FloatArray) -> bool:
    """Return whether events with `probabilities`, of shape (N, 2) for N boxes' axes, rarely all occur by chance."""
    log_probability = np.log(probabilities).sum(axis=1).mean()
    return log_probability * min(len(probabilities), _MAX_EVIDENCE_BOX_COUNT) < np.log(_MAX_CHANCE_PROBABILITY)
