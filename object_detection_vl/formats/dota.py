"""DOTA: one text file for each image, with rows of four corners in pixels, a class name and a difficulty."""

import re
from functools import partial
from posixpath import dirname

from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import Annotation, DatasetIndex, ImageRecord, ReadOptions, try_parse_annotation
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.geometry import compute_polygon_bounds
from object_detection_vl.formats.label_files import LabelFiles, check_label_coverage, remove_unlabeled_splits
from object_detection_vl.formats.text_files import END_OF_FILE_MARK
from object_detection_vl.formats.values import parse_number

_LABEL_DIRECTORIES = ("labeltxt", "labeltxt-v1.0", "annfiles", "labels", "annotations")
_HEADER_PATTERN = re.compile(r"(?:imagesource|gsd|acquisition dates?)\s*:|#", re.IGNORECASE)
_ROW_PATTERN = re.compile(r"^[^\S\n]*(?:-?\d[\d.,]*(?:e[-+]?\d+)?[^\S\n]+){8}(?!nan|inf)[^\W\d_]", re.MULTILINE)
_COORDINATE_COUNT = 8


def is_dota_file(directory: DatasetDirectory, file: str) -> bool:
    """Return whether `file` has a row of eight numbers and a class name."""
    return bool(_ROW_PATTERN.search(directory.read_head(file)))


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the DOTA labels in `directory`. A difficult object is an ignore region."""
    if directory.annotation_file and not directory.annotation_file.lower().endswith((".yaml", ".yml")):
        return None
    texts = [file for file in directory.files if file.lower().endswith(".txt")]
    if not any(is_dota_file(directory, file) for file in texts):
        return None
    label_files = LabelFiles(directory, texts, _LABEL_DIRECTORIES)
    images = label_files.expand_pages({image: directory.infer_split(dirname(image)) for image in directory.images})
    orphans = [file for file in label_files.list_unmatched(images) if is_dota_file(directory, file)]
    unlabeled_splits = (
        remove_unlabeled_splits(images, label_files) if any(map(label_files.find_label_file, images)) else {}
    )
    records = [
        _read_record(directory, image, split, label_files.find_label_file(image)) for image, split in images.items()
    ]
    issues = check_label_coverage(images, label_files, orphans)
    return DatasetIndex.from_records(records, issues, unlabeled_splits=unlabeled_splits)


def _read_record(directory: DatasetDirectory, image: str, split: str, file: str | None) -> ImageRecord:
    name = directory.get_display_path(file or image)
    lines = directory.read_text(file).replace(END_OF_FILE_MARK, "").splitlines() if file else []
    annotations = [
        try_parse_annotation(f"{name}, line {line_number}", _parse_row, row)
        for line_number, row in enumerate(map(str.strip, lines), 1)
        if row and not _HEADER_PATTERN.match(row)
    ]
    return ImageRecord(image, split, partial(directory.find_image, image, name), annotations)


def _parse_row(location: str, row: str) -> Annotation:
    fields = row.split()
    words = fields[_COORDINATE_COUNT:]
    if not words:
        raise InputError(f"a row must be 8 coordinates, a class name and a difficulty, got {row!r:.100}.")
    has_difficulty = len(words) > 1 and words[-1] in ("0", "1", "2")
    difficulty = words.pop() if has_difficulty else "0"
    values = [parse_number(field.rstrip(","), "a coordinate") for field in fields[:_COORDINATE_COUNT]]
    return Annotation(location, " ".join(words), compute_polygon_bounds(values), is_ignored=difficulty != "0")
