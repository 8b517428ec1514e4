"""Lay out several drawings on one large sheet."""

import math
from collections.abc import Sequence
from itertools import batched

from PIL import Image, ImageDraw

from object_detection_vl.core.box_ops import ImageSize

_GUTTER_FRACTION = 1 / 16


def compute_max_sheet_size(drawing_count: int, image_size: int) -> ImageSize:
    """Return the size of a sheet of `drawing_count` square drawings with a side of `image_size` pixels."""
    column_count = _count_columns(drawing_count)
    row_count = math.ceil(drawing_count / column_count)
    gutter = round(image_size * _GUTTER_FRACTION)
    return column_count * (image_size + gutter) + gutter, row_count * (image_size + gutter) + gutter


def compose_sheet(drawings: Sequence[Image.Image], image_size: int) -> tuple[Image.Image, list[tuple[int, int]]]:
    """Return a bordered sheet of `drawings`, in rows and unscaled, and the pixel of each one's top left corner."""
    gutter = round(image_size * _GUTTER_FRACTION)
    origins = []
    top = gutter
    for row in batched(drawings, _count_columns(len(drawings))):
        row_height = max(drawing.height for drawing in row)
        for column, drawing in enumerate(row):
            left = gutter + column * (image_size + gutter) + (image_size - drawing.width) // 2
            origins.append((left, top + row_height - drawing.height))
        top += row_height + gutter
    sheet = Image.new("RGB", (compute_max_sheet_size(len(drawings), image_size)[0], top), "white")
    for drawing, origin in zip(drawings, origins):
        sheet.paste(drawing, origin)
    inset = gutter // 3
    border = (inset, inset, sheet.width - 1 - inset, sheet.height - 1 - inset)
    ImageDraw.Draw(sheet).rectangle(border, outline="black", width=max(1, gutter // 16))
    return sheet, origins


def _count_columns(drawing_count: int) -> int:
    return math.isqrt(drawing_count - 1) + 1
