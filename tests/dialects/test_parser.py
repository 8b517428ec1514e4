import json
import runpy

import numpy as np
import pytest

from object_detection_vl import Boxes, InputError, parse, score
from object_detection_vl.dialects import MAX_BOXES, ParseIssue
from object_detection_vl.dialects.parser import MAX_SCANNED_LENGTH
from object_detection_vl.registries import DIALECTS
from support.commands import DATA_DIRECTORY, ROOT
from support.reference import sample_boxes

CASES = [
    json.loads(line)
    for file in sorted(DATA_DIRECTORY.glob("replies*.jsonl"))
    for line in file.read_bytes().splitlines()
]
PRECISE_DIALECTS = [name for name in DIALECTS if name != "compact-coarse"]
A = [10, 20, 30, 40]
B = [50, 60, 70, 80]
WINDOW = json.dumps({"bbox_2d": A, "label": "window"})
DOOR = json.dumps({"bbox_2d": B, "label": "door"})


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded_reply_gives_expected_boxes(case):
    parse_result = parse(case["reply"], case["categories"], case["dialect"], tuple(case["image_size"]))
    expected = Boxes.from_records([{**box, "label": "-"} for box in case["boxes"]])
    assert list(parse_result.boxes.labels) == [box["label"] for box in case["boxes"]]
    np.testing.assert_allclose(parse_result.boxes.xyxy, expected.xyxy, atol=0.01)
    assert parse_result.clean == case["clean"]
    assert bool(parse_result.problems) != case["clean"]
    assert parse_result.truncated == any(word in case["id"] for word in ("truncated", "unclosed", "runaway"))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"window": [[10, 20, 30, 40]], "door": [[50, 60, 70, 80]]}', [(A, "window"), (B, "door")]),
        ('{"door": [{"bbox_2d": [10, 20, 30, 40]}, {"bbox_2d": [50, 60, 70, 80]}]}', [(A, "door"), (B, "door")]),
        ('[{"label": "door", "bbox_2d": [[10, 20, 30, 40], [50, 60, 70, 80]]}]', [(A, "door"), (B, "door")]),
        ('[{"label": "door", "bbox": {"x1": 10, "y1": 20, "x2": 30, "y2": 40}}]', [(A, "door")]),
        ('[{"xmin": 10, "xmax": 30, "ymin": 20, "ymax": 40, "class": "door"}]', [(A, "door")]),
        ('{"bbox_2d": [10, 20, 30, 40], "extra": {"name": "x", "rgba": [1, 2, 3, 4]}, "label": "door"}', [(A, "door")]),
        ('{"name": "left one", "bbox_2d": [10, 20, 30, 40], "label": "door", "type": "oak"}', [(A, "door")]),
        ('{"name": "a", "bbox": [10, 20, 30, 40], "name": "b", "bbox": [50, 60, 70, 80]}', [(A, "a"), (B, "b")]),
        (f"<ref>window</ref><box>[{A}]</box>\n<ref>door</ref><box>[]</box>", [(A, "window")]),
        (f"Windows: [{A}]\nDoors: []", [(A, "window")]),
        (f"Windows:\n```json\n[{WINDOW}]\n```\nDoors:\n```json\n[]\n```", [(A, "window")]),
        (f"Here are the bounding boxes:\n- window: {A}\n- door: {B}", [(A, "window"), (B, "door")]),
        (f"The doors are at these coordinates:\n1. {A}\n2. {B}", [(A, "door"), (B, "door")]),
        (f"1. **Window**\n - Bounding box: {A}\n2. **Door**\n - Bounding box: {B}", [(A, "window"), (B, "door")]),
        (f"- label: door\n  box: {A}\n- label: window\n  box: {B}", [(A, "door"), (B, "window")]),
        (f"- box: {A}\n  label: door\n- box: {B}\n  label: window", [(A, "door"), (B, "window")]),
        (f"{A} window\n{B} door", [(A, "window"), (B, "door")]),
        (f'Found: [{{"bbox_2d": {A}, "position": "top left", "label": "door"}}]', [(A, "door")]),
        (f'[{{"label": "door", "instances": [{{"bbox_2d": {A}}}, {{"bbox_2d": {B}}}]}}]', [(A, "door"), (B, "door")]),
        (f'{{"door": [{{"bbox_2d": {A}}}], "roof": [{{"bbox_2d": {B}}}]}}', [(A, "door"), (B, "roof")]),
        ("[{bbox_2d: [10, 20, 30, 40], label: door}]", [(A, "door")]),
        ("[{'bbox_2d': (10, 20, 30, 40), 'label': 'it\\'s'}]", [(A, "it's")]),
        ('[{"bbox_2d": "10, 20, 30, 40", "label": "door"}]', [(A, "door")]),
        ('[{"bbox_2d": [10 20 30 40], "label": "door"}]', [(A, "door")]),
        ('[{"bbox_2d": [1e1, 20, 30, 40], "label": "pins [1, 2, 3, 4] {x}"},]', [(A, "pins [1, 2, 3, 4] {x}")]),
        ('[{"bbox_2d": [\\n10,\\n20,\\n30,\\n40\\n], "label": "door"}]', [(A, "door")]),
        (f"[{WINDOW}, // the left one\n {DOOR}]", [(A, "window"), (B, "door")]),
        (f'[{WINDOW[:-1]}, {DOOR}]', [(A, "window"), (B, "door")]),
        (f'[{WINDOW[:-1]}, {DOOR[1:]}]', [(A, "window"), (B, "door")]),
        (json.dumps(f"[{WINDOW}]"), [(A, "window")]),
        (f"Here's what's there: it's \"odd. [{WINDOW}]", [(A, "window")]),
        ("- Window: [10, 20, 30, 40]\n- Door: (50, 60), (70, 80)", [(A, "window"), (B, "door")]),
        ("The whole image would be [0, 0, 1000, 1000], but I see none: []", []),
        (f"```json\n[{WINDOW}]\n```\nNo, that is a sign.\n```json\n[]\n```", []),
        (f"```json\n[{WINDOW}]\n```\n```python\nprint(1)\n```", [(A, "window")]),
        (f'```json\n[{WINDOW}]\n```\n```json\n[{{"bbox_2d": [1', [(A, "window")]),
        (f"```json\n[{WINDOW}]\n```\nRather:\n```json\n[{WINDOW.replace('window', 'door')}]\n```", [(A, "door")]),
        (f"Like {DOOR}:\n```json\n[{WINDOW}]\n```", [(A, "window")]),
        (f"[{WINDOW}]<think>or {DOOR}", [(A, "window")]),
        ('[{"bbox_2d": [10, 20, 30, 1e999], "label": "door"}, {"bbox_2d": [true, 2, 3, 4], "label": "door"}]', []),
        ('[{"bbox_2d": [10, 20, 30, 40, 0.9], "label": "door"}]', []),
        ('[{"point_2d": [10, 20], "label": "door"}, {"point_2d": [30, 40], "label": "door"}]', []),
        ('[{"bbox_2d": [10, 20], "label": "door"}, {"bbox_2d": [30, 40], "label": "door"}]', []),
        ('[{"bbox_2d": [10, 20, 10, 40], "label": "door"}]', [([10, 20, 10, 40], "door")]),
        ('[{"bbox_2d": [10, 20, 30, 40], "label": "\\ud800"}]', [(A, "?")]),
        ('[{"bbox_2d": [10, 20, 30, 40], "label": "win', [(A, "")]),
        (f"The door is indoors, and the window is located at {A}.", [(A, "window")]),
        (f"The window by the outdoor lamp is at {A}.", [(A, "window")]),
        (f"The door next to the window is at {A}.", [(A, "door")]),
        (f"It is on the window, at {A}.", [(A, "window")]),
        (f"First guess: [{DOOR}]. That is wrong. **Final answer:** [{WINDOW}]", [(A, "window")]),
        (f"I found [{WINDOW}].\n\n### Final Answer\n[{WINDOW}]", [(A, "window")]),
        (f"[{WINDOW}] is a shadow, so the final answer is []", []),
        (f"[{WINDOW}] That is my final answer: I am sure.", [(A, "window")]),
        (f'[{WINDOW}, {{"label": "final answer", "bbox_2d": {B}}},]', [(A, "window"), (B, "final answer")]),
        (f"<answer>[{WINDOW}]</answer> I excluded [{DOOR}].", [(A, "window")]),
        (f'[({A}, "window"), ({B}, "door")]', [(A, "window"), (B, "door")]),
        (f'[["window", {A}], ["door", {B}]]', [(A, "window"), (B, "door")]),
        (f"| box | label |\n|--|--|\n| {A} | window |\n| {B} | door |", [(A, "window"), (B, "door")]),
        (f"{A} is a window and {B} is a door.", [(A, "window"), (B, "door")]),
        (f"I see {A} (window), {B} (door).", [(A, "window"), (B, "door")]),
        (f'{{"bboxes": [{A}, {B}], "labels": ["window", "door"]}}', [(A, "window"), (B, "door")]),
        (f'{{"windows": [{A}], "doors": []}}', [(A, "window")]),
        (f'{{"doors": [{{"bbox_2d": {A}}}], "windows": [{{"bbox_2d": {B}}}]}}', [(A, "door"), (B, "window")]),
        (f'{{"class": "door", "detections": [{A}], "notes": []}}', [(A, "door")]),
        (f'[{{"bbox_xyxy": {A}, "name": "left one", "class": "door"}}]', [(A, "door")]),
        (f'[{{"bbox_2d": {A}, "label": ["door"]}}]', [(A, "door")]),
        ('[{"label": "door", "top_left": [10, 20], "bottom_right": [30, 40]}]', [(A, "door")]),
        (f"The window is at {A}. There are no doors, so [].", [(A, "window")]),
        (f"```json\n[{WINDOW}]\n```\nTo draw it:\n```python\ndraw.rectangle({A})\n```", [(A, "window")]),
        (f"[{WINDOW}]\n```python\nboxes = []\n```", [(A, "window")]),
        (f"```python\n[{WINDOW}]\n```", [(A, "window")]),
        (f"1.\n```json\n{DOOR}\n```\n2.\n```json\n{WINDOW.replace('window', 'door')}\n```", [(B, "door"), (A, "door")]),
        (f"```json\n{DOOR}\n```\nAgain:\n```json\n{DOOR}\n```", [(B, "door")]),
        (None, []),
    ],
)  # fmt: skip
def test_unclean_reply_is_recovered(reply, expected):
    parse_result = parse(reply, ["window", "door"])
    assert list(zip(parse_result.boxes.xyxy.tolist(), parse_result.boxes.labels)) == expected
    assert not parse_result.clean


