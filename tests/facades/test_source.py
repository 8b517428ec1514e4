from collections import Counter

import numpy as np
import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.config import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from object_detection_vl.facades import CATEGORIES


@pytest.fixture(scope="module")
def samples():
    source = open_source(categories=CATEGORIES)
    return [source[index] for index in range(120)]


def render_pixels(index=3, **options):
    return open_source(image_size=128, **options)[index].image.tobytes()


def test_default_styles_are_line_and_flat(samples):
    assert {sample.style for sample in samples} == {"line", "flat"}


def test_image_sides_vary_in_multiples_of_32(samples):
    sizes = {sample.image.size for sample in samples}
    assert len(sizes) > 10
    assert all(max(size) == 640 and min(size) % 32 == 0 for size in sizes)


def test_each_category_is_present_in_some_samples_and_absent_from_others(samples):
    image_counts = Counter(label for sample in samples for label in set(sample.boxes.labels))
    assert all(10 < image_counts[category] < len(samples) for category in CATEGORIES)


def test_object_count_increases_with_difficulty():
    sources = [open_source(difficulty=name, image_size=320) for name in ("easy", "medium", "hard")]
    easy, medium, hard = (np.mean([len(source[index].boxes) for index in range(40)]) for source in sources)
    assert easy * 1.5 < medium < hard / 1.5


def test_split_aliases_give_the_same_sample():
    assert render_pixels() == render_pixels(split="train")
    assert render_pixels(split="val") == render_pixels(split="valid") == render_pixels(split="eval")


def test_seeds_splits_and_indices_give_distinct_samples():
    splits = ("train", "val", "test")
    images = [
        render_pixels(index, seed=seed, split=split) for index in range(4) for seed in range(3) for split in splits
    ]
    assert len(set(images)) == len(images)


def test_categories_filter_the_boxes_and_keep_the_image(samples):
    source = open_source(categories=["Door"])
    for index, sample in enumerate(samples[:10]):
        doors = source[index]
        assert doors.categories == ("door",)
        assert doors.image == sample.image
        assert doors.boxes.to_records() == [record for record in sample.boxes.to_records() if record["label"] == "door"]


def test_minimum_image_size_renders():
    source = open_source(image_size=MIN_IMAGE_SIZE)
    assert {source[index].image.size for index in range(40)} == {(MIN_IMAGE_SIZE, MIN_IMAGE_SIZE)}


def test_referring_sample_requests_one_category():
    source = open_source(queries="referring", categories="window, door", image_size=256)
    samples = [source[index] for index in range(20)]
    assert {sample.categories for sample in samples} == {("window",), ("door",)}
    assert all(sample.query and sample.query_type for sample in samples)
    assert all(set(sample.boxes.labels) <= set(sample.categories) for sample in samples)


def test_captions_replace_only_the_labels(samples):
    source = open_source(queries="captions", categories=CATEGORIES)
    for index, sample in enumerate(samples[:10]):
        captioned = source[index]
        assert captioned.has_captions
        assert captioned.categories == CATEGORIES
        assert captioned.boxes.xyxy.tolist() == sample.boxes.xyxy.tolist()
        assert all(label in caption for label, caption in zip(sample.boxes.labels, captioned.boxes.labels))


def test_every_setting_changes_the_fingerprint():
    variants = [{}, {"style": "line"}, {"difficulty": "easy"}, {"categories": "door"}, {"image_size": 320}, {"seed": 1}]
    variants += [{"queries": "referring"}, {"queries": "captions"}, {"elevations_per_sheet": 2}]
    assert len({open_source(**options).get_fingerprint(0) for options in variants}) == len(variants)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("style", "oil"),
        ("split", "tran"),
        ("categories", "roof"),
        ("camera", "street"),
        ("queries", "riddles"),
        ("seed", -1),
        ("image_size", MAX_IMAGE_SIZE + 1),
    ],
)
def test_invalid_setting_error_contains_the_value(name, value):
    with pytest.raises(InputError, match=str(value)):
        open_source("facades", **{name: value})
