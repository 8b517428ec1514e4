"""Find the objects in a dataset of your own."""

import verifiers.v1 as vf

from object_detection_vl.environment import (
    DetectionConfig,
    DetectionEnv,
    DetectionHarness,
    DetectionTask,
    DetectionTaskset,
)

__all__ = ["DetectionEnv", "DetectionHarness", "MyDatasetTaskset"]


class MyDatasetConfig(DetectionConfig):
    """The settings that this environment fixes."""

    source: str = "data"
    """Put a path or a Hugging Face id here. Any other setting of the taskset can be fixed in the same way."""


class MyDatasetTaskset(DetectionTaskset, vf.Taskset[DetectionTask, MyDatasetConfig]):
    """The library's taskset with those defaults."""
