"""`odvl demo`."""

from pathlib import Path

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import Count, Output
from object_detection_vl.config import DEFAULT_SOURCE
from object_detection_vl.errors import InputError
from object_detection_vl.utils.files import find_unused_path


def run_demo(
    *, output: Output = Path("outputs/demo"), source: str = DEFAULT_SOURCE, split: str = "eval", count: Count = 40
) -> None:
    """Evaluate the built-in baseline as vf-eval does, and write a report. It needs no model, GPU or key.

    Args:
        output: The directory for the run and its report.
        source: The images to evaluate on.
        split: Their split.
        count: The maximum number of images.
    """
    from object_detection_vl.baseline import MODEL_NAME, generate_reply, serve_chat_completions
    from object_detection_vl.cli.report import create_report
    from object_detection_vl.environment.eval_config import parse_eval_arguments
    from object_detection_vl.environment.runner import run_evaluation

    run_directory = find_unused_path(output / "baseline")
    print_lines("Evaluating the baseline, a classical window detector that uses no model ...")
    with serve_chat_completions(generate_reply) as base_url:
        task_flags = ["--env.taskset.source", source, "--env.taskset.split", split, "-n", str(count)]
        client_flags = ["-m", MODEL_NAME, "--client.base-url", base_url, "-c", "8"]
        output_flags = ["-o", str(output), "--run.name", run_directory.name]
        summary = run_evaluation(
            parse_eval_arguments(["object-detection-vl", *task_flags, *client_flags, *output_flags])
        )
    print_lines(*summary.warnings)
    create_report([run_directory], output=find_unused_path(output / "report.html"))
    if summary.failed_count:
        raise InputError(f"{summary.failed_count} requests failed: {summary.last_error}")
