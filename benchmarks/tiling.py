"""Merging against supervision's `InferenceSlicer`, and the time of `odvl detect` by pages and pixels."""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import supervision
from timing import measure_command

from object_detection_vl import Boxes, score
from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.core.box_ops import compute_areas, normalize_coordinates
from object_detection_vl.core.tiling import compute_tile_windows, merge_tile_boxes
from object_detection_vl.dialects import ParseResult
from object_detection_vl.scoring.metrics import sum_counts
from support.commands import build_command
from support.sheets import draw_sheet, sample_sheet

TILE_SIZE = 640
OVERLAP = 128


def detect_visible_parts(xyxy, window):
    """A model that is correct about each tile. It returns the visible part of each object, in the tile's pixels."""
    origin = np.tile(window[:2], 2)
    parts = xyxy.clip(origin, np.tile(window[2:], 2)) - origin
    return parts[compute_areas(parts) > 0]


def merge_with_ours(size, xyxy):
    windows = compute_tile_windows(size, TILE_SIZE)
    parts = [normalize_coordinates(detect_visible_parts(xyxy, window), (TILE_SIZE, TILE_SIZE)) for window in windows]
    return merge_tile_boxes([Boxes.from_xyxy(part, ["window"] * len(part)) for part in parts], windows, size)


def merge_with_supervision(size, xyxy, **options):
    def detect_slice(tile):
        (left, top), (right, bottom) = tile[0, 0], tile[-1, -1] + 1
        parts = detect_visible_parts(xyxy, (left, top, right, bottom))
        return supervision.Detections(parts, confidence=np.ones(len(parts)), class_id=np.zeros(len(parts), dtype=int))

    coordinates = np.indices(size[::-1], dtype=np.int16)[::-1].transpose(1, 2, 0)  # Each pixel holds its x and y.
    slicer = supervision.InferenceSlicer(detect_slice, TILE_SIZE, OVERLAP, **options)
    start_time = time.perf_counter()
    merged = slicer(coordinates).xyxy
    seconds = time.perf_counter() - start_time
    return Boxes.from_xyxy(normalize_coordinates(merged, size).clip(0, 1000), ["window"] * len(merged)), seconds


def compare_merging(size, attempt_count):
    def merge_timed(size, xyxy):
        start_time = time.perf_counter()
        return merge_with_ours(size, xyxy), time.perf_counter() - start_time

    methods = {
        "ours": merge_timed,
        "supervision, default": merge_with_supervision,
        "supervision, merging by IoS": lambda size, xyxy: merge_with_supervision(
            size, xyxy, overlap_filter="non_max_merge", overlap_metric="IOS"
        ),
    }
    sheets = [sample_sheet(np.random.default_rng(seed), size, attempt_count)[1] for seed in range(5)]
    for name, merge in methods.items():
        merged, durations = zip(*(merge(size, boxes.to_pixels(size)) for boxes in sheets))
        counts = sum_counts(score(ParseResult(predictions), boxes).counts for predictions, boxes in zip(merged, sheets))
        print(
            f"{size[0]} px, {counts.ground_truth // 5} objects, {name}: "
            f"F1 {counts.f1:.3f}, {min(durations) * 1000:.0f} ms"
        )


def measure_detection(page_count, size):
    with tempfile.TemporaryDirectory() as directory, serve_chat_completions(lambda request: "[]") as url:
        page = draw_sheet(size)[0].convert("L")
        page.save(Path(directory, "sheets.pdf"), save_all=True, append_images=[page] * (page_count - 1), resolution=150)
        flags = ("--categories", "window", "-m", "m", "--base-url", url, "--tile-size", TILE_SIZE)
        seconds, megabytes = measure_command(build_command("odvl", "detect", "sheets.pdf", *flags), cwd=directory)
    print(f"detect, {page_count} pages of {size[0]} x {size[1]}: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    compare_merging((2500, 2500), 150)
    compare_merging((8000, 8000), 1500)
    for page_count, size in ((2, (3000, 2000)), (20, (3000, 2000)), (2, (9500, 6300))):
        measure_detection(page_count, size)
