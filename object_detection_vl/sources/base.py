"""`Source`, the interface behind which the generator, datasets, custom sources and mixes are interchangeable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import EncodedImage, encode_image, fit_image
from object_detection_vl.core.sample import CocoIds, Sample
from object_detection_vl.core.splits import format_file_stem
from object_detection_vl.core.target import Target
from object_detection_vl.utils.hashing import compute_content_digest, compute_digest

if TYPE_CHECKING:
    from object_detection_vl.formats.issues import Issue

THUMBNAIL_SIZE = 128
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
    target: Target


class Source(ABC):
    """A deterministic mapping from an index to a `Sample`. Callers use only this interface.

    Attributes:
        categories: Every category that a sample may request. Empty if it is unknown or the labels are captions.
        warnings: Sentences for the user about how the data was interpreted, such as an automatic hold-out.
        issues: The errors and warnings that concern the whole source, with their codes.
        has_automatic_holdout: Whether this package, and not the data, separates training from evaluation samples.
        has_model_labels: Whether a model labelled any of the samples, which makes those unfit for evaluation.
        generator_version: The version of the generator that draws the samples, which exports record.
        is_thread_safe: Whether several threads may load samples at once.
        may_exceed_image_size: Whether an original image can be larger than the source's `image_size`.
        tile_size: The side of the tiles in pixels of the original images, or `None` for whole images.
        code_digest: A digest of the user's code that makes the samples, or an empty string.
        reopen: Opens the same source again in a worker process, for a source that cannot be pickled.
    """

    categories: tuple[str, ...] = ()
    warnings: Sequence[str] = ()
    issues: Sequence["Issue"] = ()
    has_automatic_holdout = False
    has_model_labels = False
    generator_version: int | None = None
    is_thread_safe = False
    may_exceed_image_size = True
    tile_size: int | None = None
    code_digest = ""
    reopen: Callable[[], "Source"] | None = None

    @property
    def length(self) -> int | None:
        """The number of samples, or `None` for an infinite source."""
        return None

    @abstractmethod
    def __getitem__(self, index: int) -> Sample:
        """Return the sample at `index`. Its image may be scaled down to the source's `image_size`."""

    @abstractmethod
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        """Return the ID and digest that pair the sample at `index` between runs. Built-in sources decode no image."""

    def get_image_digest(self, index: int) -> str:
        """Return a digest of the full content of the original image at `index`, whatever its name and labels."""
        return compute_content_digest(self.load_full_resolution(index).image.tobytes())

    def get_sample_id(self, index: int) -> str:
        """Return the ID of the sample at `index`."""
        return self.get_fingerprint(index).id

    def load_full_resolution(self, index: int) -> Sample:
        """Return the sample at `index` with its image at the original size."""
        return self[index]

    def load_thumbnail(self, index: int) -> Image.Image:
        """Return the original image at `index`, reduced. It raises `InputError` if a file is missing or corrupt."""
        return fit_image(self.load_full_resolution(index).image, THUMBNAIL_SIZE)

    def get_layout(self, index: int) -> SampleLayout:
        """Return the original image size and the ground truth at `index`, if possible without decoding the image."""
        sample = self.load_full_resolution(index)
        return SampleLayout(sample.image.size, sample.boxes)

    def get_group_key(self, index: int) -> str:
        """Return a cheap, stable key that samples share if they derive from one image."""
        return str(index)

    def get_split_key(self, index: int) -> str:
        """Return a key that samples share if they must stay in one split, as the frames of a video must."""
        return self.get_group_key(index)

    def is_generated(self, index: int) -> bool:
        """Return whether the sample at `index` comes from an infinite supply, and so is never seen twice."""
        return self.length is None

    def is_model_labelled(self, index: int) -> bool:
        """Return whether a model, and not a person or a generator, labelled the sample at `index`."""
        return False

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
        return EncodedSample(sample.id, stem, image, sample.image.size, Target(**sample.get_target_fields()))

    def get_coco_ids(self, index: int) -> CocoIds:
        """Return the source's own COCO IDs at `index`. Without them there is no image ID, and classes count from 1."""
        return CocoIds(None, dict(enumerate(self.categories or self[index].categories, 1)))

    def get_tiling_reference(self) -> "Source":
        """Return the images from which every split of this source resolves `tile_size="auto"`."""
        return self

    def list_parts(self) -> list["Source"]:
        """Return `[self]`, or the sources that this one combines."""
        return [self]

    def map_parts(self, transform: Callable[["Source"], "Source"]) -> "Source":
        """Return this source with `transform` applied to each of `list_parts()`."""
        return transform(self)

    def map_images(self, transform: Callable[["Source"], "Source"]) -> "Source":
        """Return this source with `transform` applied to each source of whole images that it tiles or mixes.

        Splitting goes through this method, so that no wrapper can put one image on both sides.
        """
        return transform(self)

    def list_image_sources(self) -> list["Source"]:
        """Return the sources to which `map_images` applies its transform, in order."""
        return [self]

    def iterate_evaluation_order(self) -> Iterator[int]:
        """Yield every index once, in an order whose every prefix is an unbiased sample that is the same in each run.

        A finite source is ordered by a hash of the group key, so adding samples does not reorder the others.
        """
        if self.length is None:
            return count()
        return iter(sorted(range(self.length), key=lambda index: compute_digest("order", self.get_group_key(index))))

    def compute_content_fingerprint(self) -> str:
        """Return a digest of the fingerprints of a finite source, or of the first ones of an infinite source."""
        return compute_digest(list(map(self.get_fingerprint, self._list_fingerprinted_indices())))

    def compute_input_digest(self) -> str:
        """Return a digest of the full content of the images, and of the code that makes them."""
        parts = [
            (images.code_digest, list(map(images.get_image_digest, images._list_fingerprinted_indices())))
            for images in self.list_image_sources()
        ]
        return compute_digest(self.code_digest, parts)

    def _list_fingerprinted_indices(self) -> range:
        return range(_FINGERPRINTED_INFINITE_SAMPLES if self.length is None else self.length)

    def __len__(self) -> int:
        if self.length is None:
            raise TypeError("An infinite source has no length.")
        return self.length

    def __bool__(self) -> bool:
        return self.length != 0

    def __iter__(self) -> Iterator[Sample]:
        indices = count() if self.length is None else range(self.length)
        return (self[index] for index in indices)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (self.reopen, ()) if self.reopen else super().__reduce_ex__(protocol)
