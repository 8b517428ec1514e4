from pathlib import Path

import pytest

from object_detection_vl import open_source
from object_detection_vl.core.splits import compute_group_key, infer_split
from object_detection_vl.formats.issues import IssueCode
from object_detection_vl.sources.factory import open_splits
from support.datasets import (
    build_imagefolder_files,
    build_yolo_files,
    expect_issue,
    format_coco,
    format_row,
    format_voc,
    list_ids,
    write_files,
    write_pages,
)


def build_voc_files(*stems):
    return {f"{stem}.png": None for stem in stems} | {f"{stem}.xml": format_voc() for stem in stems}


def build_coco_files(*splits):
    return {f"{split}/a.png": None for split in splits} | {f"{split}/_coco.json": format_coco() for split in splits}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "data.yaml": "path: p\ntrain: x\nval: y\nnames: [a]",
                "plot.png": None,
                **build_yolo_files("p/x/a", "p/y/b"),
            },
            {"train": ["p/x/a.png"], "val": ["p/y/b.png"]},
        ),
        (
            {"data.yaml": "train: x\nval: x/y\nnames: [a]", **build_yolo_files("x/a", "x/y/b")},
            {"train": ["x/a.png"], "val": ["x/y/b.png"]},
        ),
        (
            {"data.yaml": "train: train\nval: ../valid\nnames: [a]", **build_yolo_files("train/a", "val/b")},
            {"train": ["train/a.png"], "val": ["val/b.png"]},
        ),
        (
            {"data.yaml": "train: train\nnames: [a]", **build_yolo_files("train/a", "val/b")},
            {"train": ["train/a.png"], "val": ["val/b.png"]},
        ),
        (
            {
                "obj.names": "a",
                "train.txt": "data/x/a.png",
                "valid.txt": "data/x/b.png",
                **build_yolo_files("x/a", "x/b"),
            },
            {"train": ["x/a.png"], "val": ["x/b.png"]},
        ),
        (
            {"classes.txt": "a", **build_yolo_files("other/a", "train/b", "val/c")},
            {"train": ["train/b.png"], "val": ["val/c.png"], "unsplit": ["other/a.png"]},
        ),
        (
            {"train.json": format_coco(), "val.json": format_coco(), "train/a.png": None, "val/a.png": None},
            {"train": ["train/a.png"], "val": ["val/a.png"]},
        ),
        (
            {"cars_train.json": format_coco(), "cars_test.json": format_coco("b.png"), "a.png": None, "b.png": None},
            {"train": ["a.png"], "test": ["b.png"]},
        ),
        (
            {"annotations/x/a.xml": format_voc(), "annotations/y/a.xml": format_voc()}
            | {"images/x/a.png": None, "images/y/a.png": None}
            | {"ImageSets/Main/train.txt": "x/a\ny/a", "ImageSets/Main/test.txt": "y/a"},
            {"train": ["images/x/a.png"], "test": ["images/y/a.png"]},
        ),
    ],
)
def test_declared_splits_are_kept(files, expected):
    write_files(files)
    assert {split: [sample.id for sample in source] for split, source in open_splits("set").items()} == expected


@pytest.mark.parametrize(
    ("name", "siblings", "expected"),
    [
        ("instances_val2017", ["other"], "val"),
        ("train-00000-of-00002-3fa9c1bd", [], "train"),
        ("test-dev", [], "test"),
        ("cars_val", ["cars_train", "notes"], "val"),
        ("test_hard", ["train", "images"], "test"),
        ("test_tube", ["beaker", "flask"], ""),
        ("test_tube", [], ""),
        ("covid_test", ["mask", "train"], ""),
        ("train_station", ["airport"], ""),
    ],
)
def test_split_name_depends_on_siblings(name, siblings, expected):
    assert infer_split(name, lambda: siblings) == expected


@pytest.mark.parametrize("classes", [("beaker", "flask", "test_tube"), ("bus", "car", "train")])
def test_class_directory_is_not_split(classes):
    write_files(build_voc_files(*(f"{name}/{index}" for name in classes for index in range(12))))
    assert {Path(sample_id).parent.name for sample_id in list_ids(split="train")} == set(classes)
    assert len(open_source("set")) == 36


def test_holdout_is_stable_when_images_are_added():
    write_files(build_imagefolder_files([f"{index}.png" for index in range(40)]), "small")
    write_files(build_imagefolder_files([f"{index}.png" for index in reversed(range(60))]), "large")
    training, held_out = (set(list_ids("small", split)) for split in ("train", "eval"))
    assert training.isdisjoint(held_out)
    assert training | held_out == set(list_ids("small", None))
    assert training < set(list_ids("large", "train"))
    assert held_out <= set(list_ids("large", "valid"))


