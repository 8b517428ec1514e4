"""Large synthetic sheets, and models that read their boxes from the pixels."""

import json

import numpy as np
from PIL import Image
from scipy import ndimage

from object_detection_vl import Boxes
from object_detection_vl.core.box_ops import compute_intersection_areas, normalize_coordinates
from object_detection_vl.core.images import decode_data_url
from object_detection_vl.core.tiling import crop_tile_boxes
from support.endpoints import get_image_url


def sample_sheet(rng, size=None, count=120):
    """Return a size and disjoint boxes: a few larger than a tile, rows of close neighbors, and scattered ones."""
    size = size or tuple(rng.integers(1200, 2600, 2).tolist())
    boxes = np.empty((0, 4))
    for attempt in range(count):
        sides = rng.uniform(150, 900, 2) if attempt < 4 else rng.uniform(15, 130, 2)
        origin = rng.uniform(0, size - sides)
        for column in range(1 if attempt % 3 else 5):
            offset = np.array([column * (sides[0] + 2), 0])
            box = np.hstack([origin + offset, origin + offset + sides])[None]
            if box[0, 2] <= size[0] and not compute_intersection_areas(box, boxes).any():
                boxes = np.vstack([boxes, box])
    return size, Boxes.from_xyxy(normalize_coordinates(boxes, size), ["window"] * len(boxes))


def get_visible_boxes(boxes, size, windows, index, include_fragments=True):
    """Return a correct model's boxes for a tile, with or without the objects that are ignore regions there."""
    cropped = crop_tile_boxes(boxes, size, windows, index)
    return Boxes.from_records(
        {**record, "ignore": False} for record in cropped.to_records(with_ignored=include_fragments)
    )


def draw_sheet(size=(2400, 1800), side=14, pitch=190):
    """Return a white image with a grid of small black squares, and their boxes."""
    image = Image.new("RGB", size, "white")
    xyxy = [
        (x, y, x + side, y + side) for y in range(60, size[1] - side, pitch) for x in range(60, size[0] - side, pitch)
    ]
    for box in xyxy:
        image.paste("black", box)
    return image, Boxes.from_xyxy(normalize_coordinates(xyxy, size), ["window"] * len(xyxy))


def find_dark_boxes(image, min_side=8):
    """Return the boxes, on 0-1000, of the dark areas that are at least `min_side` pixels wide or high."""
    labels, _ = ndimage.label(np.asarray(image.convert("L")) < 128)
    xyxy = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]
    return normalize_coordinates([box for box in xyxy if max(box[2] - box[0], box[3] - box[1]) >= min_side], image.size)


def answer_from_pixels(request):
    """A model that sees only objects of at least 8 pixels."""
    boxes = find_dark_boxes(decode_data_url(get_image_url(request)))
    return json.dumps([{"bbox_2d": box, "label": "window"} for box in boxes.tolist()])


def write_sheet_dataset(directory, count=1, **options):
    directory.mkdir()
    rows = []
    for index in range(count):
        image, boxes = draw_sheet(**options)
        image.putpixel((0, 0), (255, 255, 255 - index))
        image.save(directory / f"{index}.png")
        rows.append(json.dumps({"file_name": f"{index}.png", "ground_truth": boxes.to_records()}))
    (directory / "metadata.jsonl").write_text("\n".join(rows))
