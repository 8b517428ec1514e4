"""Confidences and votes, from an endpoint through `Detector` and into every export."""

import json
import math
import re
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from PIL import Image

import object_detection_vl as odvl
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.scoring.confidence import Calibration, choose_threshold, measure_attention
from object_detection_vl.utils.manifest import write_manifest
from support.endpoints import build_responder
from support.sheets import answer_from_pixels, draw_sheet

REPLY = '[{"bbox_2d": [100, 200, 500, 900], "label": "猫"}, {"bbox_2d": [600, 200, 700, 300], "label": "猫"}]'
IMAGE = Image.new("RGB", (200, 100))


def build_logprob_response(reasoning=""):
    """Return one token for each byte. The comma between the boxes has probability 0.25, and the others are certain."""
    data = (reasoning + REPLY + "<|im_end|>").encode()
    tokens = [{"token": "?", "bytes": [byte], "logprob": 0.0} for byte in data]
    tokens[data.rindex(b"}, {") + 1]["logprob"] = math.log(0.25)
    choice = {"message": {"content": REPLY}, "finish_reason": "stop", "logprobs": {"content": tokens}}
    return web.json_response({"choices": [choice]})


def predict(respond, image=IMAGE, reply=lambda request: REPLY, **settings):
    with serve_chat_completions(reply, build_responder(respond)) as url:
        return odvl.Detector("m", **{"categories": ["猫"]} | settings, base_url=url).predict(image)


def format_reply(*boxes):
    return json.dumps([{"bbox_2d": box, "label": "猫"} for box in boxes])


@pytest.mark.parametrize("reasoning", ["", "<think>[1, 2, 3, 4]</think>"])
def test_decision_to_write_a_box_is_that_box_s_evidence(reasoning):
    result = predict(lambda body, headers: build_logprob_response(reasoning) if body["logprobs"] else None)
    assert [box["confidence"] for box in result.pixels] == pytest.approx([1, 0.25])


@pytest.mark.parametrize("error", [None, "logprobs is not supported", "Invalid request"])
def test_confidence_is_absent_if_the_endpoint_ignores_or_refuses_it(error):
    def respond(body, headers):
        return web.json_response([{"error": error}], status=400) if error and "logprobs" in body else None

    result = predict(respond, min_confidence=0.9)
    assert (len(result.boxes), result.boxes.confidence) == (2, None)
    assert "confidence" not in result.pixels[0]


@pytest.mark.parametrize(
    "choice",
    [{"finish_reason": "content_filter: RECITATION", "message": {}}, {"message": {"content": None, "refusal": "No."}}],
)
def test_filtered_or_refused_reply_is_a_failure(choice):
    assert re.search("filter|refused", predict(lambda *_: web.json_response({"choices": [choice]})).error)


def test_saved_calibration_and_threshold_apply_unless_overridden():
    write_manifest(Path("run/model"), "model", {"categories": ["猫"], "calibration": [1, 1], "min_confidence": 0.5})
    results = [predict(lambda *_: build_logprob_response(), run="run", min_confidence=value) for value in (None, 0)]
    assert [len(result.boxes) for result in results] == [1, 2]
    assert results[1].boxes.confidence[1] == pytest.approx(1 / (1 + 3 / math.e), abs=1e-4)


def test_samples_are_merged_into_medians_with_their_vote_share():
    boxes = [[100, 100, right, 300] for right in (300, 310, 350)]
    replies = cycle(
        [format_reply(boxes[0], [700, 700, 800, 800]), format_reply(boxes[1]), format_reply(boxes[2]), "[]"]
    )
    temperatures = []
    result = predict(lambda body, _: temperatures.append(body["temperature"]), reply=lambda _: next(replies), samples=4)
    assert result.boxes.to_records() == [{"bbox_2d": boxes[1], "label": "猫", "confidence": 0.75}]
    assert sorted(result.all_boxes.confidence) == [0.25, 0.75]
    assert len(temperatures) == 4 and min(temperatures) > 0


def test_samples_work_with_tiles():
    image, boxes = draw_sheet((500, 256), pitch=90)
    result = predict(lambda *_: None, image, answer_from_pixels, categories=["window"], samples=3, tile_size=256)
    assert result.boxes.confidence.tolist() == [1] * len(boxes)


