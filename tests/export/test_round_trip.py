import json
from pathlib import Path

import datasets
import numpy as np
import pytest
import supervision
import yaml
from PIL import Image
from pycocotools.coco import COCO

from object_detection_vl import InputError, open_source
from object_detection_vl.cli.main import app
from object_detection_vl.config import PromptConfig
from object_detection_vl.evaluation.example import build_example
from object_detection_vl.export import export_source
from object_detection_vl.export.staging import get_writable_format
from object_detection_vl.formats import parquet
from object_detection_vl.formats.base import WritableFormat
from object_detection_vl.registries import FORMATS, READ_ONLY_FORMATS
from support.datasets import BOX, LABEL, build_imagefolder_files, format_row, write_files

WRITABLE_FORMATS = [name for name in FORMATS if name not in READ_ONLY_FORMATS]
FACADES = {"categories": ["window", "door", "balcony"], "image_size": 256}
NAMES = [f"{index}.png" for index in range(20)]
IGNORE_REGION = {"bbox_2d": [0, 0, 500, 400], "label": LABEL, "ignore": True}


def collect_pixels(name, split):
    return sorted(sample.image.tobytes() for sample in open_source(name, split))


def test_read_only_formats_have_no_writer():
    assert [name for name in FORMATS if isinstance(FORMATS[name], WritableFormat)] == WRITABLE_FORMATS


@pytest.mark.parametrize("format", WRITABLE_FORMATS)
def test_round_trip_keeps_splits_pixels_and_boxes(format):
    labels = {"a b,é.png": '<b> & "no"', "sub/a b,é.jpg": "no", "empty.png": None}
    for split in ("train", "valid", "test"):
        files = {name: Image.new("RGB", (333, 217), (len(split), len(name), 0)) for name in labels}
        rows = ""
        for name, label in labels.items():
            records = [{"bbox_2d": [0, 10.4, 333.3, 1000], "label": label}, IGNORE_REGION | {"label": label}]
            rows += format_row(name, records if label else [])
        write_files(files | {"metadata.jsonl": rows}, f"in/{split}")
    result = export_source("in", "out", format)
    keeps_regions = get_writable_format(format).SUPPORTS_IGNORE_REGIONS
    assert any("ignore regions" in warning for warning in result.warnings) != keeps_regions
    for split in ("train", "val", "test"):
        originals, copies = (sorted(open_source(name, split), key=lambda s: s.boxes.labels) for name in ("in", "out"))
        for original, copy in zip(originals, copies, strict=True):
            assert copy.boxes.labels == original.boxes.labels
            assert copy.image.tobytes() == original.image.tobytes()
            assert set(copy.categories) == set(original.categories)
            np.testing.assert_allclose(
                copy.boxes.to_pixels((333, 217)), original.boxes.to_pixels((333, 217)), atol=0.51
            )
            assert bool(copy.boxes.ignored) == (keeps_regions and bool(original.boxes.ignored))


@pytest.mark.parametrize("format", [*WRITABLE_FORMATS, "sft"])
def test_export_keeps_automatic_holdout(format):
    write_files(build_imagefolder_files(NAMES))
    export_source("set", "out", format)
    for split in ("train", "eval", None):
        if format == "sft":
            assert len(open_source("out", split)) == len(open_source("set", split))
        else:
            assert collect_pixels("out", split) == collect_pixels("set", split)


@pytest.mark.parametrize("splits", [("train", "test"), ("train", "val", "other")])
def test_yolo_config_has_val_and_keeps_splits(splits):
    for split in splits:
        write_files(build_imagefolder_files(["a.png"]), f"set/{split}")
    export_source("set", "out", "yolo")
    assert "val" in yaml.safe_load(Path("out/data.yaml").read_text())
    assert [len(open_source("out", split)) for split in ("train", splits[1], "all")] == [1, 1, len(splits)]


def test_yolo_export_without_splits_lists_holdout_as_val():
    export_source("facades", "out", "yolo", count=10, image_size=96)
    config = yaml.safe_load(Path("out/data.yaml").read_text())
    for split in ("train", "val"):
        assert Path("out", config[split]).read_text().split() == [f"./{item.id}" for item in open_source("out", split)]
    assert len(open_source("out")) == 10


@pytest.mark.parametrize("format", [*WRITABLE_FORMATS, "sft"])
def test_queries_are_kept_or_refused(format):
    rows = "".join(format_row(name, query=query, query_type="order") for name in NAMES[:6] for query in ("a", "b"))
    write_files(build_imagefolder_files(NAMES[:6]) | {"metadata.jsonl": rows})
    if format in ("yolo", "voc"):
        with pytest.raises(InputError, match=format):
            export_source("set", "out", format)
        assert not Path("out").exists()
    else:
        export_source("set", "out", format)
        assert sorted((sample.query, sample.query_type) for sample in open_source("out")) == sorted(
            (sample.query, "order") for sample in open_source("set")
        )


