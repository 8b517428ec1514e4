"""Infer the label of a bare list of numbers from the prose around it."""

import re
from collections.abc import Sequence

from object_detection_vl.core.labels import normalize_label

CONTEXT_LENGTH = 200
_BULLET_CONTEXT_LENGTH = 20
_TAG_PATTERN = re.compile(r"<[^<>]{0,40}>|\\[nrt]")
_TRAILING_NAME_PATTERN = re.compile(r"[^\W\d][\w -]*\Z|\d+ [^\W\d][\w -]*\Z")
_BULLET_PATTERN = re.compile(r"\s*+(?:[-*•]|\d++[.)]|(?:\|\s*+\d++\s*+)?\|)?\s*+")
# `[box], "cat")`, `[box] (cat)` and `[box] is a cat`.
_ATTACHED_LABEL_PATTERN = re.compile(
    r"""\s*+,\s*+["']([^"'\n]++)["']\s*+[\])]| ?\(([^()\n]++)\)| is (?:an?|the) ([\w -]+?)(?= and\b|[^\w -]|\Z)"""
)
# The second object in `the dog next to the cat` only locates the first.
_SPATIAL_RELATION_PATTERN = re.compile(
    r"\b(?:next to|near|beside|behind|above|below|under|over|by|on|in|with|(?:left|right|front|top) of) (?:an?|the) \Z"
)
_RELATION_CONTEXT_LENGTH = 16
_LINE_HEADING_PATTERN = re.compile(r"[\s*•\d.)-]*+([^\W\d][^\W\d_]*+(?: [^\W\d_]++)?)[ \d*]*+[:：][\s*\[]*+")
# These headings continue the previous line's category.
_GENERIC_HEADING_PATTERN = re.compile(
    r"box|coord|location|position|instance|object|other|also|\band\b|second|third|left|right|top|bottom|middle|center",
    re.IGNORECASE,
)
# Only alphabetic scripts separate their words, so Chinese and Japanese names match anywhere.
_LETTER = r"[a-z\u00df-\u052f]"


class CategoryMatcher:
    """Finds the requested categories in prose."""

    def __init__(self, categories: Sequence[str]) -> None:
        self._names = {normalize_label(name): name for name in categories}

    def get_category(self, text: str | None) -> str | None:
        """Return the category that is all of `text`."""
        return self._names.get(normalize_label(text or ""))

    def get_key_category(self, key: str | None) -> str | None:
        """Return the category that is all of `key`, which may be its plural."""
        key = normalize_label(key or "")
        return self._names.get(key) or self._names.get(key.removesuffix("s")) or self._names.get(key.removesuffix("es"))

    def find_last_category(self, text: str) -> str | None:
        """Return the last category that `text` names as a whole word or its plural.

        The longest one wins a tie, and one that follows a spatial preposition is a last resort.
        """
        text = normalize_label(text)
        candidates = []
        for key in self._names:
            if key in text:
                pattern = rf"(?<!{_LETTER}){re.escape(key)}(?=(?:e?s)?(?!{_LETTER}))"
                for match in re.finditer(pattern, text):
                    context_start = max(0, match.start() - _RELATION_CONTEXT_LENGTH)
                    is_subject = not _SPATIAL_RELATION_PATTERN.search(text, context_start, match.start())
                    candidates.append((match.end(), len(key), is_subject, key))
        longest = {end: (is_subject, end, key) for end, _, is_subject, key in sorted(candidates)}
        return self._names[max(longest.values())[2]] if candidates else None

    def find_label_after(self, text: str, start: int, end: int) -> str | None:
        """Return the category attached to the list at `text[start:end]`, or the rest of a line that it starts."""
        attached = _ATTACHED_LABEL_PATTERN.match(text, end, end + CONTEXT_LENGTH)
        if attached and (category := self.get_category(attached[1] or attached[2] or attached[3])):
            return category
        line_start = text[max(0, start - _BULLET_CONTEXT_LENGTH) : start].rpartition("\n")[2]
        if not _BULLET_PATTERN.fullmatch(line_start):
            return None
        line_end = text[end : end + CONTEXT_LENGTH].partition("\n")[0]
        return self.get_category(line_end.strip(" \t\r:-–>(),.;*|\"'"))

    def find_heading_label(self, preceding_text: str) -> str | None:
        """Return the name in a final line such as `- Bird: `, whether or not it is a category."""
        heading = _LINE_HEADING_PATTERN.fullmatch(preceding_text.rpartition("\n")[2])
        if heading is None or _GENERIC_HEADING_PATTERN.search(heading[1]):
            return None
        return heading[1].strip()

    def find_label_before(self, preceding_text: str) -> str | None:
        """Return the name that touches the end of `preceding_text`, else the last category in it."""
        words = _TAG_PATTERN.sub("", preceding_text).rstrip("[(［（")
        if not words[-1:].isspace() and (name := _TRAILING_NAME_PATTERN.search(words)):
            return name[0].strip()
        return self.find_last_category(words)
