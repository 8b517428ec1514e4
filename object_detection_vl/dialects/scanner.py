"""Find the boxes in text of any syntax, in one linear pass.

JSON, Python literals, tagged lists and prose share a few tokens: a key, a string, an innermost list, a brace and a
fence. The text between tokens is skipped, so a syntax error affects only the box that contains it.
"""

import re
from collections import deque
from collections.abc import Sequence

from object_detection_vl.core.labels import normalize_label
from object_detection_vl.dialects import tokens
from object_detection_vl.dialects.object_state import ObjectState
from object_detection_vl.dialects.point_runs import convert_points_to_boxes
from object_detection_vl.dialects.prose_labels import CONTEXT_LENGTH, CategoryMatcher
from object_detection_vl.dialects.scan_result import ScannedBox, ScanResult, Span, merge_fenced_blocks

MAX_BOXES = 2000
_MAX_DEPTH = 16
_HEADING_CONTEXT_LENGTH = 60
_RECORD_CONTEXT_LENGTH = 80

_WORDS_PATTERN = re.compile(r"[\"'“][^\d\[]*+")
_FOLLOWING_LABEL_PATTERN = re.compile(r"[^:：]*\b(?:label|name|class|category)\W{0,2}[:：]", re.IGNORECASE)
_OBJECT_START_PATTERN = re.compile(r"\s*+\{")
_HEADING_PATTERN = re.compile(r"[^\n.!:：]{1,40}+[:：]\**+\s*+\Z")


class BoxLimitError(Exception):
    """The text has more than `MAX_BOXES` boxes."""


def scan_text(text: str, categories: Sequence[str]) -> ScanResult:
    """Return the boxes of `text`. `categories` supplies missing labels. Raises `BoxLimitError`."""
    if '\\":' in text and text.count('\\":') == text.count('":'):
        # The JSON is inside a JSON string. A space replaces each backslash, so that the spans do not move.
        text = text.replace('\\":', '": ').replace('\\"', ' "')
    return _Scanner(text, categories).scan_tokens()


