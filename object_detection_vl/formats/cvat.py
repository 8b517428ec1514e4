"""CVAT for images 1.1: one XML file for each task, with shapes in pixels."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from posixpath import dirname, join, normpath
from xml.etree.ElementTree import Element

from object_detection_vl.core.splits import parse_split_value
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
from object_detection_vl.formats.geometry import compute_bounding_box, compute_ellipse_bounds, compute_rotated_bounds
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.shape_groups import GroupedShape, merge_grouped_shapes
from object_detection_vl.formats.text_files import parse_xml
from object_detection_vl.formats.values import parse_flag, parse_image_size, parse_number

_ROOT_TAG_PATTERN = re.compile(r"<annotations[\s>]")
_AREA_SHAPES = ("box", "polygon", "ellipse", "mask")
_IGNORE_ATTRIBUTES = ("difficult", "iscrowd", "is_crowd", "ignore")
_MIN_EMPTY_COUNT = 3
_MAX_EMPTY_FRACTION = 0.5
_MIN_TRAILING_COUNT = 5
_MAX_TRAILING_FRACTION = 0.2


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the CVAT files in `directory`. An image's `subset` is its split."""
    candidates = directory.list_annotation_files(".xml")
    files = [file for file in candidates if _ROOT_TAG_PATTERN.search(directory.read_head(file))]
    if not files:
        return None
    records = []
    issues = []
    class_lists = []
    for file in files:
        name = directory.get_display_path(file)
        root = parse_xml(directory.read_text(file), name)
        if root.find("track") is not None:
            message = f"{name} has video tracks. Export it as `CVAT for images 1.1`."
            raise DatasetError(IssueCode.INVALID_FILE, message)
        class_lists.append(_list_class_names(root))
        images = root.findall("image")
        file_records = [_parse_image(directory, file, image) for image in images]
        records += file_records
        issues += _find_unfinished_images(name, images, file_records)
        if skipped := [shape.tag for shape in root.findall("image/*") if shape.tag not in _AREA_SHAPES]:
            message = f"{name}: {len(skipped)} shapes without a box are skipped ({', '.join(sorted(set(skipped)))})."
            issues.append(Issue(IssueCode.SKIPPED_DATA, message))
    class_names = [name for names in class_lists for name in names]
    index = DatasetIndex.from_records(records, issues, class_names, annotation_suffix=".xml")
    index.class_lists = class_lists
    return index


def _find_unfinished_images(name: str, images: list[Element], records: list[ImageRecord]) -> list[Issue]:
    """Return an error if most images, or a long run of the last ones, have no shape or tag.

    CVAT exports an image that nobody has opened exactly like one without objects.
    """
    used_splits = {record.split for image, record in zip(images, records) if len(image)}
    # The labels of a test split are often withheld.
    images = [image for image, record in zip(images, records) if record.split != "test" or "test" in used_splits]
    empty = [image.get("name") for image in images if not len(image)]
    trailing_count = len(list(takewhile(lambda image: not len(image), reversed(images))))
    is_mostly_empty = len(empty) >= _MIN_EMPTY_COUNT and len(empty) > _MAX_EMPTY_FRACTION * len(images)
    has_empty_end = trailing_count >= _MIN_TRAILING_COUNT and trailing_count > _MAX_TRAILING_FRACTION * len(images)
    message = (
        f"{name}: {len(empty)} of {len(images)} images have no annotation ({format_names(empty, 3)}), as in an "
        "unfinished task. Label or remove them, or add a tag to each image without objects."
    )
    return [Issue(IssueCode.INCOMPLETE_LABELS, message)] if is_mostly_empty or has_empty_end else []


def _list_class_names(root: Element) -> list[str]:
    """Return the declared labels, without those that only tags, points or lines use."""
    shapes = root.findall("image/*")
    other_labels = {shape.get("label") for shape in shapes if shape.tag not in _AREA_SHAPES}
    other_labels -= {shape.get("label") for shape in shapes if shape.tag in _AREA_SHAPES}
    labels = [label for label in root.findall("meta//labels/label") if label.find("parent") is None]
    names = (label.findtext("name", "").strip() for label in labels)
    return list(dict.fromkeys(name for name in names if name and name not in other_labels))


def _parse_image(directory: DatasetDirectory, file: str, image: Element) -> ImageRecord:
    reference = image.get("name", "").strip().replace("\\", "/")
    location = f"{directory.get_display_path(file)}, image {reference or image.get('id')}"
    parent = dirname(file)
    subset = image.get("subset", "")
    split = parse_split_value(subset) or directory.infer_file_split(file)
    split = split or directory.infer_split(normpath(join(parent, "images", dirname(reference))))
    shapes = [
        GroupedShape(
            try_parse_annotation(f"{location}, shape {number}", _parse_shape, shape),
            _get_group(shape),
            shape.tag == "box",
        )
        for number, shape in enumerate(image, 1)
        if shape.tag in _AREA_SHAPES
    ]
    try:
        size = parse_image_size(image.get("width"), image.get("height"))
    except InputError as error:
        raise DatasetError(IssueCode.INVALID_FILE, f"{location}: {error}") from None
    bases = (join(parent, "images", subset), join(parent, "images"), parent)
    find_image = partial(directory.find_image, reference, location, bases, split)
    image_id = normpath(join(parent, subset or ("" if parent else directory.infer_file_split(file)), reference))
    return ImageRecord(image_id, split, find_image, merge_grouped_shapes(shapes), size)


def _get_group(shape: Element) -> str | None:
    group = shape.get("group_id", "").strip()
    return None if group in ("", "0") else group


def _parse_shape(location: str, shape: Element) -> Annotation:
    def read_numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), name) for name in names]

    label = parse_label(shape.get("label"), "label")
    is_ignored = any(item.get("name") in _IGNORE_ATTRIBUTES and parse_flag(item.text) for item in shape)
    degrees = parse_number(shape.get("rotation") or 0, "rotation")
    corners: Sequence[float]
    if shape.tag == "box":
        corners = read_numbers("xtl", "ytl", "xbr", "ybr")
        corners = compute_rotated_bounds(corners, degrees) if degrees else corners
    elif shape.tag == "mask":
        left, top, width, height = read_numbers("left", "top", "width", "height")
        corners = left, top, left + width, top + height
    elif shape.tag == "ellipse":
        corners = compute_ellipse_bounds(read_numbers("cx", "cy", "rx", "ry"), degrees)
    else:
        corners = compute_bounding_box([point.split(",") for point in shape.get("points", "").split(";") if point])
    return Annotation(location, label, corners, is_ignored)
