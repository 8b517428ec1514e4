"""`Source`, the interface behind which the generator, datasets, custom sources and mixes are interchangeable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import EncodedImage, encode_image
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import format_file_stem
from object_detection_vl.utils.hashing import compute_digest

if TYPE_CHECKING:
    from object_detection_vl.formats.issues import Issue

_FINGERPRINTED_INFINITE_SAMPLES = 16


class SampleFingerprint(NamedTuple):
    """The ID of a sample, and a digest that changes whenever its image, ground truth or request does."""

    id: str
    digest: str


class SampleLayout(NamedTuple):
    """The size of a sample's image at full resolution, and its ground truth."""

    image_size: ImageSize
    boxes: Boxes


class SampleInspection(NamedTuple):
    """A sample, or `None` if it cannot be loaded, and the issues with its files."""

    sample: Sample | None
    issues: Sequence["Issue"] = ()
    box_locations: Sequence[str] = ()
    """The file and row of each box, if the source has files."""


class EncodedSample(NamedTuple):
    """A sample as an export stores it: with every label, whatever one prompt would request."""

    id: str
    file_stem: str | None
    """`None` if the image has no name of its own."""
    image: EncodedImage
    image_size: ImageSize
    boxes: Boxes
    query: str | None
    query_type: str


class Source(ABC):
    """A deterministic mapping from an index to a `Sample`. Callers use only this interface.

    Attributes:
        categories: Every category that a sample may request. Empty if it is unknown or the labels are captions.
        warnings: Sentences for the user about how the data was interpreted, such as an automatic hold-out.
        issues: The errors and warnings that concern the whole source, with their codes.
        has_automatic_holdout: Whether this package, and not the data, separates training from evaluation samples.
        generator_version: The version of the generator that draws the samples, which exports record.
        is_thread_safe: Whether several threads may load samples at once.
        may_exceed_image_size: Whether an original image can be larger than the source's `image_size`.
        tile_size: The side of the tiles in pixels of the original images, or `None` for whole images.
        reopen: Opens the same source again. `open_source` sets it.
    """

    categories: tuple[str, ...] = ()
    warnings: Sequence[str] = ()
    issues: Sequence["Issue"] = ()
    has_automatic_holdout = False
    generator_version: int | None = None
    is_thread_safe = False
    may_exceed_image_size = True
    tile_size: int | None = None
    reopen: Callable[[], "Source"]

    @property
    def length(self) -> int | None:
        """The number of samples, or `None` for an infinite source."""
        return None

    @abstractmethod
    def __getitem__(self, index: int) -> Sample:
        """Return the sample at `index`. Its image may be scaled down to the source's `image_size`."""

    @abstractmethod
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        """Return the ID and content digest of the sample at `index`. Built-in sources do not decode its image."""

    def get_sample_id(self, index: int) -> str:
        """Return the ID of the sample at `index`."""
        return self.get_fingerprint(index).id

    def load_full_resolution(self, index: int) -> Sample:
        """Return the sample at `index` with its image at the original size."""
        return self[index]

    def get_layout(self, index: int) -> SampleLayout:
        """Return the original image size and the ground truth at `index`, if possible without decoding the image."""
        sample = self.load_full_resolution(index)
        return SampleLayout(sample.image.size, sample.boxes)

    def get_group_key(self, index: int) -> str:
        """Return a cheap, stable key that samples share if they derive from one image and must not be separated."""
        return str(index)

    def check_sample(self, index: int) -> None:  # noqa: B027 (an optional hook)
        """Raise `InputError` if a file of the sample at `index` is missing or corrupt."""

    def inspect_sample(self, index: int) -> SampleInspection:
        """Return the sample at `index` with all of its issues, where `self[index]` raises on the first."""
        return SampleInspection(self[index])

    def load_encoded_sample(self, index: int) -> EncodedSample:
        """Return the sample at `index` at full resolution, for an export."""
        sample = self.load_full_resolution(index)
        stem = format_file_stem(sample.id) if sample.tile else None
        image = encode_image(sample.image)
        return EncodedSample(sample.id, stem, image, sample.image.size, sample.boxes, sample.query, sample.query_type)

    def map_parts(self, transform: Callable[["Source"], "Source"]) -> "Source":
        """Return `transform(self)`. A source that combines others applies `transform` to each of them instead."""
        return transform(self)

    def iterate_evaluation_order(self) -> Iterator[int]:
        """Yield every index once, in an order whose every prefix is an unbiased sample that is the same in each run.

        A finite source is ordered by a hash of the group key, so adding samples does not reorder the others.
        """
        if self.length is None:
            return count()
        return iter(sorted(range(self.length), key=lambda index: compute_digest("order", self.get_group_key(index))))

    def compute_content_fingerprint(self) -> str:
        """Return a digest of all samples of a finite source, or of the first samples of an infinite one."""
        sample_count = _FINGERPRINTED_INFINITE_SAMPLES if self.length is None else self.length
        return compute_digest([self.get_fingerprint(index) for index in range(sample_count)])

    def __len__(self) -> int:
        if self.length is None:
            raise TypeError("An infinite source has no length.")
        return self.length

    def __bool__(self) -> bool:
        return self.length != 0

    def __iter__(self) -> Iterator[Sample]:
        indices = count() if self.length is None else range(self.length)
        return (self[index] for index in indices)

    def __reduce__(self) -> tuple[Callable[[], "Source"], tuple[()]]:
        # A worker process reopens the source, because custom sources and lazy dataset indexes may not be picklable.
        return self.reopen, ()
