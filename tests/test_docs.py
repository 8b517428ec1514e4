"""Run each page's commands and snippets in order, with the baseline in place of a model."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from object_detection_vl.baseline import generate_reply, serve_chat_completions
from object_detection_vl.export import export_source
from support.commands import ROOT, run_command

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK_PATTERN = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME_PATTERN = re.compile(r"# (\S+\.(?:toml|py))\n")
PROGRAMS = ("odvl", "vf-eval", "vf-replay", "vf-run", "vf-validate")
DOCUMENTED_URL = "http://localhost:8000/v1"


def reduce_counts(text, url):
    return re.sub(r"(-n |limit = |count=)\d+", r"\g<1>3", text).replace(DOCUMENTED_URL, url)


def requires_training(words):
    """tests/training runs these commands, with the `train` extra."""
    return words[:2] in (["odvl", "train"], ["odvl", "merge"]) or (words[1] == "detect" and "--base-url" not in words)


def run_shell_block(block, url):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("scripts/run ").removeprefix("PYTHONPATH=. "), comments=True)
        if words and words[0] in PROGRAMS and not requires_training(words) and "--run" not in words:
            assert words[0] not in ("vf-eval", "vf-run") or "@" in words or url in words, line
            run_command(*words, env={"PYTHONPATH": "."})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = page.read_text()
    for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
    if page.name != "CHANGELOG.md":
        for file in re.findall(r"\b(?:benchmarks|examples|tests|scripts)/[\w./]+\w", text):
            assert (ROOT / file).exists(), file


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets_run(page):
    options = {"image_size": 256, "difficulty": "easy", "categories": "window,door"}
    export_source("facades", Path("my-data"), "coco", count=10, **options)
    shutil.copytree("my-data", "photos", ignore=shutil.ignore_patterns("*.json", "*.yaml", "contact*", ".*"))
    Image.open(next(Path("photos").rglob("*.png"))).save("plans.pdf")
    shutil.copytree(ROOT / "examples", "examples")
    with serve_chat_completions(generate_reply) as url:
        Path("examples/eval.toml").write_text(reduce_counts(Path("examples/eval.toml").read_text(), url))
        for language, block in BLOCK_PATTERN.findall(reduce_counts(page.read_text(), url)):
            if file_name := FILE_NAME_PATTERN.match(block):
                Path(file_name[1]).write_text(block)
            elif language == "python" and "finetuning" not in block:
                run_command("python", "-c", block)
            elif language == "sh":
                run_shell_block(block, url)
