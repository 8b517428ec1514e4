"""Which run a directory holds. Training, detection, evaluation and export all decide here whether they may resume."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError, format_names
from object_detection_vl.utils.hashing import compute_content_digest, compute_digest
from object_detection_vl.utils.manifest import MANIFEST_FILE, VERSION, Kind, Manifest, read_manifest, write_manifest

NOTES_KEY = "notes"
"""The manifest's entry for facts about a run that do not identify it."""
MODEL_FILE_PATTERNS = ("*.safetensors", "pytorch_model*.bin", "*.json", "*.jinja", "*.model", "merges.txt")
"""The weights, and the files that configure the model, its tokenizer and its processor."""


@dataclass(frozen=True)
class RunIdentity:
    """Every input that changes a result.

    Attributes:
        kind: What the run writes.
        settings: The settings, and a digest of the full content of each input file.
        version_2_settings: What format versions 1 and 2 stored for the same inputs.
    """

    kind: Kind
    settings: dict[str, Any]
    version_2_settings: dict[str, Any] = field(default_factory=dict)

    def compute_digest(self) -> str:
        """Return a digest that differs between any two runs."""
        return compute_digest(self.kind, dict(_flatten_settings(self.settings)))

    def list_differences(self, stored: Manifest) -> list[str]:
        """Return the names of the settings in which the `stored` manifest describes another run."""
        if stored["kind"] != self.kind:
            return ["kind"]
        requested = self.settings if stored["version"] == VERSION else self.version_2_settings
        return list_differing_settings(get_identifying_settings(stored), requested)

    def check_directory(self, directory: Path) -> bool:
        """Return whether `directory` is new or empty. Raise `InputError` if it has other files or another run."""
        if (stored := read_manifest(directory)) is not None:
            check_no_differences(directory, self.list_differences(stored))
            return False
        if directory.is_file() or any(not path.name.startswith(".") for path in directory.glob("*")):
            raise InputError(f"{directory} already holds other files. Choose a new or empty directory.")
        return True

    def write_manifest(self, directory: Path, **notes: Any) -> None:
        """Record this run in `directory`. `notes` are stored, and never compared."""
        write_manifest(directory, self.kind, self.settings | ({NOTES_KEY: notes} if notes else {}))


def get_identifying_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the entries of `manifest` that came from `RunIdentity.settings`."""
    return {name: value for name, value in manifest.items() if name not in ("kind", "version", NOTES_KEY)}


def list_differing_settings(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """Return the dotted names whose JSON values differ. An absent setting equals `None`."""
    first = dict(_flatten_settings(stored))
    second = dict(_flatten_settings(json.loads(json.dumps(requested))))
    return sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))


def check_no_differences(directory: Path, differing_names: Sequence[str]) -> None:
    """Raise `InputError` if the run in `directory` differs from the requested one in any of `differing_names`."""
    if differing_names:
        raise InputError(
            f"{directory} was made with other settings or inputs ({format_names(differing_names)}; see "
            f"{MANIFEST_FILE}). Choose a new directory."
        )


def compute_model_digest(directories: Sequence[Path]) -> str:
    """Return a digest of all files that determine the replies of a model, such as an adapter and its base model."""
    contents = [
        {file.name: compute_content_digest(file) for pattern in MODEL_FILE_PATTERNS for file in directory.glob(pattern)}
        for directory in directories
    ]
    return compute_digest(contents)


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
