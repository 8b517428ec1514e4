import json

import datasets
import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.formats.base import ReadOptions
from object_detection_vl.formats.issues import IssueCode
from object_detection_vl.formats.parquet import read_hub_dataset
from support.datasets import (
    LABEL,
    PIXELS,
    RECORDS,
    assert_box_on_object,
    create_image,
    create_noise_image,
    expect_issue,
    to_json,
    write_files,
)

CLASS = datasets.ClassLabel(names=["door", LABEL])
BBOX = datasets.List(datasets.Value("float64"))


def write_table(column, value, feature=None):
    features = feature and datasets.Features({"image": datasets.Image(), column: feature})
    table = datasets.Dataset.from_dict({"image": [create_image()], column: [value]}, features=features)
    table.to_parquet("set/data/train-00000.parquet")
    return table


def write_rows(path, seeds, **columns):
    rows = {"image": [create_noise_image(seed, (16, 16)) for seed in seeds], "ground_truth": [RECORDS] * len(seeds)}
    datasets.Dataset.from_dict(rows | columns).to_parquet(path)


def collect_pixels(name, split):
    return {sample.image.tobytes() for sample in open_source(name, split)}


@pytest.mark.parametrize(
    ("column", "value", "feature"),
    [
        ("ground_truth", to_json(RECORDS), None),
        ("ground_truth", RECORDS, None),
        (
            "objects",
            {"bbox": [PIXELS], "category": [1]},
            {"bbox": datasets.List(BBOX), "category": datasets.List(CLASS)},
        ),
        ("objects", [{"bbox": PIXELS, "label": 1}], datasets.List({"bbox": BBOX, "label": CLASS})),
        ("objects", {"bbox": [PIXELS], "categories": [LABEL]}, None),
    ],
)
def test_label_column_is_read_from_parquet_and_saved_dataset(column, value, feature):
    write_table(column, value, feature).save_to_disk("saved")
    for name in ("set", "set/data/train-00000.parquet", "saved"):
        assert_box_on_object(open_source(name)[0])


def test_hub_loader_indexes_splits():
    write_table("ground_truth", RECORDS)
    index = read_hub_dataset("set", ReadOptions())  # `load_dataset` accepts a directory in place of an ID.
    assert (index.ids, index.splits, index.labels) == (["train-0"], ["train"], [LABEL])


def test_numbered_classes_require_rename():
    write_table("objects", {"bbox": [PIXELS], "category": [0]})
    with expect_issue(IssueCode.INVALID_CLASS_NAMES, "rename"):
        open_source("set")
    assert_box_on_object(open_source("set", rename={"0": LABEL})[0])


def test_inserting_row_moves_no_image_across_holdout():
    write_rows("before.parquet", range(1, 40))
    write_rows("after.parquet", range(40))
    for split in ("train", "eval"):
        assert collect_pixels("before.parquet", split) <= collect_pixels("after.parquet", split)


def test_queries_on_one_image_share_split():
    write_rows("a.parquet", [*range(15)] * 2, query=["left"] * 15 + ["right"] * 15)
    assert collect_pixels("a.parquet", "train").isdisjoint(collect_pixels("a.parquet", "eval"))
    assert open_source("a.parquet")[15].query == "right"


def test_split_without_label_column_is_skipped():
    write_rows("set/train.parquet", range(10))
    datasets.Dataset.from_dict({"image": [create_image()]}).to_parquet("set/test.parquet")
    assert len(open_source("set", "train")) + len(open_source("set", "eval")) == 10


def test_split_column_that_contradicts_the_directory_is_refused():
    row = {"file_name": "a.png", "ground_truth": [{"bbox_2d": [100, 100, 900, 900], "label": "cat"}], "split": "test"}
    write_files({"train/a.png": create_noise_image(0), "train/metadata.jsonl": json.dumps(row)})
    with pytest.raises(InputError, match="split is 'test'"):
        open_source("set", "train")


def test_split_column_of_a_single_table_gives_the_splits():
    write_rows("set/data/train-00000.parquet", range(4), split=["train", "test", "val", "test"])
    assert [len(open_source("set", split)) for split in ("train", "val", "test")] == [1, 1, 2]


def test_saved_split_named_eval_is_the_evaluation_split():
    table = datasets.Dataset.from_dict({"image": [create_image()], "ground_truth": [RECORDS]})
    datasets.DatasetDict(train=table, eval=table).save_to_disk("set")
    assert [sample.id for sample in open_source("set", "eval")] == ["eval-0"]