@pytest.mark.parametrize("name", PRECISE_DIALECTS)
@pytest.mark.parametrize("categories", [["window"], ["red car", "窗户", "7 of clubs"]])
def test_each_dialect_reads_what_it_writes(name, categories):
    rng = np.random.default_rng(0)
    size = (644, 476)
    for count in range(25):
        boxes = sample_boxes(rng, count, categories)
        parse_result = parse(DIALECTS[name].format_answer(boxes, categories, size), categories, name, size)
        assert parse_result.problems == ()
        if name == "compact":  # It groups the boxes by label.
            boxes = boxes.select(
                np.argsort([boxes.labels.index(label) for label in boxes.labels], kind="stable").tolist()
            )
        assert parse_result.boxes.labels == boxes.labels
        np.testing.assert_allclose(parse_result.boxes.xyxy, boxes.xyxy, atol=1.1)


@pytest.mark.parametrize("name", PRECISE_DIALECTS)
def test_truncated_reply_keeps_only_complete_boxes(name):
    boxes = sample_boxes(np.random.default_rng(1), 3)
    size = (1000, 1000)
    reply = DIALECTS[name].format_answer(boxes, ["window"], size)
    counts = []
    for end in range(len(reply) + 1):
        recovered = parse(reply[:end], ["window"], name, size).boxes
        np.testing.assert_allclose(recovered.xyxy, boxes.xyxy[: len(recovered)], atol=1.1)
        counts.append(len(recovered))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}


