"""Sources of samples: the generator, datasets, custom code and mixes, all behind the `Source` interface."""

from object_detection_vl.sources.base import Source
from object_detection_vl.sources.factory import open_source

__all__ = ["Source", "open_source"]
