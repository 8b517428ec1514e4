"""Report the images that occur in two splits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from PIL import Image

from object_detection_vl.core import image_digests
from object_detection_vl.formats.issues import Issue, IssueCode


class ImageSignature(NamedTuple):
    """A sample and what identifies its image."""

    split: str
    sample_id: str
    thumbnail: image_digests.Signature


def compute_signature(split: str, sample_id: str, image: Image.Image) -> ImageSignature:
    """Return the signature of an RGB image."""
    return ImageSignature(split, sample_id, image_digests.compute_signature(image))


def find_split_leakage(signatures: Sequence[ImageSignature]) -> Iterator[Issue]:
    """Yield an issue for each image that has a copy in another split."""
    by_split = defaultdict(list)
    for signature in signatures:
        by_split[signature.split].append(signature)
    for larger, smaller in combinations(sorted(by_split.values(), key=len, reverse=True), 2):
        index = image_digests.SignatureIndex([signature.thumbnail for signature in larger])
        for signature in smaller:
            if (copy_index := index.find_copy(signature.thumbnail)) is not None:
                original = larger[copy_index]
                yield Issue(
                    IssueCode.SPLIT_LEAKAGE,
                    f"{original.sample_id} ({original.split}) and {signature.sample_id} ({signature.split}) are the "
                    "same image. Remove one.",
                )
