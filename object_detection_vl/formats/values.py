"""Parse numbers, image sizes and flags as spreadsheets and localized tools write them."""

import math
import re
from typing import Literal

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.errors import InputError

GroupingMark = Literal["none", "comma", "unknown"]
"""The thousands separator that a file may use."""

_MAX_COORDINATE = 30_000
_MIN_IMAGE_SIDE = 16
_SPACE_GROUP_PATTERN = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_MISSING_VALUES = frozenset({"", "none", "null", "nan", "na", "n/a", "unspecified", "unknown", "-"})


def is_missing(value: object) -> bool:
    """Return whether a cell is empty or has a placeholder for a missing number."""
    return str(value).strip().lower() in _MISSING_VALUES


def parse_flag(value: object) -> bool:
    """Return whether `value` is a spelling of true."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def parse_number(value: object, field_name: str, grouping: GroupingMark = "none", limit: float | None = None) -> float:
    """Return `value` as a finite float. Its decimal mark may be a point or a comma.

    With `unknown` grouping, `1,280` is a decimal if 1280 would exceed `limit`, and otherwise raises `InputError`.
    """
    text = str(value).strip()
    if grouping != "none" and (match := _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)):
        integer = int(text.replace(match[1], ""))
        is_in_range = abs(integer) <= (limit or _MAX_COORDINATE)
        if is_in_range and grouping == "unknown":
            raise InputError(f"{field_name} {text!r} could be {integer} or a decimal. Remove thousands separators.")
        if is_in_range and match[1] == ",":
            return float(integer)
    try:
        number = float(text)
    except ValueError:
        number = _parse_localized_number(text)
    if not math.isfinite(number):
        raise InputError(f"{field_name} must be a finite number, got {value!r:.100}.")
    return number


def parse_image_size(width: object, height: object) -> ImageSize | None:
    """Return the size in pixels, or `None` if a side is missing or not positive. Other text raises `InputError`."""
    if is_missing(width) or is_missing(height):
        return None
    size = _parse_side(width, "width"), _parse_side(height, "height")
    return size if min(size) > 0 else None


def _parse_side(value: object, field_name: str) -> int:
    text = str(value).strip().removesuffix("px")
    side = parse_number(text, field_name)
    # A side is an integer, so `2,560` and `2.560` have a thousands separator, but `640.000` has none.
    if side < _MIN_IMAGE_SIDE and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        side *= 1000
    return round(side)


def _parse_localized_number(text: str) -> float:
    text = _SPACE_GROUP_PATTERN.sub("", text).replace("\N{MINUS SIGN}", "-")
    if "," in text and "." in text:
        text = text.replace(min(",.", key=text.index), "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
