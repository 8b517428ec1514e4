"""Open a run's training, validation and evaluation examples."""

import re
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.splits import EVALUATION
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.example import open_model_source
from object_detection_vl.finetuning.augmentation import Augmentation
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.sources import Source
from object_detection_vl.trainers.example_dataset import ExampleDataset
from object_detection_vl.utils.hashing import compute_digest

_MAX_VALIDATION_FRACTION = 0.1
_MIN_VALIDATION_SAMPLES = 8
_INFINITE_VALIDATION_OFFSET = 10**9


@dataclass(frozen=True)
class RunData:
    """The three disjoint kinds of data of a run.

    Attributes:
        training: One epoch of a finite source. Each stage sets its own `count` and `offset`.
        validation: Set aside from the training split to select checkpoints. `None` if there are too few samples.
        evaluations: The final evaluations, by name.
    """

    training: ExampleDataset
    validation: ExampleDataset | None
    evaluations: dict[str, ExampleDataset]

    def compute_fingerprint(self) -> str:
        """Return a digest that changes if an image or a label of any of the sources does."""
        datasets = [self.training, *self.evaluations.values()]
        return compute_digest([dataset.source.compute_content_fingerprint() for dataset in datasets])


def open_run_data(config: TrainConfig, seed: int) -> RunData:
    """Open every source of `config`. `seed` sets the order and the augmentation of the training samples."""
    if config.split != "train" and config.eval_samples:
        raise InputError(f"Training on --split {config.split} would include evaluation images. Add --eval-samples 0.")
    prompt_config = PromptConfig.extract_from(config)
    options = config.get_source_options()
    source = open_model_source(config.source, config.split, prompt_config, options)
    training = ExampleDataset(source, source.length or 1, prompt_config, shuffle_seed=seed)
    validation_indices = _select_validation_indices(source, config.validation_samples if config.eval_samples else 0)
    if validation_indices and source.length is not None:
        training.source_indices = sorted(set(range(source.length)) - set(validation_indices))
        training.count = len(training.source_indices)
    validation = (
        _select_examples(training, validation_indices[: config.validation_samples]) if validation_indices else None
    )
    if source.length is not None if config.augment.enabled is None else config.augment.enabled:
        training.transform = Augmentation(config.augment, seed)

    tiling = {"tile_size": source.tile_size or "none"}
    # The additional sources are asked for the same categories as the training source, if it has a selection.
    other_options = {"categories": config.categories or (source.categories if source.length is None else None) or None}
    named_sources: dict[str, tuple[str, dict[str, Any]]] = {"held-out": (config.source, options | tiling)}
    for number, name in enumerate(config.eval_sources, 1):
        named_sources[f"{number}-" + re.sub(r"\W+", "-", Path(name).name)] = (name, other_options)
    evaluations = {}
    for label, (name, source_options) in named_sources.items():
        if config.eval_samples:
            held_out = open_model_source(name, EVALUATION, prompt_config, source_options)
            indices = list(islice(held_out.iterate_evaluation_order(), config.eval_samples))
            evaluations[label] = _select_examples(replace(training, source=held_out), indices)
    return RunData(training, validation, evaluations)


def _select_examples(dataset: ExampleDataset, indices: list[int]) -> ExampleDataset:
    return replace(dataset, count=len(indices), source_indices=indices, shuffle_seed=None, transform=None)


def _select_validation_indices(source: Source, max_count: int) -> list[int]:
    """Return whole groups of samples, up to about `max_count` and a tenth of the source, or none if that is few."""
    if source.length is None:
        return list(range(_INFINITE_VALIDATION_OFFSET, _INFINITE_VALIDATION_OFFSET + max_count))
    count = min(max_count, int(source.length * _MAX_VALIDATION_FRACTION))
    indices: list[int] = []
    if count >= min(max_count, _MIN_VALIDATION_SAMPLES):
        for _, group in groupby(source.iterate_evaluation_order(), key=source.get_group_key):
            if len(indices) >= count:
                break
            indices += group
    return indices if 2 * len(indices) < source.length else []
