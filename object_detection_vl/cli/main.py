"""The entry point of `odvl`."""

from collections.abc import Callable
from importlib.metadata import version

from cyclopts import App, Parameter

from object_detection_vl.cli.check import check_source
from object_detection_vl.cli.demo import run_demo
from object_detection_vl.cli.detect import detect_objects
from object_detection_vl.cli.export import export_dataset
from object_detection_vl.cli.generate import generate_dataset
from object_detection_vl.cli.merge import merge_model
from object_detection_vl.cli.output import run_entry_point
from object_detection_vl.cli.report import create_report
from object_detection_vl.cli.train import train_model

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "generate": generate_dataset,
    "check": check_source,
    "export": export_dataset,
    "train": train_model,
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
    run_entry_point("odvl", app)
