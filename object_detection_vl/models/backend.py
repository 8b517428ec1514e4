"""`Backend`: whatever writes replies, in this process or behind an endpoint. This module imports no torch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.dialects import Prompt
from object_detection_vl.dialects.scan_result import Span

SAMPLING_TEMPERATURE = 0.7


@dataclass(frozen=True)
class Reply:
    """A model's answer to one prompt, or the error of a failed request.

    Attributes:
        text: The decoded tokens, with special tokens and without the stop token.
        truncated: Whether the reply ended before its stop token.
        error: Why there is no reply.
        token_spans: The characters of each token, if the backend reports its tokens.
        logprobs: The log-probability of each of those tokens, if the backend reports them.
        attention: For each token but the first, its share of attention on each cell of a grid over the image.
        token_count: The number of generated tokens, if it is known.
        is_loop: Whether the reply was stopped because it kept repeating itself.
    """

    text: str = ""
    truncated: bool = False
    error: str | None = None
    token_spans: Sequence[Span] = ()
    logprobs: Sequence[float] | None = None
    attention: FloatArray | None = None
    token_count: int | None = None
    is_loop: bool = False


class Backend(Protocol):
    """A model. Detection, evaluation and the trainer's validation use only this interface."""

    def generate_replies(
        self, prompts: Iterable[Prompt], max_tokens: int | None, sample_count: int = 1
    ) -> Iterator[Reply]:
        """Yield `sample_count` replies to each prompt, in order. One is greedy, and several are sampled.

        `max_tokens=None` selects the backend's own limit.
        """
