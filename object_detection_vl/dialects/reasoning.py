"""Separate a reply's answer from its reasoning and from the server's end-of-turn token."""

import re
from typing import NamedTuple

from object_detection_vl.dialects.scan_result import Span

REASONING_DELIMITERS = (
    ("<think>", "</think>"),  # Qwen and most other families
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<|channel>", "<channel|>"),  # Gemma 4
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # The harmony format
    ("<|channel|>commentary", "<|channel|>final<|message|>"),
    ("[THINK]", "[/THINK]"),  # Magistral
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
)
END_TOKENS = (
    "<|im_end|>",
    "<|endoftext|>",
    "<|eot_id|>",
    "<|end|>",
    "<|user|>",
    "<eos>",
    "</s>",
    "<end_of_turn>",
    "<turn|>",
    "<end_of_utterance>",
    "<|return|>",
    "<|end_of_text|>",
    "<|pad|>",
    "<pad>",
)
# A server that skips special tokens leaves only the names of the channels.
_HARMONY_ANSWER_MARKER = "assistantfinal"
_CHANNEL_NAMES = ("analysis", "thought")
_CHANNEL_NAME_PATTERN = re.compile(r"analysis(?![ :a-z])|thought\n")
_BRACKET_PATTERN = re.compile(r"[\[\]]")
_DELIBERATION_PATTERN = re.compile(
    r"\b(?:wait|maybe|perhaps|hmm+|actually|probably|let me|let's|i (?:think|need|should)|the user)\b|等等|也许|让我",
    re.IGNORECASE,
)
_SENTENCE_PATTERN = re.compile(r"[^\W\d]++[ ,]++[^\W\d]++[ ,]++[^\W\d]")
_FINAL_CHARACTERS = tuple(".!?。！？`]}>)］*")
_CONTEXT_LENGTH = 20_000
_ANSWER_OPENING = "<answer>"
_ANSWER_CLOSING = "</answer>"
# The quotes exclude a label that contains these words.
_FINAL_ANSWER_PATTERN = re.compile(
    r"(?:\b(?:final|corrected|revised) (?:answer|output|result|json|list)|最终答案)[^\"'\n:：\[{]{0,40}+[:：\n\[{]"
    rf"|{_HARMONY_ANSWER_MARKER}",
    re.IGNORECASE,
)


class AnswerSection(NamedTuple):
    """The text after any reasoning, its offset in the reply, and the state of the reasoning."""

    text: str
    offset: int
    follows_reasoning: bool
    has_unclosed_reasoning: bool
    lacks_delimiters: bool


def extract_answer(reply: str, *, reached_token_limit: bool = False) -> AnswerSection:
    """Return the stripped text after the last closing delimiter and before any unclosed opening delimiter."""
    start = 0
    end = len(reply)
    for opening, closing in REASONING_DELIMITERS:
        if closing[0] not in reply:  # A one-character search is much faster, and most replies have no delimiter.
            continue
        if (index := reply.rfind(closing, start, end)) >= 0:
            start = index + len(closing)
        if (index := reply.find(opening, start, end)) >= 0:
            end = index
    if "<" in reply and (index := reply.rfind(_ANSWER_OPENING, start, end)) >= 0 and reply[start:index].strip():
        start = index  # Undelimited reasoning may precede a tagged answer.
    lacks_delimiters = False
    if start == 0 and reply.startswith(_CHANNEL_NAMES):
        start, end = _locate_undelimited_answer(reply, end, reached_token_limit=reached_token_limit)
        lacks_delimiters = start > 0
    section = reply[start:end]
    text = section.lstrip()
    offset = start + len(section) - len(text)
    return AnswerSection(_strip_end_tokens(text), offset, start > 0, end < len(reply), lacks_delimiters)


def _strip_end_tokens(text: str) -> str:
    text = text.rstrip()
    end = len(text)
    while text.endswith(END_TOKENS, 0, end):
        end = text.rindex("<", 0, end)
        while end and text[end - 1].isspace():
            end -= 1
    return text[:end]


def _locate_undelimited_answer(reply: str, end: int, *, reached_token_limit: bool) -> Span:
    """Return the answer in `reply[:end]`, whose channel tokens were removed. It is empty if the reasoning is unclosed.

    Gemma's reasoning has no closing word, so its answer is the array that ends the reply.
    """
    if (index := reply.rfind(_HARMONY_ANSWER_MARKER, 0, end)) >= 0:
        return index + len(_HARMONY_ANSWER_MARKER), end
    channel = _CHANNEL_NAME_PATTERN.match(reply)
    if channel is None:
        return 0, end
    is_complete = not reached_token_limit and _strip_end_tokens(reply[:end]).endswith(("]", "```"))
    if channel[0] == "analysis" or not is_complete:
        return 0, 0
    start = _find_last_array(reply, end)
    return (start, end) if start else (0, 0)


def _find_last_array(text: str, end: int) -> int:
    """Return the offset of the bracket that the last `]` of `text[:end]` closes, or 0."""
    open_offsets = []
    start = 0
    for bracket in _BRACKET_PATTERN.finditer(text, 0, end):
        if bracket[0] == "[":
            open_offsets.append(bracket.start())
        elif open_offsets:
            start = open_offsets.pop()
    return start


def isolate_final_answer(text: str) -> str | None:
    """Return `text` with only its `<answer>` element or what follows "Final answer:", or `None` if it has neither.

    Spaces replace the preceding text, so that offsets do not change.
    """
    if text.startswith(_ANSWER_OPENING):
        return text.partition(_ANSWER_CLOSING)[0]
    start = max((match.start() for match in _FINAL_ANSWER_PATTERN.finditer(text)), default=0)
    return " " * start + text[start:] if start else None


def is_undelimited_reasoning(text: str, answer_span: Span, *, reached_token_limit: bool) -> bool:
    """Return whether `text`, whose boxes lie in `answer_span`, is reasoning that was cut off before its delimiter.

    A chat template that supplies the opening delimiter leaves no marker in the reply. Such a reply starts with prose
    and is unfinished. It either deliberates ("maybe", "wait") or was cut off in prose that follows unfenced boxes.
    """
    start, end = answer_span
    prefix = text[:start][-_CONTEXT_LENGTH:].strip(" \t\r\n[{`").removesuffix("json")
    if not prefix[:1].isalnum() and not _SENTENCE_PATTERN.search(prefix):
        return False
    suffix = text[end:][:_CONTEXT_LENGTH]
    if not reached_token_limit and text.endswith(_FINAL_CHARACTERS):
        return False
    if _DELIBERATION_PATTERN.search(prefix) or _DELIBERATION_PATTERN.search(suffix):
        return reached_token_limit or "```" not in suffix or bool(_DELIBERATION_PATTERN.search(suffix))
    trailing_text = re.split(r"[\]}]", suffix)[-1]
    is_cut_in_prose = (
        bool(_SENTENCE_PATTERN.search(trailing_text)) and "```" not in suffix and '":' not in trailing_text
    )
    return reached_token_limit and is_cut_in_prose
