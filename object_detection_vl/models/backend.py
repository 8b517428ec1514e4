"""`Backend`: whatever writes replies, in this process or behind an endpoint. This module imports no torch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from object_detection_vl.dialects import Prompt
from object_detection_vl.dialects.scan_result import Span


@dataclass(frozen=True)
class Reply:
    """A model's answer to one prompt, or the error of a failed request.

    Attributes:
        text: The decoded tokens, with special tokens and without the stop token.
        truncated: Whether the reply ended before its stop token.
        error: Why there is no reply.
        token_spans: The characters of each token, if the backend reports its tokens.
    """

    text: str = ""
    truncated: bool = False
    error: str | None = None
    token_spans: Sequence[Span] = ()


class Backend(Protocol):
    """A model. Detection, evaluation and the trainer's validation use only this interface."""

    def generate_replies(self, prompts: Iterable[Prompt], max_tokens: int | None) -> Iterator[Reply]:
        """Yield the greedy reply to each prompt, in order. `None` is the backend's own token limit."""
