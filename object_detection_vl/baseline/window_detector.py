"""Detect windows as compact rectangles that differ from the surrounding wall and have similar sizes."""

import json
from typing import Any

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from object_detection_vl.core.box_ops import BoolArray, FloatArray, compute_sizes, normalize_coordinates, to_box_array
from object_detection_vl.core.images import decode_data_url

MODEL_NAME = "classical-baseline"
_LABEL = "window"
_CONTRAST_THRESHOLDS = (18, 30, 45, 70, 100)
_LONG_LINE_FRACTION = 0.2
_MIN_SIDE_PIXELS = 5
_MAX_SIDE_FRACTION = 0.3
_MIN_FILL_FRACTION = 0.75
_MIN_ASPECT_RATIO = 0.3
_MAX_ASPECT_RATIO = 3.5
_MAX_LOG_SIZE_DIFFERENCE = 0.12


def generate_reply(request: dict[str, Any]) -> str:
    """Answer a chat completions request with the windows in its first image, whatever its text asks for."""
    contents = (message["content"] for message in request["messages"] if isinstance(message["content"], list))
    image_part = next(part for content in contents for part in content if part["type"] == "image_url")
    boxes = detect_windows(decode_data_url(image_part["image_url"]["url"]))
    return json.dumps([{"bbox_2d": box, "label": _LABEL} for box in boxes])


def detect_windows(image: Image.Image) -> list[list[int]]:
    """Return boxes on 0-1000, from the contrast threshold that gives the most regular rectangles."""
    wall = image.reduce(8).filter(ImageFilter.MedianFilter(13)).resize(image.size, Image.Resampling.BILINEAR)
    contrast = np.abs(np.asarray(image, np.int16) - np.asarray(wall)).max(axis=2)
    candidates = (_find_rectangles(contrast > threshold) for threshold in _CONTRAST_THRESHOLDS)
    return np.rint(normalize_coordinates(max(candidates, key=_compute_regularity), image.size)).astype(int).tolist()


def _find_rectangles(mask: BoolArray) -> FloatArray:
    longest_side = max(mask.shape)
    line_length = round(longest_side * _LONG_LINE_FRACTION)
    mask = mask & ~ndimage.grey_opening(mask, (1, line_length)) & ~ndimage.grey_opening(mask, (line_length, 1))
    gap_labels, _ = ndimage.label(~ndimage.grey_closing(mask, 3))
    is_enclosed = np.bincount(gap_labels.ravel()) < (longest_side * _LONG_LINE_FRACTION / 2) ** 2
    blob_labels, _ = ndimage.label(ndimage.grey_opening(is_enclosed[gap_labels] | (gap_labels == 0), _MIN_SIDE_PIXELS))
    boxes = []
    for blob_label, (rows, columns) in enumerate(ndimage.find_objects(blob_labels), 1):
        blob = blob_labels[rows, columns] == blob_label
        height, width = blob.shape
        has_window_shape = (
            blob.mean() >= _MIN_FILL_FRACTION and _MIN_ASPECT_RATIO <= height / width <= _MAX_ASPECT_RATIO
        )
        has_window_size = min(blob.shape) > _MIN_SIDE_PIXELS and max(blob.shape) <= _MAX_SIDE_FRACTION * longest_side
        if has_window_shape and has_window_size:
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
    return to_box_array(boxes)


def _compute_regularity(boxes: FloatArray) -> float:
    """Return the summed size of the boxes that have the same size as another box."""
    sizes = compute_sizes(boxes)
    is_similar = np.abs(np.log(sizes[:, None] / sizes)).max(axis=2) < _MAX_LOG_SIZE_DIFFERENCE
    return float(np.sqrt(sizes[is_similar.sum(axis=1) > 1].prod(axis=1)).sum())
