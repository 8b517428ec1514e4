"""The dialects of pretrained model families."""

import json
from collections.abc import Sequence
from dataclasses import replace

from object_detection_vl.dialects.base import AnswerRows, Dialect, group_consecutive_rows
from object_detection_vl.dialects.json_array import JsonArraySyntax

_BBOX_2D = JsonArraySyntax("bbox_2d")
_BOX_2D = JsonArraySyntax("box_2d")

_LOCATE_REQUEST = 'Locate every instance that belongs to the following categories: "{names}". '
_JSON_INSTRUCTION = (
    "For each one, report bbox coordinates in JSON format like this: "
    '{{"bbox_2d": [x1, y1, x2, y2], "label": {label}}}. '
)
_ARRAY_INSTRUCTION = "Reply with one JSON array, [] if there are none."
_EMPTY_INSTRUCTION = "Reply [] if there are none."

_NUMBER = r"\s*+-?\d++(?:\.\d++)?\s*+"
_BOX = rf"\[{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}\]"
_BOX_LIST = rf"(?:\[\s*+{_BOX}(?:\s*+,\s*+{_BOX})*+\s*+\]|{_BOX})"
_QWEN2_BOX = rf"<\|box_start\|>\({_NUMBER},{_NUMBER}\),\s*+\({_NUMBER},{_NUMBER}\)<\|box_end\|>\s*+"
_QWEN2_5_PATCH_SIZE = 28
_QWEN2_5_TOKEN_AREA = _QWEN2_5_PATCH_SIZE**2
_QWEN2_5_NAME = r"(?:qwen[-_ ]?2[._p-]?5|mimo[-_ ]?vl)"  # MiMo-VL has Qwen2.5-VL's architecture.
# Ollama's names have a tag, and a GGUF file may be served by it. Other servers accept its image sizes too.
_OLLAMA_NAME = r".*(?::|gguf)|qwen2\.5vl$"
_CLAUDE_PATCH_SIZE = 28
_CLAUDE_MAX_TOKEN_COUNT = 1568


def _format_qwen2_rows(rows: AnswerRows, categories: Sequence[str]) -> str:
    parts = []
    for label, boxes in group_consecutive_rows(rows):
        parts.append(f"<|object_ref_start|>{label}<|object_ref_end|>")
        parts += ["<|box_start|>({},{}),({},{})<|box_end|>".format(*box) for box in boxes]
    return "".join(parts) or "[]"


def _format_internvl_rows(rows: AnswerRows, categories: Sequence[str]) -> str:
    return "\n".join(f"<ref>{label}</ref><box>{boxes}</box>" for label, boxes in group_consecutive_rows(rows)) or "[]"


def _format_glm_rows(rows: AnswerRows, categories: Sequence[str]) -> str:
    """Write bare lists, which carry no label, only if the single category is every box's label."""
    if len(categories) == 1 and all(label == categories[0] for _, label in rows):
        answer = json.dumps([box for box, _ in rows], separators=(",", ":"))
    else:
        answer = _BBOX_2D.format_rows(rows, categories)
    return f"<|begin_of_box|>{answer}<|end_of_box|>"


