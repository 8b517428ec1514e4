import pickle
from pathlib import Path

import pytest

from object_detection_vl import InputError, open_source
from support.commands import ROOT
from support.datasets import list_ids

SHAPES = f"{ROOT}/examples/custom_source.py:Shapes"
FACTORIES = """
from dataclasses import replace
from custom_source import Shapes

def list_shapes():
    return [Shapes()[index] for index in range(11)]

def list_queries():
    return [replace(shape, id=f"{shape.id}/{q}", query=q, categories=()) for shape in list_shapes() for q in "ab"]

def list_numbers():
    return [1]
"""


@pytest.fixture(autouse=True)
def factories():
    Path("mine.py").write_text(FACTORIES)


def test_factory_receives_split_and_options():
    sample = open_source(SHAPES, "eval", max_shape_count=1)[0]
    assert (sample.id, len(sample.boxes)) == ("val-0", 1)


def test_categories_filter_boxes():
    samples = [open_source(SHAPES, categories="circle")[index] for index in range(4)]
    assert {label for sample in samples for label in (*sample.categories, *sample.boxes.labels)} == {"circle"}


def test_every_fifth_sample_is_held_out():
    assert list_ids("mine.py:list_shapes", "eval") == ["train-0", "train-5", "train-10"]
    assert list_ids("mine.py:list_shapes", "train") == [f"train-{index}" for index in (1, 2, 3, 4, 6, 7, 8, 9)]


def test_test_split_is_not_alias_of_val():
    with pytest.raises(InputError, match="'test'"):
        open_source("mine.py:list_shapes", "test")


def test_queries_on_one_image_share_split():
    training, held_out = (list(open_source("mine.py:list_queries", split)) for split in ("train", "eval"))
    assert {sample.query for sample in held_out} == {"a", "b"}
    assert {sample.id[:-1] for sample in training}.isdisjoint(sample.id[:-1] for sample in held_out)


def test_captions_setting_hides_categories():
    sample = open_source(SHAPES, queries="captions")[0]
    assert (sample.has_captions, sample.categories) == (True, ())


def test_source_is_reopened_after_pickling():
    source = open_source("mine.py:list_shapes", "eval")
    assert pickle.loads(pickle.dumps(source))[1] == source[1]


@pytest.mark.parametrize("name", ["mine.py:list_numbers", "mine.py:absent", "absent:factory"])
def test_invalid_factory_is_named(name):
    with pytest.raises(InputError, match=name):
        open_source(name)[0]
