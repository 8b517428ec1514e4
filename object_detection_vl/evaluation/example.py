"""Turn a sample into a prompt and an answer key, identically for evaluation, training and checking."""

from dataclasses import dataclass
from typing import Any

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.sample import Sample
from object_detection_vl.dialects.prompt import Prompt, build_prompt, check_descriptions
from object_detection_vl.errors import InputError
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.sources import Source, open_source
from object_detection_vl.sources.base import SampleFingerprint
from object_detection_vl.utils.hashing import compute_digest


@dataclass(frozen=True)
class Example:
    """A sample, the prompt that a model receives for it, and the key that scores the reply."""

    sample: Sample
    prompt: Prompt
    key: AnswerKey


def build_example(sample: Sample, config: PromptConfig) -> Example:
    """Build the prompt and the answer key of `sample`."""
    prompt = build_prompt(sample, config)
    return Example(sample, prompt, AnswerKey.from_sample(sample, prompt.dialect.name, prompt.image_size))


def open_model_source(name: Any, split: str | None, config: PromptConfig, options: dict[str, Any]) -> Source:
    """Open a source for a model: at its image size, with `tile_size="auto"` unless `options` sets it."""
    source = open_source(name, split, **{"image_size": config.image_size, "tile_size": "auto", **options})
    if not source:
        raise InputError(f"{name} has no samples in the split {split!r}. {' '.join(source.warnings[-1:])}")
    check_descriptions(config, source.categories)
    return source


def get_task_reference(source: Source, index: int, image_size: int) -> SampleFingerprint:
    """Return the ID and digest by which two runs recognize the same sample at the same `image_size`."""
    sample_id, digest = source.get_fingerprint(index)
    return SampleFingerprint(sample_id, compute_digest(digest, image_size))
