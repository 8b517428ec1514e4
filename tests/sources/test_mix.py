import shutil

import pytest

from object_detection_vl import InputError, open_source
from support.commands import ROOT
from support.datasets import build_imagefolder_files, format_coco, list_ids, write_files

NAMES = [f"{index}.png" for index in range(20)]


@pytest.fixture(autouse=True)
def datasets():
    for root in ("set/first", "set/second"):
        write_files(build_imagefolder_files(NAMES), root)


def draw_ids(split):
    source = open_source("set/mix.toml", split)
    return [source.get_fingerprint(index).id for index in range(200)]


def test_parts_are_drawn_by_weight_from_disjoint_splits():
    write_files({"mix.toml": '[[parts]]\nstyle = "line"\nweight = 3\n[[parts]]\nsource = "first"\n'})
    assert 30 < sum(name.endswith(".png") for name in draw_ids("train")) < 70
    assert set(draw_ids("train")).isdisjoint(draw_ids("eval"))
    assert open_source("set/mix.toml")[5].id == draw_ids("train")[5]


def test_finite_parts_are_evaluated_once():
    parts = [{"source": "set/first", "weight": 9}, {"source": "set/second"}, {"source": "set/first"}]
    ids = list_ids("mix", "eval", parts=parts)
    assert len(ids) == len(set(ids)) == 2 * len(open_source("set/first", "eval"))
    assert [sample.id for sample in open_source("mix", "eval", parts=parts)] == ids
    assert open_source("mix", "train", parts=parts).length is None


def test_tiles_of_parts_have_distinct_image_ids():
    source = open_source("mix", "eval", parts=[{"source": "set/first"}, {"source": "set/second"}], tile_size=128)
    assert len({sample.tile.image_id for sample in source}) == 2 * len(open_source("set/first", "eval"))


def test_paths_are_relative_to_mix_file():
    shutil.copy(ROOT / "examples/custom_source.py", "set/shapes.py")
    write_files({"images/a.png": None, "labels/train.json": format_coco(), "labels/val.json": format_coco("b.png")})
    write_files(
        {"mix.toml": '[[parts]]\nsource = "shapes.py:Shapes"\n[[parts]]\nsource = "labels"\nimage_root = "images"'}
    )
    assert "a.png" in draw_ids("train")


def test_working_directory_is_not_searched():
    write_files({"mix.toml": '[[parts]]\nsource = "set/first"'}, "elsewhere")
    with pytest.raises(InputError, match="elsewhere/set/first"):
        open_source("elsewhere/mix.toml")


def test_queries_setting_reaches_parts():
    assert open_source("mix", parts=[{"source": "set/first"}], queries="captions")[0].has_captions


@pytest.mark.parametrize(
    ("part", "named_value"), [({"weight": 0}, "0"), ({"split": "val"}, "val"), ({"source": "mix"}, "mix")]
)
def test_invalid_part_is_refused(part, named_value):
    with pytest.raises(InputError, match=named_value):
        open_source("mix", parts=[part])


def test_inspected_sample_has_the_id_of_the_evaluated_one():
    source = open_source("mix", "eval", parts=[{"source": "set/first"}, {"source": "set/second"}])
    assert [source.inspect_sample(index).sample.id for index in range(len(source))] == [sample.id for sample in source]
