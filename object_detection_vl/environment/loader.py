"""Load each sample once for all of its rollouts, in any process that has the task's source settings."""

import asyncio
import json
import threading
from typing import Any, NamedTuple

from cachetools import FIFOCache

from object_detection_vl.config import PromptConfig
from object_detection_vl.core.sample import Sample
from object_detection_vl.dialects import resolve_dialect
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.example import build_example, open_model_source

_CACHE_SIZE = 256

_loaders: dict[str, "ExampleLoader"] = {}


class LoadedExample(NamedTuple):
    """The parts of the user message, the serialized answer key, and the style of a sample."""

    content: list[Any]
    answer_key: dict[str, Any]
    style: str


class ExampleLoader:
    """An open source with a cache of its recent examples. Failures are not cached."""

    def __init__(self, source_spec: str) -> None:
        spec = json.loads(source_spec)
        self.prompt_config = PromptConfig.model_construct(**spec["prompt"])
        self.source = open_model_source(spec["source"], spec["split"], self.prompt_config, spec["options"])
        self._cache: FIFOCache[tuple[int, str], LoadedExample] = FIFOCache(_CACHE_SIZE)
        self._lock = threading.Lock()  # A custom source need not be thread-safe.

    async def load_example_async(self, index: int, model: str) -> LoadedExample:
        """Return `load_example(index, model)` without blocking the event loop."""
        return self._cache.get((index, model)) or await asyncio.to_thread(self.load_example, index, model)

    def load_example(self, index: int, model: str) -> LoadedExample:
        """Return the example at `index`, in the dialect of `model`."""
        with self._lock:
            if (index, model) not in self._cache:
                dialect = resolve_dialect(model, self.prompt_config.dialect).dialect
                example = build_example(
                    self._load_sample(index), self.prompt_config.model_copy(update={"dialect": dialect.name})
                )
                content = example.prompt.to_api_messages()[-1]["content"]
                self._cache[index, model] = LoadedExample(content, example.key.to_dict(), example.sample.style)
            return self._cache[index, model]

    def load_full_resolution(self, index: int) -> Sample:
        """Return the sample at `index` with its image at the original size."""
        with self._lock:
            return self.source.load_full_resolution(index)

    def _load_sample(self, index: int) -> Sample:
        try:
            return self.source[index]
        except InputError:
            raise
        except Exception:  # A transient failure, such as a killed renderer or a network file system, gets one retry.
            return self.source[index]


def open_loader(source_spec: str) -> ExampleLoader:
    """Open the source again, and make it the one that this process's tasks use."""
    _loaders[source_spec] = ExampleLoader(source_spec)
    return _loaders[source_spec]


def get_loader(source_spec: str | None) -> ExampleLoader:
    """Return this process's loader for a task's `source_spec`, opening it on first use."""
    if source_spec is None:
        raise InputError("This task has no source settings, so it can be scored again but not run.")
    return _loaders.get(source_spec) or open_loader(source_spec)
