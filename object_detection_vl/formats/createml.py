"""Create ML: a JSON list of images, with boxes as center, width and height in pixels."""

from functools import partial
from posixpath import dirname, join, normpath
from typing import Any

from object_detection_vl.core.box_ops import parse_coordinates
from object_detection_vl.errors import InputError
from object_detection_vl.formats.base import (
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    parse_label,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import resolve_box_format
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.utils.files import decode_json

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename")
_ANNOTATION_KEYS = ("annotations", "annotation")


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the Create ML files in `directory`: one for each split, or one for each image."""
    files = [file for file in directory.list_annotation_files(".json") if directory.read_head(file).startswith("[")]
    texts = {file: text for file in files if '"annotation' in (text := directory.read_text(file))}
    if not any('"coordinates"' in text for text in texts.values()):
        return None
    records = []
    issues = []
    for file, text in texts.items():
        name = directory.get_display_path(file)
        entries = decode_json(text, name, list[dict[str, Any]])
        # A file for one image is named after that image, and not after a split.
        is_per_image = len(entries) == 1 and len(texts) > 3
        split = directory.infer_split(dirname(file)) if is_per_image else directory.infer_file_split(file)
        for number, entry in enumerate(entries, 1):
            location = f"{name}, image {number}"
            try:
                records.append(_parse_entry(directory, dirname(file), split, location, entry))
            except InputError as error:
                issues.append(Issue(IssueCode.INVALID_FILE, f"{location}: {error}"))
    box_format = resolve_box_format(
        options.box_format, "cxcywh", len(records), records.__getitem__, str(directory.root)
    )
    records = list(map(box_format.apply_to_record, records))
    return DatasetIndex.from_records(records, issues, box_format=box_format.name, annotation_suffix=".json")


def _parse_entry(
    directory: DatasetDirectory, parent: str, split: str, location: str, entry: dict[str, Any]
) -> ImageRecord:
    reference = parse_label(next((entry[key] for key in _IMAGE_KEYS if key in entry), None), "image").replace("\\", "/")
    items = next((entry[key] for key in _ANNOTATION_KEYS if key in entry), None)
    if not isinstance(items, list):
        raise InputError(f"annotations must be a list, got {items!r:.100}. Write [] for an image without objects.")
    annotations = [
        try_parse_annotation(f"{location}, box {number}", _parse_box, item) for number, item in enumerate(items, 1)
    ]
    find_image = partial(directory.find_image, reference, location, (join(parent, split), parent), split)
    image_id = normpath(join(parent or split, reference))
    return ImageRecord(image_id, split or directory.infer_split(dirname(image_id)), find_image, annotations)


def _parse_box(location: str, item: Any) -> Annotation:
    box = item.get("coordinates") if isinstance(item, dict) else None
    if not isinstance(box, dict):
        raise InputError(f"coordinates must have x, y, width and height, got {item!r:.100}.")
    coordinates = parse_coordinates([box.get(key) for key in ("x", "y", "width", "height")], "coordinates")
    return Annotation(location, parse_label(item.get("label"), "label"), coordinates)
