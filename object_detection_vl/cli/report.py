"""`odvl report`."""

from pathlib import Path

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import Output
from object_detection_vl.errors import InputError


def create_report(runs: list[Path], *, output: Output = Path("report.html"), overwrite: bool = False) -> None:
    """Write one HTML page with the scores and errors of runs, and compare the runs.

    Args:
        runs: Directories of odvl eval, odvl train, vf-eval or prime-rl. Later ones are compared with earlier ones.
        output: The page to write.
        overwrite: Replace the page if it exists.
    """
    from object_detection_vl.report import write_report

    if output.exists() and not overwrite:
        raise InputError(f"{output} exists. Choose another name with -o, or add --overwrite.")
    print_lines(*write_report(runs, output).format_lines(), f"Report: {output}")
