"""`odvl detect`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import WRITABLE_FORMAT_NAMES, Output, PromptOptions, parse_extra_body
from object_detection_vl.errors import InputError


def detect_objects(
    images: Path,
    *,
    model: Annotated[str, Parameter(name=["-m", "--model"])],
    categories: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    query: str | None = None,
    captions: bool | None = None,
    base_url: str | None = None,
    run: str | None = None,
    output: Output = Path("detections"),
    format: Annotated[str | None, Parameter(help=f"Also write a dataset: {WRITABLE_FORMAT_NAMES}.")] = None,
    tile_size: int | Literal["none"] | None = None,
    samples: int | None = None,
    min_confidence: float | None = None,
    api_key_var: str | None = None,
    max_tokens: int | None = None,
    extra_body: str | None = None,
    concurrency: Annotated[int | None, Parameter(name=["-c", "--concurrency"])] = None,
    prompt: PromptOptions = None,
) -> None:
    """Run a model on new images and PDFs. The same command again processes only new, changed and failed images.

    Args:
        images: An image, a PDF, or a directory of them.
        model: A run, a checkpoint, a model directory or a Hub ID, or with --base-url the served model's name.
        categories: The categories to detect. By default, those that the model was trained on.
        query: A referring expression, such as "the windows on the top floor", in place of --categories.
        captions: Request a description of each object in place of its category.
        base_url: An OpenAI-compatible endpoint, such as http://localhost:8000/v1.
        run: With --base-url, the training run or model directory whose saved settings to use.
        output: The directory for detections.jsonl, counts.csv, the annotated images and any dataset.
        format: The format of the dataset.
        tile_size: Detect in overlapping tiles with this side, in pixels of the original image.
        samples: Sample this many replies, and merge them by vote. The confidence is then the share of the votes.
        min_confidence: Leave out the boxes below it. By default, the trained model's threshold.
        api_key_var: The environment variable that holds the endpoint's key. Without it, no key is sent.
        max_tokens: The token limit of a reply. By default, the trained model's.
        extra_body: A JSON object of additional request fields, such as {"chat_template_kwargs": {...}}.
        concurrency: The number of concurrent requests, or the batch size in this process.
        prompt: The prompt's settings.
    """
    from object_detection_vl.inference.batch import run_batch_detection
    from object_detection_vl.inference.config import resolve_detect_config

    options = prompt.model_dump(exclude_unset=True) if prompt else {}
    config = resolve_detect_config(
        model=model,
        categories=categories,
        query=query,
        captions=captions,
        base_url=base_url,
        run=run,
        tile_size=tile_size,
        samples=samples,
        min_confidence=min_confidence,
        extra_body=parse_extra_body(extra_body),
        api_key_var=api_key_var,
        max_tokens=max_tokens,
        concurrency=concurrency,
        **options,
    )
    print_lines(f"Dialect {config.dialect}, image size {config.image_size}, tile size {config.tile_size or 'none'}.")
    result = run_batch_detection(config, images, output, format)
    print_lines(*result.format_lines())
    if result.dialect_mismatch:
        raise InputError(result.dialect_mismatch)
    if result.failures:
        raise InputError(f"{len(result.failures)} images have no result. The same command tries them again.")
