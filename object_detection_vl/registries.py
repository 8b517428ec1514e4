"""The registries of rewards, dialects and dataset formats.

Entries are import paths, so listing the names (as `--help` does) imports no implementation.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from object_detection_vl.errors import get_choice

if TYPE_CHECKING:
    from object_detection_vl.dialects.base import Dialect
    from object_detection_vl.formats.base import DatasetFormat
    from object_detection_vl.scoring.rewards import GeometryReward


class Registry[T](Mapping[str, T]):
    """A mapping from a setting's values to their implementations, each imported on first use."""

    def __init__(self, setting: str, package: str, import_paths: Mapping[str, str]) -> None:
        """Create a registry for `setting`, with `import_paths` relative to the subpackage `package`."""
        self._setting = setting
        self._entries: dict[str, T | str] = {
            name: f"object_detection_vl.{package}.{path}" for name, path in import_paths.items()
        }

    def register(self, name: str, implementation: T | str) -> None:
        """Add an implementation, or its absolute import path (`module` or `module:attribute`)."""
        self._entries[name] = implementation

    def __getitem__(self, name: str) -> T:
        """Return the implementation of `name`. An unknown name raises `InputError`."""
        entry = get_choice(self._setting, name, self._entries)
        if not isinstance(entry, str):
            return entry
        implementation = pkgutil.resolve_name(entry)
        self._entries[name] = implementation
        return implementation

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


REWARDS: "Registry[GeometryReward]" = Registry(
    "reward",
    "scoring",
    {
        "smooth": "rewards:compute_smooth_reward",
        "strict": "rewards:compute_strict_reward",
        "soft_f1": "rewards:compute_soft_f1_reward",
    },
)

DIALECTS: "Registry[Dialect]" = Registry(
    "dialect",
    "dialects",
    {
        "qwen3": "families:QWEN3",
        "qwen2.5": "families:QWEN2_5",
        "qwen2.5-ollama": "families:QWEN2_5_OLLAMA",
        "qwen2": "families:QWEN2",
        "gemini": "families:GEMINI",
        "paligemma": "coordinate_tokens:PALIGEMMA",
        "internvl": "families:INTERNVL",
        "glm": "families:GLM",
        "pixels": "families:PIXELS",
        "claude": "families:CLAUDE",
        "fractions": "families:FRACTIONS",
        "rex-omni": "coordinate_tokens:REX_OMNI",
        "locate-anything": "coordinate_tokens:LOCATE_ANYTHING",
        "wevisone": "coordinate_tokens:WEVISONE",
        "compact": "compact:COMPACT",
        "compact-coarse": "compact:COMPACT_COARSE",
    },
)

READ_ONLY_FORMATS = {
    "labelme": "labelme",
    "cvat": "cvat",
    "createml": "createml",
    "tensorflow-csv": "tensorflow_csv",
    "dota": "dota",
    "grounding": "grounding",
}
"""The formats without a writer. They are listed apart so that `--help` can omit them from the choices of an export."""

FORMATS: "Registry[DatasetFormat]" = Registry(
    "format",
    "formats",
    {
        "imagefolder": "imagefolder",
        "parquet": "parquet",
        "coco": "coco",
        "yolo": "yolo",
        "voc": "voc",
        "label-studio": "label_studio",
        **READ_ONLY_FORMATS,
    },
)
