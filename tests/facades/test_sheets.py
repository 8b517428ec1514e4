import numpy as np
import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.facades import GeneratorConfig, SceneRng, generate_facade
from object_detection_vl.facades.config import STYLE_WEIGHTS
from object_detection_vl.facades.drawing.pipeline import generate_drawing


def test_sheet_boxes_enclose_the_same_pixels_as_those_of_its_drawings():
    config = GeneratorConfig(style="line", image_size=416, elevations_per_sheet=7)
    sheet = generate_facade(SceneRng(0), config)
    rng = SceneRng(0)
    rng.sample_weighted(STYLE_WEIGHTS["line"])
    drawings = [generate_drawing(rng, config.sample_difficulty(rng), "line", config) for _ in range(7)]
    expected = [(image, item.box) for image, annotation in drawings for item in annotation.objects if item.is_labeled]
    assert len(sheet.boxes) == len(expected) > 7
    for sheet_box, (image, box) in zip(sheet.boxes.to_pixels(sheet.image.size), expected):
        offset = (sheet_box - box).round()
        assert np.abs(sheet_box - box - offset).max() < 0.25
        window = np.round(box)
        assert sheet.image.crop(tuple(window + offset)).tobytes() == image.crop(tuple(window)).tobytes()


def test_source_returns_a_sheet_at_full_size():
    source = open_source(elevations_per_sheet=9, image_size=256)
    assert source.may_exceed_image_size
    assert source[0].image.width == 3 * 256 + 4 * 16


def test_single_drawing_never_exceeds_image_size():
    assert not open_source().may_exceed_image_size


def test_sheet_can_be_tiled():
    tile = open_source(split="val", elevations_per_sheet=9, image_size=256, tile_size=256)[0]
    assert tile.image.size == (256, 256)
    assert tile.tile.tile_count > 4


@pytest.mark.parametrize(
    "options",
    [
        {"elevations_per_sheet": 0},
        {"elevations_per_sheet": 400},
        {"elevations_per_sheet": 4, "style": "all"},
        {"elevations_per_sheet": 4, "queries": "referring"},
    ],
)
def test_invalid_sheet_is_rejected(options):
    with pytest.raises(InputError, match="elevations_per_sheet"):
        open_source(**options)