def test_repeated_and_empty_boxes_are_not_objects():
    reply = format_reply(*[[100, 100, 200, 200]] * 50, [5, 5, 5, 90], [300, 300, 400, 400])
    assert len(predict(lambda *_: None, reply=lambda request: reply).boxes) == 2


def test_detector_takes_paths_images_and_arrays():
    IMAGE.save("a.png")
    with serve_chat_completions(lambda request: REPLY) as url:
        detector = odvl.Detector("m", ["dog", "猫"], base_url=url)
        single = [detector.predict(image) for image in ("a.png", IMAGE, np.asarray(IMAGE))]
        many = [*detector.predict([Path("a.png"), IMAGE]), *detector.predict(np.stack([np.asarray(IMAGE)] * 2))]
        assert detector.predict([]) == []
        with pytest.raises(odvl.InputError, match="uint8"):
            detector.predict(np.zeros((3, 100, 200)))
        many += odvl.detect(IMAGE, ["猫"], model="m", base_url=url)
    assert [result.pixels[0]["bbox_2d"] for result in single + many] == [[20, 20, 100, 90]] * 8
    detections = single[0].to_supervision()
    assert (detections.xyxy[0].tolist(), detections.class_id.tolist()) == ([20, 20, 100, 90], [1, 1])


@pytest.mark.parametrize("format", ["coco", "voc", "label-studio", "imagefolder", "parquet"])
def test_confidence_reaches_the_export_and_the_threshold_needs_no_request(format):
    IMAGE.save("a.png")
    requests = []
    responder = build_responder(lambda body, headers: requests.append(body) or build_logprob_response())
    with serve_chat_completions(None, responder) as url:
        for min_confidence, count in ((0.5, "1"), (0, "2")):
            settings = {"model": "m", "categories": ["猫"], "base_url": url, "min_confidence": min_confidence}
            detect_objects(Path("a.png"), format=None if min_confidence else format, **settings)
            assert Path("detections/counts.csv").read_text().split(",")[-1].strip() == count
    assert len(requests) == 1
    content = b"".join(file.read_bytes() for file in Path("detections", format).rglob("*.*") if file.is_file())
    assert re.search(rb'(score": |confidence": |<confidence>)0\.25', content) or np.float64(0.25).tobytes() in content
    assert len(odvl.open_source(f"detections/{format}", "all")[0].boxes) == 2


def test_calibration_recovers_the_true_probability_and_the_threshold_raises_f1():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.01, 0.5, 4000)
    probability = Calibration(2, 3).apply(confidence)
    is_correct = rng.random(4000) < probability
    assert Calibration.fit(confidence, is_correct).apply(confidence) == pytest.approx(probability, abs=0.04)
    assert 0.3 < choose_threshold(probability, is_correct, is_correct.sum()) < 0.55
    assert choose_threshold(probability[:10], is_correct[:10], 5) == 0


def test_attention_counts_the_cells_that_a_box_overlaps():
    parsed = odvl.parse(REPLY, ["猫"])
    attention = np.zeros((len(REPLY) - 1, 2, 4))
    attention[:, 1, 0] = 0.25  # The first box reaches the lower left cell.
    attention[:, 0, 2] = 0.5
    spans = [(index, index + 1) for index in range(len(REPLY))]
    assert measure_attention(parsed, spans, attention) == pytest.approx([0.25, 0.5])


def test_single_usable_sample_has_no_confidence():
    replies = iter([REPLY, *["The picture is too blurry."] * 3])
    result = predict(lambda *_: None, reply=lambda request: next(replies), samples=4)
    assert (len(result.boxes), result.boxes.confidence) == (2, None)


def test_closed_image_and_invalid_url_get_messages():
    IMAGE.save("a.png")
    with Image.open("a.png") as image:
        pass
    assert "closed" in predict(lambda *_: None, image).error
    with pytest.raises(odvl.InputError, match="base_url"):
        odvl.Detector("m", ["a"], base_url="http://127.0.0.1:port/v1")
