import io
import json
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from object_detection_vl.cli.main import app
from object_detection_vl.config import PromptConfig, RewardConfig
from object_detection_vl.core.images import read_image
from object_detection_vl.validation import IssueCode, validate_source
from object_detection_vl.validation.leakage import compute_signature, find_split_leakage
from support.commands import ROOT
from support.datasets import BOX, build_imagefolder_files, create_noise_image, format_row, write_files

SHAPES = f"{ROOT}/examples/custom_source.py:Shapes"
NAMES = [f"{index}.png" for index in range(6)]


def compress_image(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=70)
    return Image.open(buffer)


TRANSFORMS = {
    "half size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched": lambda image: image.resize((416, 416)),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.transpose(Image.Transpose.ROTATE_90),
}


def list_error_codes(*arguments, **options):
    return sorted(issue.code for issue in validate_source(*arguments, **options).errors)


def build_records(*boxes):
    return [{"bbox_2d": box, "label": "a"} for box in boxes]


def count_leaks(first, second):
    splits = {"train": first, "val": second}
    signatures = [compute_signature(split, "", image) for split, images in splits.items() for image in images]
    return len(list(find_split_leakage(signatures)))


@pytest.mark.parametrize("source", ["facades", SHAPES])
def test_valid_source_has_no_errors(source):
    report = validate_source(source, count=6)
    assert report.errors == []
    assert report.image_counts == {"train": 6, "val": 6}
    assert set(report.blind_rewards["an empty list"]["smooth"]) == {0}


def test_all_errors_are_found_in_one_pass():
    rows = [
        format_row("missing.png"),
        format_row("0.png"),
        format_row("1.png", build_records(BOX, BOX)),
        format_row("2.png", build_records([5, 5, 5, 9], [900, 0, 1400, 9], [5, 5, 7, 7])),
        format_row("3.png"),
        "{oops",
    ]
    write_files(build_imagefolder_files(NAMES) | {"0.png": "corrupt", "metadata.jsonl": "".join(rows)}, "set/train")
    write_files({"a.jpg": create_noise_image(3), "metadata.jsonl": format_row("a.jpg")}, "set/val")
    expected = ["missing_image", "unreadable_image", "duplicate_box", "empty_box", "invalid_annotation", "invalid_file"]
    assert list_error_codes("set") == sorted([*expected, "split_leakage"])
    assert validate_source("set").small_box_count == 1


def test_invisible_boxes_are_error_unless_tiles_enlarge_them():
    row = format_row(records=build_records([500, 500, 504, 504]))
    write_files({"a.png": create_noise_image(0, (2000, 2000)), "metadata.jsonl": row})
    report = validate_source("set")
    assert (report.errors, report.tile_size, report.small_box_count) == ([], 640, 0)
    assert list_error_codes("set", tile_size="none") == [IssueCode.BOXES_TOO_SMALL]


def test_missing_image_is_reported_with_explicit_tiles():
    write_files({"a.png": None, "metadata.jsonl": format_row() + format_row("missing.png")})
    assert list_error_codes("set", tile_size=128) == [IssueCode.MISSING_IMAGE]


@pytest.mark.parametrize(
    ("factory", "code"), [("Unseeded", IssueCode.NONDETERMINISTIC_SAMPLE), ("ignore_split", IssueCode.SPLIT_LEAKAGE)]
)
def test_custom_source_contract_is_checked(factory, code):
    Path("mine.py").write_text(
        "from itertools import count\nfrom custom_source import Shapes\ncalls = count()\n"
        "class Unseeded:\n    def __getitem__(self, index): return Shapes()[next(calls)]\n"
        "def ignore_split(split): return Shapes()\n"
    )
    assert set(list_error_codes(f"mine.py:{factory}", count=2)) == {code}


@pytest.mark.parametrize(
    ("expression", "code"),
    [("1 / 0", IssueCode.INVALID_REWARD), ("float('nan')", IssueCode.INVALID_REWARD), ("1", IssueCode.WEAK_REWARD)],
)
def test_custom_reward_is_checked(expression, code):
    Path("mine.py").write_text(f"def compute_reward(predictions, ground_truth): return {expression}")
    report = validate_source(SHAPES, reward=RewardConfig(reward="mine.py:compute_reward"), count=2)
    assert {issue.code for issue in report.issues} == {code}


def test_template_that_drops_query_is_error():
    write_files({"a.png": None, "metadata.jsonl": format_row(query="the left one")})
    assert list_error_codes("set", PromptConfig(prompt_template="Find {categories}.")) == [IssueCode.INVALID_PROMPT]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_copies_are_found(transform):
    images = [create_noise_image(seed, (320, 240)) for seed in range(30)]
    assert count_leaks(images[:20], [compress_image(TRANSFORMS[transform](image)) for image in images[10:]]) == 10


def test_fixed_camera_with_moved_object_is_not_copy():
    frames = [create_noise_image(0, (640, 480)) for _ in range(2)]
    for index, frame in enumerate(frames):
        frame.paste("black", (100 + 200 * index, 100, 140 + 200 * index, 140))
    assert count_leaks(frames[:1], frames[1:]) == 0


def test_photographs_have_no_false_leak_and_all_copies_are_found(public_data):
    images = [read_image(path, path.name, 320) for path in sorted(public_data.glob("cmp-facades/*.jpg"))]
    assert count_leaks(images[::2], images[1::2]) == 0
    for transform in TRANSFORMS.values():
        assert count_leaks(images, [compress_image(transform(image)) for image in images[:20]]) == 20


def test_command_writes_new_contact_sheet_and_prints_convention(capsys):
    write_files(build_imagefolder_files(NAMES))
    for _ in range(2):
        app(["check", "set", "--dialect", "gemini", "--reward", "soft_f1"], result_action="return_value")
    assert "xyxy_1000" in capsys.readouterr().out
    assert Image.open("contact-sheet.jpg").size == Image.open("contact-sheet-2.jpg").size


def test_command_exits_with_1_and_prints_code(capsys):
    write_files({"metadata.jsonl": format_row()})
    with pytest.raises(SystemExit, match="1"):
        app(["check", "set"])
    assert "[missing_image]" in capsys.readouterr().out


def test_command_groups_repeated_errors_and_json_lists_them_all(capsys):
    write_files({"metadata.jsonl": "".join(format_row(f"{index}.png") for index in range(150))})
    with pytest.raises(SystemExit, match="1"):
        app(["check", "set"])
    output = capsys.readouterr().out
    assert output.count("[missing_image]") == 6 and "145 more" in output
    with pytest.raises(SystemExit, match="1"):
        app(["check", "set", "--json"])
    errors = json.loads(capsys.readouterr().out)["errors"]
    assert sum(error["code"] == "missing_image" for error in errors) == 150


def test_image_with_30_000_boxes_is_checked_in_little_memory():
    records = [{"bbox_2d": [x, y, x + 4, y + 4], "label": "a"} for x in range(0, 1000, 5) for y in range(0, 750, 5)]
    near_copy = {"bbox_2d": [995, 745, 999, 749.01], "label": "a"}
    write_files({"a.png": None, "metadata.jsonl": format_row(records=[*records, near_copy, records[-2]])})
    tracemalloc.start()
    report = validate_source("set", tile_size="none")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**28
    codes = [issue.code for issue in report.errors]
    assert codes.count(IssueCode.DUPLICATE_BOX) == 2 and IssueCode.UNATTAINABLE_REWARD in codes
