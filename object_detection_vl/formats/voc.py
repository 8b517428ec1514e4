"""Pascal VOC: one XML file for each image. Pixel coordinates start at 1 and include both ends."""

import re
from collections import defaultdict
from functools import partial
from posixpath import basename, dirname, join, splitext
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from object_detection_vl.core.images import IMAGE_SUFFIXES, PAGE_SEPARATOR
from object_detection_vl.core.splits import SPLIT_NAMES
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
from object_detection_vl.formats.image_names import normalize_path_case
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.text_files import parse_xml
from object_detection_vl.formats.values import parse_flag, parse_image_size, parse_number
from object_detection_vl.formats.writer import DatasetWriter, ExportRecord, get_score_field

SUPPORTS_IGNORE_REGIONS = True
SUPPORTS_QUERIES = False
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_ANNOTATION_PATH_PATTERN = re.compile(r"(?:(.*)/)?annotations/(.+)\.xml", re.IGNORECASE)
_ROOT_TAG_PATTERN = re.compile(r"<annotation[\s>]")
_SPLIT_LIST_PATTERN = re.compile(r"(?:^|/)imagesets/main/[a-z]+\.txt$")
_ROLE_DIRECTORY_PATTERN = re.compile(r"(?<![^/])(?:annotations|labels|xmls?|jpegimages|images|data)/")


def read_dataset(directory: DatasetDirectory, options: ReadOptions) -> DatasetIndex | None:
    """Index the VOC files in `directory`, with the splits of `ImageSets/Main`."""
    files = directory.list_annotation_files(".xml")
    if not files:
        return None
    records = []
    issues = []
    listed_splits = _read_split_lists(directory)
    matcher = _ImageMatcher(directory)
    for file in files:
        name = directory.get_display_path(file)
        text = directory.read_text(file)
        is_truncated = "<annotation".startswith(text.strip()) and matcher.has_stem(file)
        if not _ROOT_TAG_PATTERN.search(text) and not is_truncated:
            continue
        try:
            root = parse_xml(text, name)
        except InputError as error:
            issues.append(Issue.from_error(error, IssueCode.INVALID_FILE))
            continue
        try:
            size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
        except InputError as error:
            issues.append(Issue(IssueCode.INVALID_FILE, f"{name}: {error}"))
            continue
        if match := _ANNOTATION_PATH_PATTERN.fullmatch(file):
            project, stem = match[1] or "", match[2]
        else:
            project, stem = dirname(dirname(file)), splitext(basename(file))[0]
        split = listed_splits.get((project, normalize_path_case(stem))) or directory.infer_split(dirname(file))
        annotations = [
            try_parse_annotation(f"{name}, object {number}", _parse_object, element, size and max(size))
            for number, element in enumerate(root.findall("object"), 1)
        ]
        image = matcher.find_image(file, root.findtext("filename", "").strip())
        find_image = partial(directory.find_image, image, name, ("", dirname(file), join(project, "JPEGImages")))
        records.append(ImageRecord(image, split, find_image, annotations, size))
    return DatasetIndex.from_records(records, issues) if records or issues else None


class _ImageMatcher:
    """Finds the image with an XML file's stem, which is more reliable than `<filename>` after a renaming."""

    def __init__(self, directory: DatasetDirectory) -> None:
        self._directory = directory
        self._by_mirrored_path: dict[str, list[str]] = defaultdict(list)
        self._by_ancestor: dict[tuple[str, str | None, str], list[str]] = defaultdict(list)
        for image in directory.images:
            self._by_mirrored_path[_get_mirrored_path(image)].append(image)
            *parents, name = image.split("/")
            stem = normalize_path_case(splitext(name)[0])
            for ancestor in {"/".join(parents[:depth]) for depth in range(len(parents) + 1)}:
                self._by_ancestor[ancestor, None, stem].append(image)
                self._by_ancestor[ancestor, parents[-1] if parents else "", stem].append(image)

    def has_stem(self, file: str) -> bool:
        return ("", None, normalize_path_case(splitext(basename(file))[0])) in self._by_ancestor

    def find_image(self, file: str, file_name: str) -> str:
        if PAGE_SEPARATOR in file_name:
            return file_name
        parent = dirname(file)
        stem = splitext(basename(file))[0]
        key = normalize_path_case(stem)
        # Where images are beside the XML files, a namesake in another directory is a different image.
        has_adjacent_images = bool(parent) and parent in self._directory.image_directories
        candidate_lists = [self._by_ancestor.get((parent, basename(parent), key), [])]
        if not has_adjacent_images:
            candidate_lists.append(self._by_mirrored_path.get(_get_mirrored_path(file), []))
            for ancestor in (parent, join(dirname(parent), "JPEGImages"), dirname(parent), ""):
                same_parent = self._by_ancestor.get((ancestor, basename(parent), key))
                candidate_lists.append(same_parent or self._by_ancestor.get((ancestor, None, key), []))
        split = self._directory.infer_split(parent)
        if candidate_lists[0] and file_name not in map(basename, candidate_lists[0]):  # They may be masks.
            candidate_lists.insert(0, self._list_named_images(parent, file_name, key))
        for candidates in candidate_lists:
            if split:
                candidates = [path for path in candidates if self._directory.infer_split(dirname(path)) in ("", split)]
            candidates = [path for path in candidates if basename(path) == file_name] or candidates
            if len(candidates) == 1:
                return candidates[0]
        if has_adjacent_images:
            return join(parent, basename(file_name.replace("\\", "/")) or stem)
        return file_name or stem

    def _list_named_images(self, parent: str, file_name: str, stem: str) -> list[str]:
        """Return the images with `file_name` and `stem` in an image directory in or beside `parent`."""
        directories = {join(base, name) for base in (parent, dirname(parent)) for name in ("images", "JPEGImages")}
        namesakes = (image for path in directories for image in self._by_ancestor.get((path, None, stem), []))
        return [image for image in namesakes if basename(image) == file_name]


