"""Change attributes for the duration of a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def override_attributes(owner: object, **values: Any) -> Iterator[None]:
    """Set existing attributes of `owner` to `values`, and restore them when the block ends."""
    originals = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)