def test_no_text_raises():
    rng = np.random.default_rng(2)
    ground_truth = Boxes.from_xyxy([A], ["window"])
    pieces = [*"[]{}(),:\"'\\<>;`\n ", "```", "1e308", "-", "7", "\ud800", "\0", "bbox_2d", "label", "</think>"]
    for _ in range(4000):
        case = CASES[rng.integers(len(CASES))]
        text = list(case["reply"])
        for index in rng.integers(len(text), size=rng.integers(1, 8)):
            text[index] = pieces[rng.integers(len(pieces))] if rng.random() < 0.7 else ""
        parse_result = parse("".join(text), case["categories"], case["dialect"], (640, 480))
        assert ((parse_result.boxes.xyxy >= 0) & (parse_result.boxes.xyxy <= 1000.001)).all()
        result = score(parse_result, ground_truth)
        assert 0 <= result.total <= 1 and np.isfinite(list(result.metrics.values())).all()


@pytest.mark.parametrize(
    "tail", ["9", "[", "{", '{"a":', "```", '"', "<think>", "(", " ", "{}", "<ref>", "<1>", "<pad>"]
)
def test_repetitive_tail_leaves_the_boxes_before_it(tail):
    parse_result = parse(f"[{WINDOW}, " + tail * 100_000, ["window"])
    assert parse_result.boxes.xyxy.tolist() == [A] and not parse_result.clean


