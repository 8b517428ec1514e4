"""Detect replies whose coordinates are in another space than the one in which they were read."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from object_detection_vl.core.box_ops import COORDINATE_MAX, ImageSize
from object_detection_vl.dialects.reasoning import extract_answer
from object_detection_vl.dialects.scanner import BoxLimitError
from object_detection_vl.registries import DIALECTS
from object_detection_vl.scoring import AnswerKey
from object_detection_vl.scoring.metrics import sum_counts

MAX_COMPARED_REPLIES = 64
_MAX_REPLY_LENGTH = 50_000
_GOOD_F1 = 0.5
_SCALE_FACTORS = np.geomspace(0.25, 4, 57)
_FIXED_LONG_SIDES = (448, 512, 672, 768, 896, 1024, 1280, 1344, 1536, 1568, 2048)
_SAMPLED_REPLIES_FOR_RESIZING = 12
_MAX_OVERHANG = 1.05
_MAX_OUT_OF_RANGE_FRACTION = 0.2
_MIN_REPLIES_FOR_COVERAGE = 3
_MIN_BOXES_FOR_COVERAGE = 8
_MIN_PIXEL_COVERAGE = 0.75
_MAX_PIXEL_LIKE_OVERHANG = 1.01
_MAX_PIXEL_LIKE_SIDE = 800


class DialectMismatch(NamedTuple):
    """The evidence for a mismatch, and the dialect that fits. `None` means that the server resizes the image.

    `plausible_dialect` is the dialect in use, if the evidence does not exclude it.
    """

    evidence: str
    dialect: str | None
    plausible_dialect: str | None = None

    def format_warning(self, dialect_flag: str) -> str:
        """Return the warning, with the fix in terms of the command's own `dialect_flag`."""
        if self.dialect is None:
            fix = f"Turn off the server's resizing, or use {dialect_flag} qwen3, whose coordinates do not depend on it."
        elif self.plausible_dialect:
            fix = (
                f"Run again with {dialect_flag} {self.dialect} if the model writes pixels, "
                f"or with {dialect_flag} {self.plausible_dialect} if it does not."
            )
        else:
            fix = f"Run again with {dialect_flag} {self.dialect}."
        return f"{self.evidence}, so the boxes are probably misread. {fix}"


def detect_dialect_mismatch(replies: Iterable[tuple[AnswerKey, str]]) -> DialectMismatch | None:
    """Score the first replies that have ground truth in every dialect and at other image sizes."""
    labeled = ((key, reply[:_MAX_REPLY_LENGTH]) for key, reply in replies if key.boxes)
    compared = list(islice(labeled, MAX_COMPARED_REPLIES))
    if not compared:
        return None
    used = compared[0][0].dialect
    used_f1 = _compute_f1(compared, used, [key.image_size for key, _ in compared])
    if used_f1 >= _GOOD_F1:
        return None
    min_f1 = 2 * used_f1 + 0.05 + 0.25 / len(compared)
    scores = {}
    for name, dialect in DIALECTS.items():
        # A family's server resizes the image as its dialect would have before sending it.
        sizes = [dialect.compute_input_size(key.image_size, max(key.image_size)) for key, _ in compared]
        scores[name] = _compute_f1(compared, name, sizes)
    best = max(scores, key=scores.__getitem__)
    if scores[best] >= min_f1:
        return DialectMismatch(
            f"The replies have F1 {scores[best]:.2f} in the {best} dialect and {used_f1:.2f} in {used}", best
        )
    sampled = compared[:_SAMPLED_REPLIES_FOR_RESIZING]
    sizes_array = np.array([key.image_size for key, _ in sampled])
    scales = [*_SCALE_FACTORS, *(side / sizes_array.max(axis=1, keepdims=True) for side in _FIXED_LONG_SIDES)]
    resized_f1 = max(_compute_f1(sampled, "pixels", np.rint(sizes_array * scale).tolist()) for scale in scales)
    if resized_f1 >= 2 * used_f1 + 0.15 + 0.5 / len(sampled):
        return DialectMismatch(
            f"The replies have F1 {resized_f1:.2f} as pixels of a resized image and {used_f1:.2f} in {used}", None
        )
    return None


def detect_range_mismatch(
    replies: Sequence[tuple[str, ImageSize]], dialect_name: str, *, is_dialect_explicit: bool
) -> DialectMismatch | None:
    """Without ground truth, compare the range of the coordinates with the dialect's and with the size of each image.

    Coordinates that are in range but look like pixels are only circumstantial evidence. It is not used with
    `is_dialect_explicit`, which means that the user or the model's name has selected the dialect.
    """
    dialect = DIALECTS[dialect_name]
    rows = []
    box_count = 0
    for reply, image_size in replies:
        try:
            boxes = dialect.scan_boxes(extract_answer(reply).text[:_MAX_REPLY_LENGTH], ()).boxes
        except BoxLimitError:
            continue
        if boxes:
            box_count += len(boxes)
            maxima = np.array([box.coordinates for box in boxes]).reshape(-1, 2).max(axis=0)
            rows.append([maxima[::-1] if dialect.y_first else maxima, image_size, dialect.get_extent(image_size)])
    if not rows:
        return None
    maxima, sizes, extents = np.array(rows, dtype=np.float64).transpose(1, 0, 2)
    fits_pixels = bool((maxima <= sizes * _MAX_OVERHANG).all())
    if 0 < maxima.max() <= _MAX_OVERHANG < extents.min():
        return DialectMismatch("Every coordinate is between 0 and 1", "fractions")
    if (maxima > extents * _MAX_OVERHANG).any(axis=1).mean() > _MAX_OUT_OF_RANGE_FRACTION:
        evidence = f"The coordinates reach {maxima.max():g}, outside the range of the {dialect_name} dialect"
        if fits_pixels:
            return DialectMismatch(evidence, "pixels")
        return DialectMismatch(evidence, "qwen3" if maxima.max() <= COORDINATE_MAX * _MAX_OVERHANG else None)
    if (
        is_dialect_explicit
        or dialect.extent is None
        or dialect.max_coordinate is not None
        or len(rows) < _MIN_REPLIES_FOR_COVERAGE
        or box_count < _MIN_BOXES_FOR_COVERAGE
    ):
        return None
    coverage = (maxima / sizes).max(axis=0)
    is_pixel_like = ((coverage >= _MIN_PIXEL_COVERAGE) & (coverage <= _MAX_PIXEL_LIKE_OVERHANG)).all()
    if is_pixel_like and sizes.max() <= _MAX_PIXEL_LIKE_SIDE:
        evidence = f"No coordinate in {len(rows)} replies exceeds the size of its image in pixels"
        return DialectMismatch(evidence, "pixels", dialect_name)
    return None


def _compute_f1(replies: Sequence[tuple[AnswerKey, str]], dialect: str, sizes: Sequence[ImageSize]) -> float:
    keys = (replace(key, dialect=dialect, image_size=size) for (key, _), size in zip(replies, sizes))
    f1 = sum_counts(key.score(reply).counts for key, (_, reply) in zip(keys, replies)).f1
    return 0.0 if math.isnan(f1) else f1
