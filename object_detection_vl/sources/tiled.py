"""A source whose samples are the overlapping tiles of another source's images."""

import math
import threading
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import override

import numpy as np

from object_detection_vl.config import MIN_IMAGE_SIZE, TileSize
from object_detection_vl.core.box_ops import compute_sizes
from object_detection_vl.core.images import fit_image
from object_detection_vl.core.sample import PixelWindow, Sample
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile, format_tile_id
from object_detection_vl.errors import InputError
from object_detection_vl.sources.base import SampleFingerprint, Source
from object_detection_vl.utils.hashing import compute_digest

_MIN_AUTO_DOWNSCALE = 2.5
"""`auto` tiles only images whose longest side is at least this many times the model's input."""
_SMALL_OBJECT_SIDE = 12
"""`auto` tiles only if the shorter side of the median object would be under this many pixels."""
_TARGET_OBJECT_SIDE = 32
_INSPECTED_FINITE_IMAGES = 64
_INSPECTED_INFINITE_IMAGES = 4


class TiledSource(Source):
    """The tiles of `images`, scaled down to `image_size`. The tiles of one image are consecutive and share its split.

    An infinite training source gives one tile of each image instead, so that any index is loaded in constant time.
    """

    def __init__(self, images: Source, tile_size: int, image_size: int | None, *, is_training: bool) -> None:
        self.categories = images.categories
        self.warnings = list(images.warnings)
        self.issues = images.issues
        self.has_automatic_holdout = images.has_automatic_holdout
        self.generator_version = images.generator_version
        self.tile_size: int = tile_size
        self._images = images
        self._image_size = image_size
        self._has_one_tile_per_image = is_training and images.length is None
        self._first_tile_indices = [0]
        self._cached_image: tuple[int, Sample] | None = None
        self._lock = threading.RLock()
        for _ in range(images.length or 0):
            self._index_next_image()

    @property
    @override
    def length(self) -> int | None:
        return None if self._images.length is None else self._first_tile_indices[-1]

    @override
    def __getitem__(self, index: int) -> Sample:
        tile = self.load_full_resolution(index)
        return replace(tile, image=fit_image(tile.image, self._image_size))

    @override
    def load_full_resolution(self, index: int) -> Sample:
        image_index, tile_index = self._locate_tile(index)
        with self._lock:
            if self._cached_image is None or self._cached_image[0] != image_index:
                self._cached_image = None  # Frees the previous image before the next one is decoded.
                self._cached_image = image_index, self._images.load_full_resolution(image_index)
            sample = self._cached_image[1]
        windows = compute_tile_windows(sample.image.size, self.tile_size)
        return crop_tile(sample, windows, tile_index % len(windows))

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        image_index, tile_index = self._locate_tile(index)
        image_id, digest = self._images.get_fingerprint(image_index)
        return SampleFingerprint(format_tile_id(image_id, tile_index), compute_digest(digest, self.tile_size))

    @override
    def get_group_key(self, index: int) -> str:
        return self._images.get_group_key(self._locate_tile(index)[0])

    @override
    def check_sample(self, index: int) -> None:
        image_index, tile_index = self._locate_tile(index)
        if tile_index == 0:
            self._images.check_sample(image_index)

    @override
    def iterate_evaluation_order(self) -> Iterator[int]:
        if self.length is None:
            return count()
        starts = self._first_tile_indices
        image_order = self._images.iterate_evaluation_order()
        return (index for image in image_order for index in range(starts[image], starts[image + 1]))

    def _locate_tile(self, index: int) -> tuple[int, int]:
        """Return the index of the image, and that of the tile modulo the image's tile count."""
        if self._has_one_tile_per_image:
            return index, int(compute_digest("tile", index)[:6], 16)
        if self.length is not None:
            index = range(self.length)[index]
        with self._lock:
            while self._first_tile_indices[-1] <= index:
                self._index_next_image()
        image_index = bisect_right(self._first_tile_indices, index) - 1
        return image_index, index - self._first_tile_indices[image_index]

    def _index_next_image(self) -> None:
        layout = self._images.get_layout(len(self._first_tile_indices) - 1)
        windows: list[PixelWindow] = compute_tile_windows(layout.image_size, self.tile_size)
        self._first_tile_indices.append(self._first_tile_indices[-1] + len(windows))


def apply_tiling(images: Source, tile_size: TileSize, image_size: int, *, is_training: bool) -> Source:
    """Return `images` in tiles of `tile_size` pixels, or unchanged where `auto` finds no need."""
    if tile_size != "auto":
        if not isinstance(tile_size, int) or tile_size < MIN_IMAGE_SIZE:
            raise InputError(f"tile_size must be auto, none or an integer from {MIN_IMAGE_SIZE}, got {tile_size!r}.")
        return TiledSource(images, tile_size, image_size, is_training=is_training)
    chosen_size = choose_tile_size(images, image_size)
    if chosen_size is None:
        return images
    if images[0].query:
        images.warnings = [
            *images.warnings,
            f'The objects are small at {image_size} pixels, but a query such as "the leftmost one" cannot be answered '
            "from a tile, so the images stay whole. Raise image_size, or set tile_size.",
        ]
        return images
    source = TiledSource(images, chosen_size, image_size, is_training=is_training)
    source.warnings = [
        *source.warnings,
        f"The objects would be too small at {image_size} pixels, so the images are split into tiles of "
        f"{chosen_size} pixels. Set tile_size to another size, or to none.",
    ]
    return source


def choose_tile_size(images: Source, image_size: int) -> int | None:
    """Return a tile side at which the median object is about 32 pixels for the model, or `None` if no tiling is needed.

    The side is `image_size` times a power of two, so that the splits of one dataset nearly always agree on it.
    """
    if not images.may_exceed_image_size:
        return None
    inspected_count = _INSPECTED_INFINITE_IMAGES if images.length is None else _INSPECTED_FINITE_IMAGES
    object_sides = []
    downscales = []
    for index in islice(images.iterate_evaluation_order(), inspected_count):
        layout = images.get_layout(index)
        object_sides += compute_sizes(layout.boxes.to_pixels(layout.image_size)).min(axis=1).tolist()
        downscales += [max(1.0, max(layout.image_size) / image_size)] * len(layout.boxes)
    if not object_sides or np.median(downscales) < _MIN_AUTO_DOWNSCALE:
        return None
    if np.median(np.divide(object_sides, downscales)) >= _SMALL_OBJECT_SIDE:
        return None
    exponent = round(math.log2(max(1.0, np.median(object_sides) / _TARGET_OBJECT_SIDE)))
    return image_size * 2**exponent
