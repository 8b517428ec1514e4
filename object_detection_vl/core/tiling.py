"""Split a large image into overlapping tiles, and merge the tiles' boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from object_detection_vl.core.box_ops import (
    COORDINATE_MAX,
    BoolArray,
    FloatArray,
    ImageSize,
    compute_areas,
    compute_iou,
    compute_sizes,
    normalize_coordinates,
)
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import normalize_label
from object_detection_vl.core.sample import PixelWindow, Sample, Tile
from object_detection_vl.errors import InputError

MIN_OVERLAP = 0.2
"""Neighboring tiles share at least this fraction of their side."""
MAX_TILES = 10_000
MIN_VISIBLE_FRACTION = 0.5
_MIN_GROWTH_PIXELS = 0.01
_MIN_COMPLETE_IOU = 0.7
_EDGE_TOLERANCE = 0.01
"""A box within this fraction of the tile's side from an inner edge is treated as cut by it."""
_MIN_MERGE_IOU = 0.4
_MIN_FRAGMENT_COVERAGE = 0.7
_MIN_CROSSED_FRACTION = 0.9


def compute_tile_windows(image_size: ImageSize, tile_size: int) -> list[PixelWindow]:
    """Return evenly spaced windows, row by row, that cover the image and have sides of at most `tile_size` pixels."""
    columns = _compute_intervals(image_size[0], tile_size)
    rows = _compute_intervals(image_size[1], tile_size)
    if len(columns) * len(rows) > MAX_TILES:
        raise InputError(f"tile_size={tile_size} gives over {MAX_TILES:,} tiles for {image_size}. Increase it.")
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def crop_tile(sample: Sample, windows: Sequence[PixelWindow], index: int) -> Sample:
    """Return the tile of a full-resolution `sample` at `windows[index]`."""
    window = windows[index]
    image_ground_truth = sample.boxes.to_records(with_ignored=True) if index == 0 else None
    return replace(
        sample,
        id=format_tile_id(sample.id, index),
        image=sample.image.crop(window),
        boxes=crop_tile_boxes(sample.boxes, sample.image.size, windows, index),
        tile=Tile(sample.id, sample.image.size, window, len(windows), image_ground_truth),
    )


def format_tile_id(image_id: str, index: int) -> str:
    """Return the sample ID of an image's tile."""
    return f"{image_id}#tile={index}"


def crop_boxes(boxes: Boxes, image_size: ImageSize, window: PixelWindow) -> Boxes:
    """Return the ground truth of a crop. An object of which it shows less than half becomes an ignore region."""
    visible_fractions = _clip_to_window(boxes, image_size, window)[1]
    return _crop_ground_truth(boxes, image_size, window, visible_fractions >= MIN_VISIBLE_FRACTION)


def crop_tile_boxes(boxes: Boxes, image_size: ImageSize, windows: Sequence[PixelWindow], index: int) -> Boxes:
    """Return the ground truth of the tile at `windows[index]`.

    A cut object becomes an ignore region if another tile shows a larger part that contains this one. Only the parts
    that merging needs, those of objects that no tile shows completely, remain ground truth.
    """
    pixels = boxes.to_pixels(image_size)
    parts = _clip_boxes(pixels, np.array(windows[index], dtype=np.float64))
    is_redundant = np.zeros(len(boxes), dtype=bool)
    window_array = np.array(windows, dtype=np.float64)
    for window in window_array[compute_iou(window_array[[index]], window_array)[0] > 0]:
        growth = (_clip_boxes(pixels, window) - parts) * np.array([-1, -1, 1, 1])
        is_redundant |= (growth >= 0).all(axis=1) & (growth > _MIN_GROWTH_PIXELS).any(axis=1)
    return _crop_ground_truth(boxes, image_size, windows[index], ~is_redundant)


