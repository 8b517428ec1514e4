from pathlib import Path

import pytest
from PIL import Image

from object_detection_vl import InputError, open_source
from object_detection_vl.formats.issues import IssueCode
from support.datasets import (
    YOLO_ROW,
    assert_box_on_object,
    build_yolo_files,
    expect_issue,
    format_coco,
    format_row,
    format_voc,
    write_files,
)

CSV_HEADER = "filename;width;height;class;xmin;ymin;xmax;ymax\n"
NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
KEYPOINT_ROWS = "".join(f"0 .5 .5 .4 .4 .{310 + n} .35 .65 .65\n" for n in range(12))


def build_metadata(*boxes):
    return {"metadata.jsonl": format_row(records=[{"bbox_2d": box, "label": "a"} for box in boxes])}


INVALID_FILES = {
    IssueCode.INVALID_ANNOTATION: [
        (build_metadata([1, 2, 3]), "line 1, box 1"),
        (build_metadata([1, 2, 1800, 900]), "1800"),
        (build_metadata([500, 200, 30, 40]), "500"),
        ({"metadata.jsonl": format_row(records=None)}, "line 1"),
        ({"metadata.jsonl": format_row(width="wide", height=5, objects=[]).replace("ground_truth", "x")}, "wide"),
        ({"a.json": format_coco(bbox=(500, 0, 9, 9))}, "annotation 1"),
        ({"a.json": format_coco(category_id=9)}, "category_id 9"),
        ({"classes.txt": "a", "a.txt": "\n0 50 50 10 10"}, r"a\.txt, line 2"),
        ({"classes.txt": "a", "a.txt": "1 .5 .5 .1 .1"}, "class 1"),
        ({"classes.txt": "a", "a.txt": "0 .5 .5 .1 .1 .9 .9 2 0 0 0"}, "kpt_shape"),
        ({"a.json": [{"image": "a.png", "annotation_id": 1, "tag": [{"rle": [0]}]}]}, "region 1"),
        ({"a.jsonl": {"image": "a.png", "messages": [{"role": "asistant", "content": "[]"}]}}, "asistant"),
        ({"a.csv": CSV_HEADER + "a.png;4000;2000;a;1.200;5;3000;90"}, "1.200"),
    ],
    IssueCode.INVALID_FILE: [
        ({"metadata.jsonl": format_row() + "{oops\n"}, r"metadata\.jsonl, line 2"),
        ({"metadata.jsonl": '{"file_name": "a.png", "objects": ' + "[" * 100_000 + "]" * 100_000 + "}"}, "line 1"),
        ({"metadata.parquet": "a pointer"}, r"metadata\.parquet"),
        ({"a.json": format_coco(image_id=9)}, "9"),
        ({"a.json": format_coco()[:-9]}, r"a\.json"),
        ({"a.xml": format_voc()[:-9]}, r"a\.xml"),
        ({"a.xml": ""}, r"a\.xml"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY x SYSTEM "a.png">]>' + format_voc()}, r"a\.xml"),
        ({"b.xml": '<annotations><track label="a"/></annotations>'}, r"b\.xml"),
        ({"data.yaml": NESTED_ALIASES + "train: *a39\nnames: [a]", "a.txt": YOLO_ROW}, "train"),
        ({"classes.txt": "a", "a.txt": KEYPOINT_ROWS}, "kpt_shape"),
        ({"a.csv": CSV_HEADER + "a.png;200;100;a;b;1;2;3;4"}, "line 2"),
    ],
    IssueCode.INVALID_CLASS_NAMES: [
        ({"labels/a.txt": YOLO_ROW}, "names"),
        ({"data.yaml": "nc: 3\nnames: [a, b]", "a.txt": YOLO_ROW}, "nc"),
        ({"data.yaml": NESTED_ALIASES + "names: *a39", "a.txt": YOLO_ROW}, "names"),
        ({"classes.txt": "a\n\nb\nc", "a.txt": "2 .5 .5 .1 .1"}, "line 2"),
        ({"a.json": format_coco().replace("fenêtre", " ")}, "set"),
    ],
    IssueCode.MISSING_IMAGE: [
        ({"metadata.jsonl": format_row("b.png")}, r"b\.png"),
        ({"metadata.jsonl": format_row("x/b.png"), "x/c.png": None, "y/b.png": None}, r"x/b\.png"),
        ({"train/a.json": format_coco("b.png"), "test/b.png": None}, r"b\.png"),
        ({"x/b.xml": format_voc(), "x/c.png": None, "y/b.png": None}, r"x/b\.xml"),
    ],
    IssueCode.MISSING_LABEL_FILES: [
        ({"classes.txt": "a", "b.png": None, "a.txt": YOLO_ROW, "b_label.txt": YOLO_ROW}, "b_label"),
        ({"classes.txt": "a", "a.txt": YOLO_ROW} | {f"{n}.png": None for n in range(5)}, "5 of 6"),
        ({"classes.txt": "a", "labels/other.txt": YOLO_ROW}, "other"),
    ],
    IssueCode.MISSING_SPLIT: [
        ({"data.yaml": "train: b\nnames: [a]", "a.txt": YOLO_ROW}, "train: b"),
        ({"data.yaml": "train: x\nval: y\nnames: [a]", **build_yolo_files("x/b", "z/c")}, "val: y"),
    ],
    IssueCode.DUPLICATE_IMAGE_RECORD: [({"metadata.jsonl": format_row() * 2}, r"a\.png")],
    IssueCode.SIZE_MISMATCH: [({"a.json": format_coco(size=(300, 300))}, "300x300")],
    IssueCode.AMBIGUOUS_FORMAT: [({"a.json": format_coco(), "a.xml": format_voc()}, "source_format")],
    IssueCode.AMBIGUOUS_BOX_FORMAT: [({"a.xml": format_voc((0.1, 0.2, 0.5, 0.9))}, "0.9")],
    IssueCode.OUTSIDE_DATASET: [({"dataset_dict.json": {"splits": ["../other"]}}, r"\.\./other")],
    IssueCode.NO_LABELS: [({}, "set")],
}