def test_answer_over_box_limit_scores_zero():
    ground_truth = Boxes.from_xyxy([A], ["window"])
    assert len(parse("[" + ",".join([WINDOW] * MAX_BOXES) + "]").boxes) == MAX_BOXES
    parse_result = parse("[" + ",".join([WINDOW] * (MAX_BOXES + 1)) + "]")
    assert parse_result.issues == (ParseIssue.TOO_MANY_BOXES,)
    assert score(parse_result, ground_truth, "strict").total == 0


def test_a_pixel_dialect_needs_the_size():
    with pytest.raises(InputError, match="image_size"):
        parse("[]", ["window"], "qwen2.5")


def test_a_pixel_dialect_sends_a_size_that_the_server_keeps():
    rng = np.random.default_rng(3)
    for width, height, long_side in rng.integers(8, 5000, (500, 3)).tolist():
        sent = DIALECTS["qwen2.5"].compute_input_size((width, height), long_side)
        assert sent[0] % 28 == sent[1] % 28 == 0
        assert 56 * 56 <= sent[0] * sent[1] <= 1280 * 28 * 28


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Dog: {0}\nBird: {0}\nCat: {0}", ("dog", "Bird", "cat")),
        ("1. **Dog**: {0}\n2. **Tennis ball**: {0}", ("dog", "Tennis ball")),
        ("Dog 1: {0}\nAnother one: {0}", ("dog", "dog")),
        ("Dogs:\nLarge: {0}\nSmall: {0}", ("dog", "dog")),
    ],
)
def test_unrequested_heading_does_not_take_the_previous_label(template, expected):
    assert parse(template.format(A), ["cat", "dog"]).boxes.labels == expected


def test_category_inside_another_word_is_not_a_label():
    assert parse(f"The dog is located at {A}", ["cat", "dog"]).boxes.labels == ("dog",)
    assert parse(f"The dog is located at {A}", ["cat", "bird"]).boxes.labels == ("",)


@pytest.mark.parametrize(
    ("reply", "truncated"),
    [
        (f"Maybe [{WINDOW}]. Wait, no", False),
        (f"Maybe [{WINDOW}]. Wait, no", True),
        (f"Let me look closely. It could be [{WINDOW}, {DOOR[:20]}", False),
        (f"The left one is [{WINDOW}]. The right one is a little", True),
        (f"Hmm, so: ```json\n[{WINDOW}]\n``` Wait, there is another.", True),
        ("I think the answer is []. But wait, the", False),
        (f"◁think▷It is [{WINDOW}]", False),
        (f"<|channel>thought\nIt is [{WINDOW}]", False),
    ],
)
def test_truncated_reasoning_scores_zero(reply, truncated):
    parse_result = parse(reply, ["window"], truncated=truncated)
    assert ParseIssue.UNCLOSED_REASONING in parse_result.issues and parse_result.truncated
    assert score(parse_result, Boxes.from_xyxy(A, ["window"])).total == score(parse_result, Boxes()).total == 0


