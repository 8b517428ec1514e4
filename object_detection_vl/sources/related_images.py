"""Find the images of a dataset that must stay in one split: the crops of an image, and the frames of a video."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from posixpath import basename, splitext

import numpy as np
from PIL import Image

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.errors import InputError

_CROP_SUFFIX_PATTERN = re.compile(
    r"(?<=[^/])[-_. ]+(?:"
    r"(?:crop(?:ped)?|tile|patch|slice|chip)(?:[-_ ]*[xyrc]?\d+){0,4}"  # a_crop2, a_tile_0_1
    r"|(?:x\d+[-_]?y|y\d+[-_]?x|r(?:ow)?\d+[-_]?c(?:ol)?)\d+"  # a_x512_y0, a_r0_c1
    r"|\d+__\d+___\d+"  # DOTA's a__1024__0___824
    r"|(?<=_)(?:0|[1-9]\d*)(?:_(?:0|[1-9]\d*)){3}"  # SAHI's a_0_0_512_512
    r")(?=\.\w+$)",
    re.IGNORECASE,
)
_NUMBERED_NAME_PATTERN = re.compile(r"(.*?)(\d{1,12})\)?(?:\.\w+)?")
_FRAME_PREFIX_PATTERN = re.compile(r"(?:(?<![a-z])frames?|[-_.](?:mp4|avi|mov|mkv|webm))[-_. ]*$", re.IGNORECASE)
_MIN_SEQUENCE_LENGTH = 3
_SEGMENT_COUNT = 10
_COMPARED_PAIR_COUNT = 12
_COMPARED_SIZE = (16, 16)
_MAX_FRAME_DISTANCE = 0.3
"""One minus the correlation of consecutive frames."""
_MIN_DISTANCE_RATIO = 3


def list_split_keys(names: Sequence[str], load_thumbnail: Callable[[int], Image.Image]) -> list[str]:
    """Return a key for each image that its related images share.

    Args:
        names: The relative path of each image. Copies and pages already have that of their original.
        load_thumbnail: Returns the image at an index. A few are compared, to tell frames from numbered photographs.
    """
    keys = _attach_to_originals([_CROP_SUFFIX_PATTERN.sub("", name) for name in names], names)
    sequences = _find_sequences(keys)
    unnamed = [indices for prefix, indices in sequences.items() if not _FRAME_PREFIX_PATTERN.search(prefix)]
    has_unnamed_videos = bool(unnamed) and _are_videos(unnamed, load_thumbnail)
    video_keys = {}
    for prefix, indices in sequences.items():
        if has_unnamed_videos or _FRAME_PREFIX_PATTERN.search(prefix):
            # The only video cannot be held out whole, so it is cut into contiguous segments.
            segment_count = _SEGMENT_COUNT if len(sequences) == 1 and 2 * len(indices) > len(set(keys)) else 1
            for rank, index in enumerate(indices):
                video_keys[keys[index]] = f"{prefix}#{rank * segment_count // len(indices)}"
    return [video_keys.get(key, key) for key in keys]


def _attach_to_originals(keys: list[str], names: Sequence[str]) -> list[str]:
    """Give a crop its original's key, even if that has another directory or suffix."""
    originals = defaultdict(set)
    for key, name in zip(keys, names):
        if key == name:
            originals[splitext(basename(key))[0]].add(key)
    candidates = (originals.get(splitext(basename(key))[0], ()) for key in keys)
    return [next(iter(found)) if len(found) == 1 else key for key, found in zip(keys, candidates)]


def _find_sequences(keys: Sequence[str]) -> dict[str, list[int]]:
    """Return one index for each name that differs from others only in its last number, in order, by their prefix."""
    numbered = defaultdict(list)
    for key, index in {key: index for index, key in enumerate(keys)}.items():
        if match := _NUMBERED_NAME_PATTERN.fullmatch(key):
            numbered[match[1]].append((int(match[2]), index))
    return {
        prefix: [index for _, index in sorted(members)]
        for prefix, members in sorted(numbered.items())
        if len(members) >= _MIN_SEQUENCE_LENGTH
    }


def _are_videos(sequences: list[list[int]], load_thumbnail: Callable[[int], Image.Image]) -> bool:
    """Return whether consecutive images are nearly the same, and distant ones are much less alike."""
    pairs = [pair for indices in sequences for pair in pairwise(indices)]
    vectors = []
    for first, second in pairs[:: -(-len(pairs) // _COMPARED_PAIR_COUNT)]:
        with suppress(InputError):  # An unreadable image is reported where it is used.
            vectors.append([_standardize_image(load_thumbnail(index)) for index in (first, second)])
    if len(vectors) < _MIN_SEQUENCE_LENGTH:
        return False
    firsts, seconds = np.swapaxes(vectors, 0, 1)
    consecutive_distance = np.median(_compute_distances(firsts, seconds))
    distant_distance = np.median(_compute_distances(firsts, np.roll(seconds, len(vectors) // 2, axis=0)))
    return bool(consecutive_distance < min(_MAX_FRAME_DISTANCE, distant_distance / _MIN_DISTANCE_RATIO))


def _standardize_image(image: Image.Image) -> FloatArray:
    pixels = np.asarray(image.resize(_COMPARED_SIZE, Image.Resampling.BOX), dtype=np.float64)
    centered = (pixels - pixels.mean(axis=(0, 1))).ravel()
    return centered / (np.linalg.norm(centered) or 1)


def _compute_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.square(first - second).sum(axis=1) / 2
