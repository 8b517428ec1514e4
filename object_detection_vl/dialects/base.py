"""`Dialect`: one model family's prompt, coordinate space and answer syntax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import (
    COORDINATE_MAX,
    FloatArray,
    ImageSize,
    denormalize_coordinates,
    normalize_coordinates,
)
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import compute_fitted_size
from object_detection_vl.dialects.scan_result import ScannedBox, ScanResult, Span
from object_detection_vl.dialects.scanner import scan_text
from object_detection_vl.errors import InputError

AnswerRows = list[tuple[list[float], str]]
"""The coordinates, in a dialect's space and order, and the label of each box."""

SWAP_AXES = [1, 0, 3, 2]
_EXACT_DECIMALS = 4


class DecodedAnswer(NamedTuple):
    """A clean answer.

    Attributes:
        coordinates: The coordinates as written, of shape (N, 4).
        labels: N labels.
        find_spans: Locates the N boxes.
        find_value_spans: Locates the parts of each box that contain its coordinates and no other number.
    """

    coordinates: FloatArray
    labels: list[str]
    find_spans: Callable[[], list[Span]]
    find_value_spans: Callable[[], list[tuple[Span, ...]]]


@dataclass(frozen=True)
class Dialect:
    """One model family's prompt, coordinate space and answer syntax.

    Attributes:
        name: The key in `registries.DIALECTS`.
        request: The prompt's first part, with `{names}` for the categories.
        answer_format: The prompt's instructions for the answer. `{label}` is a JSON string, and `{width}` and
            `{height}` are the size of the image.
        format_rows: Writes a clean answer from the boxes and the requested categories.
        model_name_pattern: Matches the names of the models that use the dialect. `None` matches no model.
        decode: Decodes a clean answer quickly, and returns `None` for any other text.
        answer_pattern: Matches a clean answer that `decode` does not handle.
        scan: Extracts the boxes from any text.
        category_separator: Joins the categories in `request`.
        query_request: Replaces `request` for a referring expression, with `{query}` for its text.
        extent: The coordinate of the right and bottom edges, or `None` for pixels of the image that was sent.
        decimals: The decimal places with which models write coordinates.
        max_coordinate: The largest coordinate, if each one is a token.
        y_first: Whether a box is y1, x1, y2, x2.
        wrappers: Tags that the models put around an answer, outermost first.
        patch_size: Servers do not resize an image whose sides are multiples of this and whose pixel count is in
            `pixel_count_range`. It matters only for pixel coordinates.
        pixel_count_range: See `patch_size`.
        uses_special_tokens: Whether an answer contains tokens that decoding must not skip.
        max_side: The longest side that servers do not reduce. It matters only for pixel coordinates.
    """

    name: str
    request: str
    answer_format: str
    format_rows: Callable[[AnswerRows, Sequence[str]], str]
    model_name_pattern: str | None = None
    decode: Callable[[str], DecodedAnswer | None] | None = None
    answer_pattern: str | None = None
    scan: Callable[[str, Sequence[str]], ScanResult] = scan_text
    category_separator: str = ", "
    query_request: str = 'Locate every instance that matches the following description: "{query}". '
    extent: float | None = COORDINATE_MAX
    decimals: int = 0
    max_coordinate: int | None = None
    y_first: bool = False
    wrappers: tuple[tuple[str, str], ...] = ()
    patch_size: int = 1
    pixel_count_range: tuple[float, float] = (0, math.inf)
    uses_special_tokens: bool = False
    max_side: int | None = None

    def scan_boxes(self, text: str, categories: Sequence[str]) -> ScanResult:
        """Return the result of `scan`, with every box in this dialect's axis order. Raises `BoxLimitError`."""
        result = self.scan(text, categories)
        if self.y_first:
            result.keyed_boxes = [_swap_axes(box) if box.has_named_axes else box for box in result.keyed_boxes]
        return result

    def compute_input_size(self, image_size: ImageSize, max_side: int) -> ImageSize:
        """Return the size at which to send an image, so that the server does not change its pixel coordinates."""
        width, height = compute_fitted_size(image_size, min(max_side, self.max_side or max_side))
        if self.extent is not None:
            return width, height
        min_pixel_count, max_pixel_count = self.pixel_count_range
        scale = min(1.0, math.sqrt(max_pixel_count / (width * height)))
        column_count = max(1, int(width * scale / self.patch_size))
        row_count = max(1, int(height * scale / self.patch_size))
        upscale = max(1.0, math.sqrt(min_pixel_count / (column_count * row_count)) / self.patch_size)
        return math.ceil(column_count * upscale) * self.patch_size, math.ceil(row_count * upscale) * self.patch_size

    def get_extent(self, image_size: ImageSize | None) -> tuple[float, float]:
        """Return the coordinates of the image's bottom right corner. Pixel dialects require `image_size`."""
        if self.extent is not None:
            return self.extent, self.extent
        if image_size is None or min(image_size) <= 0:
            raise InputError(f"The {self.name} dialect requires image_size=(width, height), got {image_size!r}.")
        return image_size

    def normalize_coordinates(self, coordinates: FloatArray, image_size: ImageSize | None) -> FloatArray:
        """Convert a model's coordinates, of shape (N, 4), to x1, y1, x2, y2 on 0-1000, without clipping them."""
        if self.y_first:
            coordinates = coordinates[:, SWAP_AXES]
        if self.extent == COORDINATE_MAX:
            return coordinates
        with np.errstate(over="ignore"):
            return normalize_coordinates(coordinates, self.get_extent(image_size))

    def format_answer(
        self, boxes: Boxes, categories: Sequence[str], image_size: ImageSize | None = None, *, exact: bool = False
    ) -> str:
        """Return the clean answer for `boxes`, rounded as models write it unless `exact` is set."""
        extent = self.get_extent(image_size)
        coordinates: Any = denormalize_coordinates(boxes.xyxy, extent).round(_EXACT_DECIMALS + self.decimals)
        if not exact or self.max_coordinate:
            coordinates = self._quantize_coordinates(coordinates, extent)
        if self.y_first:
            coordinates = coordinates[:, SWAP_AXES]
        return self.format_rows(list(zip(coordinates.tolist(), boxes.labels)), categories)

    def _quantize_coordinates(self, coordinates: FloatArray, extent: tuple[float, float]) -> Any:
        """Round to `decimals` places, and keep each box inside the image and at least one step wide and high."""
        steps_per_unit = 10**self.decimals
        limits = np.full(2, self.max_coordinate) if self.max_coordinate else np.array(extent) * steps_per_unit
        steps = np.rint(coordinates * steps_per_unit)
        steps[:, :2] = np.minimum(steps[:, :2], limits - 1)
        steps[:, 2:] = np.clip(steps[:, 2:], steps[:, :2] + 1, limits)
        return steps / steps_per_unit if self.decimals else steps.astype(int)


def group_consecutive_rows(rows: AnswerRows) -> list[tuple[str, list[list[float]]]]:
    """Return the label and the boxes of each run of `rows` that share a label."""
    return [(label, [box for box, _ in group]) for label, group in groupby(rows, key=lambda row: row[1])]


def _swap_axes(box: ScannedBox) -> ScannedBox:
    value_spans = tuple(box.value_spans[index] for index in SWAP_AXES) if len(box.value_spans) == 4 else ()
    return box._replace(coordinates=[box.coordinates[index] for index in SWAP_AXES], value_spans=value_spans)
