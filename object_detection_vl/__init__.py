"""Teach vision-language models to draw bounding boxes. Every name here is imported on first use."""

import sys
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from object_detection_vl.core.boxes import Boxes
    from object_detection_vl.core.sample import Sample
    from object_detection_vl.dialects import parse
    from object_detection_vl.environment import load_environment
    from object_detection_vl.errors import InputError
    from object_detection_vl.inference.detector import Detector, detect
    from object_detection_vl.scoring import score
    from object_detection_vl.sources import open_source

# `prime env push` finds these classes by reading top-level imports, but importing them loads verifiers, which is slow.
# The statement therefore runs against a placeholder module, and `__getattr__` imports the real classes on demand.
_COMPONENTS = dict.fromkeys(["DetectionEnv", "DetectionHarness", "DetectionTaskset"], "environment")
sys.modules[f"{__name__}.environment"] = SimpleNamespace(**_COMPONENTS)  # type: ignore[assignment]
from object_detection_vl.environment import DetectionEnv, DetectionHarness, DetectionTaskset  # noqa: E402

del sys.modules[f"{__name__}.environment"]
for _name in _COMPONENTS:
    del globals()[_name]

_MODULES_BY_NAME = _COMPONENTS | {
    "Boxes": "core.boxes",
    "Detector": "inference.detector",
    "InputError": "errors",
    "Sample": "core.sample",
    "detect": "inference.detector",
    "load_environment": "environment",
    "open_source": "sources",
    "parse": "dialects",
    "score": "scoring",
}

# verifiers finds the taskset, env and harness through this list.
__all__ = [
    "Boxes",
    "DetectionEnv",
    "DetectionHarness",
    "DetectionTaskset",
    "Detector",
    "InputError",
    "Sample",
    "detect",
    "load_environment",
    "open_source",
    "parse",
    "score",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
    return globals()[name]
