"""COCO: one JSON file for each split, with boxes as left, top, width and height in pixels."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, count, filterfalse, groupby
from operator import attrgetter
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any
from urllib.parse import urlsplit

import msgspec

from object_detection_vl.core.box_ops import parse_coordinates
from object_detection_vl.core.sample import CocoIds
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.base import (
    Annotation,
    DatasetIndex,
    ImageRecord,
    ReadOptions,
    format_query_id,
    try_parse_annotation,
)
from object_detection_vl.formats.box_formats import resolve_box_format
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.geometry import compute_polygon_bounds
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.label_columns import append_page
from object_detection_vl.formats.values import parse_number
from object_detection_vl.formats.writer import DatasetWriter, get_score_field, write_json_array
from object_detection_vl.utils.files import decode_json

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = True
# The official release keeps these files beside the instances, for the same images.
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "labels_", "image_info_")
_NULL = msgspec.Raw(b"null")

_Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    page: Any = None
    query: str | None = None
    prompt: str | None = None
    query_type: str = ""
    caption: Any = None
    neg_category_ids: list[_Id] | None = None
    not_exhaustive_category_ids: list[_Id] | None = None


class _Annotation(msgspec.Struct, gc=False):
    """The `Raw` fields are decoded only when their image is requested."""

    image_id: _Id
    category_id: _Id | None = None
    bbox: msgspec.Raw = _NULL
    segmentation: msgspec.Raw = _NULL
    id: _Id | None = None
    iscrowd: bool | int | None = 0
    ignore: bool | int | None = 0
    attributes: Any = None
    tokens_positive: Any = None


class _Category(msgspec.Struct):
    id: _Id
    name: str
    supercategory: str | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


class _CocoFile:
    def __init__(self, directory: DatasetDirectory, file: str, document: _Document) -> None:
        self.directory = directory
        self.name = directory.get_display_path(file)
        self.split = directory.infer_file_split(file)
        self.images = document.images
        _complete_images(document, self.name)
        self.categories = _remove_roboflow_parent(document)
        self.class_names: dict[_Id | None, str] = {category.id: category.name.strip() for category in self.categories}
        self.crowd = list(filter(attrgetter("iscrowd"), document.annotations))
        self.annotations: dict[_Id, list[_Annotation]] = defaultdict(list)
        for image_id, annotations in groupby(document.annotations, attrgetter("image_id")):
            self.annotations[image_id] += annotations

        stem = splitext(basename(file))[0].removeprefix("instances_")
        parent = dirname(file)
        project = dirname(parent)
        self.bases = [parent, join(parent, "images"), join(project, stem), join(project, "images", stem), project]
        id_prefix = self.split if basename(parent).lower() == "annotations" else parent
        # A directory that is named after this file holds its images, whose names another file may use too.
        named_directories = (join(base, inner, stem) for base in (parent, project) for inner in ("", "images"))
        if image_directory := next((path for path in named_directories if (directory.root / path).is_dir()), None):
            self.bases.insert(0, image_directory)
            id_prefix = self.split or stem
        id_prefix = f"{id_prefix}/" if id_prefix else ""
        self.has_queries = any(image.query or image.prompt for image in self.images)
        self.ids = [id_prefix + self.get_reference(image) for image in self.images]
        if self.has_queries:
            self.ids = list(map(format_query_id, self.ids, map(_get_query, self.images)))

    def get_reference(self, image: _Image) -> str:
        if image.page is None:
            return image.file_name
        return append_page(self.directory, image.file_name, image.page, self.name, self.bases)

    def find_issues(self) -> Iterator[Issue]:
        image_counts = Counter(map(attrgetter("id"), self.images))
        category_counts = Counter(map(attrgetter("id"), self.categories))
        for kind, counts in (("images", image_counts), ("categories", category_counts)):
            if len(counts) < counts.total():
                repeated = format_names(key for key, item_count in counts.items() if item_count > 1)
                yield Issue(IssueCode.INVALID_FILE, f"{self.name}: {kind} share the ids {repeated}. Renumber them.")
        if orphans := self.annotations.keys() - image_counts.keys():
            message = f"{self.name}: annotations name the unknown image ids {format_names(sorted(map(repr, orphans)))}."
            yield Issue(IssueCode.INVALID_FILE, message)
        if incomplete := [image.file_name for image in self.images if self.is_federated(image)]:
            message = (
                f"{self.name}: by their not_exhaustive_category_ids and neg_category_ids, {len(incomplete)} images "
                f"({format_names(incomplete, 3)}) may have unlabeled objects, which would count as false positives. "
                "Keep only the images and categories that are completely labeled, and remove those two fields."
            )
            yield Issue(IssueCode.INCOMPLETE_LABELS, message)

    def is_federated(self, image: _Image) -> bool:
        """Return whether LVIS's fields say that `image` was not searched exhaustively for every category."""
        if image.neg_category_ids is None:
            return bool(image.not_exhaustive_category_ids)
        verified = {*image.neg_category_ids, *(item.category_id for item in self.annotations.get(image.id, ()))}
        return bool(image.not_exhaustive_category_ids) or not verified >= self.class_names.keys()

    def get_record(self, index: int) -> ImageRecord:
        image = self.images[index]
        annotations = [
            try_parse_annotation(f"{self.name}, annotation {item.id} of {image.file_name}", self.parse_annotation, item)
            for item in self.annotations.get(image.id, ())
        ]
        location = f"{self.name}, image {image.id}"
        return ImageRecord(
            id=normpath(self.ids[index]),
            split=self.split,
            find_image=partial(self.directory.find_image, self.get_reference(image), location, self.bases, self.split),
            annotations=annotations,
            labeled_size=(round(image.width), round(image.height)) if image.width and image.height else None,
            query=_get_query(image),
            query_type=image.query_type,
        )

    def parse_annotation(self, location: str, item: _Annotation) -> Annotation:
        if item.category_id not in self.class_names:
            raise InputError(f"category_id {item.category_id!r} is not among the categories. Add it.")
        label = self.class_names[item.category_id]
        is_ignored = bool(item.iscrowd or item.ignore)
        box = decode_json(bytes(item.bbox).decode(), "bbox")
        if not box or box == [0, 0, 0, 0]:
            polygons = decode_json(bytes(item.segmentation).decode(), "segmentation")
            if polygons and isinstance(polygons, list):
                values = [value for part in polygons for value in (part if isinstance(part, list) else [part])]
                return Annotation(location, label, compute_polygon_bounds(values, "segmentation"), is_ignored, "xyxy")
        rotation = item.attributes.get("rotation") if isinstance(item.attributes, dict) else None
        degrees = parse_number(rotation, "rotation") if rotation else 0.0
        return Annotation(location, label, parse_coordinates(box, "bbox"), is_ignored, rotation=degrees)


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the COCO files in `directory`."""
    files = _read_files(directory)
    if not files:
        return None
    # The annotations of a test split are often withheld.
    unlabeled = [file for file in files if file.split and not file.annotations]
    labeled_splits = {file.split for file in files if file.annotations}
    unlabeled = [file for file in unlabeled if labeled_splits and file.split not in labeled_splits]
    files = [file for file in files if file not in unlabeled]
    starts = [0, *accumulate(len(file.images) for file in files)]

    def get_raw_record(index: int) -> ImageRecord:
        file_index = bisect_right(starts, index) - 1
        return files[file_index].get_record(index - starts[file_index])

    def get_coco_ids(index: int) -> CocoIds:
        file_index = bisect_right(starts, index) - 1
        file = files[file_index]
        return CocoIds(file.images[index - starts[file_index]].id, file.class_names)

    box_format = resolve_box_format(options.box_format, "xywh", starts[-1], get_raw_record, files[0].name)
    return DatasetIndex(
        ids=[image_id for file in files for image_id in file.ids],
        splits=[file.split for file in files for _ in file.images],
        get_record=lambda index: box_format.apply_to_record(get_raw_record(index)),
        labels=[name for file in files for name in file.class_names.values()],
        issues=[issue for file in files for issue in file.find_issues()],
        box_format=box_format.name,
        class_lists=[list(file.class_names.values()) for file in files],
        unlabeled_splits={file.split: f"{file.name} has no annotations." for file in unlabeled},
        annotation_suffix=".json",
        crowd_labels=set() if directory.manifest else _find_crowd_labels(files),
        has_queries=any(file.has_queries for file in files),
        get_coco_ids=get_coco_ids,
    )


def _read_files(directory: DatasetDirectory) -> list[_CocoFile]:
    names = directory.list_annotation_files(".json")
    if any(basename(name).startswith("instances_") for name in names):
        names = [name for name in names if not basename(name).startswith(_OTHER_TASK_PREFIXES)]
    files = []
    other_names = []
    for name in names:
        head = directory.read_head(name)
        is_candidate = head.startswith("{") and '"shapes"' not in head and '"messages"' not in head
        text = directory.read_text(name) if is_candidate else ""
        display_path = directory.get_display_path(name)
        if '"images"' not in text or not ('"annotations"' in text or '"file_name"' in text):
            other_names.append(name)
            continue
        document = decode_json(text, display_path, _Document)
        if document.annotations and document.annotations[0].category_id is None and '"segments_info"' in text:
            message = f"{display_path} is COCO panoptic, with segments_info. Export the instances instead."
            raise DatasetError(IssueCode.INVALID_FILE, message)
        if '"annotations"' in text or directory.infer_file_split(name):
            files.append(_CocoFile(directory, name, document))
    if files:
        for name in other_names:
            _check_not_truncated(directory, name)
    return files


def _check_not_truncated(directory: DatasetDirectory, file: str) -> None:
    """Raise `InputError` for invalid JSON, which may be a COCO file that was cut before its identifying keys."""
    head = directory.read_head(file)
    if directory.infer_file_split(file) or not head.strip("\0") or '"info"' in head or '"categories"' in head:
        decode_json(directory.read_text(file), directory.get_display_path(file), msgspec.Raw)


def _complete_images(document: _Document, name: str) -> None:
    """Take a missing `file_name` from LVIS's `coco_url`, and the query from the `caption` that RefCOCO's exports have.

    A caption is a query if the annotations are tied to its phrases, or if an image has a record for each caption.
    """
    images = document.images
    for image in filterfalse(attrgetter("file_name"), images):
        if not image.coco_url:
            raise DatasetError(IssueCode.INVALID_FILE, f"{name}: the image {image.id} has no file_name. Add it.")
        image.file_name = "/".join(urlsplit(image.coco_url).path.strip("/").split("/")[-2:])
    captioned = [image for image in filter(attrgetter("caption"), images) if isinstance(image.caption, str)]
    has_phrases = captioned and any(item.tokens_positive for item in document.annotations)
    if has_phrases or len({image.file_name for image in captioned}) < len(captioned):
        for image in captioned:
            image.query = image.query or image.prompt or image.caption


def _find_crowd_labels(files: list[_CocoFile]) -> set[str]:
    """Return the labels that are always `iscrowd`, and those for which CVAT wrote it, as it does for every mask."""
    crowd = [
        (file.class_names.get(item.category_id, ""), item) for file in files for item in file.crowd if not item.ignore
    ]
    from_cvat = {label for label, item in crowd if isinstance(item.attributes, dict) and "occluded" in item.attributes}
    labels = {label for label, _ in crowd}
    for file in files:
        for item in chain.from_iterable(file.annotations.values()):
            if not labels:
                break
            if not item.iscrowd:
                labels.discard(file.class_names.get(item.category_id, ""))
    return labels | from_cvat


def _get_query(image: _Image) -> str | None:
    return (image.query or image.prompt or "").strip() or None


def _remove_roboflow_parent(document: _Document) -> list[_Category]:
    """Return the categories without the unused parent class that Roboflow adds, which may share a real name."""
    parent_names = {category.supercategory for category in document.categories}
    parent_ids = {item.id for item in document.categories if item.supercategory == "none" and item.name in parent_names}
    if parent_ids:
        parent_ids -= {annotation.category_id for annotation in document.annotations}
    return [category for category in document.categories if category.id not in parent_ids]


def write_dataset(writer: DatasetWriter) -> None:
    """Write each split's images beside its `_annotations.coco.json`. A query is an additional field of its image."""
    for split in writer.splits:
        with writer.open_file(join(split, "_annotations.coco.json")) as stream:
            stream.write(b'{"info": {}, "licenses": [], "categories": ')
            write_json_array(stream, ({"id": key, "name": name} for key, name in enumerate(writer.categories, 1)))
            stream.write(b', "images": ')
            write_json_array(stream, _move_images(writer, split))
            stream.write(b', "annotations": ')
            write_json_array(stream, _iterate_annotations(writer, split))
            stream.write(b"}\n")


def _move_images(writer: DatasetWriter, split: str) -> Iterator[dict[str, Any]]:
    for image_id, record in enumerate(writer.iterate_records(split), 1):
        writer.move_image(record, split)
        width, height = record.size
        yield {"id": image_id, "file_name": record.name, "width": width, "height": height, **record.query_fields}


def _iterate_annotations(writer: DatasetWriter, split: str) -> Iterator[dict[str, Any]]:
    annotation_ids = count(1)
    for image_id, record in enumerate(writer.iterate_records(split), 1):
        for box, coordinates in record.iterate_boxes(record.size, "xywh"):
            yield {
                "id": next(annotation_ids),
                "image_id": image_id,
                "category_id": writer.get_class_index(box["label"]) + 1,
                "bbox": [round(value, 3) for value in coordinates],
                "area": round(coordinates[2] * coordinates[3], 3),
                "iscrowd": int(bool(box.get("ignore"))),
                **get_score_field(box),
            }
