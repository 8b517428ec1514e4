"""The tokens of the tolerant scanner, and the conversion of their text to values.

Every repetition is possessive and stops at its own opening character, which keeps scanning linear.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from object_detection_vl.core.labels import normalize_label
from object_detection_vl.dialects.scan_result import Span

MAX_LABEL_LENGTH = 1000
QUOTES = "\"'“”"

_COORDINATE_TOKENS = r"(?:\d++>[ ]?<(?=\d++>))*+"  # `<1><2><3><4>` is one list.
_LIST = r"(?:[\[(［（]|<(?=\d))(?P<items>" + _COORDINATE_TOKENS + r"[^\[\](){}<>:［］（）｛｝：]*+)[\])>］）]"
_STRING = r""" "(?:[^"\\\n]|\\.){0,1000}+" | '(?:[^'\\\n]|\\.){0,1000}+' | “[^“”\n]{0,1000}+” """
TOKEN_PATTERN = re.compile(
    rf"""
      (?P<fence> ```++ (?P<language> [a-z]*+ ) )
    | (?P<braces> [{{}}｛｝] [{{}}｛｝\s,]*+ )
    | (?: <ref> | <\|object_ref_start\|> ) (?P<ref> [^<]*+ )
    | (?: <box> | <\|box_start\|> ) \s*+ (?P<absent> [Nn]one )
    | (?P<key> ["'“] [^"'“”\n:]{{1,200}}+ ["'”] | (?<!\w) \w{{1,60}}+ ) [ ]?[:：] \s*+
      (?: (?P<string> {_STRING} ) (?![ ]?[:：]) | (?P<word> [\w.+-]++ (?![ ]?[:：]) ) )?
    | (?<=[,{{ ]) " (?P<value> [^"\n:]{{1,200}}+ ) " (?=\s*+[,}}])
    | {_LIST}
    """,
    re.VERBOSE,
)
LIST_PATTERN = re.compile(_LIST)
BRACE_PATTERN = re.compile("[{}｛｝]")
POINT_SEPARATOR_PATTERN = re.compile(r"[\s,，\"'-]*+(?:to\s*+)?")
UNQUOTED_LABEL_PATTERN = re.compile(r"[^,\n\"{}\[\]]{0,200}+")

LABEL_KEYS = {"label", "name", "class", "class name", "category", "object", "type", "标签", "类别"}
LABEL_LIST_KEYS = {"label", "labels", "names", "classes", "class names", "categories"}
CAPTION_KEYS = {"caption", "description"}
BOX_LIST_KEYS = {"detections", "objects", "instances", "results", "predictions", "answer"}
CODE_LANGUAGES = {"python", "py", "javascript", "js", "bash", "sh"}
POINT_KEY_INDICES = {"top left": 0, "bottom right": 2}
BOX_KEY_PATTERN = re.compile(
    r"(b|bounding ?)?box(es)? ?(2d?|d|xyxy)?|coord(inate)?s|position|location|rect(angle)?|坐标"
)
NON_CORNER_KEY_PATTERN = re.compile(r"wh|cent|size|colou?r|rgb|scores")
CORNER_KEY_INDICES = {
    normalize_label(key): index
    for keys in ("x1 y1 x2 y2", "xmin ymin xmax ymax", "x_min y_min x_max y_max", "left top right bottom")
    for index, key in enumerate(keys.split())
}
_ITEM_PATTERN = re.compile(r"""(?:[^\s,，、;"'“”\\<>]++)|\\[nrt]""")
_STRING_PATTERN = re.compile(_STRING, re.VERBOSE)
_NUMBER_PATTERN = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?")
_MAX_PARSED_NUMBERS = 5


def parse_numbers(items: str) -> list[float]:
    """Return up to five numbers from the text inside a list, or none if an item is not a finite number."""
    numbers: list[float] = []
    for item in _ITEM_PATTERN.finditer(items):
        if item[0].startswith("\\"):
            continue
        try:
            numbers.append(float(item[0]))
        except ValueError:
            return []
        if len(numbers) == _MAX_PARSED_NUMBERS:
            break
    return numbers if all(map(math.isfinite, numbers)) else []


def find_number_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Return the span of each number inside the `spans` of `text`."""
    return [number.span() for start, end in spans for number in _NUMBER_PATTERN.finditer(text, start, end)]


def parse_strings(items: str, max_count: int) -> list[str]:
    """Return up to `max_count` quoted strings from the text inside a list."""
    return [unquote_string(match[0]).strip() for match in islice(_STRING_PATTERN.finditer(items), max_count)]


def unquote_string(string: str) -> str:
    """Remove the quotes of a JSON or Python string, and decode its escapes."""
    text = string[1:-1].replace("\\'", "'")
    with suppress(ValueError):
        text = json.loads(f'"{text}"', strict=False)
    return text.encode(errors="replace").decode()  # A lone surrogate would make every later write fail.
