"""A weighted mix of sources, such as a few labeled images with generated ones."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, override

import msgspec
import numpy as np

from object_detection_vl.config import DEFAULT_SOURCE, FACADES, QueryMode
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import ALL_SPLITS, EVALUATION, Split, create_seed_sequence, resolve_split
from object_detection_vl.errors import InputError
from object_detection_vl.sources.base import EncodedSample, SampleFingerprint, Source
from object_detection_vl.sources.wrapper import SourceWrapper
from object_detection_vl.utils.files import read_toml
from object_detection_vl.utils.hashing import compute_digest

_SEED_STREAM = 1


class MixSource(SourceWrapper):
    """Samples drawn from `parts` by weight, without end.

    Outside training, a mix of finite parts has each of their samples once instead.
    """

    def __init__(self, parts: Sequence[Source], weights: Sequence[float], split: Split, seed: int) -> None:
        super().__init__(parts)
        self.has_automatic_holdout = False
        self._weights = weights
        used_weights = np.array([weight if part else 0 for part, weight in zip(parts, weights)])
        self._probabilities = used_weights / (used_weights.sum() or 1)
        self._split = split
        self._seed = seed
        self._locations = None
        if not any(parts) or (split != "train" and all(part.length is not None for part in parts)):
            self._locations = [(number, index) for number, part in enumerate(parts) for index in range(len(part))]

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
        return None if self._locations is None else len(self._locations)

    @override
    def locate_sample(self, index: int) -> tuple[Source, int]:
        if self._locations is not None:
            part_number, part_index = self._locations[index]
            return self.sources[part_number], part_index
        rng = np.random.default_rng(create_seed_sequence(self._seed, self._split, index, _SEED_STREAM))
        part = self.sources[rng.choice(len(self.sources), p=self._probabilities)]
        return part, index if part.length is None else int(rng.integers(part.length))

    @override
    def replace_sources(self, sources: Sequence[Source]) -> Source:
        return MixSource(sources, self._weights, self._split, self._seed)

    @override
    def convert_sample(self, sample: Sample, index: int) -> Sample:
        prefix = self._get_id_prefix(index)
        tile = sample.tile and msgspec.structs.replace(sample.tile, image_id=prefix + sample.tile.image_id)
        return replace(sample, id=prefix + sample.id, tile=tile)

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        sample_id, digest = super().get_fingerprint(index)
        return SampleFingerprint(self._get_id_prefix(index) + sample_id, digest)

    @override
    def get_group_key(self, index: int) -> str:
        return f"{self.sources.index(self.locate_sample(index)[0])}/{super().get_group_key(index)}"

    @override
    def load_encoded_sample(self, index: int) -> EncodedSample:
        sample = super().load_encoded_sample(index)
        return sample._replace(id=self._get_id_prefix(index) + sample.id)

    @override
    def list_parts(self) -> list[Source]:
        return list(self.sources)

    @override
    def map_parts(self, transform: Callable[[Source], Source]) -> Source:
        return self.replace_sources(list(map(transform, self.sources)))

    @override
    def iterate_evaluation_order(self) -> Iterator[int]:
        if self._locations is None or not self.tile_size:
            return super().iterate_evaluation_order()
        # Each part orders its own tiles, and the parts alternate in proportion to their lengths.
        offsets = accumulate(map(len, self.sources), initial=0)
        ranked = [
            (rank / len(part), offset + index)
            for part, offset in zip(self.sources, offsets)
            for rank, index in enumerate(part.iterate_evaluation_order())
        ]
        return (index for _, index in sorted(ranked))

    @override
    def compute_content_fingerprint(self) -> str:
        digests = [part.compute_content_fingerprint() for part in self.sources]
        return compute_digest(digests, self._probabilities.tolist(), self._split, self._seed)

    @cached_property
    def _id_prefixes(self) -> list[str]:
        """For each finite part, a prefix for its IDs if an earlier part has any of them."""
        prefixes = []
        seen: set[str] = set()
        for number, part in enumerate(self.sources, 1):
            ids = set(map(part.get_sample_id, range(len(part))))
            prefixes.append("" if seen.isdisjoint(ids) else f"part-{number}/")
            seen |= ids
        return prefixes

    def _get_id_prefix(self, index: int) -> str:
        return "" if self._locations is None else self._id_prefixes[self._locations[index][0]]


def read_mix_file(path: Path) -> dict[str, Any]:
    """Return the settings in a mix's TOML file. Its paths are relative to the file."""
    settings = read_toml(path)
    try:
        for part in settings.get("parts", ()):
            part["source"] = _resolve_source(part.get("source", DEFAULT_SOURCE), path.parent)
            if "image_root" in part:
                part["image_root"] = str(path.parent / Path(part["image_root"]).expanduser())
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path} must be TOML with [[parts]] tables ({error}).") from None
    return settings


def _resolve_source(name: str, directory: Path) -> str:
    """Return `name` under `directory` if it is a path, and unchanged if it is a keyword, a module or a Hub ID."""
    is_python_file = name.rpartition(":")[0].endswith(".py")
    path = Path(name).expanduser()
    # A path that exists only under the working directory is resolved too, so that it is reported as missing.
    is_path = name != FACADES and ((directory / path).exists() or path.exists())
    return str(directory.absolute() / path) if is_python_file or is_path else name