@pytest.mark.parametrize(
    ("reply", "truncated"),
    [
        (f"[{WINDOW}, {DOOR[:20]}", True),
        (f"Here are the windows:\n```json\n[{WINDOW}, {DOOR[:-3]}"[:-25], True),
        (f"Maybe this helps: [{WINDOW}]", False),
        (f"Here you are: [{WINDOW}] Hope this helps", False),
        (f"I think these are all:\n```json\n[{WINDOW}]\n```\nAsk for more", False),
        (f"Maybe {DOOR}. Wait, no.</think>Here: [{WINDOW}] and maybe that is all", True),
    ],
)
def test_answer_with_prose_or_truncation_keeps_its_box(reply, truncated):
    assert parse(reply, ["window"], truncated=truncated).boxes.xyxy.tolist() == [A]


@pytest.mark.parametrize(
    "template",
    [
        "◁think▷{0}◁/think▷{1}",
        "<|channel>thought\n{0}<channel|>{1}<turn|>",
        "[THINK]{0}[/THINK]{1}",
        "<thinking>{0}</thinking>{1}",
        "<reasoning>{0}</reasoning>{1}",
    ],
)
def test_answer_after_reasoning_is_clean(template):
    parse_result = parse(template.format(DOOR, f"[{WINDOW}]"), ["window"])
    assert parse_result.clean and parse_result.boxes.xyxy.tolist() == [A]


@pytest.mark.parametrize("name", PRECISE_DIALECTS)
@pytest.mark.parametrize("template", ["{}", "<think>é</think>\n {} ", "Voilà:\n```json\n{}\n```"])
def test_span_locates_each_box_in_the_original_reply(name, template):
    boxes = Boxes.from_xyxy([[111, 111, 222, 222], [333, 333, 444, 444]], ["fenêtre"] * 2)
    reply = template.format(DIALECTS[name].format_answer(boxes, ["fenêtre"], (1000, 1000)))
    first, second = (reply[start:end] for start, end in parse(reply, ["fenêtre"], name, (1000, 1000)).find_spans())
    expected = ("114", "341") if name == "paligemma" else ("111", "333")
    assert expected[0] in first and expected[1] not in first
    assert expected[1] in second and expected[0] not in second


def test_tagged_answer_replaces_undelimited_reasoning():
    parse_result = parse(f"Maybe [{DOOR}]. Wait, no. <answer>[{WINDOW}]</answer>", ["window", "door"])
    assert parse_result.boxes.xyxy.tolist() == [A]


def test_coarse_dialect_writes_one_digit_for_each_coordinate():
    reply = DIALECTS["compact-coarse"].format_answer(Boxes.from_xyxy([0, 340, 20, 1000], ["cell"]), ["cell"])
    assert reply == '{"cell":[[0,3,1,9]]}'
    np.testing.assert_allclose(parse(reply, ["cell"], "compact-coarse").boxes.xyxy, [[0, 333, 111, 1000]], atol=1)


def test_text_past_the_scan_limit_counts_as_truncated():
    parse_result = parse(f"[{WINDOW}]" + " " * MAX_SCANNED_LENGTH + f"[{DOOR}]", ["window"])
    assert parse_result.truncated and parse_result.boxes.xyxy.tolist() == [A]


def test_repeated_label_in_a_compact_answer_hides_no_box():
    parse_result = parse(f'{{"window":[{A}],"window":[{B}]}}', ["window"], "compact")
    assert parse_result.boxes.xyxy.tolist() == [A, B] and not parse_result.clean


def test_real_replies_score_no_lower_than_their_benchmark_logged(public_data):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/real_replies.py"))
    results = benchmark["compute_mean_f1"](public_data / "real-replies")
    assert len(results) == 11
    assert all(ours >= logged - 0.005 for ours, logged in results.values()), results


def test_caption_key_is_the_label_if_no_category_was_requested():
    reply = json.dumps([{"bbox_2d": A, "caption": "a red door"}])
    assert parse(reply).boxes.labels == ("a red door",)
    assert parse(reply, ["window"]).boxes.labels == ("window",)
