"""A user's own source, from `module:factory` or `file.py:factory`, with each of its samples validated."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args, override

from PIL import Image

from object_detection_vl.config import QueryMode
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import convert_to_rgb
from object_detection_vl.core.labels import normalize_label, select_categories
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import (
    ALL_SPLITS,
    HOLDOUT_INTERVAL,
    Split,
    get_interleaved_index,
    resolve_split,
    select_holdout,
)
from object_detection_vl.errors import InputError, check_choice, format_names
from object_detection_vl.sources.base import SampleFingerprint, Source
from object_detection_vl.sources.wrapper import SourceWrapper, SubsetSource
from object_detection_vl.utils.hashing import compute_digest
from object_detection_vl.utils.imports import compute_source_digest, load_callable


@dataclass(frozen=True)
class SampleValidator:
    """Checks the samples of the factory `name`, and applies the `categories` and `queries` that it does not take."""

    name: str
    categories: str | Sequence[str] | None
    queries: QueryMode | None

    def __call__(self, sample: object, index: int) -> Sample:
        """Return the valid sample, or raise `InputError` about the one at `index`."""
        location = f"{self.name}, sample {index}"
        if not (
            isinstance(sample, Sample) and isinstance(sample.image, Image.Image) and isinstance(sample.boxes, Boxes)
        ):
            expected = "odvl.Sample(id, a PIL image, odvl.Boxes, categories)"
            raise InputError(f"{location} must be an {expected}, got {sample!r:.100}.")
        if self.queries == "captions":
            sample = replace(sample, has_captions=True, categories=())
        elif self.queries == "categories":
            sample = replace(sample, has_captions=False, query=None, query_type="")
        elif self.queries == "referring" and not sample.query:
            raise InputError(f"{location} has no query, which queries='referring' needs.")
        if isinstance(sample.categories, str) or not (sample.categories or sample.has_free_labels):
            raise InputError(f"{location}: categories must be a tuple of names, got {sample.categories!r}.")
        boxes = sample.boxes
        if (boxes.areas <= 0).any():
            raise InputError(f"{location} has the empty box {boxes.xyxy[boxes.areas.argmin()].tolist()}. Remove it.")
        categories = select_categories(self.categories, sample.categories)
        if not sample.has_free_labels:
            if unknown := set(map(normalize_label, boxes.labels)) - set(map(normalize_label, sample.categories)):
                raise InputError(f"{location} has boxes labeled {format_names(unknown)}. Add those to its categories.")
            keys = set(map(normalize_label, categories))
            boxes = boxes.select([index for index, label in enumerate(boxes.labels) if normalize_label(label) in keys])
        return replace(
            sample, id=str(sample.id), image=convert_to_rgb(sample.image), boxes=boxes, categories=categories
        )


class SequenceSource(Source):
    """The items of `samples`, any object with `__getitem__` that a factory returned."""

    open_training_split: Callable[[], Source] | None = None

    def __init__(self, samples: Any, validate: SampleValidator) -> None:
        self._samples = samples
        self._last_sample: tuple[int, Sample] | None = None
        self._validate = validate

    @property
    @override
    def length(self) -> int | None:
        return len(self._samples) if hasattr(self._samples, "__len__") else None

    @override
    def __getitem__(self, index: int) -> Sample:
        return self._validate(self._samples[index], index)

    @override
    def load_full_resolution(self, index: int) -> Sample:
        # A sample's digest, thumbnail and layout are requested in turn, and a factory may be slow.
        if self._last_sample is None or self._last_sample[0] != index:
            self._last_sample = index, self[index]
        return self._last_sample[1]

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        sample = self.load_full_resolution(index)
        content = [_hash_pixels(sample), sample.boxes.to_records(with_ignored=True), sample.categories]
        # The optional fields are added only if they are set, so that the digests of stored runs stay valid.
        optional_content = filter(None, [sample.query, sample.has_captions])
        return SampleFingerprint(sample.id, compute_digest(*content, *optional_content))

    @override
    def get_group_key(self, index: int) -> str:
        if not self._has_derived_samples:
            return str(index)
        sample = self[index]
        return sample.tile.image_id if sample.tile else _hash_pixels(sample)

    @override
    def get_tiling_reference(self) -> Source:
        if self.open_training_split:
            with suppress(Exception):  # A factory may have only an evaluation split.
                return self.open_training_split() or self
        return self

    @cached_property
    def _has_derived_samples(self) -> bool:
        """Whether the samples are tiles or queries, several of which come from one image."""
        first_sample = self._samples[0]
        return bool(getattr(first_sample, "tile", None) or getattr(first_sample, "query", None))


class ValidatedSource(SourceWrapper):
    """A `Source` that a factory returned, such as the result of `open_source`."""

    def __init__(self, source: Source, validate: SampleValidator) -> None:
        super().__init__([source])
        self.categories = select_categories(validate.categories, source.categories) if source.categories else ()
        self._validate = validate

    @property
    @override
    def length(self) -> int | None:
        return self.sources[0].length

    @override
    def locate_sample(self, index: int) -> tuple[Source, int]:
        return self.sources[0], index

    @override
    def replace_sources(self, sources: Sequence[Source]) -> Source:
        source = ValidatedSource(sources[0], self._validate)
        source.code_digest = self.code_digest
        return source

    @override
    def convert_sample(self, sample: Sample, index: int) -> Sample:
        return self._validate(sample, index)

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        sample_id, digest = super().get_fingerprint(index)
        settings = [self._validate.categories, *filter(None, [self._validate.queries])]
        return SampleFingerprint(sample_id, compute_digest(digest, *settings))

    @override
    def iterate_evaluation_order(self) -> Iterator[int]:
        return self.sources[0].iterate_evaluation_order()

    @override
    def get_tiling_reference(self) -> Source:
        return self.sources[0].get_tiling_reference()

    # These build on `load_full_resolution`, so that they have only the selected categories.
    get_layout = Source.get_layout
    load_encoded_sample = Source.load_encoded_sample


def open_custom_source(name: str, split: str | None, options: dict[str, Any]) -> Source:
    """Call the factory `name` with `options`, and with `split` if it has that parameter."""
    factory = load_callable(name)
    parameters = inspect.signature(factory).parameters
    requested_options = options
    options = dict(options)
    if "image_size" not in parameters:
        options.pop("image_size", None)
    categories = None if "categories" in parameters else options.pop("categories", None)
    queries = None if "queries" in parameters else options.pop("queries", None)
    if queries:
        check_choice("queries", queries, get_args(QueryMode))
    holdout_split = None
    if "split" in parameters:
        options["split"] = ALL_SPLITS if split == ALL_SPLITS else resolve_split(split)
    elif split not in (None, ALL_SPLITS):
        holdout_split = resolve_split(split)
    if holdout_split == "test":
        raise InputError(
            f"{name} has no `split` parameter, so it has no split {split!r}. Choose from: train, val, all."
        )
    has_variable_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not has_variable_keywords and (unknown := sorted(options.keys() - parameters.keys())):
        known = format_names(parameters) or "none"
        raise InputError(f"{name} has no setting {format_names(unknown)}. It takes: {known}.")
    samples = factory(**options)
    if not hasattr(samples, "__getitem__"):
        raise InputError(f"{name} must return an object that gives a Sample for an index, got {samples!r:.100}.")
    validate = SampleValidator(name, categories, queries)
    source = ValidatedSource(samples, validate) if isinstance(samples, Source) else SequenceSource(samples, validate)
    source.code_digest += compute_source_digest(name)
    source.has_automatic_holdout = "split" not in parameters
    source.reopen = partial(open_custom_source, name, split if "split" in parameters else None, requested_options)
    if isinstance(source, SequenceSource) and options.get("split", "train") != "train":
        source.open_training_split = partial(open_custom_source, name, "train", requested_options)
    if holdout_split is None:
        return source
    selected = source.map_images(partial(_select_holdout_split, holdout_split))
    selected.has_automatic_holdout = True
    return selected


def _select_holdout_split(split: Split, images: Source) -> Source:
    """Hold out every fifth sample, or a fifth of the groups if any samples share one."""
    if images.length is None:
        return SubsetSource(images, partial(get_interleaved_index, split=split))
    keys = list(map(images.get_split_key, range(images.length)))
    is_held_out = [index % HOLDOUT_INTERVAL == 0 for index in range(images.length)]
    if len(set(keys)) < len(keys):
        is_held_out = select_holdout(keys)
    indices = [
        index
        for index, flag in enumerate(is_held_out)
        if (flag and not images.is_model_labelled(index)) == (split == "val")
    ]
    return SubsetSource(images, indices)


def _hash_pixels(sample: Sample) -> str:
    return hashlib.sha256(sample.image.tobytes()).hexdigest()
