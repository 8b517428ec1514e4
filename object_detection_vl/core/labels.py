"""Label normalization, category lists and caption similarity."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from object_detection_vl.errors import InputError, format_names

_MAX_CASE_SENSITIVE_LENGTH = 1
_ARTICLES = frozenset({"a", "an", "the"})
# Chinese and Japanese have no word separators, so each of their characters is a token.
_TOKEN_PATTERN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return the key by which labels are compared.

    Case, the kind and amount of whitespace, and `_` in place of a space are ignored. A one-character label keeps its
    case, because `K` and `k` are different chess pieces and different letters.
    """
    words = " ".join(unicodedata.normalize("NFC", label).replace("_", " ").split())
    if not words:
        return label.strip()
    return words if len(words) <= _MAX_CASE_SENSITIVE_LENGTH else words.casefold()


def deduplicate_labels(labels: Iterable[str]) -> list[str]:
    """Return the first spelling of each distinct label, in order."""
    spellings: dict[str, str] = {}
    for label in labels:
        spellings.setdefault(normalize_label(label), label)
    return list(spellings.values())


def parse_categories(requested: str | Sequence[str], known: Sequence[str] = ()) -> list[str]:
    """Return the distinct names in `requested`. Commas separate names, except inside a name in `known`."""
    known_keys = set(map(normalize_label, known))
    names = []
    for text in [requested] if isinstance(requested, str) else requested:
        names += [text] if normalize_label(text) in known_keys else text.split(",")
    categories = deduplicate_labels(name.strip() for name in names if name.strip())
    if not categories:
        raise InputError(f"categories must contain at least one name, got {requested!r}.")
    return categories


def select_categories(requested: str | Sequence[str] | None, known: Sequence[str]) -> tuple[str, ...]:
    """Return the `requested` categories as `known` spells them, or all of `known` for `None`."""
    if requested is None:
        return tuple(known)
    spellings = {normalize_label(name): name for name in known}
    names = parse_categories(requested, known)
    if unknown := [name for name in names if normalize_label(name) not in spellings]:
        raise InputError(
            f"Unknown category {format_names(map(repr, unknown))}. Choose from: {format_names(known, 100)}."
        )
    return tuple(spellings[normalize_label(name)] for name in names)


def compute_token_f1(prediction: str, ground_truth: str) -> float:
    """Return the F1 score, from 0 to 1, of the words that two captions share. English articles are ignored."""
    predicted_tokens = _count_tokens(prediction)
    true_tokens = _count_tokens(ground_truth)
    token_count = predicted_tokens.total() + true_tokens.total()
    if token_count == 0:
        return float(normalize_label(prediction) == normalize_label(ground_truth))
    return 2 * (predicted_tokens & true_tokens).total() / token_count


@lru_cache(maxsize=4096)
def _count_tokens(caption: str) -> Counter[str]:
    return Counter(token for token in _TOKEN_PATTERN.findall(normalize_label(caption)) if token not in _ARTICLES)
