"""Read and write `odvl-settings.yaml`, the manifest that states what a directory holds."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from object_detection_vl.errors import InputError
from object_detection_vl.utils.files import read_text, write_atomic

MANIFEST_FILE = "odvl-settings.yaml"
"""It is written as JSON, which is valid YAML. `datasets` would load a .json file as data."""
VERSION = 3
_UNVERSIONED = 2
"""Format versions 1 and 2 stored neither `kind` nor `version`."""
_EXPONENT_PATTERN = re.compile(r"[-+]?\d+(?:\.\d*)?[eE][-+]?\d+$")

Kind = Literal["training", "model", "detections", "evaluation", "export"]
Manifest = dict[str, Any]
"""`kind`, `version` and the settings."""


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or `None` if it has none. An invalid one raises `InputError`."""
    file = directory / MANIFEST_FILE
    if not file.is_file():
        return None
    settings = _parse_yaml(file)
    if not isinstance(settings, dict):
        raise InputError(f"{file} must hold a mapping of settings, got {settings!r:.100}. Restore the file.")
    manifest = {"kind": _infer_unversioned_kind(settings), "version": _UNVERSIONED} | settings
    if manifest["version"] not in range(VERSION + 1):
        raise InputError(f"{file} has format version {manifest['version']!r}. Upgrade object-detection-vl to read it.")
    return manifest


def write_manifest(directory: Path, kind: Kind, settings: dict[str, Any]) -> None:
    """Store `settings` in `directory`, in the current format version."""
    manifest = {"kind": kind, "version": VERSION}
    manifest |= {name: value for name, value in settings.items() if name not in manifest}
    write_atomic(directory / MANIFEST_FILE, json.dumps(manifest, indent=2).encode() + b"\n")


def _parse_yaml(file: Path) -> Any:
    import yaml  # Most commands read no manifest before their first output.

    class Loader(yaml.SafeLoader):
        """Reads JSON's `5e-05` as a number, which YAML 1.1 does not."""

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT_PATTERN, list("-+0123456789"))
    try:
        value = yaml.load(read_text(file).replace("\t", " "), Loader)
        return json.loads(json.dumps(value, default=str))  # This joins JSON's escaped surrogate pairs.
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML. Correct it: {error}") from None


def _infer_unversioned_kind(settings: dict[str, Any]) -> Kind:
    if "grpo" in settings:
        return "training"
    if "format" in settings:
        return "export"
    return "detections" if "images" in settings else "model"
