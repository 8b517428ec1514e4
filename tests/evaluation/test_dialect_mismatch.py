from itertools import pairwise

import numpy as np
import pytest

from object_detection_vl import Boxes
from object_detection_vl.evaluation.dialect_mismatch import detect_dialect_mismatch, detect_range_mismatch
from object_detection_vl.registries import DIALECTS
from support.keys import build_key
from support.reference import jitter_boxes, sample_boxes

SIZE = (640, 480)


def build_replies(read_as, written_as, written_size=SIZE):
    rng = np.random.default_rng(0)
    replies = []
    for _ in range(12):
        boxes = sample_boxes(rng, 5)
        reply = DIALECTS[written_as].format_answer(jitter_boxes(rng, boxes, 0.04), ["window"], written_size)
        replies.append((build_key(boxes.to_records(), ["window"], read_as, SIZE), reply))
    return replies


@pytest.mark.parametrize(
    ("read_as", "written_as"), [("qwen3", "pixels"), ("qwen3", "fractions"), ("qwen3", "gemini"), ("pixels", "qwen3")]
)
def test_other_coordinate_space_is_named(read_as, written_as):
    assert detect_dialect_mismatch(build_replies(read_as, written_as)).dialect == written_as


def test_ollama_upscaling_is_recognized():
    upscaled_size = DIALECTS["qwen2.5-ollama"].compute_input_size(SIZE, 640)
    assert detect_dialect_mismatch(build_replies("pixels", "pixels", upscaled_size)) is not None


def test_other_server_side_resizing_is_recognized():
    assert detect_dialect_mismatch(build_replies("pixels", "pixels", (1568, 1176))).dialect is None


def test_poor_model_is_not_a_mismatch():
    replies = build_replies("qwen3", "qwen3")
    assert detect_dialect_mismatch((key, reply) for (key, _), (_, reply) in pairwise(replies)) is None


@pytest.mark.parametrize(
    ("read_as", "written_as"),
    [("qwen3", "fractions"), ("qwen3", "pixels"), ("pixels", "qwen3"), ("fractions", "pixels")],
)
def test_coordinate_range_reveals_a_mismatch_without_ground_truth(read_as, written_as):
    replies = [(reply, SIZE) for _, reply in build_replies(read_as, written_as)]
    assert detect_range_mismatch(replies, read_as, is_dialect_explicit=False).dialect == written_as


@pytest.mark.parametrize("name", DIALECTS)
def test_matching_dialect_has_no_range_mismatch(name):
    replies = [(reply, SIZE) for _, reply in build_replies(name, name)]
    assert detect_range_mismatch(replies, name, is_dialect_explicit=False) is None


def build_replies_within(right, bottom):
    boxes = [[100, 100, 200, 200], [300, 200, 400, 300], [right - 50, bottom - 50, right, bottom]]
    return [(DIALECTS["qwen3"].format_answer(Boxes.from_xyxy(boxes, ["a"] * 3), ["a"]), SIZE)] * 4


def test_coordinates_just_beyond_the_image_size_are_not_pixels():
    assert detect_range_mismatch(build_replies_within(665, 470), "qwen3", is_dialect_explicit=False) is None


def test_coordinates_within_the_image_size_do_not_overrule_a_known_dialect():
    replies = build_replies_within(630, 470)
    assert detect_range_mismatch(replies, "qwen3", is_dialect_explicit=True) is None
    warning = detect_range_mismatch(replies, "qwen3", is_dialect_explicit=False).format_warning("--dialect")
    assert "--dialect pixels" in warning and "--dialect qwen3" in warning
