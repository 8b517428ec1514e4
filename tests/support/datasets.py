"""Write tiny datasets. Every image has one black object, at `PIXELS`, which is `BOX` on 0-1000."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from object_detection_vl import open_source
from object_detection_vl.formats.issues import DatasetError

SIZE = (200, 100)
PIXELS = (120, 20, 180, 60)
BOX = [600, 200, 900, 600]
LABEL = "fenêtre"
RECORDS = [{"bbox_2d": BOX, "label": LABEL}]
YOLO_ROW = "0 .75 .4 .3 .4"


def create_image():
    image = Image.new("RGB", SIZE, "white")
    image.paste("black", PIXELS)
    return image


def create_noise_image(seed, size=SIZE):
    """Return a smooth image that no other seed resembles."""
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def write_files(files, root="set", encoding="utf-8", transform=str):
    """Write images, text, and lists or dictionaries as JSON. `None` is the standard image."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None or isinstance(content, Image.Image):
            (content or create_image()).save(path)
        else:
            text = content if isinstance(content, str) else to_json(content)
            path.write_bytes(transform(text).encode(encoding))


def write_pages(path, page_count):
    """Write a PDF or TIFF whose page number N is filled with the gray level 50 N."""
    pages = [Image.new("RGB", SIZE, (50 * number,) * 3) for number in range(1, page_count + 1)]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pages[0].save(path, save_all=True, append_images=pages[1:])


def to_json(value):
    return json.dumps(value, ensure_ascii=False)


def format_row(file_name="a.png", records=RECORDS, **columns):
    return to_json({"file_name": file_name, "ground_truth": records, **columns}) + "\n"


def format_coco(file_name="a.png", size=SIZE, bbox=(120, 20, 60, 40), **fields):
    images = [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}]
    annotations = [{"id": 1, "image_id": 7, "category_id": 3, "bbox": bbox, **fields}]
    return to_json({"images": images, "annotations": annotations, "categories": [{"id": 3, "name": LABEL}]})


def format_voc(corners=(121, 21, 180, 60.0), inner=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)
    item = f"<object>{inner}<name>{LABEL}</name>{box}</object>"
    return f"<annotation>\n<filename>stale.jpg</filename>\n{item}\n</annotation>\n"


def build_yolo_files(*stems):
    return {f"{stem}.png": None for stem in stems} | {f"{stem}.txt": YOLO_ROW for stem in stems}


def build_imagefolder_files(names):
    """Return a dataset with a distinct image for each name."""
    images = {name: create_noise_image(index) for index, name in enumerate(names)}
    return images | {"metadata.jsonl": "".join(map(format_row, names))}


def list_ids(name="set", split="all", **options):
    source = open_source(name, split, **options)
    return [source.get_fingerprint(index).id for index in range(len(source))]


def assert_box_on_object(sample):
    assert sample.image.mode == "RGB"
    assert sample.boxes.labels == (LABEL,)
    np.testing.assert_allclose(sample.boxes.xyxy, [BOX], atol=0.01)
    np.testing.assert_allclose(sample.image.convert("L").point(lambda gray: gray < 128).getbbox(), PIXELS, atol=1)


@contextmanager
def expect_issue(code, match=None):
    with pytest.raises(DatasetError, match=match) as caught:
        yield
    assert caught.value.code == code
