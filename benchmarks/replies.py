"""Parsing against supervision's `from_vlm`, scoring against the pair-by-pair formula, and repetitive replies."""

import json
import time
from functools import partial

import numpy as np
import supervision
from timing import measure_call

from object_detection_vl import Boxes, parse, score
from object_detection_vl.dialects import ParseResult
from object_detection_vl.registries import DIALECTS
from support.commands import DATA_DIRECTORY
from support.reference import compute_reference_geometry, jitter_boxes, sample_boxes

SUPERVISION_NAMES = {"qwen3": "qwen_3_vl", "qwen2.5": "qwen_2_5_vl", "gemini": "gemini_2_0", "paligemma": "paligemma"}
REPEATED_PIECES = [
    '{"bbox_2d": [1, 2, 3, 4], "label": "a"}, ',
    "9",
    "[",
    "[]",
    "{",
    "{a",
    '"a":1,',
    "```json\n",
    '"',
    "<think>",
    "[1,2]",
    "word ",
]


def parse_with_supervision(reply, categories, dialect, image_size):
    sizes = {"resolution_wh": (1000, 1000)} | ({"input_wh": tuple(image_size)} if dialect == "qwen2.5" else {})
    return supervision.Detections.from_vlm(SUPERVISION_NAMES[dialect], reply, **sizes)


def is_parsed_correctly(parse_boxes, case):
    expected = np.array([box["bbox_2d"] for box in case["boxes"]]).reshape(-1, 4)
    try:
        xyxy = parse_boxes(case["reply"], case["categories"], case["dialect"], case["image_size"]).xyxy
    except Exception:
        return False
    return xyxy.shape == expected.shape and np.allclose(xyxy, expected, atol=1)


def compare_correctness():
    cases = [
        json.loads(line) for file in DATA_DIRECTORY.glob("replies*.jsonl") for line in file.read_bytes().splitlines()
    ]
    supported_cases = [case for case in cases if case["dialect"] in SUPERVISION_NAMES]
    our_count = sum(is_parsed_correctly(lambda *arguments: parse(*arguments).boxes, case) for case in cases)
    peer_count = sum(is_parsed_correctly(parse_with_supervision, case) for case in supported_cases)
    print(
        f"correct: ours {our_count} of {len(cases)}; "
        f"supervision {peer_count} of the {len(supported_cases)} in its dialects"
    )


def compare_speed(count):
    rng = np.random.default_rng(0)
    ground_truth = sample_boxes(rng, count, side_range=(20, 90))
    reply = f"```json\n{DIALECTS['qwen3'].format_answer(ground_truth, ['window'])}\n```"
    assert len(parse_with_supervision(reply, (), "qwen3", None)) == count
    ours = measure_call(partial(parse, reply, ["window"]))
    peer = measure_call(partial(parse_with_supervision, reply, (), "qwen3", None))
    print(f"parse, {count} boxes: {ours * 1e6:.0f} us, {peer / ours:.1f} times supervision's speed")
    predictions = jitter_boxes(rng, ground_truth)
    ours = measure_call(partial(score, ParseResult(predictions), ground_truth))
    peer = measure_call(
        partial(compute_reference_geometry, "smooth", predictions.to_records(), ground_truth.to_records())
    )
    print(f"score, {count} x {count}: {ours * 1e6:.0f} us, {peer / ours:.1f} times the loop's speed")


def measure_repetition(piece, length):
    text = piece * (length // len(piece))
    start_time = time.perf_counter()
    score(parse(text, ["a"]), Boxes())
    return time.perf_counter() - start_time


if __name__ == "__main__":
    compare_correctness()
    for box_count in (3, 30, 300):
        compare_speed(box_count)
    for length in (2_000_000, 20_000_000):
        seconds, piece = max((measure_repetition(piece, length), piece) for piece in REPEATED_PIECES)
        print(f"slowest repetitive reply of {length // 10**6} MB: {seconds:.2f} s, for {piece!r}")
