"""`odvl export --clean` omits what `odvl check` reports."""

from pathlib import Path

import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.export import export_source
from object_detection_vl.validation import validate_source
from support.commands import run_command
from support.datasets import BOX, LABEL, RECORDS, create_noise_image, format_row, write_files

INVALID_RECORDS = [{"bbox_2d": box, "label": LABEL} for box in ([500, 500, 100, 900], [5, 5, 5, 9], [1, 2, 3], BOX)]


@pytest.fixture(autouse=True)
def dataset():
    files = {f"train/{seed}.png": create_noise_image(seed) for seed in range(3)}
    files["train/metadata.jsonl"] = (
        format_row("0.png", RECORDS + INVALID_RECORDS) + format_row("1.png") + format_row("2.png")
    )
    files["val/copy.jpg"] = create_noise_image(2)
    files["val/metadata.jsonl"] = format_row("copy.jpg")
    write_files(files)


def list_error_codes(name):
    return {issue.code for issue in validate_source(name).issues if issue.is_error}


@pytest.mark.parametrize("format", ["imagefolder", "coco", "sft"])
def test_cleaned_export_passes_the_check(format):
    assert list_error_codes("set") == {"invalid_annotation", "empty_box", "duplicate_box", "split_leakage"}
    warnings = export_source("set", "clean", format, clean=True).warnings
    assert any("omitted" in warning and "train/2.png" in warning for warning in warnings)
    assert not list_error_codes("clean")
    assert [len(sample.boxes) for sample in open_source("clean", "train")] == [1, 1]
    assert len(open_source("clean", "val")) == 1


def test_single_split_omits_the_images_that_another_split_has():
    run_command("odvl", "export", "set", "clean", "--clean", "--split", "train")
    assert len(open_source("clean", "all")) == 2


def test_invalid_boxes_are_refused_by_default():
    with pytest.raises(InputError, match="metadata"):
        export_source("set", "copy")
    assert not Path("copy/train/metadata.jsonl").exists()


def test_only_datasets_are_cleaned():
    with pytest.raises(InputError, match="only to a dataset"):
        export_source("facades", "clean", count=1, clean=True)


def test_image_with_only_invalid_boxes_does_not_become_a_negative():
    write_files({"train/metadata.jsonl": format_row("0.png", INVALID_RECORDS[:1]) + format_row("1.png")})
    warnings = " ".join(export_source("set", "clean", clean=True).warnings)
    assert "1 invalid boxes" in warnings and "only invalid boxes: train/0.png" in warnings
    assert [len(sample.boxes) for sample in open_source("clean", "train")] == [1]


def test_split_with_mostly_invalid_boxes_is_refused():
    write_files({"train/metadata.jsonl": format_row("0.png", INVALID_RECORDS[:3]) + format_row("1.png")})
    with pytest.raises(InputError, match="Most boxes"):
        export_source("set", "clean", clean=True)
