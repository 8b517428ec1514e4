"""The dialects of the models that write one token for each coordinate."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from object_detection_vl.dialects.base import AnswerRows, Dialect, group_consecutive_rows
from object_detection_vl.dialects.scan_result import ScannedBox, ScanResult
from object_detection_vl.dialects.scanner import MAX_BOXES, BoxLimitError

_LOC_BOX_PATTERN = re.compile(r"<loc(\d{4})><loc(\d{4})><loc(\d{4})><loc(\d{4})>(?:<seg\d+>)*+([^;<\n]{0,1000})")
_BOX = r"(?:<\d{1,4}+>){4}(?:<OBJ>)?+"  # WeVisOne-VL appends <OBJ> to request a mask.
_DESCRIPTION_REQUEST = "Locate all the instances that match the following description: {query}."


@dataclass(frozen=True)
class _TaggedSyntax:
    """Groups such as `<ref>cat</ref><box><1><2><3><4>,<5><6><7><8></box>`. `absent` replaces an empty list."""

    label_tags: tuple[str, str] = ("<ref>", "</ref>")
    box_tags: tuple[str, str] = ("<box>", "</box>")
    box_separator: str = ","
    group_separator: str = ", "
    absent: str = "none"

    @property
    def pattern(self) -> str:
        """Matches a clean answer, with any of the families' separators."""
        label = "{}[^<]++{}".format(*map(re.escape, self.label_tags))
        opening, closing = map(re.escape, self.box_tags)
        boxes = rf"{opening}{_BOX}(?:,\s*+{_BOX})*+{closing}"
        absent = f"{opening}[Nn]one{closing}"
        return rf"(?:{label}\s*+(?:{absent}|(?:{boxes})++)[,\s]*+)++|{absent}"

    def format_rows(self, rows: AnswerRows, categories: Sequence[str]) -> str:
        """Return a group for each run of one label, or else say that each category is absent."""
        groups = [
            (label, self.box_separator.join("<{}><{}><{}><{}>".format(*box) for box in boxes))
            for label, boxes in group_consecutive_rows(rows)
        ]
        groups = groups or [(category, self.absent) for category in categories]
        texts = [label.join(self.label_tags) + content.join(self.box_tags) for label, content in groups]
        return self.group_separator.join(texts) or self.absent.join(self.box_tags)


def _format_paligemma_rows(rows: AnswerRows, categories: Sequence[str]) -> str:
    return " ; ".join("".join(f"<loc{value:04}>" for value in box) + f" {label}" for box, label in rows)


def _scan_loc_tokens(text: str, categories: Sequence[str]) -> ScanResult:
    """Return the boxes of PaliGemma's `<loc0256><loc0064><loc0896><loc0512> dog`. Raises `BoxLimitError`."""
    result = ScanResult()
    for match in _LOC_BOX_PATTERN.finditer(text):
        if len(result.bare_boxes) == MAX_BOXES:
            raise BoxLimitError
        coordinates = [float(value) for value in match.groups()[:4]]
        value_spans = ((match.start(1), match.end(4)),)
        result.bare_boxes.append(ScannedBox(coordinates, match[5].strip() or None, match.span(), value_spans))
    return result


_REX_OMNI_SYNTAX = _TaggedSyntax(
    ("<|object_ref_start|>", "<|object_ref_end|>"), ("<|box_start|>", "<|box_end|>"), absent="None"
)
_LOCATE_ANYTHING_SYNTAX = _TaggedSyntax(box_separator="</box><box>", group_separator="")
_WEVISONE_SYNTAX = _TaggedSyntax()

PALIGEMMA = Dialect(
    "paligemma",
    model_name_pattern=r"pali[-_ ]?gemma",
    request="detect {names}",
    query_request="detect {query}",
    category_separator=" ; ",
    answer_format="",
    format_rows=_format_paligemma_rows,
    answer_pattern=r"(?:(?:<loc\d{4}>){4}[^;<\n]++;?\s*+)*+",
    scan=_scan_loc_tokens,
    extent=1024,
    max_coordinate=1023,
    y_first=True,
    uses_special_tokens=True,
)
REX_OMNI = Dialect(
    "rex-omni",
    model_name_pattern=r"rex[-_ ]?omni",
    request="Detect {names}. ",
    query_request="Detect {query}. ",
    answer_format="Output the bounding box coordinates in [x0, y0, x1, y1] format.",
    format_rows=_REX_OMNI_SYNTAX.format_rows,
    answer_pattern=_REX_OMNI_SYNTAX.pattern,
    extent=999,
    max_coordinate=999,
    uses_special_tokens=True,
)
WEVISONE = Dialect(
    "wevisone",
    model_name_pattern=r"wevis[-_ ]?one",
    request=_DESCRIPTION_REQUEST.format(query="{names}"),
    query_request=_DESCRIPTION_REQUEST,
    category_separator=". ",
    answer_format="",
    format_rows=_WEVISONE_SYNTAX.format_rows,
    answer_pattern=_WEVISONE_SYNTAX.pattern,
    max_coordinate=1000,
    uses_special_tokens=True,
)
LOCATE_ANYTHING = replace(
    WEVISONE,
    name="locate-anything",
    model_name_pattern=r"locate[-_ ]?anything",
    request="Locate all the instances that matches the following description: {names}.",  # Its training prompt.
    category_separator="</c>",
    format_rows=_LOCATE_ANYTHING_SYNTAX.format_rows,
)
