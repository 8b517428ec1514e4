"""Run the manual's commands that need the `train` extra, for one step and with tiny models."""

from pathlib import Path

import pytest
from training.runs import write_scene_dataset
from training.scenes import IMAGE_SIZE
from training.tiny_families import IMAGE_TOKEN_COUNT, write_family_model

from object_detection_vl import InputError
from object_detection_vl.baseline import serve_chat_completions
from support.commands import ROOT, run_odvl_in_process
from support.docs import BLOCK_PATTERN, DOCUMENTED_URL, list_commands, requires_training

SHORT_RUN = ["--sft.max-steps", "1", "--eval-samples", "2"]


def list_page_commands(name):
    blocks = BLOCK_PATTERN.findall((ROOT / name).read_text())
    return [words[1:] for language, block in blocks if language == "sh" for words in list_commands(block)]


def write_dataset(name, label):
    for split, count in {"train": 4, "val": 2, "test": 2}.items():
        write_scene_dataset(f"{name}/{split}", split, count, get_label=lambda _: label)
    Path("photos").symlink_to(f"{name}/test")


def test_commands_of_the_readme_and_of_the_pages_that_use_its_run(model_directory):
    write_dataset("my-data", "window")
    pages = ["README.md", *(f"docs/{name}.md" for name in ("evaluating", "confidence", "detecting", "deploying"))]
    commands = [words for page in pages for words in list_page_commands(page) if requires_training(["odvl", *words])]
    with serve_chat_completions(lambda _: "[]") as url:
        for number, words in enumerate(commands):
            if words[0] == "train":
                words += [
                    "--model",
                    str(model_directory),
                    "--image-size",
                    str(IMAGE_SIZE),
                    "--max-tokens",
                    "512",
                    *SHORT_RUN,
                ]
            elif words[0] == "detect":
                words += ["-o", f"detections-{number}"]
            if words[0] != "merge" or not Path("my-model").exists():
                run_odvl_in_process([word.replace(DOCUMENTED_URL, url) for word in words])
    assert Path("outputs/mine/metrics.json").is_file()
    assert Path("served.html").is_file()


def test_commands_of_the_tutorial():
    write_dataset("BCCD", "WBC")
    Path("examples").symlink_to(ROOT / "examples")
    model = write_family_model("smolvlm", Path("model"))
    sizes = [f"{name}.longest_edge = {IMAGE_SIZE}" for name in ("size", "max_image_size")]
    Path("tiny.toml").write_text("\n".join(["[processor_options]", f"image_seq_len = {IMAGE_TOKEN_COUNT}", *sizes]))
    for words in list_page_commands("docs/tutorial.md"):
        if words[0] == "train":
            words += ["@", "tiny.toml", "--model", str(model), *SHORT_RUN]
        if words[0] == "detect":  # A random model writes no answer.
            with pytest.raises(InputError, match="images have no result"):
                run_odvl_in_process(words)
        else:
            run_odvl_in_process(words)
    assert list(Path("outputs").glob("*/metrics.json"))
    assert Path("cells-model/model.safetensors").is_file()
