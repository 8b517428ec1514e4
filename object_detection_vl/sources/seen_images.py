"""The images that a model has seen, by content, so that they are never reported as held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from object_detection_vl.core.image_digests import Signature, SignatureIndex, compute_signature
from object_detection_vl.sources.base import Source
from object_detection_vl.utils.files import decode_json, read_text, write_atomic
from object_detection_vl.utils.hashing import compute_content_digest

SEEN_IMAGES_FILE = "odvl-seen-images.json"


class ImageContent(NamedTuple):
    """What identifies an image under any name: the digests of its file and of its pixels, and its signature."""

    digests: tuple[str, str]
    signature: Signature

    @classmethod
    def read(cls, source: Source, index: int) -> Self:
        """Decode the original image of the sample at `index`."""
        thumbnail = source.load_thumbnail(index)
        digests = source.get_image_digest(index), compute_content_digest(thumbnail.tobytes())
        return cls(digests, compute_signature(thumbnail))


class SeenImages(msgspec.Struct, frozen=True):
    """The digests that a model's directory stores. They reveal nothing about the images.

    Attributes:
        training: Those of the images that changed its weights, in any run that it descends from.
        validation: Those of the images that selected its weights.
    """

    training: frozenset[str] = frozenset()
    validation: frozenset[str] = frozenset()

    @classmethod
    def read(cls, model_directory: Path) -> Self:
        """Return the images of a model. There are none unless `odvl train` wrote it, in format version 3 or later."""
        file = model_directory / SEEN_IMAGES_FILE
        return decode_json(read_text(file), str(file), cls) if file.is_file() else cls()

    def write(self, model_directory: Path) -> None:
        """Store the digests beside a model."""
        write_atomic(model_directory / SEEN_IMAGES_FILE, msgspec.json.encode(self, order="deterministic"))

    def create_filter(self) -> "ImageFilter":
        """Return the filter of the images that are not held out from the model."""
        return ImageFilter(self.training | self.validation)


@dataclass
class ImageFilter:
    """Recognizes the images that have one of `digests`, and transformed copies of those in `indexes`."""

    digests: frozenset[str] = frozenset()
    indexes: Sequence[SignatureIndex] = ()
    _results: dict[str, bool] = field(default_factory=dict, repr=False)

    def add_images(self, images: Sequence[ImageContent]) -> "ImageFilter":
        """Return a filter that also recognizes `images`."""
        index = SignatureIndex([image.signature for image in images])
        return ImageFilter(self.digests | collect_digests(images), [*self.indexes, index])

    def contains(self, source: Source, index: int) -> bool:
        """Return whether the original image of the sample at `index` is one of the images."""
        if not self.digests:
            return False
        file_digest = source.get_image_digest(index)
        if file_digest not in self._results:  # The tiles of an image share it.
            self._results[file_digest] = file_digest in self.digests or self.matches(ImageContent.read(source, index))
        return self._results[file_digest]

    def matches(self, image: ImageContent) -> bool:
        """Return whether `image` is one of the images."""
        if not self.digests.isdisjoint(image.digests):
            return True
        return any(index.find_copy(image.signature) is not None for index in self.indexes)


def collect_digests(images: Iterable[ImageContent]) -> frozenset[str]:
    """Return both digests of each image."""
    return frozenset(digest for image in images for digest in image.digests)
