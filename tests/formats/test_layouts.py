import base64
import json
import re
import subprocess
import sys
import unicodedata
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.export import export_source
from object_detection_vl.formats.base import Annotation, DatasetIndex, ImageRecord
from object_detection_vl.registries import FORMATS
from object_detection_vl.validation import validate_source
from support.commands import DATA_DIRECTORY
from support.datasets import (
    BOX,
    LABEL,
    PIXELS,
    RECORDS,
    assert_box_on_object,
    format_coco,
    format_row,
    format_voc,
    to_json,
    write_files,
)

NAME = "café, front 1.JPG"
STEM = "café, front 1"
PATH = f"images/{NAME}"
UPLOADED = "0a1b2c3d-café_front_1"
ORIGINAL_SIZE = {"original_width": 200, "original_height": 100}
REGION = {"x": 60, "y": 20, "width": 30, "height": 40, "rectanglelabels": [LABEL]}
ELLIPSE = {"x": 75, "y": 40, "radiusX": 10, "radiusY": 30, "rotation": 90} | ORIGINAL_SIZE
ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
QUOTED_RECORDS = to_json(RECORDS).replace('"', '""')


def format_cvat(shape):
    return (
        f'<annotations>\n<image name="{NAME}" width="200" height="100">{shape}<tag label="day"/></image></annotations>'
    )


def build_labelme(*shapes, **fields):
    return {"shapes": [{"label": LABEL, **shape} for shape in shapes], "imagePath": f"..\\images\\{NAME}", **fields}


def format_conversation(answer, **fields):
    messages = [{"role": "user", "content": "<image>Find it."}, {"role": "assistant", "content": answer}]
    return to_json({"messages": messages, "images": [PATH], **fields}) + "\n"


