"""Any source as a verifiers taskset."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self, override

import verifiers.v1 as vf
from pydantic import AfterValidator, Field, model_validator
from verifiers.v1.configs.select import SelectConfig

from object_detection_vl.config import DEFAULT_SOURCE, PromptConfig, SourceConfig
from object_detection_vl.core.splits import EVALUATION, SPLIT_NAMES, resolve_split
from object_detection_vl.environment.loader import ExampleLoader, open_loader
from object_detection_vl.environment.run_settings import read_taskset_settings
from object_detection_vl.environment.task import DetectionData, DetectionTask, DetectionTaskConfig
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.example import get_task_reference
from object_detection_vl.models.saved_settings import resolve_model_path
from object_detection_vl.sources import Source
from object_detection_vl.sources.seen_images import ImageFilter, SeenImages

DEFAULT_EVALUATION_TASK_COUNT = 100
_CHECKED_TASK_COUNT = 500


class _PromptText(str):
    """A system prompt that `vf.Taskset.__init__`, which expects a path, can read."""

    def read_text(self) -> str:
        return str(self)


class DetectionConfig(SourceConfig, PromptConfig, vf.TasksetConfig):
    """The taskset's settings, as `--env.taskset.*`."""

    source: str = DEFAULT_SOURCE
    """`facades` (generated, infinite), a dataset's path or Hugging Face id, a mix's TOML file, or `module:factory`."""
    split: str = EVALUATION
    """train, val, test, all, or eval for whichever the source reserves for evaluation. Set train to train."""
    system_prompt: Annotated[str, AfterValidator(_PromptText)] | None = Field(  # type: ignore[assignment]
        None, description="A system message, or a .txt or .md file that contains it."
    )
    task: DetectionTaskConfig = DetectionTaskConfig()
    run: str | None = None
    """A training run or its model. It gives the defaults of these settings, and its training images are left out."""

    @model_validator(mode="before")
    @classmethod
    def _inherit_run_settings(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not data.get("run"):
            return data
        given = {name: value for name, value in data.items() if value is not None}
        return read_taskset_settings(given["run"], given) | given


class ConfigurationExit(SystemExit, InputError):  # type: ignore[misc]  # noqa: N818
    """verifiers' commands print a traceback for anything but `SystemExit`. Python callers catch `InputError`."""


@contextmanager
def _exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigurationExit(str(error)) from None


class DetectionTaskset(vf.Taskset[DetectionTask, DetectionConfig]):
    """Yields one task for each sample. A finite source comes in a seeded order, so `-n` takes an unbiased sample."""

    @cached_property
    def source_spec(self) -> str:
        """The source and prompt settings as JSON, from which a worker process reopens the source."""
        config = self.config
        prompt = {name: value for name, value in PromptConfig.extract_from(config) if value is not None}
        spec = {
            "source": config.source,
            "split": config.split,
            "options": config.get_source_options(),
            "prompt": prompt,
        }
        return json.dumps(spec, default=str)

    @cached_property
    def loader(self) -> ExampleLoader:
        """The open source with its cache."""
        with _exit_on_input_error():
            return open_loader(self.source_spec)

    @cached_property
    def _seen_images(self) -> ImageFilter:
        if not self.config.run or SPLIT_NAMES.get(self.config.split.lower()) == "train":
            return ImageFilter()
        return SeenImages.read(Path(resolve_model_path(self.config.run))).create_filter()

    @property
    def source(self) -> Source:
        """The open source."""
        return self.loader.source

    @property
    @override
    def INFINITE(self) -> bool:  # type: ignore[override]
        return self.source.length is None

    @override
    def load(self) -> Iterator[DetectionTask]:
        task_class = self.task_type()
        for index in self.source.iterate_evaluation_order():
            with _exit_on_input_error():
                if self._seen_images.contains(self.source, index):
                    continue
                sample_id, digest = get_task_reference(self.source, index, self.config.image_size)
                image_digest = self.source.get_image_digest(index)
            data = DetectionData(
                id=sample_id, position=index, digest=digest, image_digest=image_digest, source_spec=self.source_spec
            )
            yield task_class(data, self.config.task)  # type: ignore[misc]

    @override
    def select(self, config: SelectConfig) -> Self:
        """Bound an infinite evaluation, and check the first images and prompt before any model time is spent."""
        if not self.bounded and config.include.empty and resolve_split(self.config.split) != "train":
            return self.take(config.skip + (config.limit or DEFAULT_EVALUATION_TASK_COUNT)).select(config)
        view = super().select(config)
        checked_count = 1 if self.INFINITE else _CHECKED_TASK_COUNT
        with _exit_on_input_error():
            for task in islice(view, checked_count):
                self.source.check_sample(task.data.position)
            if self.config.prompt_template is not None:
                self.loader.load_example(0, "")
        return view
