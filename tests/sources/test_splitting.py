"""Training, validation and evaluation share no image, whatever wraps the data."""

import pickle
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from object_detection_vl import InputError, open_source
from object_detection_vl.config import PromptConfig
from object_detection_vl.evaluation.example import open_model_source
from object_detection_vl.export import export_source
from object_detection_vl.sources.balancing import balance_samples
from object_detection_vl.sources.seen_images import SeenImages
from object_detection_vl.sources.splitting import select_unseen_samples, split_off_validation
from object_detection_vl.utils.manifest import write_manifest
from support.datasets import RECORDS, create_noise_image, format_row, list_ids, write_files
from support.sheets import write_sheet_dataset

SIZE = (96, 64)
FACTORIES = """
from dataclasses import replace

import object_detection_vl as odvl
from support.datasets import RECORDS, create_noise_image

def open_tiles():
    return odvl.open_source("set", "all", tile_size=48)

def open_split_tiles(split):
    return odvl.open_source("set", split, tile_size=48)

def list_tiles():
    return list(open_tiles())

def open_mix():
    return odvl.open_source("mix", parts=[{"source": "set"}])

def list_queries():
    return [replace(sample, id=sample.id + query, query=query) for sample in odvl.open_source("set") for query in "ab"]

class Endless:
    interval = 1

    def __getitem__(self, index):
        boxes = odvl.Boxes.from_records(RECORDS if index % self.interval == 0 else [])
        return odvl.Sample(str(index), create_noise_image(index, (32, 32)), boxes, (RECORDS[0]["label"],))

class Sparse(Endless):
    interval = 100
"""
SOURCES = {
    "dataset": ("set", {}),
    "tiles": ("set", {"tile_size": 48}),
    "mix": ("mix", {"parts": [{"source": "set"}, {"source": "other"}]}),
    "repeated part": ("mix", {"parts": [{"source": "set"}, {"source": "set", "tile_size": 48}]}),
    "mix with an infinite part": ("mix", {"parts": [{"source": "set"}, {"source": "mine.py:Endless"}]}),
    **{name: (f"mine.py:{name}", {}) for name in ("open_tiles", "open_split_tiles", "list_tiles", "open_mix")},
    "queries": ("mine.py:list_queries", {}),
    "infinite": ("mine.py:Endless", {}),
}


def write_images(seeds_by_name, root="set", get_records=lambda name: RECORDS):
    files = {name: create_noise_image(seed, SIZE) for name, seed in seeds_by_name.items()}
    write_files(files | {"metadata.jsonl": "".join(format_row(name, get_records(name)) for name in files)}, root)


def get_original(source, index):
    """Identify the whole image behind a sample by its pixels, without the code under test."""
    sample = source[index]
    image_id = (sample.tile.image_id if sample.tile else sample.id).removesuffix(sample.query or "")
    if image_id.isdigit():
        return image_id
    root = "other" if "other" in image_id else "set"
    return Image.open(Path(root, Path(image_id).name)).tobytes()


def split_source(name, options, earlier=None):
    split = split_off_validation(
        open_source(name, "train", **options), 4 + 8 * ("tiles" in name), earlier or SeenImages()
    )
    return split, select_unseen_samples(open_source(name, "eval", **options), 30, split.image_filter)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", SOURCES)
def test_training_validation_and_evaluation_share_no_image(kind, seed):
    rng = np.random.default_rng(seed)
    Path("mine.py").write_text(FACTORIES)
    # About a third of the images have a copy under another name, some of them in the other dataset.
    write_images({f"{rng.integers(10**9)}a.png": 10**6 + rng.integers(150) for _ in range(60)})
    write_images({f"other{rng.integers(10**9)}a.png": 10**6 + rng.integers(150) for _ in range(20)}, "other")
    split, evaluation = split_source(*SOURCES[kind])
    source = pickle.loads(pickle.dumps(split.training))
    training = {get_original(source, index) for index in range(source.length or 300)}
    held_out = {get_original(evaluation.source, index) for index in evaluation.indices}
    validation = {get_original(split.validation.source, index) for index in split.validation.indices}
    assert held_out and validation
    assert len(training | validation | held_out) == len(training) + len(validation) + len(held_out)


def test_moved_images_of_an_earlier_run_are_not_held_out():
    seeds = {f"{index}a.png": index for index in range(60)}
    write_images(seeds)
    first, _ = split_source("set", {})
    trained = {get_original(first.training, index) for index in range(len(first.training))}
    shutil.rmtree("set")
    write_images({f"x{name}": seed for name, seed in seeds.items()})
    second, evaluation = split_source("set", {}, first.seen_images)
    assert evaluation.skipped_ids
    assert trained.isdisjoint(get_original(evaluation.source, index) for index in evaluation.indices)
    assert trained.isdisjoint(get_original(second.validation.source, index) for index in second.validation.indices)


