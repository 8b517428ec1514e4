"""A user's own source, from `module:factory` or `file.py:factory`, with each of its samples validated."""

import hashlib
import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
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
from object_detection_vl.utils.hashing import compute_digest
from object_detection_vl.utils.imports import load_callable


class CustomSource(Source):
    """The samples of `samples`, an object that the factory `name` returned.

    `holdout_split` is the part to take if the factory has no `split` parameter. `categories` and `queries` are applied
    here if the factory does not take them.
    """

    def __init__(
        self,
        name: str,
        samples: Any,
        holdout_split: Split | None,
        categories: str | Sequence[str] | None,
        queries: QueryMode | None,
    ) -> None:
        self._name = name
        self._samples = samples
        self._holdout_split = holdout_split
        self._requested_categories = categories
        self._queries = queries
        self._indices: Sequence[int] | None = None
        self._group_keys: list[str] | None = None
        if isinstance(samples, Source):
            self.warnings = samples.warnings
            self.may_exceed_image_size = samples.may_exceed_image_size
            sample_count = samples.length
        else:
            sample_count = len(samples) if hasattr(samples, "__len__") else None
        if sample_count is not None:
            self._indices = self._select_indices(sample_count)

    @property
    @override
    def length(self) -> int | None:
        return None if self._indices is None else len(self._indices)

    @override
    def __getitem__(self, index: int) -> Sample:
        original_index = self._get_original_index(index)
        return self._validate_sample(self._samples[original_index], original_index)

    @override
    def load_full_resolution(self, index: int) -> Sample:
        if not isinstance(self._samples, Source):
            return self[index]
        original_index = self._get_original_index(index)
        return self._validate_sample(self._samples.load_full_resolution(original_index), original_index)

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        # The optional fields are added only if they are set, so that the digests of stored runs stay valid.
        if isinstance(self._samples, Source):
            sample_id, digest = self._samples.get_fingerprint(self._get_original_index(index))
            settings = [self._requested_categories, *filter(None, [self._queries])]
            return SampleFingerprint(sample_id, compute_digest(digest, *settings))
        sample = self[index]
        content = [_hash_pixels(sample), sample.boxes.to_records(with_ignored=True), sample.categories]
        return SampleFingerprint(
            sample.id, compute_digest(*content, *filter(None, [sample.query, sample.has_captions]))
        )

    @override
    def get_group_key(self, index: int) -> str:
        original_index = self._get_original_index(index)
        return self._group_keys[original_index] if self._group_keys else str(original_index)

    def _select_indices(self, sample_count: int) -> Sequence[int]:
        split = self._holdout_split
        if split is None or sample_count == 0:
            return range(sample_count)
        if getattr(self._samples[0], "query", None):  # The queries about one image must stay in one split.
            samples = (self._validate_sample(self._samples[index], index) for index in range(sample_count))
            self._group_keys = list(map(_hash_pixels, samples))
            return [index for index, flag in enumerate(select_holdout(self._group_keys)) if flag == (split == "val")]
        held_out_count = math.ceil(sample_count / HOLDOUT_INTERVAL)
        length = held_out_count if split == "val" else sample_count - held_out_count
        return [get_interleaved_index(index, split) for index in range(length)]

    def _get_original_index(self, index: int) -> int:
        if self._indices is not None:
            return self._indices[index]
        return get_interleaved_index(index, self._holdout_split) if self._holdout_split else index

    def _validate_sample(self, sample: object, original_index: int) -> Sample:
        location = f"{self._name}, sample {original_index}"
        if not (
            isinstance(sample, Sample) and isinstance(sample.image, Image.Image) and isinstance(sample.boxes, Boxes)
        ):
            expected = "odvl.Sample(id, a PIL image, odvl.Boxes, categories)"
            raise InputError(f"{location} must be an {expected}, got {sample!r:.100}.")
        if self._queries == "captions":
            sample = replace(sample, has_captions=True, categories=())
        elif self._queries == "categories":
            sample = replace(sample, has_captions=False, query=None, query_type="")
        elif self._queries == "referring" and not sample.query:
            raise InputError(f"{location} has no query, which queries='referring' needs.")
        has_free_labels = bool(sample.query or sample.has_captions)
        if isinstance(sample.categories, str) or not (sample.categories or has_free_labels):
            raise InputError(f"{location}: categories must be a tuple of names, got {sample.categories!r}.")
        boxes = sample.boxes
        if (boxes.areas <= 0).any():
            raise InputError(f"{location} has the empty box {boxes.xyxy[boxes.areas.argmin()].tolist()}. Remove it.")
        categories = select_categories(self._requested_categories, sample.categories)
        if not has_free_labels:
            if unknown := set(map(normalize_label, boxes.labels)) - set(map(normalize_label, sample.categories)):
                raise InputError(f"{location} has boxes labeled {format_names(unknown)}. Add those to its categories.")
            keys = set(map(normalize_label, categories))
            boxes = boxes.select([index for index, label in enumerate(boxes.labels) if normalize_label(label) in keys])
        return replace(
            sample, id=str(sample.id), image=convert_to_rgb(sample.image), boxes=boxes, categories=categories
        )


def open_custom_source(name: str, split: str | None, options: dict[str, Any]) -> Source:
    """Call the factory `name` with `options`, and with `split` if it has that parameter."""
    factory = load_callable(name)
    parameters = inspect.signature(factory).parameters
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
    source = CustomSource(name, samples, holdout_split, categories, queries)
    source.has_automatic_holdout = "split" not in parameters
    return source


def _hash_pixels(sample: Sample) -> str:
    return hashlib.sha256(sample.image.tobytes()).hexdigest()
