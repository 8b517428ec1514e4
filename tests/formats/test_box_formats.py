import numpy as np
import pytest
from PIL import Image

from object_detection_vl import InputError, open_source
from object_detection_vl.core.box_ops import convert_from_xyxy
from object_detection_vl.formats.box_formats import BOX_FORMATS
from object_detection_vl.formats.issues import IssueCode
from object_detection_vl.formats.values import parse_image_size, parse_number
from support.datasets import expect_issue, format_row, format_voc, write_files


def write_boxes(layout, box_format, size=(640, 480), box_count=60, sides=(0.1, 0.4), margin=0.0):
    """Write one image with random boxes in `box_format`, and return them on 0-1000."""
    rng = np.random.default_rng(0)
    box_sizes = rng.uniform(*sides, (box_count, 2))
    origins = margin + rng.uniform(0, 1, (box_count, 2)) * (1 - 2 * margin - box_sizes)
    fractions = np.hstack([origins, origins + box_sizes])
    convention = BOX_FORMATS[box_format]
    boxes = convert_from_xyxy(fractions * (convention.extent or np.tile(size, 2)), convention.layout).tolist()
    documents = {
        "ground_truth": {"metadata.jsonl": format_row(records=[{"bbox_2d": box, "label": "a"} for box in boxes])},
        "objects": {"metadata.jsonl": {"file_name": "a.png", "objects": {"bbox": boxes, "label": ["a"] * box_count}}},
        "coco": {
            "a.json": {
                "images": [{"id": 0, "file_name": "a.png", "width": size[0], "height": size[1]}],
                "annotations": [{"image_id": 0, "category_id": 0, "bbox": box} for box in boxes],
                "categories": [{"id": 0, "name": "a"}],
            }
        },
        "yolo": {"classes.txt": "a", "a.txt": "\n".join(" ".join(map(str, [0, *box])) for box in boxes)},
    }
    write_files({"a.png": Image.new("1", size), **documents[layout]})
    return fractions * 1000


@pytest.mark.parametrize(
    ("layout", "box_format", "options"),
    [
        ("ground_truth", "xyxy_1000", {}),
        ("ground_truth", "xyxy_1000", {"size": (4000, 3000)}),
        ("ground_truth", "xyxy_normalized", {}),
        ("objects", "xywh", {}),
        ("objects", "xyxy", {}),
        ("objects", "cxcywh", {}),
        ("objects", "cxcywh", {"box_count": 2000, "sides": (0.02, 0.04)}),
        ("objects", "xywh_normalized", {}),
        ("coco", "xywh", {"sides": (0.02, 0.04)}),
        ("coco", "xywh_normalized", {}),
        ("coco", "cxcywh_normalized", {}),
    ],
)
def test_determined_convention_is_read_and_stated(layout, box_format, options):
    expected = write_boxes(layout, box_format, **options)
    source = open_source("set")
    np.testing.assert_allclose(source[0].boxes.xyxy, expected)
    assert f" {box_format} " in source.warnings[0]


@pytest.mark.parametrize(
    ("layout", "box_format", "options"),
    [
        ("ground_truth", "xyxy", {}),
        ("ground_truth", "xyxy", {"box_count": 4}),
        ("ground_truth", "xyxy", {"size": (1920, 1080)}),
        ("objects", "cxcywh", {"sides": (0.02, 0.04)}),
        ("objects", "xywh", {"sides": (0.02, 0.04)}),
        ("coco", "xywh_normalized", {"margin": 0.25}),
        ("coco", "xyxy", {}),
        ("yolo", "xyxy_normalized", {}),
    ],
)
def test_undetermined_convention_requires_box_format(layout, box_format, options):
    expected = write_boxes(layout, box_format, **options)
    with expect_issue(IssueCode.AMBIGUOUS_BOX_FORMAT, "box_format"):
        open_source("set")
    np.testing.assert_allclose(open_source("set", box_format=box_format)[0].boxes.xyxy, expected)


def test_inapplicable_box_format_is_refused():
    write_files({"a.png": None, "a.xml": format_voc()})
    with pytest.raises(InputError, match="xywh"):
        open_source("set", box_format="xywh")


@pytest.mark.parametrize(
    "text", ["2,560", "2.560", "2 560", "2\u00a0560", "2560.0", "2560,000", "2,560.00", "2.56E+03"]
)
def test_image_width_spellings(text):
    assert parse_image_size(text, "640.000") == (2560, 640)


@pytest.mark.parametrize(
    ("text", "grouping", "expected"),
    [("1,280", "comma", 1280), ("1.280", "comma", 1.28), ("12,5", "unknown", 12.5), ("640,125", "unknown", 640.125)],
)
def test_coordinate_spellings(text, grouping, expected):
    assert parse_number(text, "xmin", grouping) == expected
