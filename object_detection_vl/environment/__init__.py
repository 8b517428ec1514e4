"""The verifiers environment, `vf-eval` and `vf-replay`: the only code that imports verifiers."""

from object_detection_vl.environment.env import DetectionEnv, DetectionEnvConfig, load_environment
from object_detection_vl.environment.harness import DetectionHarness
from object_detection_vl.environment.task import DetectionData, DetectionTask, DetectionTaskConfig
from object_detection_vl.environment.taskset import DetectionConfig, DetectionTaskset

__all__ = [
    "DetectionConfig",
    "DetectionData",
    "DetectionEnv",
    "DetectionEnvConfig",
    "DetectionHarness",
    "DetectionTask",
    "DetectionTaskConfig",
    "DetectionTaskset",
    "load_environment",
]