def _get_mirrored_path(file: str) -> str:
    """Return the path that `Annotations/a/b/1.xml` shares with `JPEGImages/a/b/1.jpg`."""
    return _ROLE_DIRECTORY_PATTERN.sub("", normalize_path_case(splitext(file)[0]))


def _read_split_lists(directory: DatasetDirectory) -> dict[tuple[str, str], str]:
    """Return the split of each project directory and image stem."""
    files = [file for file in directory.files if file.endswith((".txt", ".TXT"))]
    files = [file for file in files if _SPLIT_LIST_PATTERN.search(file.lower())]
    splits: dict[tuple[str, str], str] = {}
    # Later lists take precedence, so that an image that is also in a training list is not trained on.
    order = ["trainval", "train", "training"]
    for file in sorted(files, key=lambda file: [*order, _get_list_name(file)].index(_get_list_name(file))):
        if split := SPLIT_NAMES.get(_get_list_name(file)):
            project = dirname(dirname(dirname(file)))
            for line in map(str.strip, directory.read_text(file).splitlines()):
                stem, suffix = splitext(line)
                splits[project, normalize_path_case(stem if suffix.lower() in IMAGE_SUFFIXES else line)] = split
    return splits


def _get_list_name(file: str) -> str:
    return splitext(basename(file))[0].lower()


def _parse_object(location: str, element: Element, max_side: int | None) -> Annotation:
    label = parse_label(element.findtext("name"), "<name>")
    box = element.find("bndbox")
    if box is None:
        raise InputError("<bndbox> is missing. Add it.")
    texts = {tag: box.findtext(tag, "") for tag in _CORNER_TAGS}
    x1, y1, x2, y2 = (
        parse_number(text, f"<{tag}>", "unknown" if "," in text else "none", max_side) for tag, text in texts.items()
    )
    # Some tools start at 0.
    corners = [x1 - 1 if x1 >= 1 else x1, y1 - 1 if y1 >= 1 else y1, x2, y2]
    attributes = element.find("attributes")
    rotation = None if attributes is None else attributes.findtext("attribute[name='rotation']/value")
    degrees = parse_number(rotation, "rotation") if rotation else 0.0
    return Annotation(location, label, corners, parse_flag(element.findtext("difficult")), rotation=degrees)


def write_dataset(writer: DatasetWriter) -> None:
    """Write `Annotations/` and `JPEGImages/` for each split. An ignore region is `difficult`."""
    for split in writer.splits:
        for record in writer.iterate_records(split):
            writer.write_text(join(split, "Annotations", f"{record.stem}.xml"), _format_xml(record))
            writer.move_image(record, join(split, "JPEGImages"))


def _format_xml(record: ExportRecord) -> str:
    width, height = record.size
    root = _add_children(Element("annotation"), folder="JPEGImages", filename=record.name)
    _add_children(SubElement(root, "size"), width=width, height=height, depth=3)
    for box, (x1, y1, x2, y2) in record.iterate_boxes(record.size):
        element = _add_children(SubElement(root, "object"), name=box["label"], difficult=int(bool(box.get("ignore"))))
        _add_children(element, **get_score_field(box, "confidence"))
        left = min(round(x1) + 1, width)
        top = min(round(y1) + 1, height)
        right = max(left, round(x2))
        bottom = max(top, round(y2))
        _add_children(SubElement(element, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_children(parent: Element, **children: object) -> Element:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
    return parent
