import math

import numpy as np
import pytest

from object_detection_vl import parse
from object_detection_vl.dialects import ParseIssue
from object_detection_vl.registries import DIALECTS

DRAFT = '[{"bbox_2d": [1, 2, 3, 4], "label": "cat"}]'
ANSWER = '[{"bbox_2d": [10, 20, 30, 40], "label": "cat"}]'
BOX = [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("name", "extent", "reply"),
    [
        (
            "rex-omni",
            999,
            "<|object_ref_start|>cat<|object_ref_end|><|box_start|><0><35><980><987>, <646><0><999><940><|box_end|>, "
            "<|object_ref_start|>dog<|object_ref_end|><|box_start|>None<|box_end|><|im_end|>",
        ),
        ("locate-anything", 1000, "<ref>cat</ref><box><0><35><980><987></box><box><646><0><999><940></box>"),
        (
            "wevisone",
            1000,
            "<ref>dog</ref><box>none</box>, <ref>cat</ref><box><0><35><980><987>,<646><0><999><940></box>",
        ),
    ],
)
def test_coordinate_tokens_are_clean_in_their_dialect(name, extent, reply):
    parse_result = parse(reply, ["cat", "dog"], name)
    assert parse_result.clean and parse_result.boxes.labels == ("cat", "cat")
    np.testing.assert_allclose(parse_result.boxes.xyxy * extent / 1000, [[0, 35, 980, 987], [646, 0, 999, 940]])


def test_absent_category_is_an_empty_answer():
    parse_result = parse("<box>none</box>", ["cat"], "locate-anything")
    assert parse_result.clean and parse_result.has_empty_list


@pytest.mark.parametrize("content", ["<1><2>,<3><4>", "<1><2><3><4><5><6>"])
def test_points_and_polygons_in_tokens_are_not_boxes(content):
    parse_result = parse(f"<ref>cat</ref><box>{content}</box>", ["cat"], "wevisone")
    assert not parse_result.boxes and ParseIssue.INVALID_COORDINATES in parse_result.issues


@pytest.mark.parametrize(
    "fields",
    [
        '"left": 10, "top": 20, "right": 30, "bottom": 40',
        '"box_2d": {"ymin": 20, "xmin": 10, "ymax": 40, "xmax": 30}',
        '"bbox_xyxy": [10, 20, 30, 40]',
        '"top_left": [20, 10], "bottom_right": [40, 30]',
    ],
)
def test_named_axes_overrule_the_order_of_the_dialect(fields):
    assert parse(f'[{{"label": "cat", {fields}}}]', ["cat"], "gemini").boxes.xyxy.tolist() == [BOX]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"bbox_2d": [[10, 20], [30, 20], [30, 40], [10, 40]], "label": "cat"}', [BOX]),
        ('{"bbox_2d": [[10, 20], [30, 25], [20, 40]], "label": "cat"}', [BOX]),
        ("<ref>cat</ref><quad>(20,20),(30,30),(20,40),(10,30)</quad>", [BOX]),
        ("cat(10,20),(30,40)(50,60),(70,80)", [BOX, [50, 60, 70, 80]]),
        ('{"label": "cat", "xywh": [10, 20, 30, 40]}', []),
    ],
)
def test_vertices_give_one_box_and_corners_give_one_each(reply, expected):
    assert parse(reply, ["cat"]).boxes.xyxy.tolist() == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"<|channel|>analysis<|message|>It is {DRAFT}", []),
        (f"<|channel|>commentary<|message|>{DRAFT}<|end|><|channel|>final<|message|>{ANSWER}", [BOX]),
        (f"analysisIt is {DRAFT}", []),
        (f"analysisIt is {DRAFT}assistantfinalI see none.", []),
        (f"thought\nIt is {DRAFT}. That is too small.", []),
        (f"thought\nIt is {DRAFT}. No.[]", []),
        (f"thought\n```json\n{DRAFT}\n```\nLarger.```json\n{ANSWER}\n```", [BOX]),
        (f"It is {DRAFT}.assistantfinal{ANSWER}", [BOX]),
        (f"analysis: {ANSWER}", [BOX]),
    ],
)
def test_draft_in_a_reasoning_channel_is_not_a_detection(reply, expected):
    assert parse(reply, ["cat"]).boxes.xyxy.tolist() == expected


def test_claude_receives_a_size_that_it_does_not_reduce():
    for width, height, max_side in np.random.default_rng(0).integers(8, 6000, (500, 3)).tolist():
        size = DIALECTS["claude"].compute_input_size((width, height), max_side)
        assert max(size) <= 1568
        assert math.ceil(size[0] / 28) * math.ceil(size[1] / 28) <= 1568
