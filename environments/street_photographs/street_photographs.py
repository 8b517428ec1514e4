"""Find the windows in rendered photographs of facades, taken from the street."""

import verifiers.v1 as vf

from object_detection_vl.environment import (
    DetectionConfig,
    DetectionEnv,
    DetectionHarness,
    DetectionTask,
    DetectionTaskset,
)

__all__ = ["DetectionEnv", "DetectionHarness", "StreetTaskset"]


class StreetConfig(DetectionConfig):
    """The photo style, from the street."""

    style: str | None = "photo"
    camera: str | None = "street"


class StreetTaskset(DetectionTaskset, vf.Taskset[DetectionTask, StreetConfig]):
    """The library's taskset with those defaults."""
