"""The two things that `odvl eval` scores: a model, and another detector's predictions."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from object_detection_vl.config import DEFAULT_DIALECT, DEFAULT_IMAGE_SIZE, RewardConfig
from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import BoxRecord
from object_detection_vl.core.images import encode_jpeg, fit_image
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.core.sample import Sample
from object_detection_vl.core.splits import ALL_SPLITS, EVALUATION
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.evaluation.records import Detection, Rollout
from object_detection_vl.inference import predictions_file
from object_detection_vl.inference.config import DetectConfig, locate_model, resolve_detect_config
from object_detection_vl.inference.detector import create_backend
from object_detection_vl.inference.evaluation_data import (
    DEFAULT_INFINITE_COUNT,
    EvaluationData,
    open_whole_images,
    select_evaluation_data,
)
from object_detection_vl.inference.evaluation_run import Evaluation
from object_detection_vl.inference.pipeline import ImageRequest, detect_images
from object_detection_vl.inference.predictions_file import ImageMatcher, Prediction
from object_detection_vl.inference.result import DetectionResult
from object_detection_vl.models.saved_settings import get_saved_source_options, read_saved_settings
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.sources import Source
from object_detection_vl.sources.factory import tile_source
from object_detection_vl.utils.hashing import compute_content_digest, compute_digest
from object_detection_vl.utils.identity import RunIdentity

_STORED_IMAGE_QUALITY = 80


def plan_model_evaluation(
    source_name: str | None, split: str | None, count: int | None, source_options: dict[str, Any], **settings: Any
) -> Evaluation:
    """Return the evaluation of a model. `settings` are the arguments of `Detector`, and the rest describe the data."""
    config = resolve_detect_config(has_request_per_image=True, **settings)
    model_path = locate_model(config.model, config.run, config.base_url)
    saved = read_saved_settings(model_path) if model_path else {}
    source_name = source_name or saved.get("data", {}).get("source")
    if not source_name:
        raise InputError(f"The model {config.model} has no saved source. Add --source.")
    options = get_saved_source_options(saved, source_name, source_options) | source_options
    split = split or EVALUATION
    source = open_whole_images(source_name, split, options | {"image_size": config.image_size})
    tile_size: Any = source_options.get("tile_size") or (config.tile_size or "none" if saved else "auto")
    config.tile_size = tile_source(source, tile_size, config.image_size, split).tile_size
    config.max_categories = source_options.get("max_categories") or config.max_categories
    if "categories" in source_options:
        config.categories = []
    data = select_evaluation_data(source, split, count, model_path)
    identity = RunIdentity("evaluation", config.get_identity_settings() | {"data_digest": data.compute_digest()})
    return Evaluation(data, identity, config.min_confidence, _ModelEvaluator(config, data).produce_rollouts)


def plan_prediction_evaluation(
    path: Path,
    source_name: str,
    split: str | None,
    count: int | None,
    source_options: dict[str, Any],
    min_confidence: float | None,
) -> Evaluation:
    """Return the evaluation of the predictions at `path`. Each must name an image and a class of the source."""
    predictions = predictions_file.read_predictions(path)
    threshold = min_confidence or 0.0
    open_split = partial(open_whole_images, source_name, options={"image_size": DEFAULT_IMAGE_SIZE} | source_options)
    source = open_split(split or EVALUATION)
    by_index, outside = _match_images(predictions, source, count)
    if outside and split is None and source.has_automatic_holdout:  # The detector knew nothing of our hold-out.
        source = open_split(ALL_SPLITS)
        source.warnings = ["The predictions are not limited to the automatic hold-out, so every image is scored."]
        by_index, outside = _match_images(predictions, source, count)
    elif outside and by_index and source.has_automatic_holdout:
        outside = _match_images(outside, open_split(ALL_SPLITS), count)[1]
    if outside:
        raise InputError(
            f"{outside[0].location}: the image {outside[0].image!r} is not in the split {split or EVALUATION!r} of "
            f"{source_name}. {len(outside)} of {len(predictions)} predictions match no image. "
            "Check --source and --split."
        )
    data = select_evaluation_data(source, split or EVALUATION, count, None)
    data.warnings.extend(_describe_matching(data, by_index))
    records = {index: _convert_predictions(source, index, items) for index, items in by_index.items()}
    digests = {file.name: compute_content_digest(file) for file in predictions_file.list_prediction_files(path)}
    settings = {"predictions_digest": compute_digest(digests), "data_digest": data.compute_digest()}

    def produce_rollouts(indices: Sequence[int]) -> Iterator[Rollout]:
        for index in indices:
            sample, size = data.load_sample(index)
            detection = Detection(records.get(index, []), size, threshold, reply_count=0)
            key = AnswerKey.from_sample(sample, DEFAULT_DIALECT, sample.image.size)
            yield _complete_rollout(_start_rollout(data, index, sample, key, str(path)), detection, data, index)

    return Evaluation(data, RunIdentity("evaluation", settings), threshold, produce_rollouts)


@dataclass(frozen=True)
class _ModelEvaluator:
    config: DetectConfig
    data: EvaluationData

    def produce_rollouts(self, indices: Sequence[int]) -> Iterator[Rollout]:
        pending: deque[Rollout] = deque()
        backend = create_backend(self.config)

        def iterate_requests() -> Iterator[ImageRequest]:
            for index in indices:
                sample, size = self.data.load_sample(index)
                dialect = DIALECTS[str(self.config.dialect)]
                key = AnswerKey.from_sample(
                    sample, dialect.name, dialect.compute_input_size(size, self.config.image_size)
                )
                pending.append(_start_rollout(self.data, index, sample, key, self.config.model))
                tile_size = self.config.tile_size if sample.may_be_tiled else None
                yield ImageRequest(self._build_request(key), tile_size, partial(self._load_image, index, sample, size))

        start_time = time.perf_counter()
        for index, result in zip(indices, detect_images(self.config, backend, iterate_requests())):
            yield self._add_result(pending.popleft(), result, index, time.perf_counter() - start_time)
            start_time = time.perf_counter()

    def _build_request(self, key: AnswerKey) -> AnswerKey:
        """Keep the model's own list of categories if it covers the source's, since it was trained on that prompt."""
        is_covered = set(map(normalize_label, key.categories)) <= set(map(normalize_label, self.config.categories))
        return replace(key, categories=tuple(self.config.categories)) if is_covered and not key.has_free_labels else key

    def _load_image(
        self, index: int, sample: Sample, size: ImageSize, max_side: int | None
    ) -> tuple[ImageSize, Image.Image]:
        return size, sample.image if max_side else self.data.source.load_full_resolution(index).image

    def _add_result(self, rollout: Rollout, result: DetectionResult, index: int, seconds: float) -> Rollout:
        if result.all_boxes is None:
            return Rollout(rollout.id, rollout.digest, error=result.error)
        # The source does not say whether a class that it lacks is present.
        unknown = set(map(normalize_label, result.categories)) - set(map(normalize_label, rollout.get_key().categories))
        detection = Detection(
            [box for box in result.all_boxes.to_records() if normalize_label(box["label"]) not in unknown],
            result.size,
            self.config.min_confidence,
            issues=[issue.name for issue in result.issues],
            has_answer=result.error is None,
            reply_count=len(result.replies),
            seconds=round(seconds, 4),
            token_count=result.token_count,
        )
        rollout.reply = result.reply
        rollout.truncated = result.truncated
        rollout.sampling = {"samples": self.config.samples}
        return _complete_rollout(rollout, detection, self.data, index)


def _start_rollout(data: EvaluationData, index: int, sample: Sample, key: AnswerKey, model: str) -> Rollout:
    image = encode_jpeg(fit_image(sample.image, DEFAULT_IMAGE_SIZE), _STORED_IMAGE_QUALITY).to_data_url()
    reward_settings = RewardConfig().get_reward_options()
    return Rollout(
        *data.identify_sample(index, sample),
        model,
        key,
        reward_settings=reward_settings,
        style=sample.style,
        image=image,
    )


def _complete_rollout(rollout: Rollout, detection: Detection, data: EvaluationData, index: int) -> Rollout:
    detection.image_number = data.get_image_number(index)
    rollout.detection = detection
    rollout.reward = rollout.rescore().total
    return rollout


def _match_images(
    predictions: Sequence[Prediction], source: Source, count: int | None
) -> tuple[dict[int, list[Prediction]], list[Prediction]]:
    """Return the predictions for each index of `source`, and those for no image of it."""
    matcher = ImageMatcher(source, range(source.length or count or DEFAULT_INFINITE_COUNT))
    by_index: defaultdict[Any, list[Prediction]] = defaultdict(list)
    for prediction in predictions:
        by_index[matcher.find_index(prediction)].append(prediction)
    outside = by_index.pop(None, [])
    return by_index, outside


def _describe_matching(data: EvaluationData, by_index: dict[int, list[Prediction]]) -> Iterator[str]:
    """Yield the assumptions that decide a score, and that the predictions' format cannot confirm."""
    if missing_count := sum(index not in by_index for index in data.indices):
        yield f"{missing_count} of {len(data.indices)} images have no prediction, so their objects count as missed."
    boxes = ((index, item) for index, items in by_index.items() for item in items if item.box)
    for index, first in islice(boxes, 1):
        names = predictions_file.number_classes(data.source.get_coco_ids(index).class_names)
        if first.class_index is not None and first.category is None and len(names) > 1:
            classes = format_names(f"{number} ({name or 'not requested'})" for number, name in names.items())
            yield f"The class indices are read as {classes}. For another order, put a classes.txt beside the files."


def _convert_predictions(source: Source, index: int, predictions: Sequence[Prediction]) -> list[BoxRecord]:
    class_names = dict(source.get_coco_ids(index).class_names)
    size = source.get_layout(index).image_size
    return list(filter(None, (predictions_file.convert_prediction(item, class_names, size) for item in predictions)))
