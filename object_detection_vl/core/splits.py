"""Split names, the hold-out rule, and the random seeds that keep the splits of an infinite source disjoint."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from posixpath import basename, splitext
from typing import Literal

import numpy as np

from object_detection_vl.errors import InputError, get_choice

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
EVALUATION = "eval"
"""Requests whichever split a source reserves for evaluation."""
ALL_SPLITS = "all"
"""Requests every sample of a finite source."""
UNSPLIT = "unsplit"
"""The name that an export gives to images outside every split of a dataset that has splits."""
HOLDOUT_INTERVAL = 5
"""A source without an evaluation split holds out one sample in this many."""
_EVALUATION_NAMES = ("eval", "evaluation")
_SPAWN_KEYS: dict[Split, int] = {"train": 0, "val": 1, "test": 2}
_WORD_PATTERN = re.compile(r"[a-z]+")
_GENERIC_WORD_PATTERN = re.compile(
    r"(?:image|img|jpegimage|photo|frame|label|annotation|annot|ann|instance|set|dataset|split|file|part|list)s?"
    r"|data|metadata|of|obj|coco|voc|yolo|xml|json|v|[a-f]"
)
_FRAGMENT_PATTERN = re.compile(r"#(page|tile|query)=(\w+)")
_ROBOFLOW_PATTERN = re.compile(r"(?:_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+[^/]*$", re.IGNORECASE)
_EXPORTED_PART_PATTERN = re.compile(r"\.(?:page|tile)-\d+[^/]*$")
_COPY_SUFFIX_PATTERN = re.compile(
    r"(?:[-_. ]+(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:[-_](?:h|v|lr|ud))?|mirror(?:ed)?|rot(?:ated?)?|copy)"
    r"(?:[-_ ]?\(?\d+\)?)?|\.query-\w+){1,4}(?=\.\w+$)",
    re.IGNORECASE,
)
_COPY_PREFIX_PATTERN = re.compile(r"(?<![^/])(?:aug(?:mented)?(?:_?\d+)?_|copy of )(?=[^/.][^/]*$)", re.IGNORECASE)


def resolve_split(name: str | None) -> Split:
    """Return the split of an infinite source that `name` requests. `None` is `train`, and `eval` is `val`."""
    choices: dict[str, Split] = {**SPLIT_NAMES, EVALUATION: "val"}
    return get_choice("split", (name or "train").lower(), choices)


def parse_split_value(value: object) -> str:
    """Return the split that a cell of a `split` column denotes, or an empty string."""
    name = str(value).strip().lower()
    return "val" if name in _EVALUATION_NAMES else SPLIT_NAMES.get(name, "")


def infer_split(name: str, list_siblings: Callable[[], Iterable[str]] = tuple) -> str:
    """Return the split that a directory name or a file stem denotes, or an empty string.

    A name with only generic other words, such as `instances_val2017`, always counts. Any other name, such as
    `test_tube`, counts only if the names from `list_siblings` show that it is one of a set of splits.
    `eval` is `val` if it has a `train` sibling and no `val` sibling.
    """
    split, other_words = _parse_split_name(name)
    if not split and other_words and other_words[-1] in _EVALUATION_NAMES:
        peers = {peer for peer, words in map(_parse_split_name, list_siblings()) if words == other_words[:-1]}
        return "val" if "train" in peers and "val" not in peers else ""
    if not split or not other_words:
        return split
    siblings = {_parse_split_name(sibling) for sibling in list_siblings() if sibling != name} - {("", ())}
    if not siblings:
        return split if _list_specific_words(name)[-1] in SPLIT_NAMES else ""
    if any(words == other_words and other not in ("", split) for other, words in siblings):
        return split
    sibling_splits = {other for other, _ in siblings}
    return split if "" not in sibling_splits and sibling_splits != {split} else ""


def _parse_split_name(name: str) -> tuple[str, tuple[str, ...]]:
    """Return the first split that a word of `name` denotes, and the words that are neither splits nor generic."""
    words = _list_specific_words(name)
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
    return split, tuple(word for word in words if word not in SPLIT_NAMES)


def _list_specific_words(name: str) -> list[str]:
    without_shard = re.sub(r"-\d+-of-\d+.*", "", name.lower())
    return [word for word in _WORD_PATTERN.findall(without_shard) if not _GENERIC_WORD_PATTERN.fullmatch(word)]


def compute_group_key(sample_id: str) -> str:
    """Return the ID of the original from which a page, tile, query or augmented copy derives, else `sample_id`."""
    key = _FRAGMENT_PATTERN.sub("", sample_id)
    key = _EXPORTED_PART_PATTERN.sub("", key)
    key = _ROBOFLOW_PATTERN.sub(lambda match: f".{match[1] or 'jpg'}", key)
    return _COPY_SUFFIX_PATTERN.sub("", _COPY_PREFIX_PATTERN.sub("", key))


def format_file_stem(sample_id: str) -> str:
    """Return the file stem for a sample, from which `compute_group_key` recovers its group: `plans.page-2`."""
    stem = splitext(basename(_FRAGMENT_PATTERN.sub("", sample_id)))[0]
    return stem + "".join(f".{kind}-{value}" for kind, value in _FRAGMENT_PATTERN.findall(sample_id))


def select_holdout(group_keys: Sequence[str]) -> list[bool]:
    """Return whether each sample is held out. None is if all share one group, nor is a group of most samples.

    The choice depends on a hash of the key alone, so adding or reordering samples moves no other sample.
    """
    sizes = Counter(group_keys)
    ranks = {key: int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:4]) for key in sizes}
    held_out = {key for key in sizes if ranks[key] < 2**32 / HOLDOUT_INTERVAL and 2 * sizes[key] <= len(group_keys)}
    if len(ranks) < 2:
        held_out = set()
    elif len(held_out) in (0, len(ranks)):
        held_out = {min(ranks, key=lambda key: (2 * sizes[key] > len(group_keys), ranks[key]))}
    return [key in held_out for key in group_keys]


def get_interleaved_index(index: int, split: Split) -> int:
    """Return the original index of a split's sample, where samples have no keys and every fifth one is held out."""
    if split == "train":
        return index + index // (HOLDOUT_INTERVAL - 1) + 1
    return index * HOLDOUT_INTERVAL


def create_seed_sequence(seed: int, split: Split, index: int, stream: int = 0) -> np.random.SeedSequence:
    """Return the seed of the sample at `index`. `stream` separates independent uses of the same index."""
    if index < 0:
        raise IndexError(f"An infinite source has no sample at the negative index {index}.")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, got {seed!r}.")
    return np.random.SeedSequence(seed, spawn_key=(stream, _SPAWN_KEYS[split], int(index)))
