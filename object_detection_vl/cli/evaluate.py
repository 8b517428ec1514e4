"""`odvl eval`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import PromptOptions, SourceOptions, get_source_options, parse_extra_body
from object_detection_vl.cli.report import create_report
from object_detection_vl.errors import InputError, format_names


def evaluate_detector(
    *,
    model: Annotated[str | None, Parameter(name=["-m", "--model"])] = None,
    predictions: Path | None = None,
    source: str | None = None,
    split: str | None = None,
    count: Annotated[int | None, Parameter(name=["-n", "--count"])] = None,
    output: Annotated[Path | None, Parameter(name=["-o", "--output"])] = None,
    base_url: str | None = None,
    run: str | None = None,
    samples: int | None = None,
    min_confidence: float | None = None,
    api_key_var: str | None = None,
    max_tokens: int | None = None,
    extra_body: str | None = None,
    concurrency: Annotated[int | None, Parameter(name=["-c", "--concurrency"])] = None,
    source_config: SourceOptions = None,
    prompt_config: PromptOptions = None,
) -> None:
    """Score a model or another detector's predictions: mAP, F1 and a report. The same command resumes.

    Args:
        model: A run, a checkpoint, a model directory or a Hub ID, or with --base-url the served model's name.
        predictions: In place of a model, a COCO results file or a directory of YOLO text files with confidences.
        source: The labelled images. By default, the source that the model was trained on.
        split: train, val, test or all. By default, the one that the source reserves for evaluation.
        count: The maximum number of images. By default all, or 100 of an infinite source.
        output: The directory of the results. By default, one in outputs/ that is named after the inputs.
        base_url: An OpenAI-compatible endpoint, such as http://localhost:8000/v1.
        run: With --base-url, the training run, model directory or Hub ID whose saved settings to use.
        samples: Sample this many replies, and merge them by vote.
        min_confidence: F1 counts only the boxes that reach it. By default, the trained model's threshold.
        api_key_var: The environment variable that holds the endpoint's key. Without it, no key is sent.
        max_tokens: The token limit of a reply. By default, the trained model's.
        extra_body: A JSON object of additional request fields.
        concurrency: The number of concurrent requests, or the batch size in this process.
        source_config: The settings of the source. By default, those that the model was trained with.
        prompt_config: The settings of the prompt. By default, those that the model was trained with.
    """
    from object_detection_vl.inference import evaluation_outputs, evaluators

    settings = {
        "model": model,
        "base_url": base_url,
        "run": run,
        "samples": samples,
        "api_key_var": api_key_var,
        "max_tokens": max_tokens,
        "extra_body": parse_extra_body(extra_body),
        "concurrency": concurrency,
        **(prompt_config.model_dump(exclude_unset=True) if prompt_config else {}),
    }
    source_options = get_source_options(source_config)
    if predictions is None:
        if not model:
            raise InputError("Name a model with -m, or another detector's results with --predictions.")
        evaluation = evaluators.plan_model_evaluation(
            source, split, count, source_options, min_confidence=min_confidence, **settings
        )
    elif unused := [name for name, value in settings.items() if value is not None]:
        raise InputError(f"{format_names(unused)} applies only to a model, and has no effect with --predictions.")
    elif not source or not 0 <= (min_confidence or 0) <= 1:
        raise InputError("--predictions requires --source, and --min-confidence must be from 0 to 1.")
    else:
        evaluation = evaluators.plan_prediction_evaluation(
            predictions, source, split, count, source_options, min_confidence
        )
    directory = output or evaluation.get_default_directory()
    print_lines(*evaluation.data.warnings, f"Evaluating {len(evaluation.data.indices)} images ...")
    errors = evaluation.run(directory).run.errors
    create_report([directory], output=directory / "report.html", overwrite=True)
    files = (evaluation_outputs.METRICS_FILE, evaluation_outputs.PREDICTIONS_FILE, evaluation_outputs.LABEL_ISSUES_FILE)
    print_lines(f"{directory} also has {', '.join(files)}.")
    if errors:
        raise InputError(
            f"{len(errors)} images failed and are in no score. The same command retries them: {errors[-1]}"
        )
