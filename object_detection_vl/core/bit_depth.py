"""Reduce 12-bit, 16-bit, 32-bit and floating-point pixels to 8 bits without losing the picture."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_MAX_8_BIT = 255
_MAX_16_BIT = 65535
_MIN_USED_FRACTION = 0.25
"""Values that span less of their type's range are a sensor's counts or physical units, and are stretched."""
_OUTLIER_PERCENT = 0.1
_MAX_SAMPLED_COUNT = 4_000_000
_MAX_MAGNITUDE = 1e30
"""Float rasters mark missing data with larger values."""
_GDAL_NODATA_TAG = 42113


def reduce_bit_depth(image: Image.Image) -> Image.Image:
    """Convert an image of mode `I`, `I;16` or `F` to mode `L`. Missing values are black, and transparent ones white."""
    values = np.asarray(image)
    is_transparent = values == image.info.get("transparency")
    is_valid = (np.abs(values) < np.float64(_MAX_MAGNITUDE)) & ~is_transparent
    with suppress(KeyError, TypeError, ValueError):
        is_valid &= values != float(getattr(image, "tag_v2", {})[_GDAL_NODATA_TAG])
    gray_values = np.where(is_transparent, np.uint8(_MAX_8_BIT), np.uint8(0))
    if is_valid.any():
        valid_values = values[is_valid]
        gray_values[is_valid] = _scale_values(valid_values, _get_nominal_maximum(image.mode, valid_values))
    return Image.fromarray(gray_values)


def restore_contrast(image: Image.Image) -> Image.Image:
    """Stretch an RGB image of which Pillow has kept only the high bytes, if those span a small part of their range."""
    return Image.fromarray(_scale_values(np.asarray(image), _MAX_8_BIT))


def _get_nominal_maximum(mode: str, values: NDArray[np.generic]) -> int:
    maximum = values.max()
    if mode == "F" and maximum <= 1:
        return 1
    return _MAX_8_BIT if mode in ("I", "F") and maximum <= _MAX_8_BIT else _MAX_16_BIT


def _scale_values(values: NDArray[np.generic], nominal_maximum: int) -> NDArray[np.uint8]:
    low, high = _select_value_range(values, nominal_maximum)
    scaled = values.astype(np.float32)
    scaled -= low
    scaled *= (_MAX_8_BIT + 1) / (high - low)
    return scaled.clip(0, _MAX_8_BIT, out=scaled).astype(np.uint8)


def _select_value_range(values: NDArray[np.generic], nominal_maximum: int) -> tuple[float, float]:
    """Return the values that become black and white. A few hot or dead pixels do not affect them."""
    minimum, maximum = float(values.min()), float(values.max())
    sampled = values.ravel()[:: values.size // _MAX_SAMPLED_COUNT + 1].astype(np.float64)
    low, high = np.percentile(sampled, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT]).tolist()
    if low == high:
        low, high = minimum, maximum
    uses_nominal_range = low >= 0 and high <= nominal_maximum and high - low >= _MIN_USED_FRACTION * nominal_maximum
    if low == high or uses_nominal_range:
        return 0, nominal_maximum + (nominal_maximum > 1)  # An integer type has one more level than its maximum.
    return low, high
