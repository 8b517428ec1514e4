from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from object_detection_vl import open_source
from object_detection_vl.export import export_source
from object_detection_vl.formats.directory import list_image_files
from object_detection_vl.formats.issues import IssueCode
from object_detection_vl.formats.own_outputs import encode_contact_sheet
from support.datasets import (
    LABEL,
    PIXELS,
    SIZE,
    YOLO_ROW,
    assert_box_on_object,
    build_yolo_files,
    create_image,
    expect_issue,
    format_coco,
    format_row,
    list_ids,
    write_files,
    write_pages,
)

INVERSE_TRANSPOSES = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def write_rotated_image(path, orientation):
    """Return the stored size, and the object's corners in stored pixels."""
    stored = create_image().transpose(INVERSE_TRANSPOSES[orientation])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Path(path).parent.mkdir(exist_ok=True)
    stored.save(path, exif=exif)
    return stored.size, stored.convert("L").point(lambda gray: gray < 128).getbbox()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSES)
def test_boxes_on_upright_image(orientation, suffix):
    write_rotated_image(f"set/a{suffix}", orientation)
    write_files({"a.json": format_coco(f"a{suffix}")})
    assert_box_on_object(open_source("set")[0])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labeled_size_reveals_boxes_on_stored_image(orientation):
    size, (x1, y1, x2, y2) = write_rotated_image("set/a.jpg", orientation)
    write_files({"a.json": format_coco("a.jpg", size, (x1, y1, x2 - x1, y2 - y1))})
    assert_box_on_object(open_source("set")[0])


@pytest.mark.parametrize("orientation", INVERSE_TRANSPOSES)
def test_yolo_with_exif_rotation_requires_label_orientation(orientation):
    (width, height), (x1, y1, x2, y2) = write_rotated_image("set/a.jpg", orientation)
    write_files({"classes.txt": LABEL, "a.txt": YOLO_ROW})
    with expect_issue(IssueCode.AMBIGUOUS_ORIENTATION):
        open_source("set")[0]
    assert_box_on_object(open_source("set", label_orientation="upright")[0])
    row = f"0 {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}"
    write_files({"a.txt": row})
    assert_box_on_object(open_source("set", label_orientation="stored")[0])


def test_corrupt_exif_is_ignored():
    write_files({"a.json": format_coco()})
    create_image().save("set/a.png", exif=b"Exif\0\0II*\0\xff\xff")
    assert_box_on_object(open_source("set")[0])


@pytest.mark.parametrize("name", ["RGBA.png", "RGBA.gif", "16.png", "16.tif", "L.jpg", "CMYK.jpg", "1.tif", "I.tif"])
def test_image_mode_is_converted_as_in_viewer(name):
    mode = Path(name).stem
    if mode == "RGBA":
        image = Image.new("RGBA", SIZE, (0, 0, 0, 0))
        image.paste((0, 0, 0, 255), PIXELS)
    elif mode == "16":
        image = Image.fromarray(np.asarray(create_image().convert("L")).astype(np.uint16) * 200 + 9000)
    else:
        image = create_image().convert(mode)
    write_files({name: image, "a.json": format_coco(name)})
    assert_box_on_object(open_source("set")[0])


def test_layout_and_full_resolution_ignore_image_size():
    write_files({"a.png": None, "metadata.jsonl": format_row()})
    source = open_source("set", image_size=50)
    assert source[0].image.size == (50, 25)
    assert source.load_full_resolution(0).image.size == source.get_layout(0).image_size == SIZE


@pytest.mark.parametrize("file", ["plans.pdf", "plans.tif"])
@pytest.mark.parametrize("layout", ["fragment", "column", "coco", "csv", "yolo"])
def test_page_is_read_and_others_are_reported(layout, file):
    write_pages(f"set/{file}", 3)
    layouts = {
        "fragment": {"metadata.jsonl": format_row(f"{file}#page=2")},
        "column": {"metadata.jsonl": format_row(file, page=2)},
        "coco": {"a.json": format_coco(f"{file}#page=2")},
        "csv": {"a.csv": f"filename,page,class,xmin,ymin,xmax,ymax\n{file},2,a,1,2,30,40"},
        "yolo": {"classes.txt": "a", "labels/plans#page=2.txt": YOLO_ROW},
    }
    write_files(layouts[layout])
    source = open_source("set")
    (sample,) = source
    assert sample.id == f"{file}#page=2"
    assert sample.image.getpixel((9, 9))[0] == pytest.approx(100, abs=2)
    assert any(issue.code == IssueCode.SKIPPED_DATA and "#page=3" in issue.message for issue in source.issues)


@pytest.mark.parametrize("reference", ["plans.pdf", "plans.pdf#page=0", "plans.pdf#page=4"])
def test_missing_page_number_is_refused(reference):
    write_pages("set/plans.pdf", 3)
    write_files({"metadata.jsonl": format_row(reference)})
    with expect_issue(IssueCode.MISSING_IMAGE, "1 to 3"):
        open_source("set")[0]


def test_page_column_is_metadata_for_single_image():
    write_files({"a.tif": None, "metadata.jsonl": format_row("a.tif", page=7)})
    assert list_ids() == ["a.tif"]


def test_own_outputs_are_not_samples():
    write_files({"classes.txt": "a", **build_yolo_files("a", "b"), "contact-sheet-2.jpg": None})
    write_files({"odvl-settings.yaml": {}, "detections.jsonl": "", "pictures/a.png": None}, "set/detected")
    for name, format in (("mine.jpg", "JPEG"), ("mine.png", "PNG")):
        Path("set", name).write_bytes(encode_contact_sheet(create_image(), format))
    export_source("set", "set/converted", "coco")
    write_pages("set/plans.pdf", 1)
    assert list_ids() == ["a.png", "b.png"]
    assert [path.name for path in list_image_files(Path("set"))] == ["a.png", "b.png", "plans.pdf"]
