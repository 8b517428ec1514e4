"""Separate a reply's answer from its reasoning and from the server's end-of-turn token."""

import re
from typing import NamedTuple

from object_detection_vl.dialects.scan_result import Span

REASONING_DELIMITERS = (
    ("<think>", "</think>"),  # Qwen and most other families
    ("◁think▷", "◁/think▷"),  # Kimi
    ("<|channel>", "<channel|>"),  # Gemma 4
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
)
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
    r"(?:\b(?:final|corrected|revised) (?:answer|output|result|json|list)|最终答案)[^\"'\n:：\[{]{0,40}+[:：\n\[{]",
    re.IGNORECASE,
)


class AnswerSection(NamedTuple):
    """The text after any reasoning, its offset in the reply, and the state of the reasoning."""

    text: str
    offset: int
    follows_reasoning: bool
    has_unclosed_reasoning: bool


def extract_answer(reply: str) -> AnswerSection:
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
    section = reply[start:end]
    text = section.lstrip()
    offset = start + len(section) - len(text)
    text = text.rstrip()
    if text.endswith(END_TOKENS):
        text = text[: text.rindex("<")].rstrip()
    return AnswerSection(text, offset, start > 0, end < len(reply))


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
