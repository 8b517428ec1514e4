import json

import pytest
from PIL import Image

from object_detection_vl import open_source
from object_detection_vl.formats.issues import IssueCode
from support.datasets import (
    BOX,
    LABEL,
    YOLO_ROW,
    assert_box_on_object,
    expect_issue,
    format_coco,
    format_row,
    format_voc,
    write_files,
)

HEADER = "filename,class,xmin,ymin,xmax,ymax"
ROW = f"a.png,{LABEL},120,20,180,60"
MASK = Image.new("L", (200, 100))
SHAPE = {"label": LABEL, "points": [[120, 20], [180, 60]], "shape_type": "rectangle"}
CVAT_BOX = '<box label="a" xtl="120" ytl="20" xbr="180" ybr="60" group_id="1"/>'


def write_cvat(contents):
    images = "".join(f'<image name="{index}.png">{content}</image>' for index, content in enumerate(contents))
    write_files({"a.xml": f"<annotations>{images}</annotations>"} | {f"{n}.png": None for n in range(len(contents))})


@pytest.mark.parametrize(
    "files",
    [
        {"a.jpg": None, "a.json": {"shapes": [SHAPE], "imagePath": "a.jpg"}},
        {"a.jpg": None, "a.json": {"shapes": [SHAPE], "imagePath": "before-renaming.jpg"}},
        {"images/a.jpg": None, "a.json": {"shapes": [SHAPE], "imagePath": "images/a.jpg"}},
        {"images/a.jpg": None, "a.xml": format_voc().replace("stale", "a")},
    ],
)
def test_labels_do_not_go_to_a_mask(files):
    write_files({"a.png": MASK, **files})
    assert_box_on_object(open_source("set")[0])


def test_yolo_label_file_of_an_image_and_its_mask_is_refused():
    write_files({"a.jpg": None, "a.png": MASK, "a.txt": YOLO_ROW, "classes.txt": LABEL})
    with expect_issue(IssueCode.DUPLICATE_IMAGE_RECORD, "masks"):
        open_source("set")


@pytest.mark.parametrize("name", ["__ignore__", "ignored regions", "DontCare"])
def test_ignore_class_is_a_region_for_every_category(name):
    shapes = [SHAPE | {"label": label} for label in ("cat", "dog", name)]
    write_files({"a.png": None, "a.json": {"shapes": shapes, "imagePath": "a.png"}})
    sample = open_source("set")[0]
    assert sample.categories == sample.boxes.labels == sample.boxes.ignored.labels == ("cat", "dog")
    assert open_source("set", categories=name)[0].boxes.labels == (name,)


def test_predictions_are_not_ground_truth():
    write_files({"a.png": None, "predictions.csv": f"{HEADER},score\na.png,cat,1,2,30,40,0.4"})
    with expect_issue(IssueCode.NO_LABELS, "score"):
        open_source("set")
    write_files({"labels.csv": f"{HEADER}\n{ROW}"})
    assert_box_on_object(open_source("set")[0])


@pytest.mark.parametrize(
    "files",
    [{"a.csv": f"{HEADER}\n{ROW}\nimages/{ROW}"}, {"metadata.jsonl": format_row("A.PNG") + format_row("images/a.png")}],
)
def test_two_names_for_one_image_are_refused(files):
    write_files({"images/a.png": None, **files})
    with expect_issue(IssueCode.DUPLICATE_IMAGE_RECORD, "images/a.png"):
        open_source("set")


def test_namesakes_in_two_directories_are_two_samples():
    write_files({"images/x/a.png": None, "images/y/a.png": None, "a.csv": f"{HEADER}\nx/{ROW}\ny/{ROW}"})
    assert len(open_source("set")) == 2


@pytest.mark.parametrize("labeled_count", [1, 12])
def test_unfinished_cvat_task_is_refused_until_its_empty_images_are_tagged(labeled_count):
    write_cvat([CVAT_BOX] * labeled_count + [""] * (20 - labeled_count))
    with expect_issue(IssueCode.INCOMPLETE_LABELS, "unfinished"):
        open_source("set")
    write_cvat([CVAT_BOX] * labeled_count + ['<tag label="empty"/>'] * (20 - labeled_count))
    assert len(open_source("set")) == 20


@pytest.mark.parametrize(
    ("shape", "box_count"),
    [(CVAT_BOX, 2), ('<mask label="a" left="130" top="30" width="9" height="9" group_id="1"/>', 1)],
)
def test_cvat_group_joins_parts_and_not_boxes(shape, box_count):
    write_cvat([CVAT_BOX + shape])
    assert open_source("set")[0].boxes.xyxy.tolist() == [BOX] * box_count


def test_cvat_mask_as_crowd_is_refused_beside_other_objects_of_its_class():
    document = json.loads(format_coco(attributes={"occluded": False}))
    document["annotations"].append(document["annotations"][0] | {"id": 2, "iscrowd": 1})
    write_files({"a.png": None, "a.json": document})
    with expect_issue(IssueCode.AMBIGUOUS_CROWD, "iscrowd"):
        open_source("set")
    document["annotations"][1]["ignore"] = 1
    write_files({"a.json": document})
    assert len(open_source("set")[0].boxes.ignored) == 1


def test_class_codes_need_names():
    write_files({"a.png": None, "a.csv": f"{HEADER}\na.png,/m/0d4v4,120,20,180,60"})
    with expect_issue(IssueCode.INVALID_CLASS_NAMES, "class-descriptions"):
        open_source("set")
    write_files({"class-descriptions-boxable.csv": f"/m/0d4v4,{LABEL}"})
    assert_box_on_object(open_source("set")[0])
