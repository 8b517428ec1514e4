"""Find images that occur in two splits, also if one is resized, recompressed, mirrored or rotated by 90 degrees."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from object_detection_vl.formats.issues import Issue, IssueCode

_THUMBNAIL_SIZE = (32, 32)
_CANDIDATE_COUNT = 4
_MAX_HASH_DISTANCE = 22
"""Of 64 bits. The hash only selects candidates: half of a symmetric image's bits are noise."""
_MAX_MEAN_RESIDUAL = 0.15
_MAX_PEAK_RESIDUAL = 0.7
"""These two are relative to the standard deviation of the thumbnail."""
_QUANTIZATION_NOISE = 1.0
_MIN_CONTRAST = 3.0
_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]])


class ImageSignature(NamedTuple):
    """What identifies an image's content. `thumbnail` is RGB, of shape (32, 32, 3)."""

    split: str
    sample_id: str
    thumbnail: NDArray[np.uint8]


def compute_signature(split: str, sample_id: str, image: Image.Image) -> ImageSignature:
    """Return the signature of an RGB image."""
    return ImageSignature(split, sample_id, np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.LANCZOS)))


def find_split_leakage(signatures: Sequence[ImageSignature]) -> Iterator[Issue]:
    """Yield an issue for each image that has a copy in another split.

    A perceptual hash selects candidates, and a comparison of thumbnails confirms them.
    """
    by_split = defaultdict(list)
    for signature in signatures:
        by_split[signature.split].append(signature)
    for larger, smaller in combinations(sorted(by_split.values(), key=len, reverse=True), 2):
        hashes = np.array([_compute_hash(signature.thumbnail) for signature in larger])
        for signature in smaller:
            if original := next(_iterate_copies(signature, larger, hashes), None):
                yield Issue(
                    IssueCode.SPLIT_LEAKAGE,
                    f"{original.sample_id} ({original.split}) and {signature.sample_id} ({signature.split}) are the "
                    "same image. Remove one.",
                )


def _iterate_copies(
    signature: ImageSignature, others: Sequence[ImageSignature], hashes: NDArray[np.uint64]
) -> Iterator[ImageSignature]:
    for quarter_turns in range(4):
        rotated = np.rot90(signature.thumbnail, quarter_turns)
        for thumbnail in (rotated, rotated[:, ::-1]):
            distances = np.bitwise_count(hashes ^ _compute_hash(thumbnail))
            close = np.flatnonzero(distances <= _MAX_HASH_DISTANCE)
            for index in close[np.argsort(distances[close], kind="stable")[:_CANDIDATE_COUNT]]:
                if _has_same_content(thumbnail, others[index].thumbnail):
                    yield others[index]


def _compute_hash(thumbnail: NDArray[np.uint8]) -> np.uint64:
    return np.packbits(imagehash.phash(Image.fromarray(thumbnail)).hash).view(np.uint64)[0]


def _has_same_content(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    """Compare two thumbnails, after matching the brightness and contrast of images that are not uniform."""
    is_grayscale = min(np.ptp(first, axis=2).max(), np.ptp(second, axis=2).max()) <= _QUANTIZATION_NOISE
    channel_weights = _LUMA_WEIGHTS if is_grayscale else np.eye(3)
    reference = first @ channel_weights
    other = second @ channel_weights
    contrast = reference.std(axis=(0, 1)).mean()
    other_contrast = other.std(axis=(0, 1)).mean()
    if min(contrast, other_contrast) >= _MIN_CONTRAST:
        other = (other - other.mean()) * (contrast / other_contrast) + reference.mean()
    residuals = np.abs(reference - other).mean(axis=2) - _QUANTIZATION_NOISE
    return bool(residuals.mean() <= _MAX_MEAN_RESIDUAL * contrast and residuals.max() <= _MAX_PEAK_RESIDUAL * contrast)