LAYOUTS = {
    "imagefolder": {"metadata.jsonl": format_row(f"images\\{NAME}")},
    "imagefolder json string": {"metadata.jsonl": format_row(PATH, to_json(RECORDS))},
    "imagefolder csv": {"metadata.csv": f'File_Name;ground_truth\n"{PATH}";"{QUOTED_RECORDS}"\n;\n'},
    "imagefolder resized": {
        "metadata.jsonl": {
            "file_name": PATH,
            "width": "2,000",
            "height": "1.000",
            "objects": [{"bbox": [1200, 200, 1800, 600], "label": LABEL, "iscrowd": "0"}],
        }
    },
    "coco": {"annotations/all.json": format_coco(f"C:\\Users\\me\\{NAME.lower()}")},
    "coco rotated": {"a.json": format_coco(NAME, bbox=(130, 10, 40, 60), attributes={"rotation": 90.0})},
    "coco polygon": {"a.json": format_coco(NAME, bbox=[], segmentation=[[120, 20, 130, 30], [180, 60, 170, 50]])},
    "coco from label studio": {"result.json": format_coco(f"../../label-studio/media/upload/1/{UPLOADED}.JPG")},
    "yolo": {
        "data.yaml": f"train: D:\\set\\images\nnc: 2\nnames:\n  0: 'no'\n  1: {LABEL}\n",
        f"labels/{STEM}.txt": "1\t.75 0.4  0.3 0.4 \n",
    },
    "yolo polygon": {"classes.txt": f"{LABEL}\n", f"images/{STEM}.txt": "0 0,6 0,2 0,9 0,3 0,7 0,6\n"},
    "yolo pose": {
        "data.yaml": f"kpt_shape: [2, 3]\nnames: [{LABEL}]",
        f"labels/{STEM}.txt": "0 .75 .4 .3 .4 .7 .3 2 .8 .5 1",
    },
    "yolo from label studio": {"classes.txt": LABEL, f"labels/{UPLOADED}.txt": "0 .75 .4 .3 .4 17"},
    "voc": {f"Annotations/{STEM}.xml": format_voc(inner="<part><name>pane</name></part>")},
    "voc rotated": {f"Annotations/{STEM}.xml": format_voc((131, 11, 170, 70), ROTATION)},
    "label studio": {
        "export.json": [
            {
                "data": {"image": f"/data/upload/4/{UPLOADED}.JPG"},
                "annotations": [
                    {"result": [{"value": REGION, **ORIGINAL_SIZE}]},
                    {"was_cancelled": True, "result": []},
                ],
                "predictions": [{"result": []}],
            },
            {"data": {"image": "unlabeled.jpg"}, "annotations": []},
        ]
    },
    "label studio ellipse": {
        "min.json": [
            {"image": NAME, "shape": [ELLIPSE], "tag": [ELLIPSE | {"labels": [LABEL]}]},
            {"image": "unlabeled.jpg", "annotation_id": None, "annotator": None},
        ]
    },
    "label studio rotated": {
        "min.json": [
            {
                "photo": "http://127.0.0.1:1/caf%C3%A9%2C%20front%201.JPG",
                "tag": [REGION | ORIGINAL_SIZE | {"x": 90, "width": 20, "height": 60, "rotation": 90}],
            }
        ]
    },
    "labelme grouped polygons": {
        "json/a.json": build_labelme(
            {"shape_type": "polygon", "group_id": 1, "points": [[120, 20], [130, 20], [130, 60]]},
            {"shape_type": "polygon", "group_id": 1, "points": [[170, 30], [180, 30], [180, 40]]},
            {"shape_type": "point", "points": [[5, 5]]},
        )
    },
    "cvat rotated": {
        "a.xml": format_cvat(f'<box label="{LABEL}" xtl="130" ytl="10" xbr="170" ybr="70" rotation="90"/>')
    },
    "cvat polygon": {"a.xml": format_cvat(f'<polygon label="{LABEL}" points="120,20;180,30;150,60"/>')},
    "cvat ellipse": {"a.xml": format_cvat(f'<ellipse label="{LABEL}" cx="150" cy="40" rx="30" ry="20"/>')},
    "cvat mask": {"a.xml": format_cvat(f'<mask label="{LABEL}" left="120" top="20" width="60" height="40"/>')},
    "createml": {
        "a.json": [
            {
                "imagefilename": NAME,
                "annotation": [{"label": LABEL, "coordinates": {"x": 150, "y": 40, "width": 60, "height": 40}}],
            }
        ]
    },
    "tensorflow csv": {
        "labels.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        f'"{NAME}","2,000","1,000",{LABEL},"1,200",200,"1,800",600\n'
    },
    "tensorflow csv fractions": {"a.csv": f"Title\nImage;Label;XMin;XMax;YMin;YMax\n{NAME};{LABEL};0,6;0,9;0,2;0,6\n"},
    "dota": {f"labelTxt/{STEM}.txt": f"imagesource:GoogleEarth\ngsd:0.1\n150 20 180 40 150 60 120 40 {LABEL} 0\n"},
    "swift": {"a.jsonl": format_conversation("<ref-object><bbox>", objects={"ref": [LABEL], "bbox": [PIXELS]})},
    "swift fractions": {
        "a.jsonl": format_conversation(
            "<ref-object><bbox>", objects={"ref": [LABEL], "bbox": [[0.6, 0.2, 0.9, 0.6]], "bbox_type": "norm1"}
        )
    },
    "grounding json answer": {"a.jsonl": format_conversation(f"```json\n{to_json(RECORDS)}\n```")},
    "sharegpt": {
        "a.json": [
            {
                "image": NAME,
                "conversations": [
                    {"from": "human", "value": "<image>\nFind it."},
                    {"from": "gpt", "value": f"<ref>{LABEL}</ref><box>(600,200),(900,600)</box>"},
                    {"from": "human", "value": "What color is it?"},
                    {"from": "gpt", "value": "Black."},
                ],
            }
        ]
    },
}
CASE_OPTIONS = {
    "csv-numbered-corners": {"columns": {"xmin": "x1", "ymin": "y1", "xmax": "x2", "ymax": "y2"}},
    "parquet-flat-columns": {"columns": {"bbox": "bboxes", "label": "category_id"}, "rename": {"1": "1", "2": "2"}},
    "parquet-referring-columns": {"columns": {"query": "instruction"}},
    "referring-solution-json": {"columns": {"bbox": "solution", "query": "normal_caption"}},
}
EDITORS = {
    "plain": ("utf-8", str),
    "notepad": ("utf-8-sig", lambda text: text.replace("\n", "\r\n")),
    "powershell": ("utf-16", lambda text: text.replace("\n", "\r\n")),
    "classic mac": ("utf-8", lambda text: text.replace("\n", "\r")),
    "blank lines": ("utf-8", lambda text: "\n" + text.replace("\n", "\n\n") + "  \n"),
}


def assert_matches_expected(source, expected_file):
    expected = json.loads(expected_file.read_text())
    assert len(source) == len(expected)
    samples = {}
    for sample, expected_name in zip(source, expected):
        is_row_number = re.fullmatch(r"(train|test)-\d+", sample.id)
        samples.setdefault(Path(re.split("#|, ", expected_name if is_row_number else sample.id)[0]).stem, []).append(
            sample
        )
    for name, records in expected.items():
        file_name, _, query_word = name.partition(", ")
        candidates = samples[Path(file_name).stem]
        (boxes,) = [sample.boxes for sample in candidates if len(candidates) == 1 or query_word in sample.query]
        assert list(boxes.labels) == [record["label"] for record in records]
        np.testing.assert_allclose(boxes.xyxy, np.reshape([item["bbox_2d"] for item in records], (-1, 4)), atol=0.01)


