"""The entry point of `odvl`."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from cyclopts import App, Parameter, config

from object_detection_vl.cli.check import check_source
from object_detection_vl.cli.demo import run_demo
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.cli.evaluate import evaluate_detector
from object_detection_vl.cli.export import export_dataset
from object_detection_vl.cli.generate import generate_dataset
from object_detection_vl.cli.merge import merge_model
from object_detection_vl.cli.output import run_entry_point
from object_detection_vl.cli.report import create_report
from object_detection_vl.cli.train import train_model
from object_detection_vl.utils.attributes import override_attributes
from object_detection_vl.utils.files import read_toml

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "generate": generate_dataset,
    "check": check_source,
    "export": export_dataset,
    "train": train_model,
    "eval": evaluate_detector,
    "merge": merge_model,
    "detect": detect_objects,
    "report": create_report,
}

app = App(
    name="odvl",
    help="Prepare data for, train, evaluate and run vision-language models that draw bounding boxes.",
    version=lambda: version("object-detection-vl"),
    default_parameter=Parameter(negative=()),
)
for sort_key, (name, command) in enumerate(COMMANDS.items()):
    app.command(command, name=name, sort_key=sort_key)
app["train"].help_flags = []  # `train` has its own parser, which lists every setting.


def main() -> None:
    """Run the command in `sys.argv`."""
    run_entry_point("odvl", lambda: run_command(sys.argv[1:]))


def run_command(arguments: list[str]) -> None:
    """Run one command. Each `@ file.toml` among `arguments` gives settings, which later files and flags override."""
    files: list[str] = []
    while arguments[:1] != ["train"] and "@" in arguments[:-1]:
        index = arguments.index("@")
        files.insert(0, arguments[index + 1])
        arguments = arguments[:index] + arguments[index + 2 :]
    sources = [config.Dict(read_toml(Path(file)), use_commands_as_keys=False, source=file) for file in files]
    with override_attributes(app, config=sources):
        app(arguments)
