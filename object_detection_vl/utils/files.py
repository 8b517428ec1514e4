"""Atomic writes, append-only journals, directory locks and text decoding."""

import io
import json
import tomllib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from object_detection_vl.errors import InputError

LOCK_FILE = ".lock"


def find_unused_path(path: Path) -> Path:
    """Return `path`, or the first of `name-2`, `name-3`, ... that does not exist."""
    candidate = path
    suffix_number = 1
    while candidate.exists():
        suffix_number += 1
        candidate = path.with_stem(f"{path.stem}-{suffix_number}")
    return candidate


@contextmanager
def open_atomic(path: Path, temporary_path: Path | None = None) -> Iterator[BinaryIO]:
    """Open `temporary_path` for writing, and rename it to `path` when the block completes."""
    temporary_path = temporary_path or path.with_name(f".{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path.open("wb") as file:
        yield file
    temporary_path.replace(path)


def create_atomic(path: Path) -> AbstractContextManager[BinaryIO]:
    """Return `open_atomic(path)`, or raise `InputError` if `path` exists."""
    if path.exists():
        raise InputError(f"{path} exists. Choose another name.")
    return open_atomic(path)


def write_atomic(path: Path, data: bytes) -> None:
    """Replace the content of `path` with `data` atomically."""
    with open_atomic(path) as file:
        file.write(data)


def recover_journal(path: Path) -> Iterator[bytes]:
    """Yield the complete lines of an append-only file, then truncate an incomplete last line from it."""
    with path.open("a+b") as file:
        file.seek(0)
        complete_length = 0
        for line in file:
            if line.endswith(b"\n"):
                complete_length += len(line)
                yield line
        file.truncate(complete_length)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it. Raise `InputError` if another process holds the lock."""
    import filelock  # It imports asyncio, which would slow `odvl --help`.

    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing {directory}. Wait for it, or choose another name.") from None
    try:
        yield
    finally:
        lock.release()


def read_text(path: Path) -> str:
    """Decode a UTF-8 or UTF-16 file and normalize its line endings.

    Other encodings raise `InputError`, because a guessed code page could corrupt labels silently.
    """
    data = path.read_bytes()
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Decode a TOML file. Errors are raised as `InputError`."""
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({error}). Correct it.") from None


def decode_json(text: str, location: str, schema: Any = Any) -> Any:
    """Decode `text` as the msgspec type `schema`. Errors are raised as `InputError`, prefixed with `location`."""
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except RecursionError:
        raise InputError(f"{location}: the JSON is nested too deeply. Export it again.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{location}: {error}. Correct the JSON there.") from None
