"""Read the commands and snippets of the manual."""

import re
import shlex
import shutil
from pathlib import Path

from PIL import Image

from object_detection_vl.export import export_source
from support.commands import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK_PATTERN = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOCUMENTED_URL = "http://localhost:8000/v1"
_PROGRAMS = ("odvl", "vf-eval", "vf-replay", "vf-run", "vf-validate")


def reduce_counts(text, url):
    return re.sub(r"(-n |limit = |count=)\d+", r"\g<1>3", text).replace(DOCUMENTED_URL, url)


def list_commands(block):
    """Return the words of each of our commands in a shell block."""
    lines = block.replace("\\\n", " ").splitlines()
    commands = [
        shlex.split(line.removeprefix("scripts/run ").removeprefix("PYTHONPATH=. "), comments=True) for line in lines
    ]
    return [words for words in commands if words and words[0] in _PROGRAMS]


def requires_training(words):
    """Return whether a command needs the `train` extra, or the output of one that does."""
    is_local = words[1] in ("detect", "eval") and "-m" in words and "--base-url" not in words
    return words[1] in ("train", "merge") or is_local or "--run" in words or "outputs/adapter" in words


def write_example_files(image_size=256):
    """Write the inputs that the manual's examples name."""
    options = {"image_size": image_size, "difficulty": "easy", "categories": "window,door"}
    export_source("facades", Path("my-data"), "coco", count=10, **options)
    shutil.copytree("my-data", "photos", ignore=shutil.ignore_patterns("*.json", "*.yaml", "contact*", ".*"))
    Image.open(next(Path("photos").rglob("*.png"))).save("plans.pdf")
    shutil.copytree(ROOT / "examples", "examples")
