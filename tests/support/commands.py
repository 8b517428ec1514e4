"""Run the installed commands as subprocesses."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from object_detection_vl.cli import main

ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = ROOT / "tests/.data"  # Hidden, so that `prime env push` does not archive it.
SCRIPTS_DIRECTORY = Path(sysconfig.get_path("scripts"))
# verifiers' stock harness downloads uv unless it is on PATH.
ENVIRONMENT = {"PATH": f"{SCRIPTS_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}


def build_command(name, *arguments):
    return [sys.executable if name == "python" else str(SCRIPTS_DIRECTORY / name), *map(str, arguments)]


def run_command(name, *arguments, ok=True, env=None, timeout=600):
    """Run a command and assert that it succeeds, or that it fails if `ok` is false."""
    environment = os.environ | ENVIRONMENT | (env or {})
    command = build_command(name, *arguments)
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=timeout)
    assert (process.returncode == 0) == ok, process.stdout[-3000:] + process.stderr[-3000:]
    return process


def run_odvl_in_process(arguments):
    """Run an `odvl` command without the cost of a new interpreter, and assert that it succeeds."""
    with pytest.raises(SystemExit) as caught:
        main.run_command(arguments)
    assert not caught.value.code