class _Scanner:
    def __init__(self, text: str, categories: Sequence[str]) -> None:
        self.text = text
        self.matcher = CategoryMatcher(categories)
        self.has_categories = bool(categories)
        self.unfenced = ScanResult()
        self.fenced: ScanResult | None = None
        self.code: ScanResult | None = None  # Blocks in a programming language, which often only use the answer.
        self.segment = self.unfenced
        self.object = ObjectState()
        self.parents: deque[ObjectState] = deque(maxlen=_MAX_DEPTH)
        self.key: str | None = None  # The quoted key or box key whose value is being read.
        self.is_box_key = False
        self.bare_label: str | None = None
        self.is_ref_label = False
        self.has_heading_labels = False  # Whether `bare_label` was a heading on its box's own line.
        self.follows_keyed_box = False  # Whether only separators have followed an element of the answer array.
        self.points: list[ScannedBox] = []  # Consecutive pairs of numbers.
        self.label_context_start = 0
        self.box_count = 0

    def scan_tokens(self) -> ScanResult:
        previous_end = 0
        for token in tokens.TOKEN_PATTERN.finditer(self.text):
            kind = token.lastgroup
            if self.points and not self.continues_point(token, previous_end):
                self.close_points()
            if kind == "items":
                self.end_value_after_words(previous_end, token.start())
                self.read_list(token.span("items"), token.span())
            elif kind == "braces":
                self.read_braces(token["braces"])
            elif kind == "fence":
                self.read_fence(token)
            elif kind == "ref":
                self.bare_label = token["ref"][: tokens.MAX_LABEL_LENGTH].strip()
                self.is_ref_label = True
                self.label_context_start = token.end()
                self.key = None
            elif kind == "absent":
                self.segment.empty_list_span = token.span()
            elif kind == "value":
                self.read_other_value(token["value"])
            else:
                self.read_pair(token)
            previous_end = token.end()
        self.close_points()
        self.close_segment(opens_fence=False)
        return self.fenced or (None if self.unfenced.keyed_boxes else self.code) or self.unfenced

    def continues_point(self, token: re.Match[str], previous_end: int) -> bool:
        separator = tokens.POINT_SEPARATOR_PATTERN.fullmatch(self.text, previous_end, token.start())
        return token.lastgroup == "items" and separator is not None

    def end_value_after_words(self, previous_end: int, start: int) -> None:
        gap = self.text[max(previous_end, start - CONTEXT_LENGTH) : start]
        if not self.parents and gap.strip(" \t\r\n,，[(［（"):
            self.clear_key()
            self.follows_keyed_box = False

    def clear_key(self) -> None:
        self.key = None
        self.is_box_key = False

    def read_fence(self, token: re.Match[str]) -> None:
        self.close_segment(opens_fence=self.segment is self.unfenced or bool(token["language"]))
        self.segment.language = token["language"]
        self.segment.is_object = bool(_OBJECT_START_PATTERN.match(self.text, token.end()))
        preceding_text = self.text[max(0, token.start() - _HEADING_CONTEXT_LENGTH) : token.start()]
        if heading := _HEADING_PATTERN.search(preceding_text):
            self.segment.heading = self.matcher.find_last_category(heading[0])

    def read_braces(self, braces: str) -> None:
        for _, brace in zip(range(2 * _MAX_DEPTH), tokens.BRACE_PATTERN.finditer(braces)):
            if brace[0] in "{｛":
                self.open_object()
            else:
                self.close_object()
            self.clear_key()
        self.follows_keyed_box = not self.parents and bool(self.segment.keyed_boxes) and braces.rstrip().endswith(",")

    def open_object(self) -> None:
        if self.object.boxes and self.object.label:  # Keeps the order if the closing brace is missing.
            self.start_next_detection()
        self.parents.append(self.object)
        self.object = ObjectState(self.object.group or self.object.label or self.object.inherited_label)

    def close_object(self) -> None:
        closed = self.object
        self.object = self.parents.pop() if self.parents else ObjectState()
        if closed.label is None and self.object.has_box_key:  # "bbox": {"x1": ...}
            self.object.boxes += closed.boxes
        else:
            self.emit_boxes(closed)

    def read_pair(self, token: re.Match[str]) -> None:
        string = token["string"]
        value = string or token["word"] or ""
        key = normalize_label(token["key"].strip(tokens.QUOTES))
        is_data = bool(self.parents) or token["key"][0] in tokens.QUOTES
        self.follows_keyed_box = False
        # `"position": "top left"` is not a box, and `Here are the boxes:` only introduces some.
        may_be_box_key = tokens.BOX_KEY_PATTERN.fullmatch(key) and not _WORDS_PATTERN.fullmatch(value)
        self.is_box_key = bool(may_be_box_key) and (is_data or self.is_in_record(key, token.end()))
        self.key = token["key"].strip(tokens.QUOTES) if self.is_box_key or is_data else None
        if self.is_box_key:
            self.read_box_key(token)
        elif key in tokens.LABEL_KEYS and value not in ("", "null", "None"):
            self.read_label(tokens.unquote_string(string) if string else self.read_unquoted_label(token), key)
        elif key in tokens.CORNER_KEY_INDICES and (numbers := tokens.parse_numbers(value)):
            value_span = token.span("string" if string else "word")
            self.read_corner(tokens.CORNER_KEY_INDICES[key], numbers[0], value_span, token.span())
        elif string and key in tokens.CAPTION_KEYS and not self.has_categories:
            self.object.caption = tokens.unquote_string(string).strip()
        elif string:
            self.read_other_value(tokens.unquote_string(string))
        elif self.parents and not value:  # {"door": [{...}], "other": [{...}]}
            self.object.group = self.matcher.get_key_category(self.key) or (self.object.group and key)

    def is_in_record(self, key: str, end: int) -> bool:
        """Return whether a key outside braces belongs to a YAML-like record: `label: door`, `box: [...]`."""
        has_following_label = _FOLLOWING_LABEL_PATTERN.match(self.text[end : end + _RECORD_CONTEXT_LENGTH])
        return bool(self.object.label_keys or key.endswith("2d") or has_following_label)

    def read_box_key(self, token: re.Match[str]) -> None:
        span = token.span()
        if self.object.has_box_key:
            is_restart = self.text[max(0, span[0] - 9) : span[0]].rstrip().endswith('"label":')
            if is_restart:  # "box_2d": [...], "label": "box_2d": [...], "label": "cup"
                self.object.boxes.clear()
            else:
                self.start_next_detection()
        self.object.has_box_key = True
        self.segment.has_keyed_answer = True
        if token["string"]:
            lists = [match.span("items") for match in tokens.LIST_PATTERN.finditer(self.text, *token.span("string"))]
            for items_span in lists or [token.span("string")]:
                self.read_list(items_span, span)
            self.close_points()

    def read_unquoted_label(self, token: re.Match[str]) -> str:
        """Return the unquoted value up to its delimiter if that is a category, else its first word."""
        value = tokens.UNQUOTED_LABEL_PATTERN.match(self.text, token.start("word"))
        return self.matcher.get_category(value and value[0]) or token["word"][: tokens.MAX_LABEL_LENGTH]

    def read_label(self, label: str, key: str) -> None:
        if key in self.object.label_keys:
            self.start_next_detection()
        self.object.label_keys.add(key)
        # Synonyms of `label` also occur as additional keys, as in `"name": "Tom", "class": "cat"`.
        has_label = "label" in self.object.label_keys or self.matcher.get_category(self.object.label)
        if key == "label" or self.object.label is None or (not has_label and self.matcher.get_category(label)):
            self.object.label = label.strip() or None

    def read_other_value(self, value: str) -> None:
        """Remember a category under an unknown key or no key, which labels an object that has no label key."""
        if self.parents:
            self.object.category_value = self.object.category_value or self.matcher.get_category(value)

    def read_corner(
        self, index: int, value: float, value_span: Span, span: Span, *, has_named_axes: bool = True
    ) -> None:
        if not self.object.corners:
            self.object.corners_start = span[0]
        self.object.corners[index] = (value, value_span)
        if len(self.object.corners) == 4:
            self.segment.has_keyed_answer = True
            coordinates, value_spans = zip(*(self.object.corners.pop(corner) for corner in range(4)))
            box_span = (self.object.corners_start, span[1])
            self.add_box(self.object.boxes, ScannedBox(list(coordinates), None, box_span, value_spans, has_named_axes))

    def read_list(self, items_span: Span, span: Span) -> None:
        items = self.text[slice(*items_span)]
        box = ScannedBox(tokens.parse_numbers(items), None, span, (items_span,))
        key = normalize_label(self.key or "")
        if key in tokens.LABEL_LIST_KEYS and (labels := tokens.parse_strings(items, MAX_BOXES)):
            self.object.parallel_labels = labels
            return
        if len(box.coordinates) == 2 and key in tokens.POINT_KEY_INDICES:
            values = zip(box.coordinates, tokens.find_number_spans(self.text, box.value_spans))
            for index, (value, value_span) in enumerate(values, tokens.POINT_KEY_INDICES[key]):
                self.read_corner(index, value, value_span, span, has_named_axes=False)
            return
        has_coordinate_tokens = "<" in items
        if len(box.coordinates) == 2 and not has_coordinate_tokens:  # A pair of coordinate tokens is never a corner.
            self.points.append(box)
            return
        self.close_points()
        if len(box.coordinates) != 4:
            if not items.strip() and not self.is_box_key and self.text[span[0]] in "[［":
                self.read_empty_list(span)
            self.segment.has_invalid_box |= self.is_box_key or has_coordinate_tokens
        elif self.is_box_key and key.endswith("xyxy"):
            value_spans = tuple(tokens.find_number_spans(self.text, box.value_spans))
            self.read_box(box._replace(value_spans=value_spans, has_named_axes=True))
        else:
            self.read_box(box)

    def close_points(self) -> None:
        if self.points:
            for box in convert_points_to_boxes(self.text, self.points, is_one_value=self.is_box_key):
                self.read_box(box)
            self.points = []

    def read_box(self, box: ScannedBox) -> None:
        key = normalize_label(self.key or "")
        if self.is_box_key:
            self.add_box(self.object.boxes, box)
        elif category := self.matcher.get_key_category(self.key):  # {"window": [[...], [...]]}
            self.segment.has_keyed_answer = True
            self.add_box(self.segment.keyed_boxes, box._replace(label=category))
        elif key in tokens.BOX_LIST_KEYS:  # {"detections": [[...], [...]]}
            self.segment.has_keyed_answer = True
            self.add_box(self.object.boxes, box)
        elif self.follows_keyed_box:  # [{"box_2d": [...], "label": "apple"}, [...]]
            self.add_box(self.segment.keyed_boxes, box)
        elif self.key is None:
            self.add_box(self.segment.bare_boxes, box._replace(label=self.find_bare_label(box.span)))
            self.label_context_start = box.span[1]
        elif not tokens.NON_CORNER_KEY_PATTERN.search(key):
            self.object.other_lists.append(box)

    def read_empty_list(self, span: Span) -> None:
        """Treat `[]` as the complete answer, unless it belongs to one category, as in `Doors: []`."""
        line = self.get_label_context(span[0]).rstrip().rpartition("\n")[2]
        is_heading = line.endswith((":", "：", ":**"))
        category = (is_heading or self.bare_label) and self.matcher.find_last_category(line)
        is_category_line = category and (is_heading or category != self.bare_label)
        if not (self.is_ref_label or is_category_line):
            self.segment.has_keyed_answer = True
        self.segment.empty_list_span = span

    def get_label_context(self, end: int) -> str:
        return self.text[max(self.label_context_start, end - CONTEXT_LENGTH) : end]

    def find_bare_label(self, span: Span) -> str | None:
        if label := self.matcher.find_label_after(self.text, *span):
            return label
        if not self.is_ref_label:
            context = self.get_label_context(span[0])
            label = self.matcher.find_label_before(context)
            heading = self.matcher.find_heading_label(context)
            if label is None and self.has_heading_labels:  # `Dog: [...]`, then `Bird: [...]`, which was not requested.
                label = heading
            if label:
                self.bare_label = label
                self.has_heading_labels = bool(
                    heading and (heading == label or self.matcher.find_last_category(heading))
                )
        return self.bare_label

    def add_box(self, boxes: list[ScannedBox], box: ScannedBox) -> None:
        self.box_count += 1
        if self.box_count > MAX_BOXES:
            raise BoxLimitError
        boxes.append(box)

    def start_next_detection(self) -> None:
        self.emit_boxes(self.object)
        self.object = ObjectState(self.object.inherited_label)

    def emit_boxes(self, state: ObjectState) -> None:
        self.segment.has_invalid_box |= state.has_box_key and not state.boxes
        if boxes := state.list_labeled_boxes():
            self.segment.has_keyed_answer = True
            self.segment.keyed_boxes += boxes
        if len(self.segment.keyed_boxes) > MAX_BOXES:
            raise BoxLimitError

    def close_segment(self, *, opens_fence: bool) -> None:
        for unclosed in (*self.parents, self.object):
            self.emit_boxes(unclosed)
        self.parents.clear()
        self.object = ObjectState()
        self.clear_key()
        self.follows_keyed_box = False
        if self.segment is not self.unfenced and self.segment.language in tokens.CODE_LANGUAGES:
            self.code = merge_fenced_blocks(self.code, self.segment)
        elif self.segment is not self.unfenced:
            self.fenced = merge_fenced_blocks(self.fenced, self.segment)
        self.segment = ScanResult() if opens_fence else self.unfenced
