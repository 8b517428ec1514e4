import numpy as np
import pytest

from object_detection_vl import Boxes, InputError, score
from object_detection_vl.core.box_ops import convert_from_xyxy, convert_to_xyxy
from object_detection_vl.core.labels import compute_token_f1, normalize_label
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile_boxes, merge_tile_boxes
from object_detection_vl.dialects import ParseResult
from support.reference import sample_boxes


@pytest.mark.parametrize(
    ("xyxy", "labels"),
    [
        ([1, 2, 3, 4], "window"),
        ([1, 2, 3, 4], ["a", "b"]),
        ([1, 2, 3, 4], [7]),
        ([0, 0, 1920, 1080], ["a"]),
        ([5, 2, 3, 4], ["a"]),
        ([1, 2, np.nan, 4], ["a"]),
    ],
)
def test_invalid_boxes_are_rejected(xyxy, labels):
    with pytest.raises(InputError):
        Boxes.from_xyxy(xyxy, labels)


@pytest.mark.parametrize("layout", ["xyxy", "xywh", "cxcywh"])
def test_layout_conversion_round_trips(layout):
    xyxy = sample_boxes(np.random.default_rng(0), 20).xyxy
    np.testing.assert_allclose(convert_to_xyxy(convert_from_xyxy(xyxy, layout), layout), xyxy)


def test_reading_order_tolerates_uneven_rows():
    rng = np.random.default_rng(0)
    origins = np.array([(x, y) for y in (100, 300, 500) for x in (100, 300, 500)]) + rng.uniform(-20, 20, (9, 2))
    boxes = Boxes.from_xyxy(np.hstack([origins, origins + 100]), list("abcdefghi"))
    assert boxes.select(rng.permutation(9)).sort_in_reading_order() == boxes


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("Fire_Exit", " fire\u00a0 exit", True), ("é", "e\u0301", True), ("K", "k", False), ("_", "", False)],
)
def test_label_equality(first, second, expected):
    assert (normalize_label(first) == normalize_label(second)) == expected


def test_token_f1_splits_chinese_into_characters():
    assert compute_token_f1("红色汽车", "汽车") == pytest.approx(2 / 3)


def test_integer_coordinates_score_as_floats():
    boxes = Boxes(np.array([[100, 100, 300, 300]]), ["cat"])
    truth = Boxes.from_xyxy([[400, 100, 600, 300]], ["cat"])
    assert score(ParseResult(boxes), truth).total == score(ParseResult(Boxes(boxes.xyxy * 1.0, ("cat",))), truth).total
    assert (boxes.xyxy.dtype, boxes.labels) == (np.float64, ("cat",))


def test_confidence_and_data_follow_their_boxes():
    xyxy = [[100, 100, 200, 200], [700, 700, 800, 800]]
    boxes = Boxes.from_xyxy(xyxy, ["a", "b"], confidence=[0.25, np.nan], data={"track": [7, 8]})
    assert Boxes.from_records(boxes.to_records()) == boxes
    assert boxes.select([1]).to_records() == [{"bbox_2d": xyxy[1], "label": "b", "data": {"track": 8}}]
    windows = compute_tile_windows((100, 100), 60)
    tiles = [crop_tile_boxes(boxes, (100, 100), windows, index) for index in range(len(windows))]
    merged = merge_tile_boxes(tiles, windows, (100, 100))
    np.testing.assert_equal((merged.confidence, merged.data["track"]), ([0.25, np.nan], [7, 8]))
    with pytest.raises(InputError, match="confidence"):
        Boxes.from_xyxy(xyxy, boxes.labels, confidence=[0.5])
