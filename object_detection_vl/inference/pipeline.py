"""From images to objects, with the prompt, tiling and parser that training used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

from PIL import Image

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.sample import PixelWindow, Sample
from object_detection_vl.core.target import Target
from object_detection_vl.core.tiling import compute_tile_windows, merge_tile_boxes
from object_detection_vl.dialects import ParseResult, Prompt, build_prompt, parse
from object_detection_vl.errors import InputError
from object_detection_vl.inference.config import DetectConfig
from object_detection_vl.inference.result import DetectionResult
from object_detection_vl.models.backend import Backend, Reply
from object_detection_vl.scoring.confidence import add_confidence, find_confident_boxes, measure_attention
from object_detection_vl.scoring.voting import merge_by_vote, remove_repeated_boxes

_CONFIDENCE_DECIMALS = 6


@dataclass(frozen=True)
class ImageRequest:
    """What to detect in one image.

    Attributes:
        target: The request. Its ground truth is not read.
        tile_size: The side of the tiles, or `None` for the whole image.
        load_image: Returns the original's size and the image, which may be reduced to the side that it is given.
    """

    target: Target
    tile_size: int | None
    load_image: Callable[[int | None], tuple[ImageSize, Image.Image]]


@dataclass
class _Job:
    """One image whose replies are pending: each sample of each group of categories of each window."""

    target: Target
    image_size: ImageSize = (0, 0)
    windows: list[PixelWindow] = field(default_factory=list)
    prompts: list[tuple[Sequence[str], ImageSize]] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    error: str | None = None


def detect_images(
    config: DetectConfig, backend: Backend, requests: Iterable[ImageRequest]
) -> Iterator[DetectionResult]:
    """Yield the result of each request, in order and without its path. Only one image is decoded at a time."""
    jobs: deque[_Job] = deque()

    def iterate_prompts() -> Iterator[Prompt]:
        for request in requests:
            jobs.append(_Job(request.target))
            yield from _build_prompts(jobs[-1], request, config)

    for reply in backend.generate_replies(iterate_prompts(), config.max_tokens, config.samples):
        while jobs[0].error:
            yield DetectionResult(None, error=jobs.popleft().error)
        job = jobs[0]
        job.replies.append(reply)
        if len(job.replies) == len(job.windows) * len(config.split_categories(job.target)) * config.samples:
            yield _build_result(jobs.popleft(), config)
    yield from (DetectionResult(None, error=job.error) for job in jobs)


def _build_prompts(job: _Job, request: ImageRequest, config: DetectConfig) -> Iterator[Prompt]:
    try:
        job.image_size, image = request.load_image(None if request.tile_size else config.image_size)
        job.windows = compute_tile_windows(job.image_size, request.tile_size or max(job.image_size))
    except InputError as error:
        job.error = str(error)
        return
    sample = Sample("", image, **job.target.get_target_fields())
    for window in job.windows:
        tile = image.crop(window) if len(job.windows) > 1 else image
        for categories in config.split_categories(job.target):
            prompt = build_prompt(replace(sample, image=tile, categories=categories), config)
            job.prompts.append(([sample.query] if sample.query else categories, prompt.image_size))
            yield prompt


def _build_result(job: _Job, config: DetectConfig) -> DetectionResult:
    token_counts = [reply.token_count for reply in job.replies]
    result = DetectionResult(
        None,
        job.image_size,
        categories=job.target.categories,
        replies=tuple(reply.text for reply in job.replies),
        token_count=None if None in token_counts else sum(filter(None, token_counts)),
    )
    if error := next((reply.error for reply in job.replies if reply.error), None):
        return replace(result, error=error)
    groups = [
        [(reply, parse(reply.text, labels, str(config.dialect), size, truncated=reply.truncated)) for reply in replies]
        for (labels, size), replies in zip(job.prompts, batched(job.replies, config.samples))
    ]
    error = next(filter(None, map(_describe_failure, groups)), None)
    group_boxes = [_merge_samples(group, job.target, config) for group in groups]
    tile_boxes = [Boxes.concatenate(parts) for parts in batched(group_boxes, len(groups) // len(job.windows))]
    boxes = tile_boxes[0]
    if len(tile_boxes) > 1:
        boxes = merge_tile_boxes(tile_boxes, job.windows, job.image_size, compare_labels=not job.target.has_free_labels)
    if boxes.confidence is not None:
        boxes = replace(boxes, confidence=boxes.confidence.round(_CONFIDENCE_DECIMALS))
    return replace(
        result,
        boxes=None if error else boxes.select(find_confident_boxes(boxes, config.min_confidence)),
        all_boxes=boxes,
        issues=tuple(dict.fromkeys(issue for group in groups for _, parsed in group for issue in parsed.issues)),
        error=error,
        truncated=any(all(parsed.truncated for _, parsed in group) for group in groups),
    )


def _is_complete(parsed: ParseResult) -> bool:
    return parsed.has_answer and not parsed.truncated


def _describe_failure(samples: Sequence[tuple[Reply, ParseResult]]) -> str | None:
    """Return why none of the replies to one prompt is a complete answer, or `None` if one is."""
    if any(_is_complete(parsed) for _, parsed in samples):
        return None
    reply, parsed = samples[0]
    if reply.is_loop:
        return "the reply is a loop that repeats one box, and may omit objects. Try --samples 4"
    if parsed.truncated:
        return "truncated reply, which may omit objects. Raise --max-tokens, or set --tile-size"
    return f"unparsable reply: {parsed.problems[0]}"


def _merge_samples(samples: Sequence[tuple[Reply, ParseResult]], target: Target, config: DetectConfig) -> Boxes:
    """Return the objects of the replies to one prompt. Incomplete replies vote only if there is no other."""
    voters = [(reply, parsed) for reply, parsed in samples if _is_complete(parsed)] or samples
    if len(samples) == 1:
        return remove_repeated_boxes(_add_calibrated_confidence(*samples[0], config))
    boxes = [remove_repeated_boxes(parsed.boxes) for _, parsed in voters]
    if len(boxes) == 1:  # A single voter gives no share.
        return boxes[0]
    return merge_by_vote(boxes, compare_label_text=not target.has_free_labels)


def _add_calibrated_confidence(reply: Reply, parsed: ParseResult, config: DetectConfig) -> Boxes:
    boxes = add_confidence(parsed, reply.token_spans, reply.logprobs)
    if boxes.confidence is None:
        return boxes
    if config.attention_calibration and reply.attention is not None:
        shares = measure_attention(parsed, reply.token_spans, reply.attention)
        return replace(boxes, confidence=config.attention_calibration.apply(boxes.confidence * shares))
    return replace(boxes, confidence=config.calibration.apply(boxes.confidence)) if config.calibration else boxes
