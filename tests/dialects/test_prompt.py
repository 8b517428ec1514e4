from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from object_detection_vl import Boxes, InputError, Sample
from object_detection_vl.config import PromptConfig
from object_detection_vl.dialects import build_prompt, resolve_dialect
from object_detection_vl.evaluation.example import open_model_source
from object_detection_vl.registries import DIALECTS

SAMPLE = Sample("id", Image.new("RGB", (640, 480)), Boxes.from_xyxy([1, 1, 9, 9], ["window"]), ("window", "door"))


def build_text(sample=SAMPLE, **options):
    return build_prompt(sample, PromptConfig.from_options(options)).text


def test_default_prompt_text():
    assert build_text(replace(SAMPLE, categories=("window",))) == (
        'Locate every instance that belongs to the following categories: "window". For each one, report '
        'bbox coordinates in JSON format like this: {"bbox_2d": [x1, y1, x2, y2], "label": "window"}. '
        "Coordinates run from 0 to 1000 across the image. Reply with one JSON array, [] if there are none."
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_query_prompt_has_the_query_and_no_category(dialect):
    text = build_text(replace(SAMPLE, query="tall, {arched} ones"), dialect=dialect)
    assert "tall, {arched} ones" in text and "window" not in text


def test_caption_prompt_has_no_caption():
    boxes = Boxes.from_xyxy([1, 1, 9, 9], ["a red kite"])
    text = build_text(replace(SAMPLE, boxes=boxes, categories=(), has_captions=True))
    assert "description" in text and "kite" not in text


def test_description_is_shown_and_leaves_the_label_unchanged():
    text = build_text(descriptions={"Door": "An entrance, {even} a glazed one."})
    assert '"door": An entrance, {even} a glazed one.' in text and '"window, door"' in text


def test_description_of_an_unknown_category_is_rejected():
    with pytest.raises(InputError, match=r"descriptions.*widnow"):
        open_model_source("facades", "eval", PromptConfig(descriptions={"widnow": "glass"}), {})


def test_template_and_system_prompt_come_from_text_or_a_file():
    Path("template.txt").write_text("{{{categories}}} in {width}x{height}\r\n", encoding="utf-8-sig")
    prompt = build_prompt(SAMPLE, PromptConfig(prompt_template="template.txt", system_prompt="Be exact."))
    assert prompt.text == "{window, door} in 640x480"
    assert prompt.to_api_messages()[0] == {"role": "system", "content": "Be exact."}


@pytest.mark.parametrize(
    "template", ["{category}", "{}", "{categories.__class__}", '{"bbox_2d": []}', "{width", "a.txt", " "]
)
def test_invalid_template_is_rejected(template):
    with pytest.raises(InputError, match="prompt"):
        PromptConfig.from_options({"prompt_template": template})


def test_template_that_would_drop_a_query_or_description_is_rejected():
    with pytest.raises(InputError, match="query"):
        build_text(replace(SAMPLE, query="the left one"), prompt_template="{categories} {{query}}")
    with pytest.raises(InputError, match="descriptions"):
        build_text(prompt_template="{categories}", descriptions={"door": "an entrance"})


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("Qwen/Qwen3-VL-2B-Instruct", "qwen3"),
        ("Qwen/Qwen2.5-VL-3B-Instruct", "qwen2.5"),
        ("runs/qwen2_5_vl-lora/checkpoint-500/", "qwen2.5"),
        (f"hub/models--Qwen--Qwen2.5-VL-7B/snapshots/{'a' * 40}", "qwen2.5"),
        ("qwen2.5vl:7b", "qwen2.5-ollama"),
        ("Qwen/Qwen2-VL-2B-Instruct", "qwen2"),
        ("google/gemini-2.5-flash", "gemini"),
        ("google/gemma-4-31b-it", "gemini"),
        ("google/paligemma2-3b-mix-448", "paligemma"),
        ("OpenGVLab/InternVL3-8B", "internvl"),
        ("zai-org/GLM-4.5V", "glm"),
        ("anthropic/claude-sonnet-5", "claude"),
        ("zai-org/GLM-5V-Turbo", "glm"),
        ("LiquidAI/LFM2.5-VL-3B", "qwen3"),
        ("LiquidAI/LFM2.5-VL-450M", "fractions"),
        ("moondream/moondream3-preview", "fractions"),
        ("qwen2.5vl", "qwen2.5-ollama"),
        ("hf.co/unsloth/Qwen2.5-VL-7B-Instruct-GGUF:Q4_K_M", "qwen2.5-ollama"),
        ("someone/mimo-vl:7b", "qwen2.5-ollama"),
        ("IDEA-Research/Rex-Omni", "rex-omni"),
        ("nvidia/LocateAnything-3B", "locate-anything"),
        ("tencent/WeVisOne-VL-4B", "wevisone"),
        ("gpt-5.4-mini", "pixels"),
        ("XiaomiMiMo/MiMo-VL-7B-RL", "qwen2.5"),
        ("moonshotai/Kimi-VL-A3B-Instruct", "fractions"),
        ("/data/gemini-project/my-model", "qwen3"),
        ("/data/qwen2.5-runs/Qwen3-VL-8B", "qwen3"),
        ("qwen2.5-distilled-from-gemini", "qwen3"),
    ],
)
def test_dialect_follows_the_model_name(model, expected):
    assert resolve_dialect(model).dialect.name == expected
    assert resolve_dialect(model, "glm").dialect.name == "glm"