@pytest.mark.parametrize("editor", EDITORS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_read_from_any_editor(layout, editor):
    write_files({unicodedata.normalize("NFD", PATH): None, **LAYOUTS[layout]}, "set", *EDITORS[editor])
    (sample,) = open_source("set")
    assert_box_on_object(sample)


@pytest.mark.parametrize("case", sorted((DATA_DIRECTORY / "cases").iterdir()), ids=lambda path: path.name)
def test_reported_case_is_read_or_refused(case):
    if (case / "expected.json").exists():
        options = CASE_OPTIONS.get(case.name, {})
        assert_matches_expected(open_source(case / "data", "all", **options), case / "expected.json")
    if (case / "expected_error.txt").exists():
        errors = validate_source(case / "data").errors
        assert (case / "expected_error.txt").read_text().strip() in errors[0].message


def test_public_exports_match_expected_boxes(public_data):
    directories = sorted((public_data / "formats").iterdir())
    assert directories
    for directory in directories:
        assert_matches_expected(open_source(directory, "all"), directory / "expected.json")


def test_public_voc_opens_with_one_category(public_data):
    sources = [open_source(public_data / "bccd", split, categories=["WBC"]) for split in ("train", "eval", "test")]
    assert [len(source) for source in sources] == [205, 87, 72]
    assert set(sources[0][0].boxes.labels) == {"WBC"}


def test_labelme_embedded_image_replaces_missing_file():
    write_files({"a.png": None}, "elsewhere")
    data = base64.b64encode(Path("elsewhere/a.png").read_bytes()).decode()
    write_files({"a.json": build_labelme({"points": [[180, 20], [120, 60]]}, imageData=data)})
    assert_box_on_object(open_source("set")[0])


def test_labelme_circle_gives_its_bounds():
    write_files({PATH: None, "json/a.json": build_labelme({"shape_type": "circle", "points": [[100, 50], [112, 66]]})})
    assert open_source("set")[0].boxes.xyxy.tolist() == [[400, 300, 600, 700]]


def test_dota_difficult_object_is_ignore_region():
    write_files({"images/a.png": None, "labelTxt/a.txt": "120 20 180 20 180 60 120 60 small vehicle 1"})
    assert open_source("set")[0].boxes.ignored.to_records() == [{"bbox_2d": BOX, "label": "small vehicle"}]


def test_csv_row_without_box_is_background_image():
    rows = "filename,class,xmin,ymin,xmax,ymax\na.png,cat,120,20,180,60\nb.png,,,,,"
    write_files({"a.png": None, "b.png": None, "labels.csv": rows})
    assert [len(sample.boxes) for sample in open_source("set")] == [1, 0]


def test_converted_csv_beside_voc_is_not_ambiguous():
    write_files({"a.png": None, "a.xml": format_voc(), "labels.csv": "filename,class,xmin,ymin,xmax,ymax\n"})
    assert_box_on_object(open_source("set")[0])


def test_class_and_image_lists_beside_voc_are_not_yolo():
    write_files({"a.png": None, "a.xml": format_voc(), "classes.txt": LABEL, "train.txt": "a.png 120,20,180,60,0"})
    assert_box_on_object(open_source("set")[0])


def test_image_without_annotation_file_is_reported():
    write_files({"a.png": None, "a.xml": format_voc(), "b.png": None})
    assert [issue.code for issue in open_source("set").issues if "b.png" in issue.message] == ["skipped_data"]


def test_conversation_without_boxes_is_skipped_unless_list_is_empty():
    objects = {"ref": [], "bbox": []}
    rows = format_conversation("It is black.", objects=objects) + format_conversation("[]", objects=objects)
    write_files({PATH: None, "a.jsonl": rows})
    source = open_source("set")
    assert [len(sample.boxes) for sample in source] == [0]
    assert [issue.code for issue in source.issues if "line 1" in issue.message] == ["skipped_data"]


def test_format_is_one_function_and_one_registry_line(monkeypatch):
    def read_dataset(directory, options):
        records = []
        for file in directory.list_annotation_files(".box"):
            label, *corners = directory.read_text(file).split()
            image = file.removesuffix(".box")
            annotation = Annotation(file, label, list(map(float, corners)))
            records.append(ImageRecord(image, "", partial(directory.find_image, image, file), [annotation]))
        return DatasetIndex.from_records(records) if records else None

    monkeypatch.setattr(FORMATS, "_entries", dict(FORMATS._entries))
    FORMATS.register("box", SimpleNamespace(read_dataset=read_dataset))
    write_files({"a.png": None, "a.png.box": f"{LABEL} 120 20 180 60"})
    assert_box_on_object(open_source("set")[0])
    with pytest.raises(InputError, match="'box'"):
        export_source("set", "out", "box")


def test_generated_source_imports_no_format():
    code = "import sys, object_detection_vl.sources as s; s.open_source()[0]; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout.split()
    assert "object_detection_vl.sources" in modules
    assert not {"datasets", "pyarrow", "scipy", "object_detection_vl.formats"} & set(modules)
