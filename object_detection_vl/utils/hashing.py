"""Content digests. They are stored in runs and exports, so their values must not change."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

_SAMPLED_BYTE_COUNT = 2**14
SAMPLED_FILE_SIZE = 2 * _SAMPLED_BYTE_COUNT
_CACHED_FILE_COUNT = 2**17


def compute_digest(*values: object) -> str:
    """Return 16 hexadecimal digits that identify the JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compute_content_digest(file: Path | bytes) -> str:
    """Return 16 hexadecimal digits that identify every byte of `file`. An unchanged file is read once."""
    if isinstance(file, bytes):
        return hashlib.sha256(file).hexdigest()[:16]
    status = file.stat()
    return _hash_file(str(file.absolute()), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def compute_file_digest(file: Path | bytes) -> str:
    """Return the digest by which stored runs pair their samples. Of a path, only the size and both ends are read.

    It can miss an edit, so a run's identity uses `compute_content_digest`.
    """
    if isinstance(file, bytes):
        return hashlib.sha256(file).hexdigest()
    size = file.stat().st_size
    with file.open("rb") as stream:
        head = stream.read(_SAMPLED_BYTE_COUNT)
        stream.seek(max(0, size - _SAMPLED_BYTE_COUNT))
        tail = stream.read()
    return f"{size}-{hashlib.sha256(head + tail).hexdigest()}"


@lru_cache(maxsize=_CACHED_FILE_COUNT)
def _hash_file(path: str, file_version: tuple[int, ...]) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