def merge_tile_boxes(
    tile_boxes: Sequence[Boxes], windows: Sequence[PixelWindow], image_size: ImageSize, *, compare_labels: bool = True
) -> Boxes:
    """Merge the predictions of each tile into one prediction for each object, on 0-1000 of the whole image.

    Two boxes of overlapping tiles are the same object if they agree inside the area that both tiles show. An object
    that some tile shows completely takes that tile's box, and any other takes the union of its fragments.
    The label and the data are those of the most confident box.
    Unset `compare_labels` for free-text labels, which differ between the tiles of one object.
    """
    from scipy.cluster.hierarchy import DisjointSet

    window_array = np.array(windows, dtype=np.float64)
    pixel_boxes = [
        boxes.to_pixels((right - left, bottom - top)) + np.array([left, top, left, top])
        for boxes, (left, top, right, bottom) in zip(tile_boxes, windows, strict=True)
    ]
    xyxy = np.vstack(pixel_boxes)
    all_boxes = Boxes.concatenate(tile_boxes)
    labels = all_boxes.labels
    keys = np.array([normalize_label(label) if compare_labels else "" for label in labels])
    offsets = np.cumsum([0, *map(len, tile_boxes)])
    tile_indices = np.repeat(np.arange(len(windows)), np.diff(offsets))
    margins = _compute_margins(xyxy, window_array[tile_indices], image_size)

    is_cut = margins <= 0
    links = []
    for first, window in enumerate(window_array):
        later_iou = compute_iou(window[None], window_array[first + 1 :])[0]
        for second in first + 1 + np.flatnonzero(later_iou):
            rows = np.arange(offsets[first], offsets[first + 1])
            columns = np.arange(offsets[second], offsets[second + 1])
            shared = _clip_boxes(window_array[second][None], window)[0]
            links += _link_boxes(xyxy, keys, is_cut, rows, columns, shared)

    groups = DisjointSet(range(len(labels)))
    tile_index_list = tile_indices.tolist()
    for _, row, column in sorted(links, reverse=True):
        row_tiles = {tile_index_list[member] for member in groups.subset(row)}
        column_tiles = {tile_index_list[member] for member in groups.subset(column)}
        if row_tiles.isdisjoint(column_tiles):  # Two boxes of one tile are different objects.
            groups.merge(row, column)
    members_by_group = sorted(sorted(group) for group in groups.subsets())
    merged = [_combine_boxes(xyxy[members], margins[members]) for members in members_by_group]
    normalized = normalize_coordinates(merged, image_size).clip(0, COORDINATE_MAX)
    ranks = margins if all_boxes.confidence is None else np.nan_to_num(all_boxes.confidence)
    representatives = [max(members, key=ranks.__getitem__) for members in members_by_group]
    return replace(all_boxes.select(representatives), xyxy=normalized)


def _crop_ground_truth(boxes: Boxes, image_size: ImageSize, window: PixelWindow, is_object: BoolArray) -> Boxes:
    """Clip `boxes` to `window`. Visible boxes outside the mask `is_object` join the ignore regions."""
    clipped, visible_fractions = _clip_to_window(boxes, image_size, window)
    regions, region_fractions = _clip_to_window(boxes.ignored or Boxes(), image_size, window)
    objects = clipped.select(is_object & (visible_fractions > 0))
    cut_objects = clipped.select(~is_object & (visible_fractions > 0))
    return replace(objects, ignored=Boxes.concatenate([cut_objects, regions.select(region_fractions > 0)]))


def _compute_intervals(length: int, tile_size: int) -> list[tuple[int, int]]:
    if length <= tile_size:
        return [(0, length)]
    step_count = math.ceil((length - tile_size) / math.floor(tile_size * (1 - MIN_OVERLAP)))
    starts = (round(index * (length - tile_size) / step_count) for index in range(step_count + 1))
    return [(start, start + tile_size) for start in starts]


def _clip_boxes(xyxy: FloatArray, window: FloatArray) -> FloatArray:
    return xyxy.clip(window[[0, 1, 0, 1]], window[[2, 3, 2, 3]])


def _clip_to_window(boxes: Boxes, image_size: ImageSize, window: PixelWindow) -> tuple[Boxes, FloatArray]:
    """Return all `boxes` clipped and normalized to `window`, and the fraction of each one's area inside it."""
    left, top, right, bottom = window
    pixels = boxes.to_pixels(image_size)
    clipped = _clip_boxes(pixels, np.array(window, dtype=np.float64))
    visible_fractions = compute_areas(clipped) / np.maximum(compute_areas(pixels), 1e-12)
    normalized = normalize_coordinates(clipped - np.array([left, top, left, top]), (right - left, bottom - top))
    normalized = normalized.round(3)
    has_area = compute_areas(normalized) > 0
    return replace(boxes, xyxy=normalized, ignored=None), np.where(has_area, visible_fractions, 0.0)


