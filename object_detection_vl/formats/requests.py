"""Reduce a request in natural language to what it refers to, and recognize an answer that says "none"."""

import re

_MARKUP_PATTERN = re.compile(r"</?(?:ref|p|expr)>|<\|(?:object_ref_(?:start|end)|/?ref|grounding)\|>|<grounding>")
_CATEGORY_SEPARATOR = "</c>"
_SENTENCE_END_PATTERN = re.compile(r"(?<=[.?!])\s++|(?<=[。？！])|\n++")
_INSTRUCTION_PATTERN = re.compile(
    r"\b(?:json|format|coordinates?|bbox\w*|bounding box(?:es)?)\b|<think>|<answer>|\[\]|坐标|格式", re.IGNORECASE
)
_TRAILING_INSTRUCTION_PATTERN = re.compile(
    r",? (?:and (?:then )?(?:output|return|report|give|provide)\b.*|in json\b.*)", re.IGNORECASE
)
_VERB = r"(?:find|locate|detect|identify|list|outline|provide|give(?: me)?|output|return)"
_LEADING_REQUEST_PATTERN = re.compile(
    rf"""
    (?:please\ |(?:can|could)\ you\ (?:please\ )?)?
    (?: {_VERB} (?:[^:]{{0,100}}?\b(?:describes|description|categories|following|of))? :
      | {_VERB}\ (?:the\ )?(?:bounding\ )?b?box(?:es)?(?:\ coordinates?)?\ (?:of|for)\b
      | {_VERB}\b(?!-) | where\ (?:is|are)\b
    ) \s*+
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DETECTION_REQUEST_PATTERN = re.compile(
    r"\b(?:find|locate|detect|where|outline|b?box(?:es)?|coordinates?)\b|找|定位|检测|框|坐标", re.IGNORECASE
)
_ABSENCE_PATTERN = re.compile(
    r"""
      \b(?:no\b(?![,:]|\ (?:idea|problem))|none|nothing|absent)
    | (?:n['’]t|not|unable\ to)\ (?:be\ )?
      (?:see|find|found|locate|detect|contain|appear|exist|present|visible|shown?|any
        |in\ th(?:e|is)\ (?:image|picture|photo))
    | 没有|未(?:找到|检测|发现)|不存在|找不到
    """,
    re.IGNORECASE | re.VERBOSE,
)


def remove_markup(text: str) -> str:
    """Return `text` without the tags that model families put around a referring expression."""
    return _MARKUP_PATTERN.sub("", text).replace(_CATEGORY_SEPARATOR, ", ").strip()


def extract_query(request: str) -> str | None:
    """Return `request` without markup, its English opening ("Please locate") and its instructions for the answer.

    A prompt supplies its own, and another model's coordinate format would contradict them.
    """
    text = remove_markup(request)
    sentences = list(filter(None, _SENTENCE_END_PATTERN.split(text)))
    if not sentences:
        return None
    first = sentences[0]
    if opening := _LEADING_REQUEST_PATTERN.match(first):
        first = _TRAILING_INSTRUCTION_PATTERN.sub("", first[opening.end() :].rstrip(".?!"))
        first += "." if first else ""
    others = [sentence for sentence in sentences[1:] if not _INSTRUCTION_PATTERN.search(sentence)]
    query = " ".join([first, *others]).strip().removesuffix(".")
    if query.count('"') == 2 and query.startswith('"') and query.endswith('"'):
        query = query[1:-1]
    return query or text


def is_negative_answer(request: str, answer: str) -> bool:
    """Return whether `request` asks for boxes, and `answer` says that there is no such object."""
    return bool(_DETECTION_REQUEST_PATTERN.search(request) and _ABSENCE_PATTERN.search(answer))
