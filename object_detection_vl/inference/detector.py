"""Detect objects in images and pages, with the prompt, tiling and parser that training used."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes, BoxRecord
from object_detection_vl.core.images import Page, list_pages, read_header, read_image
from object_detection_vl.core.sample import PixelWindow, Sample
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile, merge_tile_boxes
from object_detection_vl.dialects import Prompt, build_prompt, parse
from object_detection_vl.errors import InputError
from object_detection_vl.evaluation.dialect_mismatch import MAX_COMPARED_REPLIES, DialectMismatch, detect_range_mismatch
from object_detection_vl.formats.directory import list_image_files
from object_detection_vl.inference.config import DetectConfig, resolve_detect_config
from object_detection_vl.models.availability import check_train_extra
from object_detection_vl.models.backend import Backend, Reply
from object_detection_vl.models.endpoint import EndpointBackend
from object_detection_vl.models.saved_settings import resolve_model_path
from object_detection_vl.registries import DIALECTS

Images = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class DetectionResult:
    """The result for one image or page.

    Attributes:
        path: The file.
        size: The size of the upright original, in pixels.
        boxes: The boxes on 0-1000, or `None` after a failure, which must not be mistaken for an empty image.
        reply: The model's text. The replies to an image's tiles are joined with line breaks.
        problems: Why the reply is not clean.
        error: Why there is no result: a failed request, or a truncated or unparsable reply.
        page: The page number, from 1, in a PDF or a multi-page TIFF.
        tile_replies: The reply to each tile, or to the whole image.
    """

    path: Path
    size: ImageSize = (0, 0)
    boxes: Boxes | None = None
    reply: str = ""
    problems: tuple[str, ...] = ()
    error: str | None = None
    page: int | None = None
    tile_replies: tuple[str, ...] = ()

    @property
    def file(self) -> Path | Page:
        """The image or page."""
        return self.path if self.page is None else Page(self.path, self.page)

    @property
    def pixels(self) -> list[BoxRecord]:
        """The boxes in pixels of the original image. It raises `InputError` after a failure."""
        if self.boxes is None:
            raise InputError(f"{self.file} has no result: {self.error}")
        pixels = self.boxes.to_pixels(self.size).round(1).tolist()
        return [record | {"bbox_2d": box} for record, box in zip(self.boxes.to_records(), pixels)]


@dataclass
class _Job:
    """One image whose requests are in flight: one for each of `windows`."""

    file: Path | Page
    image_size: ImageSize = (0, 0)
    windows: list[PixelWindow] = field(default_factory=list)
    input_sizes: list[ImageSize] = field(default_factory=list)
    completions: list[Reply] = field(default_factory=list)
    error: str | None = None


def detect(images: Images, categories: str | Sequence[str] | None = None, **settings: Any) -> list[DetectionResult]:
    """Return one result for each image and page of `images` (a file, a directory or a list of files), in order.

    `settings` are the flags of `odvl detect`, such as `model`, `base_url`, `query` and `tile_size`. If the
    coordinates do not fit the dialect, every result is a failure whose `error` names the dialect that fits.
    """
    config = resolve_detect_config(categories=categories, **settings)
    results = list(detect_images(config, list_input_files(images)))
    if mismatch := detect_mismatch(((result.tile_replies, result.size) for result in results if result.boxes), config):
        warning = mismatch.format_warning("dialect")
        return [replace(result, boxes=None, error=result.error or warning) for result in results]
    return results


def detect_mismatch(images: Iterable[tuple[Sequence[str], ImageSize]], config: DetectConfig) -> DialectMismatch | None:
    """Check the coordinate range in the first `images`, each given as its tiles' replies and its original size."""
    dialect = DIALECTS[str(config.dialect)]
    replies = []
    for tile_replies, size in islice(images, MAX_COMPARED_REPLIES):
        _, _, width, height = compute_tile_windows(size, config.tile_size or max(size))[0]
        input_size = dialect.compute_input_size((width, height), config.image_size)
        replies += [(reply, input_size) for reply in tile_replies]
    return detect_range_mismatch(replies, dialect.name, is_dialect_explicit=config.is_dialect_explicit)


