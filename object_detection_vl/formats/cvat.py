"""CVAT for images 1.1: one XML file for each task, with shapes in pixels."""

import re
from functools import partial
from posixpath import dirname, join, normpath
from xml.etree.ElementTree import Element

from object_detection_vl.core.splits import parse_split_value
from object_detection_vl.errors import InputError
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
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.text_files import parse_xml
from object_detection_vl.formats.values import parse_flag, parse_image_size, parse_number

_ROOT_TAG_PATTERN = re.compile(r"<annotations[\s>]")
_AREA_SHAPES = ("box", "polygon", "ellipse", "mask")
_IGNORE_ATTRIBUTES = ("difficult", "iscrowd", "is_crowd", "ignore")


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
        records += [_parse_image(directory, file, image) for image in root.findall("image")]
        if skipped := [shape.tag for shape in root.findall("image/*") if shape.tag not in _AREA_SHAPES]:
            message = f"{name}: {len(skipped)} shapes without a box are skipped ({', '.join(sorted(set(skipped)))})."
            issues.append(Issue(IssueCode.SKIPPED_DATA, message))
    class_names = [name for names in class_lists for name in names]
    index = DatasetIndex.from_records(records, issues, class_names, annotation_suffix=".xml")
    index.class_lists = class_lists
    return index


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
    annotations = [
        try_parse_annotation(f"{location}, shape {number}", _parse_shape, shape)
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
    return ImageRecord(image_id, split, find_image, annotations, size)


def _parse_shape(location: str, shape: Element) -> Annotation:
    def read_numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), name) for name in names]

    label = parse_label(shape.get("label"), "label")
    is_ignored = any(item.get("name") in _IGNORE_ATTRIBUTES and parse_flag(item.text) for item in shape)
    degrees = parse_number(shape.get("rotation") or 0, "rotation")
    if shape.tag == "box":
        return Annotation(location, label, read_numbers("xtl", "ytl", "xbr", "ybr"), is_ignored, rotation=degrees)
    if shape.tag == "mask":
        return Annotation(location, label, read_numbers("left", "top", "width", "height"), is_ignored, "xywh")
    if shape.tag == "ellipse":
        corners = compute_ellipse_bounds(read_numbers("cx", "cy", "rx", "ry"), degrees)
    else:
        corners = compute_bounding_box([point.split(",") for point in shape.get("points", "").split(";") if point])
    return Annotation(location, label, corners, is_ignored)
