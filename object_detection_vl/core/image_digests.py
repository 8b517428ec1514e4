"""Recognize an image by its content: an exact copy by a digest, and a transformed copy by its thumbnail."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from object_detection_vl.core.images import ImageFile, Page
from object_detection_vl.utils.hashing import compute_content_digest, compute_digest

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

Signature = NDArray[np.uint8]
"""An RGB thumbnail of shape (32, 32, 3)."""


def compute_image_content_digest(file: ImageFile) -> str:
    """Return a digest of every byte of `file`, without decoding it."""
    if isinstance(file, Page):
        return compute_digest(compute_content_digest(file.path), file.number)
    return compute_content_digest(file)


def compute_signature(image: Image.Image) -> Signature:
    """Return the signature of an RGB image."""
    return np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.LANCZOS))


class SignatureIndex:
    """Finds a copy among `signatures`, also one that is resized, recompressed, mirrored or rotated by 90 degrees.

    A perceptual hash selects candidates, and a comparison of thumbnails confirms them.
    """

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._signatures = signatures
        self._hashes = np.array(list(map(_compute_hash, signatures)), dtype=np.uint64)

    def find_copy(self, signature: Signature) -> int | None:
        """Return the index of a signature of the same image, or `None`."""
        return next(self._iterate_copies(signature), None) if self._signatures else None

    def _iterate_copies(self, signature: Signature) -> Iterator[int]:
        for quarter_turns in range(4):
            rotated = np.rot90(signature, quarter_turns)
            for thumbnail in (rotated, rotated[:, ::-1]):
                distances = np.bitwise_count(self._hashes ^ _compute_hash(thumbnail))
                close = np.flatnonzero(distances <= _MAX_HASH_DISTANCE)
                for index in close[np.argsort(distances[close], kind="stable")[:_CANDIDATE_COUNT]].tolist():
                    if _has_same_content(thumbnail, self._signatures[index]):
                        yield index


def _compute_hash(thumbnail: Signature) -> np.uint64:
    import imagehash  # It imports SciPy, which opening a dataset does not need.

    return np.packbits(imagehash.phash(Image.fromarray(thumbnail)).hash).view(np.uint64)[0]


def _has_same_content(first: Signature, second: Signature) -> bool:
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
