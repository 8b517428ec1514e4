"""Terminal output and error handling for every command."""

import logging
import os
import re
import sys
from collections.abc import Callable

from object_detection_vl.errors import InputError

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_INTERRUPTED_EXIT_CODE = 130


def replace_control_characters(text: str) -> str:
    """Replace the characters with which a label or a file name could send commands to a terminal."""
    return _CONTROL_CHARACTER_PATTERN.sub("?", text)


def print_lines(*lines: str) -> None:
    """Print `lines` to standard output."""
    print(replace_control_characters("\n".join(lines)), flush=True)


def print_status(*lines: str) -> None:
    """Print `lines` to standard error."""
    print(replace_control_characters("\n".join(lines)), file=sys.stderr, flush=True)


class _PrintHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_lines(record.getMessage())


def run_entry_point(program_name: str, run: Callable[[], object]) -> None:
    """Call `run` with telemetry off and the package's log printed. Input errors exit with one message."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    logger = logging.getLogger("object_detection_vl")
    logger.handlers = [_PrintHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        run()
    except (InputError, OSError) as error:
        sys.exit(f"{program_name}: {replace_control_characters(str(error))}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)