def list_input_files(images: Images) -> list[Path | Page]:
    """Return every image, and every page of each PDF and multi-page TIFF, in `images`."""
    if isinstance(images, str | os.PathLike):
        path = Path(images)
        paths = list_image_files(path) if path.is_dir() else [path]
        if not paths or not path.exists():
            raise InputError(f"{path} has no image or PDF.")
    else:
        paths = [Path(image) for image in images]
    files: list[Path | Page] = []
    for path in paths:
        try:
            files += list_pages(path)
        except InputError:  # Reading it again reports the error as this file's result, and the others still run.
            files.append(Page(path, 1))
    return files


def detect_images(config: DetectConfig, files: Sequence[Path | Page]) -> Iterator[DetectionResult]:
    """Yield the result of each file, in order. Only one image is decoded at a time."""
    if not files:
        return
    jobs: deque[_Job] = deque()

    def iterate_prompts() -> Iterator[Prompt]:
        for file in files:
            jobs.append(_Job(file))
            yield from _build_prompts(jobs[-1], config)

    for completion in _create_backend(config).generate_replies(iterate_prompts(), config.max_tokens):
        while jobs[0].error:
            yield _build_result(jobs.popleft(), config)
        jobs[0].completions.append(completion)
        if len(jobs[0].completions) == len(jobs[0].windows) * len(config.split_categories()):
            yield _build_result(jobs.popleft(), config)
    yield from (_build_result(job, config) for job in jobs)


def _create_backend(config: DetectConfig) -> Backend:
    if config.base_url:
        fields = {"chat_template_kwargs": config.chat_template_kwargs} | (config.extra_body or {})
        return EndpointBackend(config.base_url, config.model, config.api_key_var, fields, config.concurrency)
    check_train_extra("Running a model without --base-url")
    from object_detection_vl.models.local import LocalBackend

    path = resolve_model_path(config.model)
    return LocalBackend.load(path, config.chat_template_kwargs, config.quantization, config.concurrency)


def _build_prompts(job: _Job, config: DetectConfig) -> Iterator[Prompt]:
    name = str(job.file)
    try:
        job.image_size = read_header(job.file, name).size
        job.windows = compute_tile_windows(job.image_size, config.tile_size or max(job.image_size))
        image = read_image(job.file, name, config.image_size if len(job.windows) == 1 else None)
    except InputError as error:
        job.error = str(error)
        return
    sample = Sample(name, image, **config.target.get_target_fields())
    for index in range(len(job.windows)):
        tile = sample if len(job.windows) == 1 else crop_tile(sample, job.windows, index)
        for categories in config.split_categories():
            prompt = build_prompt(replace(tile, categories=categories), config)
            job.input_sizes.append(prompt.image_size)
            yield prompt


def _build_result(job: _Job, config: DetectConfig) -> DetectionResult:
    path, page = job.file if isinstance(job.file, Page) else (job.file, None)
    parse_results = [
        parse(completion.text, config.requested_labels, str(config.dialect), input_size, truncated=completion.truncated)
        for completion, input_size in zip(job.completions, job.input_sizes)
    ]
    problems = tuple(dict.fromkeys(problem for result in parse_results for problem in result.problems))
    error = job.error or next((completion.error for completion in job.completions if completion.error), None)
    if not error and any(result.truncated for result in parse_results):
        error = "truncated reply, which may omit objects. Raise --max-tokens, or set --tile-size"
    elif not error and not all(result.has_answer for result in parse_results):
        error = f"unparsable reply: {problems[0]}"
    tile_replies = tuple(completion.text for completion in job.completions)
    reply = "\n".join(tile_replies)
    if error:
        return DetectionResult(path, job.image_size, None, reply, problems, error, page, tile_replies)
    tile_boxes = [
        Boxes.concatenate([result.boxes for result in results])
        for results in batched(parse_results, len(config.split_categories()))
    ]
    boxes = tile_boxes[0]
    if len(tile_boxes) > 1:
        boxes = merge_tile_boxes(
            tile_boxes, job.windows, job.image_size, compare_labels=not config.target.has_free_labels
        )
    return DetectionResult(path, job.image_size, boxes, reply, problems, None, page, tile_replies)
