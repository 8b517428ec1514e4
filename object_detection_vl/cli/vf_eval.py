"""The entry points of `vf-eval` and `vf-replay`, which verifiers 0.5 does not ship."""

import gc
import sys

from object_detection_vl.cli.output import print_status, run_entry_point
from object_detection_vl.utils.imports import defer_package

_DEFERRED_PACKAGES = ("anthropic", "anthropic.types", "anthropic.types.beta", "verifiers.v1.tasksets")
"""verifiers imports these slow packages only to reach one of their submodules."""


def run_vf_eval() -> None:
    """Evaluate a model. The exit code is 1 if a rollout failed."""
    run_entry_point("vf-eval", _evaluate_model)


def run_vf_replay() -> None:
    """Score a stored run again."""
    run_entry_point("vf-replay", _replay_stored_run)


def _evaluate_model() -> None:
    # Importing verifiers dominates the start-up. Its objects are never garbage, so collection is paused.
    gc.disable()
    for name in _DEFERRED_PACKAGES:
        defer_package(name)
    from object_detection_vl.environment.eval_config import parse_eval_arguments
    from object_detection_vl.environment.runner import run_evaluation

    config = parse_eval_arguments(sys.argv[1:])
    gc.freeze()
    gc.enable()
    summary = run_evaluation(config)
    print_status(*summary.format_lines(), f"Run: {config.run_directory}")
    if summary.failed_count:
        sys.exit(1)


def _replay_stored_run() -> None:
    from object_detection_vl.environment.replay import parse_replay_arguments, replay_run

    source_directory, config = parse_replay_arguments(sys.argv[1:])
    summary, output_directory = replay_run(source_directory, config)
    print_status(*summary.format_lines(), f"Run: {output_directory}")
