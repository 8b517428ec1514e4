"""YOLO: one text file for each image, with one row for each box or polygon, in fractions of the image."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from posixpath import basename, dirname, join
from typing import Any

import numpy as np
import yaml

from object_detection_vl.core.splits import SPLIT_NAMES, UNSPLIT, compute_group_key, select_holdout
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats import yolo_config
from object_detection_vl.formats.base import (
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    iterate_spread_indices,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import MAX_OVERHANG, resolve_box_format
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.dota import is_dota_file
from object_detection_vl.formats.geometry import compute_polygon_bounds
from object_detection_vl.formats.issues import DatasetError, IssueCode
from object_detection_vl.formats.label_files import LabelFiles, check_label_coverage, remove_unlabeled_splits
from object_detection_vl.formats.text_files import END_OF_FILE_MARK
from object_detection_vl.formats.writer import DatasetWriter

SUPPORTS_IGNORE_REGIONS = False
SUPPORTS_QUERIES = False
_DECIMAL_COMMA_PATTERN = re.compile(r"(?<=\d),(?=\d)")
_SEPARATED_NUMBERS_PATTERN = re.compile(r"\d[\s;]+\d")
_ROW_PATTERN = re.compile(r"\d+(?:\.0*)?(?:[\s,;]+[-+]?[\d.]+(?:e[-+]?\d+)?){4}", re.IGNORECASE)
_MAX_FRACTION = 1.5
_SAMPLED_FILE_COUNT = 50
_MIN_KEYPOINT_ROWS = 10
_MIN_KEYPOINT_SPREAD = 0.3
_KEYPOINT_HINT = "Add `kpt_shape: [keypoint count, 2 or 3]` to data.yaml."


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the YOLO labels in `directory`. An image without a label file has no objects."""
    config = yolo_config.read_config(directory)
    has_class_names = bool(config.file or yolo_config.list_class_files(directory))
    if not has_class_names and not directory.list_annotation_files(".txt"):
        return None
    texts = [file for file in directory.files if file.lower().endswith(".txt")]
    texts = [file for file in texts if basename(file).lower() not in yolo_config.CLASS_FILES]
    sampled_texts = _sample_files(texts)
    # VisDrone's annotations/ has rows of integers, which are not YOLO's.
    has_annotation_directory = any(
        "annotations/" in file.lower() and "." in directory.read_head(file) for file in sampled_texts
    )
    label_files = LabelFiles(directory, texts, ["labels", "annotations"] if has_annotation_directory else ["labels"])
    if any(is_dota_file(directory, file) for file in sampled_texts):
        return None
    # Text files beside the images may be captions, and another format may have a list of classes too.
    has_rows = any(_is_label_file(directory, file) for file in sampled_texts)
    if not (config.file or has_rows or (has_class_names and any(map(label_files.find_label_file, directory.images)))):
        return None

    resolver = yolo_config.SplitResolver(directory, config)
    images = label_files.expand_pages(resolver.assign_splits(label_files.find_label_file))
    orphans = [file for file in label_files.list_unmatched(images) if _is_orphan(directory, file)]
    matched_files = list(filter(None, map(label_files.find_label_file, images)))
    if not matched_files:
        if not config.file and not (has_class_names and orphans):
            return None
        hint = f" These label files match no image: {format_names(orphans, 3)}." if orphans else ""
        message = f"{directory.root} has no image with a label file in labels/ or beside it.{hint}"
        raise DatasetError(IssueCode.MISSING_LABEL_FILES, message)
    names = yolo_config.read_class_names(
        directory, config, lambda: {int(row[0]) for row in _iterate_valid_rows(directory, matched_files)}
    )
    has_keypoints = "kpt_shape" in config.values
    if not has_keypoints:
        _check_no_keypoints(directory, matched_files)
    unlabeled_splits = remove_unlabeled_splits(images, label_files)
    ids = list(images)
    is_fractional = not options.box_format or options.box_format.endswith("_normalized")
    parse_row = partial(_parse_row, names=names, has_keypoints=has_keypoints, is_fractional=is_fractional)

    def get_raw_record(index: int) -> ImageRecord:
        image = ids[index]
        rows = _read_rows(directory, file) if (file := label_files.find_label_file(image)) else []
        annotations = [try_parse_annotation(location, parse_row, row) for location, row in rows]
        return ImageRecord(image, images[image], partial(directory.find_image, image, str(directory.root)), annotations)

    box_format = resolve_box_format(
        options.box_format,
        "cxcywh_normalized",
        len(ids),
        lambda index: get_raw_record(index)._replace(labeled_size=(1, 1)),  # Fractions need no image header.
        str(directory.root),
    )
    return DatasetIndex(
        ids=ids,
        splits=list(images.values()),
        get_record=lambda index: box_format.apply_to_record(get_raw_record(index)),
        labels=list(names.values()),
        issues=[*resolver.issues, *check_label_coverage(images, label_files, orphans)],
        box_format=box_format.name,
        class_lists=[list(names.values())],
        unlabeled_splits=unlabeled_splits,
    )


