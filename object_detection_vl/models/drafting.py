"""Guess a reply's next tokens from its earlier boxes, and decide how many guesses are worth verifying."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul

DRAFT_LENGTHS = (0, 1, 2, 4, 6, 8, 11, 15)
_CONTEXT_LENGTHS = (48, 32, 24, 18, 13, 9, 6, 4, 3, 2, 1)
_DIGIT_SHAPE = "\0"
_ACCEPTANCE_CONTEXT_LENGTH = 4
_MAX_EXAMPLE_LENGTH = 256
_COST_SMOOTHING = 0.25
_LOOP_CONTEXT_LENGTH = 32
_MIN_LOOP_PERIOD = 4
_LOOP_REPEAT_COUNT = 10


class TokenHistory:
    """The tokens of one reply, after those of an `example` reply, as strings that can be searched quickly.

    A token's shape is the token itself, except that all tokens with digits have the same one.
    """

    def __init__(self, has_digit: Callable[[int], bool], example: Sequence[int] = ()) -> None:
        self._has_digit = has_digit
        self._tokens = ""
        self._shapes = ""
        self.extend([-1, *example, -1])  # -1 precedes each reply, so that its first tokens have a context.
        self._start = len(self._tokens)

    def extend(self, token_ids: Sequence[int]) -> None:
        """Append generated tokens."""
        characters = [chr(token_id + 2) for token_id in token_ids]
        self._tokens += "".join(characters)
        has_digits = (token_id >= 0 and self._has_digit(token_id) for token_id in token_ids)
        self._shapes += "".join(_DIGIT_SHAPE if flag else char for char, flag in zip(characters, has_digits))

    def propose_draft(self) -> tuple[list[int], list[str]]:
        """Return what followed the latest, longest earlier context of the same shape, and each token's own context."""
        for length in _CONTEXT_LENGTHS:
            context = self._shapes[-length:]
            if (start := self._shapes.rfind(context, 0, -1)) >= 0:
                first = start + len(context)
                draft = self._tokens[first : first + DRAFT_LENGTHS[-1]].partition(chr(1))[0]
                ends = range(first + 1, first + len(draft) + 1)
                contexts = [self._shapes[max(0, end - _ACCEPTANCE_CONTEXT_LENGTH) : end] for end in ends]
                return [ord(character) - 2 for character in draft], contexts
        return [], []

    def is_looping(self) -> bool:
        """Return whether the reply ends with ten identical copies of tokens that have digits, such as a box."""
        previous = self._tokens.rfind(self._tokens[-_LOOP_CONTEXT_LENGTH:], self._start, -1)
        period = len(self._tokens) - _LOOP_CONTEXT_LENGTH - previous
        if previous < 0 or period < _MIN_LOOP_PERIOD or _DIGIT_SHAPE not in self._shapes[-period:]:
            return False
        return self._tokens.endswith(self._tokens[-period:] * _LOOP_REPEAT_COUNT, self._start)


class DraftPlanner:
    """Learns how often each kind of draft token is accepted and what a pass costs, over all of a backend's replies.

    Attributes:
        example: The start of an earlier reply, from which the first box of the next one is drafted.
    """

    def __init__(self) -> None:
        self.example: Sequence[int] = ()
        self._proposed: Counter[str] = Counter()
        self._accepted: Counter[str] = Counter()
        self._seconds: dict[tuple[int, int], float] = {}

    def choose_length(self, contexts_by_row: Sequence[Sequence[str]]) -> int:
        """Return the draft length with the most expected tokens a second. Each is timed once, while longer ones pay."""
        survival = [list(accumulate(map(self._estimate_acceptance, contexts), mul)) for contexts in contexts_by_row]
        longest = max(map(len, survival))
        best_length = 0
        best_rate = 0.0
        seconds = 0.0
        for length in (length for length in DRAFT_LENGTHS if length <= longest):
            # An untimed length is assumed to cost no more than the previous one.
            seconds = self._seconds.get((len(survival).bit_length(), length), seconds)
            if not seconds:
                return length
            rate = sum(1 + sum(row[:length]) for row in survival) / seconds
            if rate > best_rate:
                best_length, best_rate = length, rate
        return best_length

    def record_pass(self, row_count: int, length: int, seconds: float) -> None:
        """Record the time of a pass over `row_count` rows, each with a draft of `length` tokens."""
        key = row_count.bit_length(), length
        seconds /= row_count
        previous = self._seconds.get(key, seconds)
        # A disturbance only ever adds time, so a lower measurement counts in full.
        self._seconds[key] = min(seconds, previous + _COST_SMOOTHING * (seconds - previous))

    def record_draft(self, contexts: Sequence[str], accepted_count: int) -> None:
        """Record that the first `accepted_count` tokens of a verified draft were right, and the next one was not."""
        self._proposed.update(contexts[: accepted_count + 1])
        self._accepted.update(contexts[:accepted_count])

    def record_reply(self, token_ids: Sequence[int]) -> None:
        """Keep the longest reply so far as the example."""
        self.example = max(self.example, token_ids[:_MAX_EXAMPLE_LENGTH], key=len)

    def _estimate_acceptance(self, context: str) -> float:
        prior = 0.3 if context.endswith(_DIGIT_SHAPE) else 0.9
        return (self._accepted[context] + prior) / (self._proposed[context] + 1)
