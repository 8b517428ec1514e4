"""Separate the training, validation and evaluation samples of a run, so that no image is in two of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import add

from tqdm import tqdm

from object_detection_vl.sources.base import Source
from object_detection_vl.sources.seen_images import ImageContent, ImageFilter, SeenImages, collect_digests
from object_detection_vl.sources.wrapper import SubsetSource

_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_FRACTION = 0.25
"""Whole groups, and the few images of sparse data that have objects, are set aside up to this fraction."""
_MIN_VALIDATION_SAMPLES = 8
_MIN_POSITIVE_SAMPLES = 8
_MAX_EXTENSION_FACTOR = 16
_INFINITE_VALIDATION_OFFSET = 10**9
_INSPECTED_INFINITE_IMAGES = 200


@dataclass
class Selection:
    """The samples of `source` at `indices`, and the IDs of those that were skipped because the model has seen them."""

    source: Source
    indices: list[int] = field(default_factory=list)
    skipped_ids: list[str] = field(default_factory=list)
    positive_count: int = 0


@dataclass(frozen=True)
class TrainingSplit:
    """The result of `split_off_validation`.

    Attributes:
        training: The source without the validation images.
        validation: `None` if too few images can be set aside.
        seen_images: What the trained model has seen, including what its starting model had.
        image_filter: Recognizes those images, so that an evaluation can leave them out.
    """

    training: Source
    validation: Selection | None
    seen_images: SeenImages
    image_filter: ImageFilter


def split_off_validation(source: Source, max_count: int, earlier: SeenImages) -> TrainingSplit:
    """Decode every image of `source`, and set aside whole groups of them for about `max_count` validation samples.

    No validation image is model-labelled, a copy of a training image, or one that the `earlier` runs trained on.
    """
    contents = {images: _read_contents(images) for images in source.list_image_sources()}
    has_enough = source.length is None or source.length * _VALIDATION_FRACTION >= min(
        max_count, _MIN_VALIDATION_SAMPLES
    )
    if max_count and has_enough:
        set_aside = {
            images: _choose_validation_images(images, max_count, contents[images], earlier) for images in contents
        }
        split = _build_split(source, contents, set_aside, max_count, earlier)
        if split.validation:
            return split
    return _build_split(source, contents, dict.fromkeys(contents, ()), 0, earlier)


def select_unseen_samples(source: Source, count: int, image_filter: ImageFilter) -> Selection:
    """Return the first `count` distinct samples in evaluation order that `image_filter` does not recognize.

    For sparse data the selection continues in that order, so without bias, until enough of its samples have objects.
    """
    selection = Selection(source)
    min_positive_count = min(_MIN_POSITIVE_SAMPLES, -(-count // 4))
    max_count = _MAX_EXTENSION_FACTOR * count
    visited = set()
    for index in islice(source.iterate_evaluation_order(), max_count if source.length is None else None):
        has_enough = len(selection.indices) >= count and selection.positive_count >= min_positive_count
        if has_enough or len(selection.indices) >= max_count:
            break
        fingerprint = source.get_fingerprint(index)
        if fingerprint in visited:  # An infinite mix repeats the samples of its finite parts.
            continue
        visited.add(fingerprint)
        if image_filter.contains(source, index):
            selection.skipped_ids.append(fingerprint.id)
        elif not source.is_model_labelled(index):
            source.check_sample(index)
            selection.indices.append(index)
            if selection.positive_count < min_positive_count:
                selection.positive_count += bool(source.get_layout(index).boxes)
    return selection


def _read_contents(images: Source) -> list[ImageContent]:
    if images.generator_version and images.length is None:  # The generator's splits are disjoint by construction.
        return []
    indices = range(_INSPECTED_INFINITE_IMAGES if images.length is None else images.length)
    return [ImageContent.read(images, index) for index in tqdm(indices, "checking images", leave=False, disable=None)]


def _choose_validation_images(
    images: Source, max_count: int, contents: list[ImageContent], earlier: SeenImages
) -> Collection[int]:
    if images.length is None:
        return ()  # Its validation samples are at indices that training never reaches.
    groups = defaultdict(list)
    for index in images.iterate_evaluation_order():
        groups[images.get_split_key(index)].append(index)
    positives = {index for index in range(images.length) if images.get_layout(index).boxes}
    count = min(max_count, max(1, int(images.length * _VALIDATION_FRACTION)))
    max_positive_count = len(positives) * _MAX_VALIDATION_FRACTION
    min_positive_count = min(_MIN_POSITIVE_SAMPLES, -(-count // 4), int(max_positive_count))
    chosen: set[int] = set()
    positive_count = 0
    for group in groups.values():
        group_positive_count = len(positives.intersection(group))
        is_needed = len(chosen) < count or (group_positive_count and positive_count < min_positive_count)
        is_too_large = len(chosen) + len(group) > images.length * _MAX_VALIDATION_FRACTION
        if not is_needed or is_too_large or positive_count + group_positive_count > max_positive_count:
            continue
        was_trained_on = not earlier.training.isdisjoint(collect_digests(contents[index] for index in group))
        if not was_trained_on and not any(map(images.is_model_labelled, group)):
            chosen.update(group)
            positive_count += group_positive_count
    return chosen


def _build_split(
    source: Source,
    contents: dict[Source, list[ImageContent]],
    set_aside: dict[Source, Collection[int]],
    max_count: int,
    earlier: SeenImages,
) -> TrainingSplit:
    training_images: list[ImageContent] = []
    validation_images: list[ImageContent] = []
    for images, image_contents in contents.items():
        for index, content in enumerate(image_contents):
            (validation_images if index in set_aside[images] else training_images).append(content)
    training_filter = ImageFilter(earlier.training).add_images(training_images)
    validation = select_unseen_samples(
        source.map_images(partial(_select_validation_images, set_aside)), max_count, training_filter
    )
    seen_images = SeenImages(training_filter.digests, earlier.validation | collect_digests(validation_images))
    image_filter = ImageFilter(seen_images.validation | training_filter.digests, training_filter.indexes)
    return TrainingSplit(
        source.map_images(partial(_select_training_images, set_aside)),
        validation if validation.positive_count else None,  # Without objects, a model that finds nothing would win.
        seen_images,
        image_filter.add_images(validation_images),
    )


def _select_training_images(set_aside: dict[Source, Collection[int]], images: Source) -> Source:
    if images.length is None or not set_aside[images]:
        return images
    return SubsetSource(images, [index for index in range(images.length) if index not in set_aside[images]])


def _select_validation_images(set_aside: dict[Source, Collection[int]], images: Source) -> Source:
    if images.length is None:
        return SubsetSource(images, partial(add, _INFINITE_VALIDATION_OFFSET))
    return SubsetSource(images, sorted(set_aside[images]))