def _sample_files(files: Sequence[str]) -> list[str]:
    indices = iterate_spread_indices(len(files), _SAMPLED_FILE_COUNT)
    return [files[index] for index in islice(indices, _SAMPLED_FILE_COUNT)]


def _is_label_file(directory: DatasetDirectory, file: str) -> bool:
    return bool(_ROW_PATTERN.match(directory.read_head(file)))


def _is_orphan(directory: DatasetDirectory, file: str) -> bool:
    """Return whether a text file without an image holds labels, as opposed to a list or a README."""
    is_in_label_directory = "label" in dirname(file).lower() or dirname(file) in directory.image_directories
    return is_in_label_directory and _is_label_file(directory, file)


def _read_rows(directory: DatasetDirectory, file: str) -> list[tuple[str, str]]:
    """Return the location and text of each row, without comments."""
    name = directory.get_display_path(file)
    rows = (line.partition("#")[0] for line in directory.read_text(file).splitlines())
    return [
        (f"{name}, line {line_number}", row)
        for line_number, row in enumerate(rows, 1)
        if row.strip(f" \t,;\N{NO-BREAK SPACE}{END_OF_FILE_MARK}")
    ]


def _parse_numbers(row: str) -> list[float]:
    if "." not in row and _SEPARATED_NUMBERS_PATTERN.search(row):
        row = _DECIMAL_COMMA_PATTERN.sub(".", row)
    try:
        numbers = list(map(float, row.replace(",", " ").replace(";", " ").split()))
    except ValueError:
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"a row must be a class index and coordinates, got {row.strip()!r:.100}.")
    return numbers


def _iterate_valid_rows(directory: DatasetDirectory, files: Iterable[str]) -> Iterator[list[float]]:
    for file in files:
        for _, row in _read_rows(directory, file):
            with suppress(InputError):  # It is reported when the sample is loaded.
                yield _parse_numbers(row)


def _parse_row(
    location: str, row: str, *, names: dict[int, str], has_keypoints: bool, is_fractional: bool
) -> Annotation:
    class_index, *values = _parse_numbers(row)
    if class_index not in names:
        raise InputError(f"the class {class_index:g} has no name. Only {format_names(names)} have one.")
    if has_keypoints:
        values = values[:4]
    elif len(values) > 7 and len(values) % 3 == 1 and {2} <= set(values[6::3]) <= {0, 1, 2}:
        raise InputError(f"the row has keypoints with visibility flags. {_KEYPOINT_HINT}")
    elif len(values) % 2:
        values.pop()  # A confidence or a track ID.
    if len(values) < 4:
        raise InputError(f"a row needs 4 coordinates for a box, or 6 or more for a polygon, got {row.strip()!r:.100}.")
    if is_fractional and max(map(abs, values)) > _MAX_FRACTION:
        raise InputError(f"coordinates must be fractions from 0 to 1, got {values!r:.100}. For pixels, set box_format.")
    if len(values) > 4:
        return Annotation(location, names[int(class_index)], compute_polygon_bounds(values), layout="xyxy")
    return Annotation(location, names[int(class_index)], values)


