"""`Detector`: a model that is loaded once, and finds objects in any number of images."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.images import Page
from object_detection_vl.core.tiling import compute_tile_windows
from object_detection_vl.evaluation.dialect_mismatch import MAX_COMPARED_REPLIES, DialectMismatch, detect_range_mismatch
from object_detection_vl.inference.config import DetectConfig, resolve_detect_config
from object_detection_vl.inference.inputs import ImageInput, SingleImage, is_image_in_memory, list_images, load_image
from object_detection_vl.inference.pipeline import ImageRequest, detect_images
from object_detection_vl.inference.result import DetectionResult
from object_detection_vl.models.availability import check_train_extra
from object_detection_vl.models.backend import Backend
from object_detection_vl.models.saved_settings import read_saved_settings, resolve_model_path
from object_detection_vl.registries import DIALECTS


class Detector:
    """Finds objects with a local or a served model. A setting that is `None` comes from the trained model.

    Args:
        model: A training run, a checkpoint, a model directory or a Hub ID. With `base_url`, the served model's name.
        categories: The categories to detect. By default, those that the model was trained on.
        query: A referring expression, such as "the windows on the top floor", in place of `categories`.
        base_url: An OpenAI-compatible endpoint, such as http://localhost:8000/v1.
        run: With `base_url`, the training run, model directory or Hub ID whose saved settings to use.
        tile_size: Detect in overlapping tiles with this side, in pixels of the original image.
        samples: Sample this many replies, and merge them by vote. The confidence is then the share of the votes.
        min_confidence: Leave out the boxes below it.
        max_tokens: The token limit of a reply.
        **settings: The other flags of `odvl detect`, such as `dialect`, `image_size`, `captions` and `api_key_var`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        categories: str | Sequence[str] | None = None,
        *,
        query: str | None = None,
        base_url: str | None = None,
        run: str | os.PathLike[str] | None = None,
        tile_size: int | Literal["none"] | None = None,
        samples: int | None = None,
        min_confidence: float | None = None,
        max_tokens: int | None = None,
        **settings: Any,
    ) -> None:
        self.config = resolve_detect_config(
            model=model,
            categories=categories,
            query=query,
            base_url=base_url,
            run=run,
            tile_size=tile_size,
            samples=samples,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
            **settings,
        )
        self._backend = create_backend(self.config)

    def predict(self, images: ImageInput | Iterable[ImageInput]) -> Any:
        """Return the `DetectionResult` of a path, a PIL image or an RGB array.

        A list, a directory or a file with pages gives a list, with one result for each image and page.
        """
        results = self.predict_all(images)
        is_one_file = isinstance(images, str | os.PathLike) and Path(images).is_file() and results[0].page is None
        return results[0] if is_one_file or is_image_in_memory(images) else results

    def predict_all(self, images: ImageInput | Iterable[ImageInput]) -> list[DetectionResult]:
        """Return a list, whatever `images` is. If the coordinates do not fit the dialect, every result is a failure."""
        results = list(iterate_results(self.config, self._backend, list_images(images)))
        answered = ((result.replies, result.size) for result in results if result.all_boxes or result.issues)
        if mismatch := detect_mismatch(answered, self.config):
            warning = mismatch.format_warning("dialect")
            return [replace(result, boxes=None, error=result.error or warning) for result in results]
        return results


def detect(
    images: ImageInput | Iterable[ImageInput],
    categories: str | Sequence[str] | None = None,
    *,
    model: str | os.PathLike[str] = "",
    **settings: Any,
) -> list[DetectionResult]:
    """Load a model, and return one result for each image and page, in order. To load it only once, use `Detector`.

    Args:
        images: A file, a directory, a PIL image, an RGB array, or a list of files, images and arrays.
        categories: See `Detector`.
        model: See `Detector`.
        **settings: The other arguments of `Detector`.
    """
    return Detector(model, categories, **settings).predict_all(images)


def iterate_results(config: DetectConfig, backend: Backend, images: Sequence[SingleImage]) -> Iterator[DetectionResult]:
    """Yield the result of each image, in order."""
    requests = (ImageRequest(config.target, config.tile_size, partial(load_image, image)) for image in images)
    for image, result in zip(images, detect_images(config, backend, requests)):
        if isinstance(image, Page):
            yield replace(result, path=image.path, page=image.number)
        else:
            yield replace(result, path=image) if isinstance(image, Path) else result


def create_backend(config: DetectConfig) -> Backend:
    """Connect to the endpoint, or load the weights."""
    if config.base_url:
        from object_detection_vl.models.endpoint import EndpointBackend

        fields = _build_model_fields(config)
        user_fields = config.extra_body or {}
        return EndpointBackend(
            config.base_url, config.model, config.api_key_var, fields, user_fields, config.concurrency
        )
    check_train_extra("Running a model without --base-url")
    from object_detection_vl.models.loading import compute_bounded_processor_options
    from object_detection_vl.models.local import LocalBackend

    path = resolve_model_path(config.model)
    options = {} if read_saved_settings(path) else compute_bounded_processor_options(path, config.image_size)
    backend = LocalBackend.load(path, config.chat_template_kwargs, config.quantization, config.concurrency, options)
    backend.records_attention = config.attention_calibration is not None
    return backend


def _build_model_fields(config: DetectConfig) -> dict[str, Any]:
    """Return the request fields with which a server runs a trained model as it was scored."""
    is_thinking_off = (config.chat_template_kwargs or {}).get("enable_thinking") is False
    is_ollama = ":" in config.model  # Its names have a tag, and it ignores `chat_template_kwargs`.
    return {
        "chat_template_kwargs": config.chat_template_kwargs,
        "reasoning_effort": "none" if is_thinking_off and is_ollama else None,
        "repetition_penalty": 1.0 if config.run else None,
    }


def detect_mismatch(images: Iterable[tuple[Sequence[str], ImageSize]], config: DetectConfig) -> DialectMismatch | None:
    """Check the coordinate range in the first `images`, each given as its tiles' replies and its original size."""
    dialect = DIALECTS[str(config.dialect)]
    replies = []
    for tile_replies, size in islice(images, MAX_COMPARED_REPLIES):
        _, _, width, height = compute_tile_windows(size, config.tile_size or max(size))[0]
        input_size = dialect.compute_input_size((width, height), config.image_size)
        replies += [(reply, input_size) for reply in tile_replies]
    return detect_range_mismatch(replies, dialect.name, is_dialect_explicit=config.is_dialect_explicit)
