"""Draw boxes on images, and arrange such images in a contact sheet."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label

# For plots: the Okabe-Ito palette, which people with color vision deficiency can distinguish.
COLORS = ("#009e73", "#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442")
_LIGHTNESSES = (28, 38, 48)
CONTACT_SHEET_SAMPLE_COUNT = 12
_CELL_SIZE = 480
_CELL_MARGIN = 4
_CAPTION_HEIGHT = 22
_MAX_CAPTION_LENGTH = 72
_MAX_LABEL_LENGTH = 40
_MAX_FULLY_LABELED_BOXES = 12
_MAX_LINE_WIDTH = 4


class Preview(NamedTuple):
    """One cell of a contact sheet."""

    image: Image.Image
    boxes: Boxes
    caption: str


def get_class_color(label: str) -> str:
    """Return the color of a class. It depends on the name alone, so it is the same in every command and picture."""
    hue_byte, lightness_byte = hashlib.sha256(normalize_label(label).encode(errors="replace")).digest()[:2]
    channels = ImageColor.getrgb(
        f"hsl({hue_byte * 360 // 256}, 90%, {_LIGHTNESSES[lightness_byte % len(_LIGHTNESSES)]}%)"
    )
    return f"#{bytes(channels).hex()}"


def draw_boxes(image: Image.Image, boxes: Boxes) -> Image.Image:
    """Return a copy of `image` with `boxes` drawn on it, each with its label and any confidence.

    Ignore regions are gray. With more than 12 boxes, only the first box of each label shows its text.
    """
    image = image.copy()
    draw = ImageDraw.Draw(image)
    line_width = min(_MAX_LINE_WIDTH, max(2, max(image.size) // 400))
    font = ImageFont.load_default(6 * line_width)
    if boxes.ignored:
        for region in boxes.ignored.to_pixels(image.size).tolist():
            draw.rectangle(region, outline="gray", width=line_width)
    colors = {label: get_class_color(label) for label in boxes.labels}
    drawn_labels = set()
    for box, record in zip(boxes.to_pixels(image.size).tolist(), boxes.to_records()):
        label = record["label"]
        draw.rectangle(box, outline=colors[label], width=line_width)
        if label not in drawn_labels or len(boxes) <= _MAX_FULLY_LABELED_BOXES:
            origin = (box[0], max(0, box[1] - 7 * line_width))
            text = label[:_MAX_LABEL_LENGTH] + (f" {record['confidence']:.2f}" if "confidence" in record else "")
            draw.text(origin, text, colors[label], font, stroke_width=line_width, stroke_fill="white")
        drawn_labels.add(label)
    return image


def build_contact_sheet(previews: Sequence[Preview], column_count: int = 4) -> Image.Image:
    """Return a grid of the annotated `previews`, each below its caption."""
    column_count = min(column_count, len(previews))
    row_count = math.ceil(len(previews) / column_count)
    row_height = _CELL_SIZE + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (column_count * _CELL_SIZE, row_count * row_height), "#e8e8e8")
    draw = ImageDraw.Draw(sheet)
    max_side = _CELL_SIZE - 2 * _CELL_MARGIN
    for index, (image, boxes, caption) in enumerate(previews):
        left = index % column_count * _CELL_SIZE
        top = index // column_count * row_height
        cell = draw_boxes(ImageOps.contain(image, (max_side, max_side), Image.Resampling.LANCZOS), boxes)
        origin = (left + (_CELL_SIZE - cell.width) // 2, top + _CAPTION_HEIGHT + (_CELL_SIZE - cell.height) // 2)
        sheet.paste(cell, origin)
        draw.text((left + 6, top + 6), caption[-_MAX_CAPTION_LENGTH:], "black", ImageFont.load_default(13))
    return sheet