def test_captions_setting_is_kept():
    write_files(build_imagefolder_files(NAMES[:2]))
    export_source("set", "out", queries="captions")
    assert open_source("out")[0].has_captions


@pytest.mark.parametrize("is_marked_by_meta", [False, True])
def test_label_studio_json_min_keeps_ignore_regions(is_marked_by_meta):
    write_files(
        {"a.png": None, "metadata.jsonl": format_row(records=[{"bbox_2d": BOX, "label": LABEL}, IGNORE_REGION])}
    )
    export_source("set", "out", "label-studio")
    (task,) = json.loads(Path("out/tasks.json").read_text())
    results = task["predictions"][0]["result"]
    if is_marked_by_meta:  # As version 0.1.0 wrote it.
        results[1]["meta"] = {"text": ["ignore region"]}
        results[1]["value"]["rectanglelabels"] = [LABEL]
    write_files(
        {"tasks.json": [task], "min.json": [task["data"] | {"label": [item["value"] for item in results]}]}, "out"
    )
    assert open_source("out/min.json")[0].boxes == open_source("set")[0].boxes


def test_mix_export_keeps_labels_beyond_max_categories():
    records = [{"bbox_2d": BOX, "label": f"class {index}"} for index in range(50)]
    write_files({"train/a.png": None, "train/metadata.jsonl": format_row(records=records)})
    write_files({"val/a.png": None, "val/metadata.jsonl": format_row()})
    export_source("mix", "out", count=1, parts=[{"source": "set"}])
    assert len(open_source("out", max_categories=99)[0].boxes) == 50


def test_repeated_mix_samples_share_split():
    write_files(build_imagefolder_files(NAMES[:8]))
    export_source("mix", "out", count=30, parts=[{"source": "set"}])
    assert set(collect_pixels("out", "train")).isdisjoint(collect_pixels("out", "eval"))


def test_exported_tiles_of_one_image_share_split():
    write_files(build_imagefolder_files(NAMES))
    export_source("set", "out", split="train", tile_size=128)
    training, held_out = (
        {item.id.partition(".")[0] for item in open_source("out", split)} for split in ("train", "eval")
    )
    assert training.isdisjoint(held_out)


def test_count_is_divided_among_splits():
    write_files(build_imagefolder_files(NAMES))
    export_source("set", "out", count=10)
    assert len(open_source("out")) == 10
    assert 0 < len(open_source("out", "val")) < 5


def test_sft_rows_match_training_examples():
    write_files(build_imagefolder_files(NAMES[:4]))
    flags = ["--format", "sft", "--dialect", "qwen2.5", "--image-size", "112", "--system-prompt", "Be exact."]
    app(["export", "set", "out", *flags], result_action="return_value")
    config = PromptConfig(dialect="qwen2.5", image_size=112, system_prompt="Be exact.")
    example = build_example(open_source("set", "train", image_size=112)[0], config)
    row = json.loads(Path("out/train.jsonl").read_text().splitlines()[0])
    answer = {"role": "assistant", "content": example.key.format_answer()}
    assert row["messages"] == [*example.prompt.to_tagged_messages(), answer]
    assert Path("out", *row["images"]).read_bytes() == example.prompt.encoded_image.data


@pytest.mark.parametrize("format", ["imagefolder", "parquet"])
def test_datasets_library_reads_export(format, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_SHARD_BYTES", 1)
    monkeypatch.setattr(parquet, "ROW_GROUP_SIZE", 2)
    export_source("facades", "out", format, count=5, **FACADES)
    loaded = datasets.load_dataset("./out")
    source = open_source(**FACADES)
    assert list(loaded) == ["train"]
    assert list(loaded["train"]["ground_truth"]) == [source[index].boxes.to_records() for index in range(5)]
    assert len(list(Path("out").glob("data/*"))) == (3 if format == "parquet" else 0)


@pytest.mark.parametrize(
    ("format", "reader", "paths"),
    [
        ("coco", "from_coco", ["out", "out/_annotations.coco.json"]),
        ("yolo", "from_yolo", ["out/images", "out/labels", "out/data.yaml"]),
        ("voc", "from_pascal_voc", ["out/JPEGImages", "out/Annotations"]),
    ],
)
def test_supervision_reads_export(format, reader, paths):
    export_source("facades", "out", format, count=3, **FACADES)
    dataset = getattr(supervision.DetectionDataset, reader)(*paths)
    assert len(dataset) == 3
    for sample, (_, detections) in zip(open_source(**FACADES), sorted(dataset.annotations.items())):
        assert tuple(dataset.classes[index] for index in detections.class_id) == sample.boxes.labels
        np.testing.assert_allclose(detections.xyxy, sample.boxes.to_pixels(sample.image.size), atol=1.51)


def test_pycocotools_reads_export():
    export_source("facades", "out", "coco", count=1, **FACADES)
    assert len(COCO("out/_annotations.coco.json").getAnnIds()) == len(open_source(**FACADES)[0].boxes)
