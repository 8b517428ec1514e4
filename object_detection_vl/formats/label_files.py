"""Pair images with per-image text files, as YOLO and DOTA store labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from posixpath import basename, dirname, splitext

from object_detection_vl.core.images import PAGE_SEPARATOR
from object_detection_vl.errors import format_names
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.image_names import list_name_keys, normalize_path_case, sanitize_file_name
from object_detection_vl.formats.issues import Issue, IssueCode
from object_detection_vl.formats.own_outputs import is_contact_sheet

_IMAGE_DIRECTORY_PATTERN = re.compile(r"^(.*/)?(?:images|jpegimages)/")
_MAX_MISSING_FRACTION = 0.5
_MIN_MISSING_COUNT = 3


class LabelFiles:
    """The candidate label `files`, which are beside their images or under one of the lowercase `directory_names`."""

    def __init__(self, directory: DatasetDirectory, files: Iterable[str], directory_names: Collection[str]) -> None:
        self._directory = directory
        self._directory_names = directory_names
        self._files = {normalize_path_case(file[: -len(".txt")]): file for file in files}
        self._parents: dict[str, list[str]] = {}
        self._matches: dict[str, str | None] = {}

    def find_label_file(self, image: str) -> str | None:
        """Return the label file of `image`: `a.txt`, `a.png.txt`, or either with a name that a tool has encoded."""
        if image not in self._matches:
            self._matches[image] = self._find_uncached(image)
        return self._matches[image]

    def expand_pages(self, images: Mapping[str, str]) -> dict[str, str]:
        """Return `images`, a mapping to splits, with labeled pages in place of their files, and no other PDF."""
        page_numbers = defaultdict(set)
        for key in self._files:
            stem, _, number = basename(key).partition(PAGE_SEPARATOR)
            if number.isdecimal():
                page_numbers[stem].add(int(number))
        expanded: dict[str, str] = {}
        for image, split in images.items():
            pages = []
            if page_numbers:
                name = normalize_path_case(basename(image))
                numbers = sorted(page_numbers.get(name, set()) | page_numbers.get(splitext(name)[0], set()))
                pages = list(filter(self.find_label_file, (f"{image}{PAGE_SEPARATOR}{number}" for number in numbers)))
            if pages:
                expanded |= dict.fromkeys(pages, split)
            elif self.find_label_file(image) or not (image.lower().endswith(".pdf") or self._is_contact_sheet(image)):
                expanded[image] = split
        return expanded

    def list_unmatched(self, images: Iterable[str]) -> list[str]:
        """Return the label files that belong neither to `images` nor to any other image of the dataset."""
        matched = {*map(self.find_label_file, images), *map(self.find_label_file, self._directory.images)}
        return [file for file in self._files.values() if file not in matched]

    def _is_contact_sheet(self, image: str) -> bool:
        return is_contact_sheet(self._directory.root / image)

    def _find_uncached(self, image: str) -> str | None:
        path = normalize_path_case(image.removeprefix(f"{self._directory.image_root}/"))
        file, separator, page = path.partition(PAGE_SEPARATOR)
        parent, _, name = file.rpartition("/")
        stems = [splitext(name)[0] + separator + page, name + separator + page]
        parents = self._list_parents(f"{parent}/" if parent else "")
        for stem in stems:
            for prefix in parents:
                if prefix + stem in self._files:
                    return self._files[prefix + stem]
        for stem in map(sanitize_file_name, stems):
            for prefix in parents:
                if len(matches := self._renamed_files.get((prefix, stem), [])) == 1:
                    return matches[0]
        return None

    def _list_parents(self, prefix: str) -> list[str]:
        """Return the directories, with trailing slashes, that may hold the labels of the images under `prefix`."""
        if prefix not in self._parents:
            mirrored = [_IMAGE_DIRECTORY_PATTERN.sub(rf"\1{name}/", prefix) for name in self._directory_names]
            outer = [f"{name}/{prefix}" for name in self._directory_names]
            inner = [f"{prefix}{name}/" for name in self._directory_names]
            self._parents[prefix] = list(dict.fromkeys([*mirrored, prefix, *outer, *inner]))
        return self._parents[prefix]

    @cached_property
    def _renamed_files(self) -> dict[tuple[str, str], list[str]]:
        """The files that match no image exactly, by directory and sanitized stem."""
        image_stems = {normalize_path_case(splitext(basename(image))[0]) for image in self._directory.images}
        files = defaultdict(list)
        for key, file in self._files.items():
            if basename(key) not in image_stems:
                for stem in list_name_keys(basename(key)):
                    files[f"{dirname(key)}/".removeprefix("/"), stem].append(file)
        return files


def remove_unlabeled_splits(images: dict[str, str], label_files: LabelFiles) -> dict[str, str]:
    """Remove the splits without any label file from `images`, a mapping to splits. Return a message for each."""
    labeled_splits = {split for image, split in images.items() if label_files.find_label_file(image)}
    messages = {}
    for split in set(images.values()) - labeled_splits - {""}:
        members = [image for image, image_split in images.items() if image_split == split]
        messages[split] = f"None of the {split} images has a label file: {format_names(members, 3)}."
        for image in members:
            del images[image]
    return messages


def _find_shared_label_files(images: Collection[str], label_files: LabelFiles) -> list[str]:
    """Return the label files that match several images of one directory, such as `a.jpg` and its mask `a.png`."""
    files = list(filter(None, map(label_files.find_label_file, images)))
    if len(set(files)) == len(files):
        return []
    counts = Counter((label_files.find_label_file(image), dirname(image)) for image in images)
    return [file for (file, _), count in counts.items() if file and count > 1]


def check_label_coverage(images: Mapping[str, str], label_files: LabelFiles, orphans: list[str]) -> list[Issue]:
    """Return the issues with images that have no label file, and with the label files in `orphans`."""
    if shared := _find_shared_label_files(images, label_files):
        message = f"{format_names(shared, 3)}: several images have this label file. Remove the copies or masks."
        return [Issue(IssueCode.DUPLICATE_IMAGE_RECORD, message)]
    images_by_split = defaultdict(list)
    for image, split in images.items():
        images_by_split[split].append(image)
    missing = [image for image in images if not label_files.find_label_file(image)]
    summary = f"{len(missing)} of {len(images)} images have no label file ({format_names(missing, 3)})"
    if missing and orphans:
        message = f"{summary}, and {len(orphans)} label files match no image ({format_names(orphans, 3)}). Rename them."
        return [Issue(IssueCode.MISSING_LABEL_FILES, message)]
    if orphans:
        return [Issue(IssueCode.SKIPPED_DATA, f"These label files have no image: {format_names(orphans, 5)}.")]
    for members in images_by_split.values():
        missing_count = sum(not label_files.find_label_file(image) for image in members)
        if missing_count >= _MIN_MISSING_COUNT and missing_count > _MAX_MISSING_FRACTION * len(members):
            message = f"{summary}. Restore the files, or add an empty one for each image without objects."
            return [Issue(IssueCode.MISSING_LABEL_FILES, message)]
    return [Issue(IssueCode.BACKGROUND_IMAGES, f"{summary}, and count as images without objects.")] if missing else []