def _check_no_keypoints(directory: DatasetDirectory, files: Sequence[str]) -> None:
    """Raise `DatasetError` if the rows are boxes followed by keypoints, which would be read as polygons."""
    rows = {tuple(row[1:]) for row in _iterate_valid_rows(directory, _sample_files(files))}
    if len(set(map(len, rows))) != 1:
        return
    values = np.array(list(rows))
    extra_count = values.shape[1] - 4
    for dimension_count in (3, 2):
        if extra_count < dimension_count or extra_count % dimension_count:
            continue
        keypoints = values[:, 4:].reshape(len(values), -1, dimension_count)
        is_labeled = keypoints[..., :2].any(axis=2)
        offsets = np.abs(keypoints[..., :2] - values[:, None, :2])[is_labeled]
        half_sizes = np.broadcast_to(values[:, None, 2:4] / 2, keypoints[..., :2].shape)[is_labeled]
        if not len(offsets) or (offsets > half_sizes + MAX_OVERHANG).any():
            continue
        has_flags = dimension_count == 3 and np.isin(keypoints[..., 2], (0, 1, 2)).all()
        spread = np.ptp(keypoints[..., :2], axis=1).mean() / max(values[:, 2:4].mean(), MAX_OVERHANG)
        if has_flags or (len(values) >= _MIN_KEYPOINT_ROWS and spread >= _MIN_KEYPOINT_SPREAD):
            message = f"{directory.get_display_path(files[0])}: the rows are boxes with keypoints. {_KEYPOINT_HINT}"
            raise DatasetError(IssueCode.INVALID_FILE, message)


def write_dataset(writer: DatasetWriter) -> None:
    """Write `images/` and `labels/` for each split, and a `data.yaml` that Ultralytics accepts."""
    for split in writer.splits:
        for record in writer.iterate_records(split):
            rows = [
                f"{writer.get_class_index(box['label'])} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
                for box, (x, y, width, height) in record.iterate_boxes((1, 1), "cxcywh")
                if not box.get("ignore")
            ]
            writer.write_text(join(split, "labels", f"{record.stem}.txt"), "".join(rows))
            writer.move_image(record, join(split, "images"))
    config: dict[str, Any] = {split: join(split, "images") for split in writer.splits if split in SPLIT_NAMES}
    if list(writer.splits) == [""]:
        config = _write_holdout_lists(writer)
    elif other_splits := [join(split, "images") for split in writer.splits if split not in SPLIT_NAMES]:
        config[UNSPLIT] = other_splits
    if "val" not in config and "test" in config:
        config["val"] = config["test"]  # Ultralytics requires `val`. The reader gives `test` precedence.
    config |= {"nc": len(writer.categories), "names": list(writer.categories)}
    writer.write_text("data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _write_holdout_lists(writer: DatasetWriter) -> dict[str, Any]:
    """Write this package's hold-out as image lists, because Ultralytics requires `val`. Return their config keys."""
    images = [f"images/{record.name}" for record in writer.iterate_records("")]
    is_held_out = select_holdout(list(map(compute_group_key, images)))
    training = [image for image, held_out in zip(images, is_held_out) if not held_out]
    validation = [image for image, held_out in zip(images, is_held_out) if held_out] or training
    writer.write_text("train.txt", "".join(f"./{image}\n" for image in training))
    writer.write_text("val.txt", "".join(f"./{image}\n" for image in validation))
    return {"train": "train.txt", "val": "val.txt", yolo_config.AUTOMATIC_HOLDOUT_KEY: True}
