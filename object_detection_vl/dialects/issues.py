"""The reasons why a reply is not clean."""

from enum import StrEnum

from object_detection_vl.dialects.scanner import MAX_BOXES


class ParseIssue(StrEnum):
    """A deviation from the requested answer format. The name is a stable code, and the value is its message."""

    EMPTY_REPLY = "the reply is empty"
    UNCLOSED_REASONING = "the reasoning is not closed"
    UNDELIMITED_REASONING = "the delimiters of the reasoning were removed"
    NO_ANSWER = "the reply contains no list of boxes"
    TRUNCATED = "the reply is truncated"
    TOO_MANY_BOXES = f"the reply has more than {MAX_BOXES} boxes"
    MULTIPLE_FENCES = "the reply has more than one fenced block"
    SURROUNDING_TEXT = "there is text around the answer"
    INVALID_SYNTAX = "the answer does not have the requested syntax"
    INVALID_COORDINATES = "a box without four finite numbers was dropped"
    MISSING_LABEL = "a box has no label"
    OUT_OF_BOUNDS = "a box exceeds the image and was clipped"
    REVERSED_CORNERS = "a box has reversed corners"
    ZERO_AREA = "a box has no area"
