"""A source as a fixed-length sequence of training examples, each built on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
from cachetools import FIFOCache

from object_detection_vl.config import DEFAULT_SOURCE, PromptConfig
from object_detection_vl.core.sample import Sample
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.example import Example, build_example, open_model_source
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.sources import Source

MAX_ATTEMPTS = 100
_CACHE_SIZE = 128

SampleTransform = Callable[[Sample, int], Sample]
"""Changes a sample, given the index in the stream of samples at which it is used."""


@dataclass
class ExampleDataset:
    """`count` examples from `source`. A finite source repeats, in a new order for each epoch.

    Attributes:
        source: The samples.
        count: The number of examples.
        prompt_config: How prompts are built.
        source_indices: The indices of a finite source to use. `None` uses all of them.
        shuffle_seed: The seed of each epoch's order. `None` keeps the order.
        offset: The index in the stream of samples at which this dataset starts.
        transform: An augmentation.
        transforms_generated: Whether `transform` also applies to samples of an infinite supply.
        is_accepted: A filter. A rejected example is replaced with one from beyond `count`.
    """

    source: Source
    count: int
    prompt_config: PromptConfig
    source_indices: Sequence[int] | None = None
    shuffle_seed: int | None = 0
    offset: int = 0
    transform: SampleTransform | None = None
    transforms_generated: bool = True
    is_accepted: Callable[[AnswerKey], bool] | None = None
    _cache: FIFOCache[int, Example] = field(default_factory=lambda: FIFOCache(_CACHE_SIZE), init=False, repr=False)

    @classmethod
    def open(cls, source: Any = DEFAULT_SOURCE, count: int | None = None, split: str = "train", **options: Any) -> Self:
        """Open `source`, a name or a `Source`. `options` are prompt and source settings."""
        prompt_config = PromptConfig.pop_from(options)
        if not isinstance(source, Source):
            source = open_model_source(source, split, prompt_config, options)
        elif options:
            raise InputError(f"source is already open, so pass {', '.join(options)} to open_source instead.")
        count = count or source.length
        if not count:
            raise InputError("count is required for an infinite source, got None.")
        return cls(source, count, prompt_config)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_cache": FIFOCache(_CACHE_SIZE)
        }  # Cached examples hold a dialect, which cannot be pickled.

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(self.count))

    def __getitem__(self, index: int) -> Example:
        """Return the example at `index`. Recent ones are cached, because a trainer requests one for each rollout."""
        if index not in self._cache:
            self._cache[index] = self._load_accepted_example(range(self.count)[index])
        return self._cache[index]

    def locate_sample(self, index: int) -> int:
        """Return the source index of the example at `index`."""
        stream_index = self.offset + index
        indices = self.source_indices
        if indices is None:
            if self.source.length is None:
                return stream_index
            indices = range(self.source.length)
        epoch, rank = divmod(stream_index, len(indices))
        if self.shuffle_seed is not None:
            rank = int(_compute_permutation(self.shuffle_seed, epoch, len(indices))[rank])
        return indices[rank]

    def _load_accepted_example(self, index: int) -> Example:
        for attempt in range(MAX_ATTEMPTS):
            # The stride is odd, so that it does not return to the same sample when `count` is a multiple of an epoch.
            candidate = index + attempt * (2 * self.count + 1)
            source_index = self.locate_sample(candidate)
            sample = self.source[source_index]
            if self.transform and (self.transforms_generated or not self.source.is_generated(source_index)):
                sample = self.transform(sample, self.offset + candidate)
            example = build_example(sample, self.prompt_config)
            if self.is_accepted is None or self.is_accepted(example.key):
                return example
        raise InputError(
            f"The ground-truth answers of {MAX_ATTEMPTS} candidate samples for index {index} all exceed the "
            "reply limit. Increase --max-tokens, or set --tile-size."
        )


@lru_cache(maxsize=4)
def _compute_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)
