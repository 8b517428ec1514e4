"""Find the windows, doors and balconies in architects' elevation drawings."""

import verifiers.v1 as vf

from object_detection_vl.environment import (
    DetectionConfig,
    DetectionEnv,
    DetectionHarness,
    DetectionTask,
    DetectionTaskset,
)

__all__ = ["DetectionEnv", "DetectionHarness", "ElevationTaskset"]


class ElevationConfig(DetectionConfig):
    """Drawn styles, with every category."""

    style: str | None = "drawn"
    categories: list[str] | None = ["window", "door", "balcony"]  # noqa: RUF012


class ElevationTaskset(DetectionTaskset, vf.Taskset[DetectionTask, ElevationConfig]):
    """The library's taskset with those defaults."""
