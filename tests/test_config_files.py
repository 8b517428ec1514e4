"""`@ file.toml` gives the settings of every command."""

from pathlib import Path

import pytest

from object_detection_vl import InputError, open_source
from object_detection_vl.cli.main import run_command


def run_odvl(command):
    with pytest.raises(SystemExit) as exit_info:
        run_command(command.split())
    return exit_info.value.code


def test_flags_and_later_files_override_a_file():
    Path("first.toml").write_text('count = 9\nimage_size = 64\ncategories = ["window", "door"]\nworkers = 1')
    Path("second.toml").write_text('image-size = 96\nstyle = "line"')
    assert not run_odvl("generate data @ first.toml @ second.toml -n 2")
    source = open_source("data", "all")
    assert (len(source), max(source[0].image.size)) == (2, 96)


def test_file_gives_tables_and_positional_arguments():
    run_odvl("generate data -n 4 --image-size 64 --workers 1")
    Path("export.toml").write_text('source = "data"\noutput_directory = "out"\nrename.window = "pane"')
    assert not run_odvl("export @ export.toml")
    assert open_source("out", "all").categories == ("pane",)


def test_invalid_file_is_named(capsys):
    Path("bad.toml").write_text("count = ")
    with pytest.raises(InputError, match=r"bad\.toml"):
        run_command(["generate", "data", "@", "bad.toml"])
    Path("bad.toml").write_text("cuont = 3")
    assert run_odvl("generate data -n 1 @ bad.toml")
    assert "cuont" in capsys.readouterr().err
