"""Which samples an export writes, in which order, and how each is encoded."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.dialects.prompt import check_descriptions
from object_detection_vl.errors import InputError
from object_detection_vl.export import sft
from object_detection_vl.export.staging import EncodedRecord
from object_detection_vl.formats.own_outputs import MODEL_LABELS_KEY
from object_detection_vl.formats.writer import ExportRecord
from object_detection_vl.sources.factory import open_export_splits
from object_detection_vl.utils.hashing import compute_digest

SFT_FORMAT = "sft"

Position = tuple[str, int]
"""A split, and an index in its source."""


class ExportPlan:
    """The samples of an export: at most `count`, taken from each split in proportion to its size.

    Attributes:
        sources: The source of each split.
        image_count: The number of samples to write.
    """

    def __init__(self, source: str, split: str | None, format: str, count: int | None, options: dict[str, Any]) -> None:
        self._prompt_config = None
        if format == SFT_FORMAT:
            self._prompt_config = PromptConfig.pop_from(options)
            options = {"image_size": self._prompt_config.image_size, "tile_size": "auto", **options}
        self.sources = open_export_splits(source, split, **options)
        lengths = {key: opened.length for key, opened in self.sources.items() if opened.length is not None}
        if not lengths and count is None:
            raise InputError(f"{source} is infinite, so count (-n) is required.")
        self._counts = _allocate_counts(lengths, count) if lengths else dict.fromkeys(self.sources, count or 0)
        self.image_count = sum(self._counts.values())
        if not self.image_count:
            raise InputError(f"{source} has no samples to export.")
        if self._prompt_config:
            check_descriptions(self._prompt_config, self.list_categories())

    def iterate_positions(self, start: int = 0) -> Iterator[Position]:
        """Yield the position of each sample, from the one at `start`."""
        positions = ((split, index) for split, count in self._counts.items() for index in range(count))
        return islice(positions, start, None)

    def list_categories(self) -> list[str]:
        """Return the classes that the export declares, whether or not a box has them."""
        categories = [name for source in self.sources.values() for name in source.categories]
        split, index = next(self.iterate_positions())
        return deduplicate_labels(categories or self.sources[split][index].categories)

    def describe_content(self) -> dict[str, Any]:
        """Return the manifest entries that change whenever the samples do."""
        sources = self.sources.values()
        entries = {
            "contents": compute_digest([source.compute_content_fingerprint() for source in sources]),
            "generator_version": next(filter(None, (source.generator_version for source in sources)), None),
            "automatic_holdout": len(sources) > 1 and all(source.has_automatic_holdout for source in sources),
        }
        return {key: value for key, value in entries.items() if value}

    def describe_inputs(self) -> dict[str, Any]:
        """Return the manifest entries for the full content of the images, and for who labelled them."""
        digest = compute_digest([source.compute_input_digest() for source in self.sources.values()])
        model_labelled_splits = [split for split, source in self.sources.items() if source.has_model_labels]
        return {"inputs": digest} | ({MODEL_LABELS_KEY: model_labelled_splits} if model_labelled_splits else {})

    def encode_record(self, position: Position) -> EncodedRecord:
        """Load and encode the sample at `position`."""
        split, index = position
        if self._prompt_config:
            return sft.encode_conversation(self.sources[split][index], split, self._prompt_config)
        sample = self.sources[split].load_encoded_sample(index)
        name = (sample.file_stem or f"{index:06}") + sample.image.suffix
        return ExportRecord(sample.id, split, name, sample.image_size, sample.target), sample.image.data


@lru_cache(maxsize=1)
def load_plan(arguments_json: str) -> ExportPlan:
    """Return the plan with these JSON-encoded arguments. Each worker process opens the sources once."""
    return ExportPlan(**json.loads(arguments_json))


def _allocate_counts(lengths: dict[str, int], count: int | None) -> dict[str, int]:
    remaining_length = sum(lengths.values())
    remaining_count = min(count or remaining_length, remaining_length)
    counts = {}
    for split, length in lengths.items():
        counts[split] = round(remaining_count * length / remaining_length) if length else 0
        remaining_count -= counts[split]
        remaining_length -= length
    return counts