@pytest.mark.parametrize(
    "pattern",
    ["clip{0}_frame_{1:04}.png", "v{0}_mp4-{1}_png.rf.a{1}.png", "s{0}_crop{1}.png", "P{0}__1024__0___{1}.png"],
)
def test_named_frames_and_crops_stay_in_one_split(pattern):
    names = {pattern.format(group, index): group for group in range(8) for index in range(5)}
    write_images({name: seed for seed, name in enumerate(names)})
    training, held_out = ({names[name] for name in list_ids(split=split)} for split in ("train", "eval"))
    assert held_out and training.isdisjoint(held_out)


def write_video_frames(names_by_video):
    files = {}
    for seed, names in enumerate(names_by_video):
        panorama = create_noise_image(seed, (SIZE[0] + 2 * len(names), SIZE[1]))
        files |= {name: panorama.crop((2 * index, 0, 2 * index + SIZE[0], SIZE[1])) for index, name in enumerate(names)}
    write_files(files | {"metadata.jsonl": "".join(map(format_row, files))})


def test_unnamed_videos_are_recognized_by_content():
    write_video_frames([[f"{video}/{index:03}.png" for index in range(10)] for video in "abcdef"])
    training, held_out = ({name[0] for name in list_ids(split=split)} for split in ("train", "eval"))
    assert held_out and training.isdisjoint(held_out)


def test_only_video_is_held_out_in_contiguous_segments():
    write_video_frames([[f"{index}.png" for index in range(100)]])
    held_out = {int(name.removesuffix(".png")) for name in list_ids(split="eval")}
    assert 10 <= len(held_out) == 10 * len({index // 10 for index in held_out}) <= 40


def test_numbered_photographs_are_not_a_video():
    write_images({f"{name}_{index}.png": 100 * len(name) + index for name in ("cat", "horse") for index in range(30)})
    assert {name.partition("_")[0] for name in list_ids(split="eval")} == {"cat", "horse"}


def test_model_labelled_images_are_only_for_training():
    write_images({f"{index}a.png": index for index in range(60)})
    write_images({f"other{index}a.png": 100 + index for index in range(60)}, "other")
    write_manifest(Path("other"), "export", {"format": "imagefolder", "labelled_by_model": "run"})
    export_source("other", "converted", "coco")
    for name in ("other", "converted"):
        split, evaluation = split_source("mix", {"parts": [{"source": "set"}, {"source": name}]})
        assert len(split.training.list_parts()[1]) == 60
        for selection in (split.validation, evaluation):
            assert not any("other" in selection.source[index].id for index in selection.indices)
        with pytest.raises(InputError, match="model-labelled"):
            open_model_source(name, "eval", PromptConfig(), {})


def test_sparse_data_has_objects_in_training_validation_and_evaluation():
    write_images(
        {f"{index}a.png": index for index in range(600)},
        get_records=lambda name: RECORDS * ("00a" in name or "50a" in name),
    )
    split, evaluation = split_source("set", {})
    balanced = balance_samples(split.training)
    assert np.mean([bool(balanced.get_layout(index).boxes) for index in range(len(balanced))]) == pytest.approx(
        0.5, 0.1
    )
    assert split.validation.positive_count and evaluation.positive_count


def test_sparse_infinite_source_is_balanced():
    Path("mine.py").write_text(FACTORIES)
    samples = list(islice(balance_samples(open_source("mine.py:Sparse")), 10))
    assert sum(bool(sample.boxes) for sample in samples) >= 5
    assert len({sample.id for sample in samples}) == 10


def test_first_tiles_cover_many_images_and_all_their_rows():
    write_sheet_dataset(Path("sheets"), count=8, size=(600, 600))
    source = open_source("sheets", "all", tile_size=100)
    tiles = [source[index].tile for index in islice(source.iterate_evaluation_order(), 32)]
    assert len({tile.image_id for tile in tiles}) >= 6
    assert len({tile.window[1] for tile in tiles}) >= 6


def test_every_split_has_the_same_automatic_tile_size():
    Path("sheets").mkdir()
    write_sheet_dataset(Path("sheets/train"), side=150)
    write_sheet_dataset(Path("sheets/val"))
    sources = [open_model_source("sheets", split, PromptConfig(), {}) for split in ("train", "val")]
    assert [source.tile_size for source in sources] == [None, None]