QWEN3 = Dialect(
    "qwen3",
    model_name_pattern=r"qwen[-_ ]?[3-9](?!\d*b\b)|lfm2[._]5[-_ ]?vl[-_: ]?3b",
    request=_LOCATE_REQUEST,
    answer_format=_JSON_INSTRUCTION + "Coordinates run from 0 to 1000 across the image. " + _ARRAY_INSTRUCTION,
    format_rows=_BBOX_2D.format_rows,
    decode=_BBOX_2D.decode_answer,
)
PIXELS = replace(
    QWEN3,
    name="pixels",
    model_name_pattern=r"\b(?:chat)?gpt[-_ ]?\d|^o\d\b",
    answer_format=_JSON_INSTRUCTION + "Coordinates are pixels of this {width}x{height} image. " + _ARRAY_INSTRUCTION,
    extent=None,
)
CLAUDE = replace(
    PIXELS,
    name="claude",
    model_name_pattern=r"claude",
    patch_size=_CLAUDE_PATCH_SIZE,
    pixel_count_range=(0, _CLAUDE_MAX_TOKEN_COUNT * _CLAUDE_PATCH_SIZE**2),
    max_side=1568,
)
FRACTIONS = replace(
    QWEN3,
    name="fractions",
    model_name_pattern=r"kimi[-_ ]?vl|moondream|lfm2[-_ ]?vl|lfm2[._]5[-_ ]?vl(?![-_: ]?3b)",
    answer_format=_JSON_INSTRUCTION + "Coordinates run from 0 to 1 across the image. " + _ARRAY_INSTRUCTION,
    extent=1,
    decimals=3,
)
QWEN2_5 = replace(
    PIXELS,
    name="qwen2.5",
    model_name_pattern=rf"^(?!{_OLLAMA_NAME}).*{_QWEN2_5_NAME}",
    patch_size=_QWEN2_5_PATCH_SIZE,
    pixel_count_range=(4 * _QWEN2_5_TOKEN_AREA, 1280 * _QWEN2_5_TOKEN_AREA),
)
QWEN2_5_OLLAMA = replace(
    QWEN2_5,
    name="qwen2.5-ollama",
    model_name_pattern=rf"^(?={_OLLAMA_NAME}).*{_QWEN2_5_NAME}",
    pixel_count_range=(1024 * _QWEN2_5_TOKEN_AREA, 1280 * _QWEN2_5_TOKEN_AREA),  # Ollama upscales smaller images.
)
QWEN2 = Dialect(
    "qwen2",
    model_name_pattern=r"qwen[-_ ]?2[-_ ]?vl",
    request="Detect the bounding box of every instance of: {names}. ",
    query_request="Detect the bounding box of every instance of: {query}. ",
    answer_format=_EMPTY_INSTRUCTION,
    format_rows=_format_qwen2_rows,
    answer_pattern=rf"(?:<\|object_ref_start\|>[^<]++<\|object_ref_end\|>\s*+(?:{_QWEN2_BOX})++)++",
    uses_special_tokens=True,
)
GEMINI = Dialect(
    "gemini",
    model_name_pattern=r"gemini|(?<!pali)(?<!pali[-_ ])gemma[-_ ]?[4-9](?!\d*b\b)",
    request=_LOCATE_REQUEST,
    answer_format="For each one, report a bounding box in JSON format like this: "
    '{{"box_2d": [ymin, xmin, ymax, xmax], "label": {label}}}. '
    "The box_2d is normalized to 0-1000. " + _ARRAY_INSTRUCTION,
    format_rows=_BOX_2D.format_rows,
    decode=_BOX_2D.decode_answer,
    y_first=True,
)
INTERNVL = Dialect(
    "internvl",
    model_name_pattern=r"intern[-_ ]?vl",
    request="Please detect and label all objects of these categories in the image and mark their positions: {names}. ",
    answer_format="Write each category as <ref>name</ref><box>[[x1, y1, x2, y2], ...]</box>. " + _EMPTY_INSTRUCTION,
    format_rows=_format_internvl_rows,
    answer_pattern=rf"(?:<ref>[^<]++</ref>\s*+<box>(?:{_BOX_LIST}|\[\s*+\])</box>\s*+)++",
    uses_special_tokens=True,
)
GLM = replace(
    QWEN3,
    name="glm",
    model_name_pattern=r"glm[-_ ]?[4-9](?:[._p]\d)v|glm[-_ ]?[5-9]v",
    format_rows=_format_glm_rows,
    answer_pattern=_BOX_LIST,
    wrappers=(("<answer>", "</answer>"), ("<|begin_of_box|>", "<|end_of_box|>")),
    uses_special_tokens=True,
)
