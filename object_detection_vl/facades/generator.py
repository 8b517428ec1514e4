"""Generate one labeled image from a random number generator and a `GeneratorConfig`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from PIL import Image

from object_detection_vl.core.box_ops import COORDINATE_MAX, ImageSize, normalize_coordinates
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.target import Target
from object_detection_vl.facades.annotation import ProjectedObject, SceneAnnotation
from object_detection_vl.facades.config import STYLE_WEIGHTS, GeneratorConfig, Style
from object_detection_vl.facades.drawing.pipeline import generate_drawing
from object_detection_vl.facades.language.captions import build_caption
from object_detection_vl.facades.language.referring import EMPTY_PROBABILITY, sample_referring_query
from object_detection_vl.facades.render_client import SHARED_CLIENT
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Category
from object_detection_vl.facades.sheets import compose_sheet

_MAX_SCENE_ATTEMPTS = 16


@dataclass(frozen=True, kw_only=True)
class Facade(Target):
    """A `Target` with its generated RGB image, and the style in which that was rendered."""

    image: Image.Image
    style: Style


def generate_facade(rng: SceneRng, config: GeneratorConfig) -> Facade:
    """Return the sample that the state of `rng` and `config` determine."""
    style = rng.sample_weighted(STYLE_WEIGHTS[config.style])
    if config.queries == "referring":
        return _generate_referring_facade(rng, style, config)
    image, annotation = _render_annotated_image(rng, style, config)
    objects = [item for item in annotation.objects if item.is_labeled]
    labels: list[str] = [item.category for item in objects]
    if config.queries == "captions":
        labels = [build_caption(item, annotation, style) for item in objects]
    boxes = _build_boxes(objects, labels, image.size)
    return Facade(boxes, config.categories, has_captions=config.queries == "captions", image=image, style=style)


def _generate_referring_facade(rng: SceneRng, style: Style, config: GeneratorConfig) -> Facade:
    """Render scenes until one admits an expression. Whether it selects nothing is decided first, to fix that rate."""
    category = cast(Category, rng.choice(config.categories))
    is_empty = rng.sample_bool(EMPTY_PROBABILITY)
    attempt_count = 0
    while True:
        attempt_count += 1
        # The render worker advances only its own copy of a generator, so each attempt needs a new one.
        image, annotation = _render_annotated_image(SceneRng(rng.getrandbits(128)), style, config)
        query = sample_referring_query(rng, annotation, category, style, is_empty=is_empty)
        if query is not None:
            boxes = _build_boxes(query.objects, [category] * len(query.objects), image.size)
            return Facade(boxes, (category,), query=query.text, query_type=query.query_type, image=image, style=style)
        if attempt_count % _MAX_SCENE_ATTEMPTS == 0:
            is_empty = not is_empty


def _render_annotated_image(
    rng: SceneRng, style: Style, config: GeneratorConfig
) -> tuple[Image.Image, SceneAnnotation]:
    """Return a photo, a drawing or a sheet of drawings, and its annotation."""
    if style == "photo":
        return SHARED_CLIENT.request_render(rng, config.sample_difficulty(rng), config)
    drawings = [
        generate_drawing(rng, config.sample_difficulty(rng), style, config) for _ in range(config.elevations_per_sheet)
    ]
    if len(drawings) == 1:
        return drawings[0]
    sheet, origins = compose_sheet([image for image, _ in drawings], config.image_size)
    objects = []
    for (_, annotation), (left, top) in zip(drawings, origins):
        for item in annotation.objects:
            x1, y1, x2, y2 = item.box
            objects.append(item._replace(box=(x1 + left, y1 + top, x2 + left, y2 + top)))
    return sheet, SceneAnnotation(tuple(objects))


def _build_boxes(objects: Sequence[ProjectedObject], labels: Sequence[str], image_size: ImageSize) -> Boxes:
    # Models write integers, so a perfect answer reaches the maximum reward only on integer labels. Larger images need
    # decimals to keep the rounding error under half a pixel.
    decimal_count = max(0, int(np.ceil(np.log10(max(image_size) / COORDINATE_MAX))))
    return Boxes.from_xyxy(
        normalize_coordinates([item.box for item in objects], image_size).round(decimal_count), labels
    )
