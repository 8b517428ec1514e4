"""The images that `odvl eval` scores, with their ground truth."""

import sys
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import SPLIT_NAMES
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.sources import Source, open_source
from object_detection_vl.sources.base import SampleFingerprint
from object_detection_vl.sources.factory import select_applicable_options
from object_detection_vl.sources.seen_images import SeenImages
from object_detection_vl.utils.hashing import compute_digest

DEFAULT_INFINITE_COUNT = 100
_MAX_SEARCH_FACTOR = 16


@dataclass(frozen=True)
class EvaluationData:
    """The samples of `source` at `indices`, as whole images, and sentences for the user in `warnings`."""

    source: Source
    indices: list[int]
    warnings: list[str] = field(default_factory=list)

    def load_sample(self, index: int) -> tuple[Sample, ImageSize]:
        """Return the sample at `index`, whose image may be reduced, and the size of the original."""
        sample = self.source[index]
        is_reduced = self.source.may_exceed_image_size
        return sample, self.source.get_layout(index).image_size if is_reduced else sample.image.size

    def identify_sample(self, index: int, sample: Sample) -> SampleFingerprint:
        """Return the ID and a digest of the image and its ground truth, which pair it between any two evaluations."""
        content = self.source.get_image_digest(index), sample.boxes.to_records(with_ignored=True), sample.query
        return SampleFingerprint(sample.id, compute_digest(*content))

    def get_image_number(self, index: int) -> int:
        """Return the image's ID in COCO results: that of the source's own COCO file, or else its number from 1."""
        image_id = self.source.get_coco_ids(index).image_id
        return image_id if isinstance(image_id, int) else index + 1

    def compute_digest(self) -> str:
        """Return a digest of the full content of the samples."""
        return compute_digest([(self.source.get_fingerprint(i), self.source.get_image_digest(i)) for i in self.indices])


def open_whole_images(name: str, split: str, options: dict[str, Any]) -> Source:
    """Open a source whose ground truth has every class, however many one prompt would list."""
    options = options | select_applicable_options(name, {"max_categories": sys.maxsize}, options)
    options["tile_size"] = "none"
    source = open_source(name, split, **options)
    if not source:
        raise InputError(f"{name} has no samples in the split {split!r}. {' '.join(source.warnings[-1:])}")
    return source


def select_evaluation_data(source: Source, split: str, count: int | None, model_path: str | None) -> EvaluationData:
    """Select `count` samples. Outside the `train` split, they leave out the images that the model has seen."""
    if count is not None and count < 1:
        raise InputError(f"-n must be at least 1, got {count}.")
    count = count or source.length or DEFAULT_INFINITE_COUNT
    is_held_out = model_path and SPLIT_NAMES.get(split.lower()) != "train"
    image_filter = (SeenImages.read(Path(str(model_path))) if is_held_out else SeenImages()).create_filter()
    data = EvaluationData(source, [], list(source.warnings))
    skipped_ids = []
    for index in islice(source.iterate_evaluation_order(), source.length or _MAX_SEARCH_FACTOR * count):
        if len(data.indices) == count:
            break
        if image_filter.contains(source, index):
            skipped_ids.append(source.get_sample_id(index))
        else:
            data.indices.append(index)
    examples = format_names(skipped_ids, 3)
    if not data.indices:
        raise InputError(f"The model was trained on every image of this split ({examples}). Choose other images.")
    if skipped_ids:
        data.warnings.append(
            f"{len(skipped_ids)} images are left out, because the model was trained on them: {examples}."
        )
    return replace(data, indices=sorted(data.indices))
