"""Open a run's training, validation and evaluation examples."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.splits import EVALUATION
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.evaluation.example import open_model_source
from object_detection_vl.finetuning.augmentation import Augmentation
from object_detection_vl.finetuning.config import TrainConfig
from object_detection_vl.sources import Source
from object_detection_vl.sources.balancing import balance_samples
from object_detection_vl.sources.factory import select_applicable_options
from object_detection_vl.sources.seen_images import ImageFilter, SeenImages
from object_detection_vl.sources.splitting import Selection, select_unseen_samples, split_off_validation
from object_detection_vl.trainers.example_dataset import ExampleDataset

HELD_OUT = "held-out"
_NO_IMAGES = SeenImages()


@dataclass(frozen=True)
class RunData:
    """The three disjoint kinds of data of a run.

    Attributes:
        training: One epoch of a finite source. Each stage sets its own `count` and `offset`.
        validation: Set aside from the training split to select checkpoints. `None` if there are too few samples.
        evaluations: The final evaluations, by name.
        divergence_check: Without `validation`, training samples on which the last weights must not be worse than the
            first.
        sources: The training split and the evaluation splits, as they were opened.
        seen_images: The images that are not held out from the trained model.
        warnings: Sentences for the user about how the data was interpreted.
    """

    training: ExampleDataset
    validation: ExampleDataset | None
    evaluations: dict[str, ExampleDataset]
    divergence_check: ExampleDataset | None
    sources: list[Source]
    seen_images: SeenImages
    warnings: list[str]

    @property
    def is_augmented(self) -> bool:
        """Whether any training sample is augmented."""
        has_finite_data = any(images.length for images in self.training.source.list_image_sources())
        return bool(self.training.transform) and (self.training.transforms_generated or has_finite_data)

    @property
    def repeats_images(self) -> bool:
        """Whether training shows some images more than once, pixel for pixel."""
        transform = self.training.transform
        has_finite_data = any(images.length for images in self.training.source.list_image_sources())
        return has_finite_data and (not isinstance(transform, Augmentation) or bool(transform.options.variants))

    def get_inference_tile_size(self) -> int | None:
        """Return the tile size for new images: that of the user's own data, unless its parts disagree."""
        parts = self.sources[0].list_parts()
        tile_sizes = {part.tile_size for part in [part for part in parts if not part.generator_version] or parts}
        return tile_sizes.pop() if len(tile_sizes) == 1 else None


def open_run_data(config: TrainConfig, seed: int, earlier: SeenImages = _NO_IMAGES) -> RunData:
    """Open and check every source of `config`.

    Args:
        config: The settings.
        seed: The seed of the order and the augmentation of the training samples.
        earlier: The images that the starting model has seen.
    """
    if config.split != "train" and config.eval_samples:
        raise InputError(f"Training on --split {config.split} would include evaluation images. Add --eval-samples 0.")
    prompt_config = PromptConfig.extract_from(config)
    options = config.get_source_options()
    options |= select_applicable_options(config.source, {"seed": config.seed}, options)
    source = open_model_source(config.source, config.split, prompt_config, options)
    held_out_sources = _open_evaluation_sources(config, source, options)
    validation_count = config.validation_samples if config.eval_samples else 0
    split = split_off_validation(source, validation_count, earlier)
    balanced = split.training.map_parts(balance_samples)
    training = ExampleDataset(balanced, balanced.length or 1, prompt_config, shuffle_seed=seed)
    if config.augment.enabled is not False:
        training.transform = Augmentation(config.augment, seed)
        has_finite_data = any(images.length is not None for images in source.list_image_sources())
        is_requested = bool(config.augment.model_dump(exclude_defaults=True))
        training.transforms_generated = bool(config.augment.enabled) or (is_requested and not has_finite_data)

    warnings = list(balanced.warnings)
    evaluations = {}
    for label, (name, held_out) in held_out_sources.items():
        selection = select_unseen_samples(held_out, config.eval_samples, split.image_filter)
        warnings += _describe_leaks(name, selection)
        evaluations[label] = _build_examples(selection, prompt_config)
    validation = _build_examples(split.validation, prompt_config) if split.validation else None
    divergence_check = None
    if validation_count and validation is None:
        selection = select_unseen_samples(source, validation_count, ImageFilter())
        divergence_check = _build_examples(selection, prompt_config) if selection.positive_count else None
    sources = [source, *(held_out for _, held_out in held_out_sources.values())]
    return RunData(training, validation, evaluations, divergence_check, sources, split.seen_images, warnings)


def _open_evaluation_sources(
    config: TrainConfig, training: Source, options: dict[str, Any]
) -> dict[str, tuple[str, Source]]:
    """Return the name and the evaluation split of each source, by the label of its evaluation."""
    if not config.eval_samples:
        return {}
    prompt_config = PromptConfig.extract_from(config)
    sources = {}
    try:
        sources[HELD_OUT] = config.source, open_model_source(config.source, EVALUATION, prompt_config, options)
    except InputError as error:
        if not training.has_model_labels:
            raise
        if not config.eval_sources:
            raise InputError(f"{error} Or add --eval-sources with people's labels, or --eval-samples 0.") from None
    # The additional sources get the same request as the training source, as far as they have its labels.
    categories = config.categories or (training.categories if training.length is None else None)
    request = {"categories": categories or None, "rename": config.rename, "max_categories": config.max_categories}
    for number, name in enumerate(config.eval_sources, 1):
        label = f"{number}-" + re.sub(r"\W+", "-", Path(name).name)
        source_options = select_applicable_options(name, request, {})
        sources[label] = name, open_model_source(name, EVALUATION, prompt_config, source_options)
    return sources


def _describe_leaks(name: str, selection: Selection) -> list[str]:
    """Return a warning if evaluation images were skipped. Raise `InputError` if none is left."""
    examples = format_names(selection.skipped_ids, 3)
    if not selection.indices:
        raise InputError(
            f"No evaluation image of {name} is held out: each is a copy of a training image, in this run or in an "
            f"earlier one of the model ({examples}). Add other images, or --eval-samples 0. `odvl check` lists leaks."
        )
    if not selection.skipped_ids:
        return []
    return [
        f"{len(selection.skipped_ids)} evaluation samples of {name} are left out, because they leak: each is a copy of "
        f"a training image, in this run or in an earlier one of the model ({examples})."
    ]


def _build_examples(selection: Selection, prompt_config: PromptConfig) -> ExampleDataset:
    return ExampleDataset(selection.source, len(selection.indices), prompt_config, selection.indices, shuffle_seed=None)
