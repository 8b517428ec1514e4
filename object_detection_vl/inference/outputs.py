"""The files that `odvl detect` derives from its results: annotated images, counts and a dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from object_detection_vl.core.box_ops import COORDINATE_MAX, normalize_coordinates
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.images import PAGE_SEPARATOR, Page, encode_image, read_encoded_image, read_image
from object_detection_vl.core.labels import deduplicate_labels, normalize_label
from object_detection_vl.core.visualization import draw_boxes
from object_detection_vl.export.staging import write_resumable_dataset
from object_detection_vl.formats.own_outputs import ANNOTATED_IMAGE_DIRECTORY, MODEL_LABELS_KEY
from object_detection_vl.formats.writer import ExportRecord
from object_detection_vl.inference.config import DetectConfig
from object_detection_vl.utils.files import write_atomic
from object_detection_vl.utils.hashing import compute_digest
from object_detection_vl.utils.manifest import read_manifest
from object_detection_vl.utils.spreadsheets import write_csv

COUNTS_FILE = "counts.csv"
_PREVIEW_SIZE = 1600
_MISSING_LABEL = "unlabelled"

DetectionRow = dict[str, Any]
"""A line of `detections.jsonl`."""


def resolve_input_file(root: Path, name: str) -> Path | Page:
    """Return the image or page that a row's `file_name` refers to."""
    file_name, _, page_number = name.rpartition(PAGE_SEPARATOR)
    return Page(root / file_name, int(page_number)) if file_name and page_number.isdigit() else root / name


def write_preview(output_directory: Path, name: str, file: Path | Page, boxes: Boxes, config: DetectConfig) -> None:
    """Write the annotated image. With tiling it keeps its full resolution, so that small objects can be checked."""
    image = read_image(file, name, None if config.tile_size else _PREVIEW_SIZE)
    encoded = encode_image(draw_boxes(image, boxes))
    write_atomic(_get_preview_path(output_directory, name, encoded.suffix), encoded.data)


def remove_preview(output_directory: Path, name: str) -> None:
    """Delete the annotated image of an outdated result."""
    for suffix in (".png", ".jpg"):
        _get_preview_path(output_directory, name, suffix).unlink(missing_ok=True)


def count_labels(row: DetectionRow, config: DetectConfig) -> dict[str, int]:
    """Return the number of boxes of each label, with 0 for a requested category that is absent."""
    requested = [] if config.captions else config.requested_labels
    return dict.fromkeys(requested, 0) | Counter(_resolve_labels(row, config))


def write_counts(output_directory: Path, rows: Sequence[DetectionRow], config: DetectConfig) -> None:
    """Write one CSV line for each label of each image or page."""
    lines = []
    for row in rows:
        file = resolve_input_file(Path(), row["file_name"])
        path, page_number = file if isinstance(file, Page) else (file, 1)
        lines += [(path.as_posix(), page_number, *item) for item in count_labels(row, config).items()]
    write_csv(output_directory / COUNTS_FILE, ["file_name", "page", "label", "count"], lines)


def write_dataset(directory: Path, format: str, root: Path, rows: Sequence[DetectionRow], config: DetectConfig) -> Path:
    """Write `rows` as a model-labelled dataset, and return its directory.

    A dataset of other rows may have been corrected since, so it is kept, and the new one gets a numbered name.
    """
    settings = {MODEL_LABELS_KEY: config.model, "contents": compute_digest(list(rows))}
    candidates = (directory.with_name(f"{directory.name}-{number}") if number > 1 else directory for number in count(1))
    directory = next(
        path
        for path in candidates
        if not path.exists() or (read_manifest(path) or {}).get("contents") == settings["contents"]
    )

    def iterate_from(start: int) -> Iterator[tuple[ExportRecord, bytes]]:
        for row in rows[start:]:
            name = row["file_name"]
            file = resolve_input_file(root, name)
            image, size = read_encoded_image(file, name)
            boxes = read_row_boxes(row, config)
            stem = f"{file.path.stem}-page-{file.number}" if isinstance(file, Page) else file.stem
            target = replace(config.target, boxes=boxes.select(boxes.areas > 0))
            yield ExportRecord(name, "", stem + image.suffix, size, target), image.data

    categories = deduplicate_labels(config.requested_labels)
    write_resumable_dataset(directory, format, settings, categories, len(rows), iterate_from)
    return directory


def read_row_boxes(row: DetectionRow, config: DetectConfig) -> Boxes:
    """Return the boxes of a row on 0-1000."""
    xyxy = normalize_coordinates([box["bbox_2d"] for box in row["boxes"]], (row["width"], row["height"]))
    boxes = zip(row["boxes"], xyxy.round(3).clip(0, COORDINATE_MAX).tolist(), _resolve_labels(row, config))
    return Boxes.from_records(box | {"bbox_2d": corners, "label": label} for box, corners, label in boxes)


def _resolve_labels(row: DetectionRow, config: DetectConfig) -> list[str]:
    """Return the row's labels as the categories spell them. Every box of a query has that query as its label."""
    if config.query:
        return [config.query] * len(row["boxes"])
    spellings = {normalize_label(name): name for name in config.categories}
    return [spellings.get(normalize_label(box["label"]), box["label"] or _MISSING_LABEL) for box in row["boxes"]]


def _get_preview_path(output_directory: Path, name: str, suffix: str) -> Path:
    return output_directory / ANNOTATED_IMAGE_DIRECTORY / (name.replace(PAGE_SEPARATOR, "-page-") + suffix)