@pytest.mark.parametrize(
    ("code", "files", "named_value"), [(code, *case) for code, cases in INVALID_FILES.items() for case in cases]
)
def test_invalid_dataset_raises_code_and_names_value(code, files, named_value):
    write_files({"a.png": None, **files})
    with expect_issue(code, named_value):
        list(open_source("set", "all"))


@pytest.mark.parametrize(("encoding", "names"), [("gbk", "窓\n建物"), ("shift_jis", "窓\n建物"), ("cp1252", "fenêtre")])
def test_legacy_code_page_is_refused(encoding, names):
    write_files({**build_yolo_files("a"), "classes.txt": names}, encoding=encoding)
    with pytest.raises(InputError, match=r"classes\.txt.*UTF-8"):
        open_source("set")


@pytest.mark.parametrize("reference", ["../outside/a.png", "{}/outside/a.png", "file://{}/outside/a.png", "link/a.png"])
def test_image_outside_dataset_requires_image_root(reference, tmp_path):
    write_files({"../outside/a.png": None, "a.json": format_coco(reference.format(tmp_path))})
    if reference.startswith("link"):
        Path("set/link").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="image_root"):
        open_source("set")[0]
    assert_box_on_object(open_source("set", image_root="outside")[0])


def test_image_over_pixel_limit_is_refused():
    write_files({"a.png": Image.new("1", (13_000, 13_000)), "metadata.jsonl": format_row()})
    with pytest.warns(Image.DecompressionBombWarning), pytest.raises(InputError, match="150,000,000"):
        open_source("set")[0]


def test_check_sample_detects_truncated_image():
    write_files({"a.png": None, "metadata.jsonl": format_row()})
    Path("set/a.png").write_bytes(Path("set/a.png").read_bytes()[:-60])
    source = open_source("set")
    with pytest.raises(InputError, match=r"a\.png"):
        source.check_sample(0)
