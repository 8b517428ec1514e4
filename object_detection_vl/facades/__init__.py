"""The facade generator: a grammar builds a scene, a style renders it, and the same camera projects its labels."""

from object_detection_vl.facades.config import VERSION, GeneratorConfig
from object_detection_vl.facades.generator import generate_facade
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import CATEGORIES

__all__ = ["CATEGORIES", "VERSION", "GeneratorConfig", "SceneRng", "generate_facade"]
