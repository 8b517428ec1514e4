from pathlib import Path

from object_detection_vl import Boxes, Sample, open_source
from object_detection_vl.config import PromptConfig
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile
from object_detection_vl.evaluation.example import open_model_source
from object_detection_vl.evaluation.whole_images import TileMerger
from object_detection_vl.scoring import AnswerKey
from support.sheets import draw_sheet, write_sheet_dataset


def test_auto_tiles_only_large_images_with_small_objects():
    write_sheet_dataset(Path("small-objects"))
    write_sheet_dataset(Path("large-objects"), side=150)
    write_sheet_dataset(Path("small-image"), size=(900, 700), side=6)
    names = ("small-objects", "large-objects", "small-image", "facades")
    sources = [open_model_source(name, None, PromptConfig(), {}) for name in names]
    assert [source.tile_size for source in sources] == [640, None, None, None]
    assert any("640" in warning for warning in sources[0].warnings)


def test_open_source_gives_whole_images_by_default():
    write_sheet_dataset(Path("sheets"))
    assert [sample.image.size for sample in open_source("sheets")] == [(2400, 1800)]


def test_tiles_of_one_image_share_a_split():
    write_sheet_dataset(Path("sheets"), count=12, size=(500, 300))
    train, held_out = (
        {sample.tile.image_id for sample in open_source("sheets", split, tile_size=256)} for split in ("train", "eval")
    )
    assert len(train | held_out) == 12 and held_out and not train & held_out


def test_infinite_source_gives_every_tile_for_evaluation_and_any_index_for_training():
    held_out = open_source("facades", "eval", tile_size=400)
    tile_count = held_out[0].tile.tile_count
    assert [held_out[index].tile.image_id for index in range(tile_count + 1)] == ["facades-0-val-0"] * tile_count + [
        "facades-0-val-1"
    ]
    assert open_source("facades", "train", tile_size=400)[10**9].tile.image_id == "facades-0-train-1000000000"


def test_auto_leaves_images_with_queries_whole():
    write_sheet_dataset(Path("sheets"))
    metadata = Path("sheets/metadata.jsonl")
    metadata.write_text(metadata.read_text().replace("{", '{"query": "the top row", ', 1))
    source = open_model_source("sheets", None, PromptConfig(), {})
    assert source.tile_size is None and any("stay whole" in warning for warning in source.warnings)


def test_tiles_keep_the_holdout_flag_and_generator_version_that_exports_record():
    write_sheet_dataset(Path("sheets"), count=3, size=(300, 200))
    assert open_source("sheets", "train", tile_size=256).has_automatic_holdout
    assert open_source("facades", tile_size=256).generator_version == open_source("facades").generator_version


def test_object_with_another_caption_in_each_tile_counts_once():
    image, boxes = draw_sheet((500, 256), pitch=90)
    sample = Sample("sheet", image, Boxes.from_xyxy(boxes.xyxy, ["black square"] * len(boxes)), (), has_captions=True)
    windows = compute_tile_windows(image.size, 256)
    merger = TileMerger()
    for index in range(len(windows)):
        tile = crop_tile(sample, windows, index)
        predictions = Boxes.from_xyxy(tile.boxes.xyxy, [f"black square {index}"] * len(tile.boxes))
        merger.add_tile(AnswerKey.from_sample(tile, "qwen3", (256, 256)), predictions)
    assert merger.counts == (len(boxes),) * 3
