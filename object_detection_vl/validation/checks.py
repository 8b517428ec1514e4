"""`validate_source`: one pass over a source that collects every issue."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from object_detection_vl.config import PromptConfig, RewardConfig, TileSize
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.repetitions import find_repetitions
from object_detection_vl.core.splits import ALL_SPLITS
from object_detection_vl.dialects.prompt import check_descriptions
from object_detection_vl.errors import InputError
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.sources.base import SampleInspection, Source
from object_detection_vl.sources.factory import open_splits, tile_source
from object_detection_vl.utils.parallel import get_cpu_count, map_ordered
from object_detection_vl.validation.leakage import compute_signature, find_split_leakage
from object_detection_vl.validation.measurement import SampleMeter
from object_detection_vl.validation.report import ValidationReport

_CAPTIONED_LABEL = "captioned objects"
_RELOADED_SAMPLE_COUNT = 3


def validate_source(
    source: str | os.PathLike[str],
    prompt: PromptConfig | None = None,
    reward: RewardConfig | None = None,
    count: int = 100,
    **options: Any,
) -> ValidationReport:
    """Check every image of a finite source, or `count` from each split of an infinite one.

    `options` are the settings of the source. As in evaluation, `tile_size` defaults to `auto`. Invalid settings raise
    `InputError`; problems with the data are returned as issues.
    """
    if count < 1:
        raise InputError(f"count must be at least 1, got {count}.")
    prompt = prompt or PromptConfig()
    tile_size: TileSize = options.pop("tile_size", None) or "auto"
    try:
        images = open_splits(source, strict=False, **options | {"image_size": prompt.image_size})
    except DatasetError as error:
        return ValidationReport([Issue(error.code, str(error))])
    report = ValidationReport([issue for split_images in images.values() for issue in split_images.issues])
    samples = {split: _tile_images(images[split], tile_size, prompt.image_size, split) for split in images}
    for split_samples in samples.values():
        check_descriptions(prompt, split_samples.categories)
        messages = {issue.message for issue in report.issues}
        report.issues += [
            Issue(IssueCode.INTERPRETATION, text) for text in split_samples.warnings if text not in messages
        ]
        report.tile_size = report.tile_size or split_samples.tile_size
    sample_count = sum(_get_checked_count(split_samples, count) for split_samples in samples.values())
    meter = SampleMeter(report, prompt, reward or RewardConfig(), sample_count)

    signatures = []
    for split, inspection in _inspect_splits(images, count, _inspect_image):
        report.issues += inspection.issues
        report.image_counts[split or ALL_SPLITS] += 1
        if sample := inspection.sample:
            labels = [_CAPTIONED_LABEL] * len(sample.boxes) if sample.has_captions else sample.boxes.labels
            report.box_counts[split or ALL_SPLITS].update(labels)
            signatures.append(compute_signature(split, sample.id, sample.image))
            if not samples[split].tile_size:
                meter.measure_sample(sample)
    tiles = {split: split_samples for split, split_samples in samples.items() if split_samples.tile_size}
    for _, inspection in _inspect_splits(tiles, count, _try_inspect_sample):
        if inspection.sample:
            meter.measure_sample(inspection.sample)
    report.issues = list(dict.fromkeys([*report.issues, *find_split_leakage(signatures), *meter.list_issues()]))
    return report


def find_duplicate_boxes(boxes: Boxes, locations: Sequence[str]) -> list[Issue]:
    """Return an issue for each box that repeats an earlier one with the same label."""
    return [
        Issue(
            IssueCode.DUPLICATE_BOX, f"{locations[index]}: the box is a duplicate, which rewards repetition. Remove it."
        )
        for index in np.flatnonzero(find_repetitions(boxes)).tolist()
    ]


def _tile_images(images: Source, tile_size: TileSize, image_size: int, split: str) -> Source:
    """Return the samples that a model receives, or the whole `images` if an error in them prevents tiling."""
    try:
        return tile_source(images, tile_size, image_size, split)
    except InputError:
        inspections = (
            _try_inspect_sample(images, split, index)
            for index in range(_get_checked_count(images, _RELOADED_SAMPLE_COUNT))
        )
        if any(issue.is_error for inspection in inspections for issue in inspection.issues):
            return images
        raise


def _get_checked_count(source: Source, count: int) -> int:
    return count if source.length is None else source.length


def _inspect_splits(
    sources: Mapping[str, Source], count: int, inspect: Callable[[Source, str, int], SampleInspection]
) -> Iterator[tuple[str, SampleInspection]]:
    for split, source in sources.items():
        indices = range(_get_checked_count(source, count))
        inspections = _map_indices(partial(inspect, source, split), indices, use_threads=source.is_thread_safe)
        for inspection in tqdm(inspections, split, total=len(indices), unit="image", leave=False):
            yield split, inspection


def _map_indices[T](function: Callable[[int], T], indices: range, *, use_threads: bool) -> Iterator[T]:
    if not use_threads:
        yield from map(function, indices)
        return
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        yield from map_ordered(lambda index: pool.submit(function, index), indices, get_cpu_count())


def _try_inspect_sample(source: Source, split: str, index: int) -> SampleInspection:
    try:
        return source.inspect_sample(index)
    except Exception as error:  # A custom source may raise anything.
        description = str(error) if isinstance(error, InputError) else repr(error)
        return SampleInspection(None, [Issue(IssueCode.INVALID_SAMPLE, f"{split} sample {index}: {description}")])


def _inspect_image(source: Source, split: str, index: int) -> SampleInspection:
    inspection = _try_inspect_sample(source, split, index)
    sample = inspection.sample
    if sample is None:
        return inspection
    locations = inspection.box_locations or [f"{sample.id}, box {number + 1}" for number in range(len(sample.boxes))]
    issues = [*inspection.issues, *find_duplicate_boxes(sample.boxes, locations)]
    if index < _RELOADED_SAMPLE_COUNT and _try_inspect_sample(source, split, index).sample != sample:
        message = f"{split} sample {index} differs each time it is loaded. Seed it from its split and index."
        issues.append(Issue(IssueCode.NONDETERMINISTIC_SAMPLE, message))
    return SampleInspection(sample, issues)
