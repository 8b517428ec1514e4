import io

import datasets
import pytest
from PIL import Image

from object_detection_vl import InputError, open_source
from object_detection_vl.formats.issues import IssueCode
from support.datasets import (
    BOX,
    LABEL,
    PIXELS,
    assert_box_on_object,
    create_image,
    expect_issue,
    format_coco,
    to_json,
    write_files,
)

TABLES = {
    "csv of sizes": (
        {"a.csv": f"Photo;Kind;X;Y;Width;Height\na.png;{LABEL};120;20;60;40"},
        {"image": "Photo", "label": "Kind", "bbox": "X,Y,Width,Height"},
    ),
    "csv of lists": ({"a.csv": f'image,class,box\na.png,{LABEL},"{list(PIXELS)}"'}, {"bbox": "box"}),
    "json lines of parallel lists": (
        {"metadata.jsonl": {"file_name": "a.png", "boxes": [PIXELS], "classes": [LABEL]}},
        {"bbox": "boxes", "label": "classes"},
    ),
    "json of nested records": (
        {"a.json": [{"url": "a.png", "regions": [{"rect": PIXELS, "text": LABEL}]}]},
        {"image": "url", "bbox": "regions.rect", "label": "regions.text"},
    ),
    "renamed objects": (
        {"a.jsonl": {"image": "a.png", "things": {"bbox": [PIXELS], "category": [LABEL]}}},
        {"objects": "things"},
    ),
}


def write_parquet(rows, **features):
    buffer = io.BytesIO()
    create_image().save(buffer, "PNG")
    table = datasets.Dataset.from_list([{"photo": {"bytes": buffer.getvalue(), "path": None}, **row} for row in rows])
    for column, feature in features.items():
        table = table.cast_column(column, feature)
    table.to_parquet("set/a.parquet")


@pytest.mark.parametrize("name", TABLES)
def test_unrecognized_table_is_read_with_columns(name):
    files, columns = TABLES[name]
    write_files({"a.png": None, **files})
    with pytest.raises(InputError, match="Set columns"):
        open_source("set")
    (sample,) = open_source("set", columns=columns, box_format="xywh" if name == "csv of sizes" else None)
    assert_box_on_object(sample)


def test_rows_of_one_image_are_one_sample():
    rows = "image,label,x1,y1,x2,y2\na.png,cat,120,20,180,60\nb.png,,,,,\na.png,dog,150,70,190,90"
    write_files({"a.png": None, "b.png": None, "a.csv": rows})
    source = open_source("set", columns={"bbox": "x1,y1,x2,y2"})
    assert [sample.boxes.labels for sample in source] == [("cat", "dog"), ()]


def test_parquet_class_numbers_take_their_names():
    write_parquet([{"boxes": [PIXELS], "ids": [1]}], ids=datasets.List(datasets.ClassLabel(names=["x", LABEL])))
    assert_box_on_object(open_source("set", columns={"image": "photo", "bbox": "boxes", "label": "ids"})[0])


def test_parquet_with_a_row_for_each_box_is_refused():
    write_parquet([{"bbox": PIXELS, "label": label} for label in ("cat", "dog")])
    with expect_issue(IssueCode.DUPLICATE_IMAGE_RECORD, "one row"):
        open_source("set", columns={"image": "photo"})


def test_thousandths_on_large_images_are_not_taken_for_pixels():
    boxes = [[value - offset for value in BOX] for offset in range(6)]
    row = {"image": "a.png", "bbox": boxes, "label": "a"}
    write_files({"a.png": Image.new("L", (2000, 1500)), "a.jsonl": to_json(row)})
    with expect_issue(IssueCode.AMBIGUOUS_BOX_FORMAT, "xyxy_1000"):
        open_source("set", columns={"bbox": "bbox"})


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"bbox": "absent"}, "absent.*It has image, class, box"), ({"boxs": "box"}, "'boxs'"), ({"bbox": "a,b"}, "four")],
)
def test_invalid_setting_is_refused(columns, message):
    write_files({"a.png": None, **TABLES["csv of lists"][0]})
    with pytest.raises(InputError, match=message):
        open_source("set", columns=columns)


def test_setting_is_not_ignored_without_a_table():
    write_files({"a.png": None, "a.json": format_coco()})
    with pytest.raises(InputError, match="columns is set"):
        open_source("set", columns={"bbox": "box"})
