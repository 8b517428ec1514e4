"""Select the dialect for a model."""

import re
from typing import Literal, NamedTuple

from object_detection_vl.config import DEFAULT_DIALECT
from object_detection_vl.dialects.base import Dialect
from object_detection_vl.registries import DIALECTS

# Trailing path components that name a version of a model and not the model.
_VERSION_COMPONENT_PATTERN = re.compile(
    r"checkpoints?(?:[-_]?\d+)?|(?:global_)?step[-_]?\d+|snapshots|[0-9a-f]{40}|model|merged|final|best|weights|\.?",
    re.IGNORECASE,
)


class DialectChoice(NamedTuple):
    """A dialect, and what selected it."""

    dialect: Dialect
    reason: Literal["as set", "from the model name", "the default"]


def resolve_dialect(model: str, requested: str | None = None) -> DialectChoice:
    """Return the `requested` dialect, else the only one that matches the name of `model`, else the default.

    Only the model's own name is matched, and not its organization or parent directories.
    """
    if requested:
        return DialectChoice(DIALECTS[requested], "as set")
    components = reversed(re.split(r"[/\\]", model))
    name = next((part for part in components if not _VERSION_COMPONENT_PATTERN.fullmatch(part)), "")
    matches = [
        dialect
        for dialect in DIALECTS.values()
        if dialect.model_name_pattern and re.search(dialect.model_name_pattern, name, re.IGNORECASE)
    ]
    if len(matches) == 1:
        return DialectChoice(matches[0], "from the model name")
    return DialectChoice(DIALECTS[DEFAULT_DIALECT], "the default")