def _compute_margins(xyxy: FloatArray, windows: FloatArray, image_size: ImageSize) -> FloatArray:
    """Return each box's distance from the nearest inner edge of its tile, less the tolerance. Cut boxes have <= 0."""
    distances = np.abs(xyxy - windows) - _EDGE_TOLERANCE * np.tile(compute_sizes(windows), 2)
    is_image_edge = windows == np.array([0, 0, *image_size])
    return np.where(is_image_edge, np.inf, distances).min(axis=1, initial=np.inf)


def _link_boxes(
    xyxy: FloatArray, keys: np.ndarray, is_cut: BoolArray, rows: np.ndarray, columns: np.ndarray, shared: FloatArray
) -> list[tuple[float, int, int]]:
    """Return (agreement, row, column) for the same-label boxes of two tiles that agree inside the `shared` window."""
    first = _clip_boxes(xyxy[rows], shared)
    second = _clip_boxes(xyxy[columns], shared)
    iou = compute_iou(first, second)
    # A narrow fragment's IoU is dominated by localization noise, so containment in the other box also links it.
    first_areas = compute_areas(first)[:, None]
    second_areas = compute_areas(second)
    intersections = iou * (first_areas + second_areas) / (1 + iou)
    is_first_fragment = is_cut[rows, None] & (intersections > _MIN_FRAGMENT_COVERAGE * first_areas)
    is_second_fragment = is_cut[columns] & (intersections > _MIN_FRAGMENT_COVERAGE * second_areas)
    is_linked = (iou >= _MIN_MERGE_IOU) | is_first_fragment | is_second_fragment
    # The box of a diagonal or bent object is mostly empty, so its fragments share only the part inside the window.
    are_both_cut = is_cut[rows, None] & is_cut[columns] & (iou > 0)
    if are_both_cut.any():
        is_linked |= are_both_cut & (_find_crossings(first, shared)[:, None] & _find_crossings(second, shared)).any(
            axis=2
        )
        diagonal_iou = _compute_diagonal_iou(xyxy[rows], xyxy[columns], shared)
        is_continued = are_both_cut & (diagonal_iou >= _MIN_MERGE_IOU)
        is_linked |= is_continued
        iou = np.where(is_continued, 1 + diagonal_iou, iou)  # The boxes of a parallel neighbor may overlap more.
    pairs = zip(*np.nonzero(is_linked & (keys[rows, None] == keys[columns])))
    return [(iou[row, column], int(rows[row]), int(columns[column])) for row, column in pairs]


def _find_crossings(clipped: FloatArray, window: FloatArray) -> BoolArray:
    """Return whether each box reaches across `window` horizontally and vertically, of shape (N, 2)."""
    return compute_sizes(clipped) >= _MIN_CROSSED_FRACTION * compute_sizes(window[None])


def _compute_diagonal_iou(first: FloatArray, second: FloatArray, window: FloatArray) -> FloatArray:
    """Return how well each pair of boxes agrees inside `window` if both hold a straight line, of shape (N, M)."""
    ious = [
        compute_iou(_clip_diagonals(first, window, slope), _clip_diagonals(second, window, slope)) for slope in (1, -1)
    ]
    return np.maximum(*ious)


def _clip_diagonals(xyxy: FloatArray, window: FloatArray, slope: int) -> FloatArray:
    """Return the bounds of the part of each box's diagonal inside `window`. `slope` is 1 from the top left, else -1."""
    starts = xyxy[:, [0, 1 if slope > 0 else 3]]
    steps = np.maximum(compute_sizes(xyxy), 1e-9) * np.array([1, slope])
    fractions = np.sort((window.reshape(2, 1, 2) - starts) / steps, axis=0)  # Where it enters and leaves, by axis.
    entries = fractions[0].max(axis=1, keepdims=True).clip(0, 1)
    exits = fractions[1].min(axis=1, keepdims=True).clip(entries, 1)
    ends = np.sort([starts + entries * steps, starts + exits * steps], axis=0)
    return np.hstack([ends[0], ends[1]])


def _combine_boxes(xyxy: FloatArray, margins: FloatArray) -> FloatArray:
    """Return the box furthest from its tile's edges if it is complete, else the union of the fragments."""
    if len(xyxy) == 1:
        return xyxy[0]
    union = np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])
    best = xyxy[margins.argmax()]
    best_area, union_area = compute_areas(np.array([best, union]))
    is_complete = margins.max() > 0 and best_area >= _MIN_COMPLETE_IOU * union_area  # `union` contains `best`.
    return best if is_complete else union
