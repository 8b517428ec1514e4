"""A weighted mix of sources, such as a few labeled images with generated ones."""

import math
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, override

import msgspec
import numpy as np

from object_detection_vl.config import DEFAULT_SOURCE, QueryMode
from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import ALL_SPLITS, EVALUATION, Split, create_seed_sequence, resolve_split
from object_detection_vl.errors import InputError
from object_detection_vl.sources.base import EncodedSample, SampleFingerprint, SampleInspection, SampleLayout, Source
from object_detection_vl.utils.files import read_text
from object_detection_vl.utils.hashing import compute_digest

_SEED_STREAM = 1


class MixSource(Source):
    """Samples drawn from `parts` by weight, without end.

    Outside training, a mix of finite parts has each of their samples once instead.
    """

    def __init__(self, parts: Sequence[Source], weights: Sequence[float], split: Split, seed: int) -> None:
        self._parts = parts
        self._weights = weights
        self._probabilities = np.array(weights) / sum(weights)
        self._split = split
        self._seed = seed
        self._positions = None
        if split != "train" and all(part.length is not None for part in parts):
            self._positions = [(number, index) for number, part in enumerate(parts) for index in range(len(part))]
        if all(part.categories for part in parts):
            self.categories = tuple(deduplicate_labels(name for part in parts for name in part.categories))
        self.warnings = list(dict.fromkeys(warning for part in parts for warning in part.warnings))
        self.issues = [issue for part in parts for issue in part.issues]
        self.may_exceed_image_size = any(part.may_exceed_image_size for part in parts)
        self.tile_size = next((part.tile_size for part in parts if part.tile_size), None)
        self.generator_version = next((part.generator_version for part in parts if part.generator_version), None)

    @classmethod
    def from_settings(
        cls,
        open_part: Callable[[dict[str, Any], int], Source],
        split: str | None = None,
        *,
        parts: Sequence[Mapping[str, Any]] = (),
        categories: str | Sequence[str] | None = None,
        queries: QueryMode | None = None,
        seed: int = 0,
        image_size: int | None = None,
    ) -> Self:
        """Open each of `parts` with `open_part(settings, seed)`. A part's own settings override those of the mix."""
        if not parts or not all(isinstance(part, Mapping) for part in parts):
            raise InputError(f"parts must be a list of tables with a source and a weight, got {parts!r:.100}.")
        resolved_split = "val" if split == ALL_SPLITS else resolve_split(split)
        part_split: str = resolved_split
        if resolved_split == "val":
            part_split = ALL_SPLITS if split == ALL_SPLITS else EVALUATION
        shared = {"split": part_split, "categories": categories, "queries": queries, "image_size": image_size}
        part_settings: list[dict[str, Any]] = []
        weights: list[float] = []
        for part in parts:
            weight = part.get("weight", 1)
            if not isinstance(weight, int | float) or not 0 < weight < math.inf:
                raise InputError(f"The weight of a part must be a positive number, got {weight!r}.")
            if "split" in part:
                raise InputError(f"A part has the split of its mix, and cannot set split={part['split']!r}.")
            settings = shared | {key: value for key, value in part.items() if key != "weight"}
            if settings in part_settings and resolved_split != "train":  # A repeated part would repeat its samples.
                weights[part_settings.index(settings)] += weight
            else:
                part_settings.append(settings)
                weights.append(weight)
        return cls([open_part(settings, seed) for settings in part_settings], weights, resolved_split, seed)

    @property
    @override
    def length(self) -> int | None:
        return None if self._positions is None else len(self._positions)

    @override
    def __getitem__(self, index: int) -> Sample:
        part, part_index = self._locate_sample(index)
        return self._prefix_sample(part[part_index], index)

    @override
    def load_full_resolution(self, index: int) -> Sample:
        part, part_index = self._locate_sample(index)
        return self._prefix_sample(part.load_full_resolution(part_index), index)

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        part, part_index = self._locate_sample(index)
        sample_id, digest = part.get_fingerprint(part_index)
        return SampleFingerprint(self._get_id_prefix(index) + sample_id, digest)

    @override
    def get_layout(self, index: int) -> SampleLayout:
        part, part_index = self._locate_sample(index)
        return part.get_layout(part_index)

    @override
    def get_group_key(self, index: int) -> str:
        part, part_index = self._locate_sample(index)
        return f"{self._parts.index(part)}/{part.get_group_key(part_index)}"

    @override
    def check_sample(self, index: int) -> None:
        part, part_index = self._locate_sample(index)
        part.check_sample(part_index)

    @override
    def inspect_sample(self, index: int) -> SampleInspection:
        part, part_index = self._locate_sample(index)
        inspection = part.inspect_sample(part_index)
        return inspection._replace(sample=inspection.sample and self._prefix_sample(inspection.sample, index))

    @override
    def load_encoded_sample(self, index: int) -> EncodedSample:
        part, part_index = self._locate_sample(index)
        sample = part.load_encoded_sample(part_index)
        return sample._replace(id=self._get_id_prefix(index) + sample.id)

    @override
    def map_parts(self, transform: Callable[[Source], Source]) -> Source:
        return MixSource(list(map(transform, self._parts)), self._weights, self._split, self._seed)

    @override
    def compute_content_fingerprint(self) -> str:
        digests = [part.compute_content_fingerprint() for part in self._parts]
        return compute_digest(digests, self._probabilities.tolist(), self._split, self._seed)

    def _locate_sample(self, index: int) -> tuple[Source, int]:
        if self._positions is not None:
            part_number, part_index = self._positions[index]
            return self._parts[part_number], part_index
        rng = np.random.default_rng(create_seed_sequence(self._seed, self._split, index, _SEED_STREAM))
        part = self._parts[rng.choice(len(self._parts), p=self._probabilities)]
        return part, index if part.length is None else int(rng.integers(part.length))

    @cached_property
    def _id_prefixes(self) -> list[str]:
        """For each finite part, a prefix for its IDs if an earlier part has any of them."""
        prefixes = []
        seen: set[str] = set()
        for number, part in enumerate(self._parts, 1):
            ids = set(map(part.get_sample_id, range(len(part))))
            prefixes.append("" if seen.isdisjoint(ids) else f"part-{number}/")
            seen |= ids
        return prefixes

    def _get_id_prefix(self, index: int) -> str:
        return "" if self._positions is None else self._id_prefixes[self._positions[index][0]]

    def _prefix_sample(self, sample: Sample, index: int) -> Sample:
        prefix = self._get_id_prefix(index)
        tile = sample.tile and msgspec.structs.replace(sample.tile, image_id=prefix + sample.tile.image_id)
        return replace(sample, id=prefix + sample.id, tile=tile)


def read_mix_file(path: Path) -> dict[str, Any]:
    """Return the settings in a mix's TOML file. Its paths are relative to the file."""
    try:
        settings = tomllib.loads(read_text(path))
        for part in settings.get("parts", ()):
            part["source"] = _resolve_source(part.get("source", DEFAULT_SOURCE), path.parent)
            if "image_root" in part:
                part["image_root"] = str(path.parent / Path(part["image_root"]).expanduser())
    except (tomllib.TOMLDecodeError, RecursionError, AttributeError, TypeError) as error:
        raise InputError(f"{path} must be TOML with [[parts]] tables ({error}).") from None
    return settings


def _resolve_source(name: str, directory: Path) -> str:
    """Return `name` under `directory` if it is a path, and unchanged if it is a keyword, a module or a Hub ID."""
    is_python_file = name.rpartition(":")[0].endswith(".py")
    path = Path(name).expanduser()
    # A path that exists only under the working directory is resolved too, so that it is reported as missing.
    is_path = name != DEFAULT_SOURCE and ((directory / path).exists() or path.exists())
    return str(directory.absolute() / path) if is_python_file or is_path else name
