"""Sources that present the samples of other sources. Every forwarded method and attribute is listed here once."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import override

from PIL import Image

from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.core.sample import Sample
from object_detection_vl.sources.base import EncodedSample, SampleFingerprint, SampleInspection, SampleLayout, Source


class SourceWrapper(Source):
    """Forwards each request to the one of `sources` that `locate_sample` names. Subclasses override what differs."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        if all(source.categories for source in sources):
            self.categories = tuple(deduplicate_labels(name for source in sources for name in source.categories))
        self.warnings = list(dict.fromkeys(warning for source in sources for warning in source.warnings))
        self.issues = [issue for source in sources for issue in source.issues]
        self.has_automatic_holdout = all(source.has_automatic_holdout for source in sources)
        self.has_model_labels = any(source.has_model_labels for source in sources)
        self.generator_version = next(filter(None, (source.generator_version for source in sources)), None)
        self.is_thread_safe = all(source.is_thread_safe for source in sources)
        self.may_exceed_image_size = any(source.may_exceed_image_size for source in sources)
        self.tile_size = next(filter(None, (source.tile_size for source in sources)), None)
        self.code_digest = "".join(source.code_digest for source in sources)

    @abstractmethod
    def locate_sample(self, index: int) -> tuple[Source, int]:
        """Return the wrapped source that has the sample at `index`, and its index there."""

    @abstractmethod
    def replace_sources(self, sources: Sequence[Source]) -> Source:
        """Return the same wrapper around other `sources`."""

    def convert_sample(self, sample: Sample, index: int) -> Sample:
        """Return the wrapped source's `sample` as this source presents it at `index`."""
        return sample

    @override
    def __getitem__(self, index: int) -> Sample:
        source, source_index = self.locate_sample(index)
        return self.convert_sample(source[source_index], index)

    @override
    def load_full_resolution(self, index: int) -> Sample:
        return self.convert_sample(self._forward(index, lambda source: source.load_full_resolution), index)

    @override
    def inspect_sample(self, index: int) -> SampleInspection:
        inspection = self._forward(index, lambda source: source.inspect_sample)
        return inspection._replace(sample=inspection.sample and self.convert_sample(inspection.sample, index))

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        return self._forward(index, lambda source: source.get_fingerprint)

    @override
    def get_image_digest(self, index: int) -> str:
        return self._forward(index, lambda source: source.get_image_digest)

    @override
    def load_thumbnail(self, index: int) -> Image.Image:
        return self._forward(index, lambda source: source.load_thumbnail)

    @override
    def get_layout(self, index: int) -> SampleLayout:
        return self._forward(index, lambda source: source.get_layout)

    @override
    def get_group_key(self, index: int) -> str:
        return self._forward(index, lambda source: source.get_group_key)

    @override
    def get_split_key(self, index: int) -> str:
        return self._forward(index, lambda source: source.get_split_key)

    @override
    def is_generated(self, index: int) -> bool:
        return self._forward(index, lambda source: source.is_generated)

    @override
    def is_model_labelled(self, index: int) -> bool:
        return self._forward(index, lambda source: source.is_model_labelled)

    @override
    def check_sample(self, index: int) -> None:
        self._forward(index, lambda source: source.check_sample)

    @override
    def load_encoded_sample(self, index: int) -> EncodedSample:
        return self._forward(index, lambda source: source.load_encoded_sample)

    @override
    def map_images(self, transform: Callable[[Source], Source]) -> Source:
        return self.replace_sources([source.map_images(transform) for source in self.sources])

    @override
    def list_image_sources(self) -> list[Source]:
        return [images for source in self.sources for images in source.list_image_sources()]

    def _forward[T](self, index: int, get_method: Callable[[Source], Callable[[int], T]]) -> T:
        source, source_index = self.locate_sample(index)
        return get_method(source)(source_index)


class SubsetSource(SourceWrapper):
    """The samples of `source` at `indices`: a sequence, or for an infinite subset a picklable function of the index."""

    def __init__(self, source: Source, indices: Sequence[int] | Callable[[int], int]) -> None:
        super().__init__([source])
        self._indices = indices

    @property
    @override
    def length(self) -> int | None:
        return None if callable(self._indices) else len(self._indices)

    @override
    def locate_sample(self, index: int) -> tuple[Source, int]:
        return self.sources[0], self._indices(index) if callable(self._indices) else self._indices[index]

    @override
    def replace_sources(self, sources: Sequence[Source]) -> Source:
        return SubsetSource(sources[0], self._indices)

    @override
    def get_tiling_reference(self) -> Source:
        return self.sources[0].get_tiling_reference()

    # `indices` would not fit a transformed source, so a subset is a source of images in its own right.
    map_images = Source.map_images
    list_image_sources = Source.list_image_sources