@pytest.mark.parametrize(
    "copy",
    [
        "a_jpg.rf.0a1b2c.jpg",
        "a_aug3.jpg",
        "aug_0_a.jpg",
        "a_flipped.jpg",
        "a_rot90.jpg",
        "a - Copy (2).jpg",
        "a.jpg#tile=3",
    ],
)
def test_copy_has_group_of_original(copy):
    assert compute_group_key(f"x/{copy}") == "x/a.jpg"


@pytest.mark.parametrize("name", ["parrot.jpg", "carrot_1.jpg", "august_3.jpg", "scan_page_2.png", "a_1.jpg"])
def test_ordinary_name_is_its_own_group(name):
    assert compute_group_key(name) == name


def test_augmented_copies_share_split():
    write_files(
        build_imagefolder_files([f"p{index}_jpg.rf.{copy}f{index}.jpg" for index in range(20) for copy in "abc"])
    )
    training, held_out = ({name.partition("_")[0] for name in list_ids(split=split)} for split in ("train", "eval"))
    assert held_out
    assert training.isdisjoint(held_out)


def test_pages_and_tiles_of_one_file_share_split():
    for index in range(6):
        write_pages(f"set/{index}.tif", 3)
    write_files({"metadata.jsonl": "".join(format_row(f"{n}.tif", page=page) for n in range(6) for page in (1, 2, 3))})
    training, held_out = ({name[0] for name in list_ids(split=split, tile_size=128)} for split in ("train", "eval"))
    assert held_out
    assert training.isdisjoint(held_out)


def test_copies_in_declared_splits_are_reported():
    write_files({"classes.txt": "a", **build_yolo_files("train/a_jpg.rf.01", "val/a_jpg.rf.02")})
    assert IssueCode.SHARED_ORIGINAL in {issue.code for issue in open_splits("set")["val"].issues}


@pytest.mark.parametrize("content", ["", '{"info": {"year": 20', format_coco()[:50]])
def test_truncated_coco_file_is_refused(content):
    write_files(build_coco_files("train", "valid", "test") | {"valid/_coco.json": content})
    with expect_issue(IssueCode.INVALID_FILE, "valid/_coco.json"):
        open_source("set", "eval")


@pytest.mark.parametrize(
    "files",
    [
        build_coco_files("train", "test") | {"valid/a.png": None},
        build_coco_files("train", "test") | {"valid/_coco.json": {"images": [], "annotations": []}},
        {"classes.txt": "a", "val/b.png": None, **build_yolo_files("train/a", "test/c")},
        {"val/b.png": None, **build_voc_files("train/a", "test/c")},
    ],
)
def test_unlabeled_val_is_not_replaced_by_test(files):
    write_files(files)
    assert len(open_source("set", "train")) == 1
    with expect_issue(IssueCode.MISSING_SPLIT, "val"):
        open_source("set", "eval")


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "a", **build_yolo_files("train/a", "val/b")},
        build_coco_files("train", "val") | {"test/_coco.json": {"images": [{"id": 1, "file_name": "c.png"}]}},
        {f"{split}/a.png": None for split in ("train", "val")}
        | {f"{split}/metadata.jsonl": format_row() for split in ("train", "val")}
        | {"test/metadata.jsonl": {"file_name": "c.png"}},
    ],
)
def test_unlabeled_test_split_blocks_only_itself(files):
    write_files(files | {"test/c.png": None})
    assert [len(open_source("set", split)) for split in ("train", "eval", "all")] == [1, 1, 2]
    with expect_issue(IssueCode.MISSING_SPLIT, "test"):
        open_source("set", "test")


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "a", **build_yolo_files("train/a", "train/b", "eval/c")},
        {"x_train.json": format_coco(), "x_eval.json": format_coco("c.png"), "a.png": None, "c.png": None},
        {
            "metadata.jsonl": format_row("a.png", split="train") + format_row("c.png", split="Validation"),
            "a.png": None,
            "c.png": None,
        },
        {
            "boxes.csv": "filename,class,xmin,ymin,xmax,ymax,split\na.png,x,1,1,90,90,train\nc.png,x,1,1,90,90,eval",
            "a.png": None,
            "c.png": None,
        },
    ],
)
def test_declared_evaluation_split_is_not_trained_on(files):
    write_files(files)
    assert not open_source("set", "eval").has_automatic_holdout
    assert [Path(sample_id).name for sample_id in list_ids(split="eval")] == ["c.png"]


def test_eval_beside_val_is_not_merged_into_it():
    assert infer_split("eval", lambda: ["train", "val", "eval"]) == ""


def test_copy_in_another_directory_shares_the_split_of_its_original():
    names = [name for index in range(20) for name in (f"originals/{index}.jpg", f"augmented/{index}_aug1.png")]
    write_files(build_imagefolder_files(names))
    train, held_out = ({Path(name).stem.partition("_")[0] for name in list_ids(split=key)} for key in ("train", "val"))
    assert held_out and not train & held_out
