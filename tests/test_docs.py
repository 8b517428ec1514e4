"""Run each page's commands and snippets in order, with the baseline in place of a model."""

import re
from pathlib import Path

import pytest

from object_detection_vl.baseline import generate_reply, serve_chat_completions
from support.commands import ROOT, run_command, run_odvl_in_process
from support.docs import BLOCK_PATTERN, PAGES, list_commands, reduce_counts, requires_training, write_example_files

FILE_NAME_PATTERN = re.compile(r"# (\S+\.(?:toml|py))\n")
TRAINING_PAGES = ("tutorial.md", "deploying.md")
PAGES_WITHOUT_COMMANDS = ("CHANGELOG.md", "architecture.md", "performance.md", "publishing.md")


def run_shell_block(block, url):
    commands = [words for words in list_commands(block) if not requires_training(words)]
    for words in commands:
        assert words[0] not in ("vf-eval", "vf-run") or "@" in words or url in words, words
        if words[0] == "odvl" and not list(Path().glob("*.py")):  # A page's own modules need a new interpreter.
            run_odvl_in_process(words[1:])
        else:
            run_command(*words, env={"PYTHONPATH": "."})
    return len(commands)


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


@pytest.mark.parametrize("name", PAGES_WITHOUT_COMMANDS)
def test_page_that_is_not_run_has_no_commands(name):
    (page,) = (page for page in PAGES if page.name == name)
    for language, block in BLOCK_PATTERN.findall(page.read_text()):
        assert language != "python"
        assert not list_commands(block)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in TRAINING_PAGES + PAGES_WITHOUT_COMMANDS],
    ids=lambda page: page.name,
)
def test_commands_and_snippets_run(page):
    write_example_files()
    run_count = 0
    with serve_chat_completions(generate_reply) as url:
        Path("examples/eval.toml").write_text(reduce_counts(Path("examples/eval.toml").read_text(), url))
        for language, block in BLOCK_PATTERN.findall(reduce_counts(page.read_text(), url)):
            if file_name := FILE_NAME_PATTERN.match(block):
                Path(file_name[1]).write_text(block)
            elif language == "python" and "finetuning" not in block:
                run_command("python", "-c", block)
                run_count += 1
            elif language == "sh":
                run_count += run_shell_block(block, url)
    assert run_count
