"""Content digests. They are stored in runs and exports, so their values must not change."""

import hashlib
import json
from pathlib import Path

_SAMPLED_BYTE_COUNT = 2**14


def compute_digest(*values: object) -> str:
    """Return 16 hexadecimal digits that identify the JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_digest(file: Path | bytes) -> str:
    """Return a digest of `file`. For a path, only the size and the first and last 16 KiB are read."""
    if isinstance(file, bytes):
        return hashlib.sha256(file).hexdigest()
    size = file.stat().st_size
    with file.open("rb") as stream:
        head = stream.read(_SAMPLED_BYTE_COUNT)
        stream.seek(max(0, size - _SAMPLED_BYTE_COUNT))
        tail = stream.read()
    return f"{size}-{hashlib.sha256(head + tail).hexdigest()}"
