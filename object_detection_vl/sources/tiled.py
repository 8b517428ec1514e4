"""A source whose samples are the overlapping tiles of another source's images."""

import math
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, count, islice
from typing import Any, override

import numpy as np
from cachetools import LRUCache

from object_detection_vl.config import MIN_IMAGE_SIZE, TileSize
from object_detection_vl.core.box_ops import compute_sizes
from object_detection_vl.core.images import fit_image
from object_detection_vl.core.sample import PixelWindow, Sample
from object_detection_vl.core.tiling import compute_tile_windows, crop_tile, crop_tile_boxes, format_tile_id
from object_detection_vl.errors import InputError
from object_detection_vl.sources.base import SampleFingerprint, SampleLayout, Source
from object_detection_vl.sources.wrapper import SourceWrapper
from object_detection_vl.utils.hashing import compute_digest

_MIN_AUTO_DOWNSCALE = 2.5
"""`auto` tiles only images whose longest side is at least this many times the model's input."""
_SMALL_OBJECT_SIDE = 12
"""`auto` tiles only if the shorter side of the median object would be under this many pixels."""
_TARGET_OBJECT_SIDE = 32
_INSPECTED_FINITE_IMAGES = 64
_INSPECTED_INFINITE_IMAGES = 4
_SHUFFLED_IMAGE_COUNT = 16
_MAX_CACHED_PIXELS = 2**28


class TiledSource(SourceWrapper):
    """The tiles of `images`, scaled down to `image_size`. The tiles of one image are consecutive and share its split.

    An infinite training source gives one tile of each image instead, so that any index is loaded in constant time.
    """

    tile_size: int

    def __init__(self, images: Source, tile_size: int, image_size: int | None, *, is_training: bool) -> None:
        super().__init__([images])
        self.tile_size = tile_size
        self.is_thread_safe = False
        self._images = images
        self._image_size = image_size
        self._is_training = is_training
        self._has_one_tile_per_image = is_training and images.length is None
        self._first_tile_indices = [0]
        self._cached_images: LRUCache[int, Sample] = LRUCache(_MAX_CACHED_PIXELS, _count_cached_pixels)
        self._cached_layout: tuple[int, SampleLayout] | None = None
        self._checked_images: set[int] = set()
        self._lock = threading.RLock()
        for _ in range(images.length or 0):
            self._index_next_image()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_cached_images": LRUCache(_MAX_CACHED_PIXELS, _count_cached_pixels)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    @override
    def length(self) -> int | None:
        return None if self._images.length is None else self._first_tile_indices[-1]

    @override
    def locate_sample(self, index: int) -> tuple[Source, int]:
        return self._images, self._locate_tile(index)[0]

    @override
    def replace_sources(self, sources: Sequence[Source]) -> Source:
        source = TiledSource(sources[0], self.tile_size, self._image_size, is_training=self._is_training)
        source.warnings = self.warnings
        return source

    @override
    def __getitem__(self, index: int) -> Sample:
        tile = self.load_full_resolution(index)
        return replace(tile, image=fit_image(tile.image, self._image_size))

    @override
    def load_full_resolution(self, index: int) -> Sample:
        image_index, tile_index = self._locate_tile(index)
        with self._lock:
            if image_index not in self._cached_images:
                self._cached_images[image_index] = self._images.load_full_resolution(image_index)
            sample = self._cached_images[image_index]
        windows = compute_tile_windows(sample.image.size, self.tile_size)
        return crop_tile(sample, windows, tile_index % len(windows))

    @override
    def get_layout(self, index: int) -> SampleLayout:
        image_index, tile_index = self._locate_tile(index)
        with self._lock:
            if self._cached_layout is None or self._cached_layout[0] != image_index:
                self._cached_layout = image_index, self._images.get_layout(image_index)
            image_size, boxes = self._cached_layout[1]
        windows = compute_tile_windows(image_size, self.tile_size)
        tile_index %= len(windows)
        left, top, right, bottom = windows[tile_index]
        return SampleLayout((right - left, bottom - top), crop_tile_boxes(boxes, image_size, windows, tile_index))

    @override
    def get_fingerprint(self, index: int) -> SampleFingerprint:
        image_id, digest = super().get_fingerprint(index)
        tile_id = format_tile_id(image_id, self._locate_tile(index)[1])
        return SampleFingerprint(tile_id, compute_digest(digest, self.tile_size))

    @override
    def check_sample(self, index: int) -> None:
        image_index = self._locate_tile(index)[0]
        if image_index not in self._checked_images:
            self._images.check_sample(image_index)
            self._checked_images.add(image_index)

    # These build on `load_full_resolution`, so that they describe the tile and not its image.
    inspect_sample = Source.inspect_sample
    load_encoded_sample = Source.load_encoded_sample

    @override
    def iterate_evaluation_order(self) -> Iterator[int]:
        """Shuffle the tiles of 16 images at a time, so that a prefix covers all parts of many images."""
        if self._has_one_tile_per_image:
            yield from count()
        for image_indices in batched(self._images.iterate_evaluation_order(), _SHUFFLED_IMAGE_COUNT):
            with self._lock:
                while len(self._first_tile_indices) <= max(image_indices) + 1:
                    self._index_next_image()
            starts = self._first_tile_indices
            ranked = [
                (compute_digest("order", self._images.get_group_key(image), index - starts[image]), index)
                for image in image_indices
                for index in range(starts[image], starts[image + 1])
            ]
            yield from (index for _, index in sorted(ranked))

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


def _count_cached_pixels(sample: Sample) -> int:
    """Return the size of a cache entry. Its lower bound limits the number of entries."""
    pixel_count = min(sample.image.width * sample.image.height, _MAX_CACHED_PIXELS)
    return max(pixel_count, _MAX_CACHED_PIXELS // _SHUFFLED_IMAGE_COUNT)


def apply_tiling(images: Source, tile_size: TileSize, image_size: int, *, is_training: bool) -> Source:
    """Return `images` in tiles of `tile_size` pixels, or unchanged where `auto` finds no need."""
    if tile_size != "auto":
        if not isinstance(tile_size, int) or tile_size < MIN_IMAGE_SIZE:
            raise InputError(f"tile_size must be auto, none or an integer from {MIN_IMAGE_SIZE}, got {tile_size!r}.")
        return TiledSource(images, tile_size, image_size, is_training=is_training)
    if not images:
        return images
    chosen_size = choose_tile_size(images.get_tiling_reference(), image_size)
    if chosen_size is None:
        return images
    if not images[0].may_be_tiled:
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

    The side is `image_size` times a power of two, so that adding images rarely changes it.
    """
    if not images.may_exceed_image_size:
        return None
    inspected_count = _INSPECTED_INFINITE_IMAGES if images.length is None else _INSPECTED_FINITE_IMAGES
    object_sides = []
    downscales = []
    for index in islice(images.iterate_evaluation_order(), inspected_count):
        try:
            layout = images.get_layout(index)
        except InputError:  # It may be in another split, and is reported where it is used.
            continue
        object_sides += compute_sizes(layout.boxes.to_pixels(layout.image_size)).min(axis=1).tolist()
        downscales += [max(1.0, max(layout.image_size) / image_size)] * len(layout.boxes)
    if not object_sides or np.median(downscales) < _MIN_AUTO_DOWNSCALE:
        return None
    if np.median(np.divide(object_sides, downscales)) >= _SMALL_OBJECT_SIDE:
        return None
    exponent = round(math.log2(max(1.0, np.median(object_sides) / _TARGET_OBJECT_SIDE)))
    return image_size * 2**exponent
