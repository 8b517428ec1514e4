"""Show the objects of sparse data often enough that a model learns them, and not only the empty answer."""

from dataclasses import dataclass

from object_detection_vl.sources.base import Source
from object_detection_vl.sources.wrapper import SubsetSource

_MIN_POSITIVE_FRACTION = 1 / 3
_INSPECTED_INFINITE_SAMPLES = 24
_SEARCH_LENGTH = 1000


def balance_samples(source: Source) -> Source:
    """Return `source`, changed so that about half of its samples have objects if under a third of them do."""
    indices = range(_INSPECTED_INFINITE_SAMPLES if source.length is None else source.length)
    positives = [index for index in indices if source.get_layout(index).boxes]
    if len(positives) >= _MIN_POSITIVE_FRACTION * len(indices) or (source.length is not None and not positives):
        return source
    if source.length is None:
        balanced = SubsetSource(source, _PositiveSearch(source))
    else:
        repeat_count = round(len(indices) / len(positives)) - 2
        balanced = SubsetSource(source, [*indices, *positives * repeat_count])
    message = f"Only {len(positives)} of {len(indices)} samples have objects, so those make up half of the training."
    balanced.warnings = [*source.warnings, message]
    return balanced


@dataclass(frozen=True)
class _PositiveSearch:
    """Gives each index its own range of `source`, and each even one the first sample there that has objects."""

    source: Source

    def __call__(self, index: int) -> int:
        candidates = range(index * _SEARCH_LENGTH, (index + 1) * _SEARCH_LENGTH)
        if index % 2:
            return candidates[0]
        return next((candidate for candidate in candidates if self.source.get_layout(candidate).boxes), candidates[0])
