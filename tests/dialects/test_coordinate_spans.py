import json

import numpy as np
import pytest

from object_detection_vl import parse
from object_detection_vl.registries import DIALECTS
from support.commands import DATA_DIRECTORY
from support.reference import sample_boxes

LABELS = ["car 2", "3d", "fenêtre 10 20 30 40", "7"]
SIZE = (644, 476)
TEMPLATES = ["{}", "<think>é 1 2 3 4</think>\n {} ", "Voilà 5 boxes:\n```json\n{}\n```"]


def assert_spans_give_boxes(reply, categories, name, size):
    parse_result = parse(reply, categories, name, size)
    values = [[float(reply[start:end]) for start, end in spans] for spans in parse_result.find_coordinate_spans()]
    xyxy = np.reshape(values, (-1, 4)) * 1000 / np.tile(DIALECTS[name].get_extent(size), 2)
    np.testing.assert_allclose(xyxy.clip(0, 1000), parse_result.boxes.xyxy, atol=1e-6)
    return len(values)


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("template", TEMPLATES)
def test_spans_give_the_coordinates_of_random_answers(name, template):
    rng = np.random.default_rng(0)
    for box_count in range(20):
        answer = DIALECTS[name].format_answer(sample_boxes(rng, box_count, LABELS), LABELS, SIZE)
        assert assert_spans_give_boxes(template.format(answer), LABELS, name, SIZE) == box_count


@pytest.mark.parametrize("file_name", ["replies.jsonl", "replies-malformed.jsonl"])
def test_spans_give_the_coordinates_of_recorded_replies(file_name):
    for line in (DATA_DIRECTORY / file_name).read_bytes().splitlines():
        case = json.loads(line)
        box_count = assert_spans_give_boxes(case["reply"], case["categories"], case["dialect"], case["image_size"])
        assert box_count == len(case["boxes"])


@pytest.mark.parametrize("suffix", ["", " Done."])
def test_label_that_repeats_the_coordinates_is_skipped(suffix):
    reply = '[{"label": "[1, 2, 3, 4]", "bbox_2d": [1, 2, 3, 4]}]'
    start = reply.rindex("1")
    expected = [(index, index + 1) for index in range(start, start + 12, 3)]
    assert parse(reply + suffix).find_coordinate_spans() == [expected]


@pytest.mark.parametrize(
    "reply",
    [
        '[{"x2": 30, "label": "car 2", "x1": 10, "y2": "40", "y1": 20}]',
        '[{"bbox_2d": "10, 20, 30, 40", "label": "3d"}]',
        '[{"bbox_2d": [30, 40, 10, 20], "label": "3d"}]',
        '[{"bottom_right": [30, 40], "label": "3d", "top_left": [10, 20]}]',
        "car 2: (10, 20)-(30, 40)",
    ],
)
def test_spans_are_in_xyxy_order(reply):
    (spans,) = parse(reply).find_coordinate_spans()
    assert [reply[start:end] for start, end in spans] == ["10", "20", "30", "40"]


def test_coordinates_that_cannot_be_located_have_no_spans():
    assert parse("[1_0, 20, 30, 40]").find_coordinate_spans() == [[]]
