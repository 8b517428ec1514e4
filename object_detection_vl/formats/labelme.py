"""LabelMe: one JSON file for each image, with shapes as points in pixels."""

import base64
import binascii
import math
from collections import defaultdict
from functools import partial
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any

import msgspec

from object_detection_vl.core.images import ImageFile
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.base import (
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    parse_label,
    try_parse_annotation,
)
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.geometry import compute_bounding_box, compute_ellipse_bounds
from object_detection_vl.formats.image_names import normalize_path_case
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.shape_groups import GroupedShape, merge_grouped_shapes
from object_detection_vl.formats.values import parse_image_size
from object_detection_vl.utils.files import decode_json

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_BACKGROUND_LABEL = "_background_"


class _Shape(msgspec.Struct, gc=False):
    label: Any = None
    points: Any = None
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None
    flags: dict[str, Any] | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Any = None
    image_height: Any = None


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the LabelMe files in `directory`. An image without a file is unlabeled, and is skipped."""
    files = directory.list_annotation_files(".json")
    if not any('"shapes"' in head or '"imagePath"' in head for head in map(directory.read_head, files)):
        return None
    images_by_stem = defaultdict(list)
    for image in directory.images:
        images_by_stem[normalize_path_case(splitext(image)[0])].append(image)
    image_names = {normalize_path_case(basename(image)) for image in directory.images}
    records = []
    issues = []
    skipped_shape_count = 0
    for file in files:
        name = directory.get_display_path(file)
        namesakes = images_by_stem.get(normalize_path_case(splitext(file)[0]), [])
        try:
            text = directory.read_text(file)
            if not namesakes and '"shapes"' not in text:
                continue
            document = decode_json(text, name, _Document)
            shapes = [shape for shape in document.shapes if shape.shape_type not in _SHAPES_WITHOUT_AREA]
            skipped_shape_count += len(document.shapes) - len(shapes)
            objects = [shape for shape in shapes if shape.label != _BACKGROUND_LABEL]
            reference = _select_image(file, document, namesakes, image_names)
            records.append(_build_record(directory, file, reference, document, objects))
        except InputError as error:
            message = str(error) if name in str(error) else f"{name}: {error}"
            issues.append(Issue(IssueCode.INVALID_FILE, message))
    if skipped_shape_count:
        message = f"{skipped_shape_count} points and lines in {directory.root} have no area and are skipped."
        issues.append(Issue(IssueCode.SKIPPED_DATA, message))
    return DatasetIndex.from_records(records, issues)


def _select_image(file: str, document: _Document, namesakes: list[str], image_names: set[str]) -> str:
    """Return the reference to the image of `file`, beside which `namesakes` have its stem.

    A namesake is more reliable than `imagePath` after a renaming or a conversion, but it may also be a mask.
    """
    file_stem = basename(splitext(file)[0])
    reference = (document.image_path or file_stem).replace("\\", "/")
    stem, suffix = splitext(normalize_path_case(basename(reference)))
    same_type = [image for image in namesakes if image.lower().endswith(suffix)]
    is_elsewhere = stem == normalize_path_case(file_stem) and stem + suffix in image_names
    if not same_type and (is_elsewhere or not namesakes):
        return reference
    candidates = same_type or namesakes
    if len(candidates) > 1:
        raise InputError(f"imagePath is {reference!r}, and could mean {format_names(candidates)}. Correct it.")
    return basename(candidates[0])


def _build_record(
    directory: DatasetDirectory, file: str, reference: str, document: _Document, shapes: list[_Shape]
) -> ImageRecord:
    name = directory.get_display_path(file)
    parent = dirname(file)
    grouped_shapes = [
        GroupedShape(
            try_parse_annotation(f"{name}, shape {number}", _parse_shape, shape),
            shape.group_id,
            shape.shape_type == "rectangle",
        )
        for number, shape in enumerate(shapes, 1)
    ]
    image_id = normpath(join(parent, reference))
    split = directory.infer_split(parent)
    find_image = partial(_find_image, directory, file, reference, split)
    size = parse_image_size(document.image_width, document.image_height)
    return ImageRecord(image_id, split, find_image, merge_grouped_shapes(grouped_shapes), size)


def _find_image(directory: DatasetDirectory, file: str, reference: str, split: str) -> ImageFile:
    """Return the image's file, or else the copy that the JSON embeds."""
    name = directory.get_display_path(file)
    try:
        return directory.find_image(reference, name, [dirname(file)], split)
    except DatasetError:
        data = decode_json(directory.read_text(file), name).get("imageData")
        if not data or not isinstance(data, str):
            raise
    try:
        return base64.b64decode(data)
    except binascii.Error as error:
        raise DatasetError(IssueCode.UNREADABLE_IMAGE, f"{name}: imageData is not base64 ({error}).") from None


def _parse_shape(location: str, shape: _Shape) -> Annotation:
    label = parse_label(shape.label, "label")
    corners = compute_bounding_box(shape.points)
    if shape.shape_type == "circle":
        if len(shape.points) != 2:
            raise InputError(f"a circle needs a center and a point on it, got {shape.points!r:.100}.")
        center, point = ([float(value) for value in pair] for pair in shape.points)
        radius = math.dist(center, point)
        corners = compute_ellipse_bounds([*center, radius, radius])
    flags = shape.flags or {}
    is_ignored = bool(shape.difficult or flags.get("difficult") or flags.get("iscrowd") or flags.get("ignore"))
    return Annotation(location, label, corners, is_ignored)
