"""The manifest of an output directory: the settings that created it, so that other settings are rejected."""

import json
from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError, format_names
from object_detection_vl.utils.files import write_atomic

MANIFEST_FILE = "odvl-settings.yaml"
"""The content is JSON, which is valid YAML. `datasets` would load a .json file as data."""


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the settings stored in `directory`: `None` without a manifest, and `{}` for an invalid one."""
    if not (directory / MANIFEST_FILE).is_file():
        return None
    try:
        settings = json.loads((directory / MANIFEST_FILE).read_bytes())
    except ValueError:
        return {}
    return settings if isinstance(settings, dict) else {}


def write_manifest(directory: Path, settings: dict[str, Any]) -> None:
    """Store `settings` in `directory`."""
    write_atomic(directory / MANIFEST_FILE, json.dumps(settings, indent=2).encode() + b"\n")


def check_output_directory(directory: Path, settings: dict[str, Any]) -> bool:
    """Return whether `directory` is new or empty. Raise `InputError` if it has other files or other settings."""
    stored = read_manifest(directory)
    if stored is not None:
        check_same_settings(directory, stored, settings)
        return False
    if directory.is_file() or any(not path.name.startswith(".") for path in directory.glob("*")):
        raise InputError(f"{directory} already holds other files. Choose a new or empty directory.")
    return True


def list_differing_settings(stored: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    """Return the names whose JSON values differ. An absent setting equals `None`."""
    requested = json.loads(json.dumps(requested))
    return sorted(name for name in stored.keys() | requested.keys() if stored.get(name) != requested.get(name))


def check_same_settings(directory: Path, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    """Raise `InputError` if the settings `stored` in `directory` differ from `requested`."""
    if differing := list_differing_settings(stored, requested):
        raise InputError(
            f"{directory} was made with other settings ({format_names(differing)}; see {MANIFEST_FILE}). "
            "Choose a new directory."
        )
