"""Parameter types that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from object_detection_vl.config import FacadeConfig, PromptConfig, RewardConfig, SourceConfig
from object_detection_vl.errors import InputError
from object_detection_vl.registries import FORMATS, READ_ONLY_FORMATS

WRITABLE_FORMAT_NAMES = ", ".join(name for name in FORMATS if name not in READ_ONLY_FORMATS)
_SOURCE_FLAGS = Parameter(name="*", group="Source", consume_multiple=True)

FacadeOptions = Annotated[FacadeConfig | None, _SOURCE_FLAGS]
SourceOptions = Annotated[SourceConfig | None, _SOURCE_FLAGS]
PromptOptions = Annotated[PromptConfig | None, Parameter(name="*", group="Prompt")]
RewardOptions = Annotated[RewardConfig | None, Parameter(name="*", group="Reward")]
Count = Annotated[int, Parameter(name=["-n", "--count"])]
Output = Annotated[Path, Parameter(name=["-o", "--output"])]


def parse_extra_body(text: str | None) -> Any:
    """Decode the value of `--extra-body`."""
    try:
        return json.loads(text) if text else None
    except ValueError as error:
        raise InputError(f"--extra-body must be a JSON object, got {text!r} ({error}).") from None


def get_source_options(config: FacadeConfig | None) -> dict[str, Any]:
    """Return the keyword arguments for `open_source`. `config` is `None` if no source flag was given."""
    return config.get_source_options() if config else {}
