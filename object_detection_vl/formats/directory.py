"""The files of a dataset. Every path from an annotation is resolved here, so none leaves the dataset."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any

from object_detection_vl.core.images import IMAGE_SUFFIXES, PAGE_SEPARATOR, Page, list_pages
from object_detection_vl.core.splits import infer_split
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats import own_outputs
from object_detection_vl.formats.image_names import UPLOAD_PREFIX_PATTERN, ImageNameIndex
from object_detection_vl.formats.issues import DatasetError, IssueCode
from object_detection_vl.utils.files import read_text
from object_detection_vl.utils.manifest import MANIFEST_FILE, read_manifest

MAX_FILES = 5_000_000
MAX_DIRECTORY_DEPTH = 32
MAX_TEXT_BYTES = 4 * 2**30
IMAGE_FILE_SUFFIXES = (*sorted(IMAGE_SUFFIXES), ".pdf")
_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm", ".tga", ".dcm", ".dng")
_HEAD_BYTE_COUNT = 2**14
_ABSOLUTE_PATH_PATTERN = re.compile(r"/|[A-Za-z][\w+.-]*:/")


class DatasetDirectory:
    """A dataset's directory. A "file" is a POSIX path relative to `root`.

    Attributes:
        root: The absolute directory.
        annotation_file: The only annotation file to read, if the user named one.
        image_root: Another directory from which images may be read.
    """

    def __init__(self, path: Path, image_root: Path | None = None) -> None:
        """Open `path`, which is a directory or one annotation file in it."""
        path = Path(os.path.normpath(path.absolute()))
        self.root = path if path.is_dir() else path.parent
        if path.is_file() and self.root.name.lower() == "annotations":
            self.root = self.root.parent
        self.annotation_file = path.relative_to(self.root).as_posix() if path.is_file() else None
        self.image_root = image_root.absolute() if image_root else None
        if image_root and not image_root.is_dir():
            raise InputError(f"image_root must be a directory, got {image_root}.")
        if (self.root / own_outputs.STAGING_DIRECTORY).exists():
            raise InputError(f"{self.root} is an unfinished export. Run the command that started it again.")
        self._allowed_prefixes = tuple(f"{root.resolve()}{os.sep}" for root in (self.root, image_root) if root)
        self._splits: dict[str, str] = {"": ""}
        self._pages: dict[Path, list[Path | Page]] = {}

    @cached_property
    def files(self) -> list[str]:
        """All files in sorted order, without hidden files and this package's own outputs."""
        return _walk_directory(self.root)

    @cached_property
    def images(self) -> list[str]:
        """The images and PDFs. Those that are only under `image_root` have absolute paths."""
        if not self.image_root or self.image_root.is_relative_to(self.root):
            return self._partitioned_files[0]
        outside_images, _ = _partition_images(_walk_directory(self.image_root))
        return [*self._partitioned_files[0], *(f"{self.image_root}/{file}" for file in outside_images)]

    @cached_property
    def image_directories(self) -> dict[str, str]:
        """Each directory that holds images, with its last image."""
        return {image.rpartition("/")[0]: image for image in self.images}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The settings with which this package exported the dataset, or an empty dictionary."""
        return read_manifest(self.root) or {}

    def list_annotation_files(self, *suffixes: str) -> list[str]:
        """Return the candidate annotation files that end with one of the lowercase `suffixes`."""
        files = [self.annotation_file] if self.annotation_file else self._partitioned_files[1]
        return [file for file in files if file.lower().endswith(suffixes)]

    def get_display_path(self, file: str) -> str:
        """Return the path of `file` for messages."""
        return f"{self.root}/{file}" if file else str(self.root)

    def resolve_path(self, file: str) -> Path:
        """Return the path of `file`. Raise `DatasetError` if it leads outside `root` and `image_root`."""
        path = self.root / file
        if not f"{os.path.realpath(path)}{os.sep}".startswith(self._allowed_prefixes):
            message = f"{path} leads outside the dataset. To allow that, set image_root to its directory."
            raise DatasetError(IssueCode.OUTSIDE_DATASET, message)
        return path

    def read_text(self, file: str) -> str:
        """Return the decoded content of `file`."""
        path = self.resolve_path(file)
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 30} GiB. Split it.")
        return read_text(path)

    def read_head(self, file: str) -> str:
        """Return the first 16 KiB of `file` without leading whitespace, to recognize its format."""
        with self.resolve_path(file).open("rb") as stream:
            data = stream.read(_HEAD_BYTE_COUNT)
        return data.decode(json.detect_encoding(data), errors="replace").replace("\r", "\n").lstrip()

    def infer_split(self, path: str) -> str:
        """Return the split that the innermost directory of `path` with a split's name denotes, or an empty string."""
        if self.image_root:
            path = path.removeprefix(f"{self.image_root}/").removeprefix(str(self.image_root))
        if path not in self._splits:
            parent, _, name = path.rpartition("/")
            self._splits[path] = infer_split(name, partial(self._list_stems, parent)) or self.infer_split(parent)
        return self._splits[path]

    def infer_file_split(self, file: str) -> str:
        """Return the split of an annotation file that covers many images, from its name or else its directory."""
        stem, suffix = splitext(basename(file))
        return infer_split(stem, partial(self._list_stems, dirname(file), suffix)) or self.infer_split(dirname(file))

    def find_image(self, reference: str, location: str, bases: Sequence[str] = ("",), split: str = "") -> Path | Page:
        """Return the image or page that an annotation at `location` refers to.

        `reference` is tried under each directory in `bases`, and then matched by its trailing components among the
        images that are in `split` or in none. A URL is never fetched. `#page=2` selects a page.
        """
        reference, _, page_number = reference.strip().replace("\\", "/").partition(PAGE_SEPARATOR)
        path = self.resolve_path(self.find_image_file(reference, location, bases, split))
        if not page_number and path.suffix.lower() != ".pdf":
            return path
        pages = self.list_pages(path)
        if not page_number and len(pages) == 1:
            return pages[0]
        if not page_number.isdecimal() or not 1 <= int(page_number) <= len(pages):
            raise DatasetError(
                IssueCode.MISSING_IMAGE,
                f"{location}: {reference} needs a page from 1 to {len(pages)}, got {page_number or 'none'}. "
                f"Name one, as in {basename(reference)}{PAGE_SEPARATOR}1.",
            )
        return pages[int(page_number) - 1]

    def find_image_file(self, reference: str, location: str, bases: Sequence[str] = ("",), split: str = "") -> str:
        """Return the file for a POSIX `reference` without a page. See `find_image`."""
        is_under_image_root = self.image_root and reference.startswith(f"{self.image_root}/")
        if (is_under_image_root or not _ABSOLUTE_PATH_PATTERN.match(reference)) and "\0" not in reference:
            # Label Studio's exports point into its own media directory, and the user has a copy in the dataset.
            is_upload = reference.startswith("../") and UPLOAD_PREFIX_PATTERN.match(basename(reference))
            for file in (normpath(join(base, reference)) for base in bases):
                is_allowed = self.image_root or not (is_upload and file.startswith("../"))
                if is_allowed and os.path.isfile(self.root / file):  # noqa: PTH113 (pathlib raises on long names)
                    return file
        matches = self._image_names.find_matches(reference, split)
        if len(matches) == 1:
            return matches[0]
        if matches:
            problem = f"{reference} could be {format_names(matches, 4)}. Write more of its path."
        else:
            problem = f"the image {reference:.300} is missing from {self.root}. Add it, or set image_root."
        raise DatasetError(IssueCode.MISSING_IMAGE, f"{location}: {problem}")

    def list_pages(self, path: Path) -> list[Path | Page]:
        """Return `core.images.list_pages(path)`, cached."""
        if path not in self._pages:
            self._pages[path] = list_pages(path)
        return self._pages[path]

    @cached_property
    def _partitioned_files(self) -> tuple[list[str], list[str]]:
        return _partition_images(self.files)

    @cached_property
    def _image_names(self) -> ImageNameIndex:
        return ImageNameIndex(self.images, self.infer_split)

    def _list_stems(self, parent: str, suffix: str | None = None) -> list[str]:
        """Return the stems of the files with `suffix` in `parent`, or without `suffix` its subdirectories."""
        paths = [path for path in (self.root / parent).glob("*") if not path.name.startswith((".", "__"))]
        if suffix is None:
            return [path.name for path in paths if path.is_dir()]
        return [path.stem for path in paths if path.suffix == suffix]


def list_image_files(directory: Path) -> list[Path]:
    """Return the sorted images and PDFs under `directory`, without contact sheets and `odvl detect` outputs.

    An image in an unsupported format is included, so that it is reported, unless a converted copy is beside it.
    """
    images, others = _partition_images(_walk_directory(directory))
    stems = {splitext(image)[0] for image in images}
    images += [
        file for file in others if file.lower().endswith(_UNSUPPORTED_SUFFIXES) and splitext(file)[0] not in stems
    ]
    return sorted(directory / image for image in images if not own_outputs.is_contact_sheet(directory / image))


def _partition_images(files: list[str]) -> tuple[list[str], list[str]]:
    """Return the images and PDFs among `files`, and the other files."""
    images: list[str] = []
    others: list[str] = []
    for file in files:
        (images if file.lower().endswith(IMAGE_FILE_SUFFIXES) else others).append(file)
    return images, others


def _walk_directory(root: Path) -> list[str]:
    files: list[str] = []
    visited = set()
    for current, subdirectories, names in os.walk(root, followlinks=True):
        directory = Path(current)
        if MANIFEST_FILE in names and directory != root and own_outputs.is_derived_output(directory, root.resolve()):
            subdirectories.clear()
            continue
        prefix = f"{directory.relative_to(root).as_posix()}/".removeprefix("./")
        if prefix.count("/") > MAX_DIRECTORY_DEPTH or len(files) > MAX_FILES:
            raise InputError(
                f"{root} has over {MAX_FILES:,} files or {MAX_DIRECTORY_DEPTH} levels. Name the dataset's directory."
            )
        visited.add(directory.resolve())
        has_detections = MANIFEST_FILE in names and own_outputs.DETECTIONS_FILE in names
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if not name.startswith((".", "__"))
            and not (has_detections and name == own_outputs.ANNOTATED_IMAGE_DIRECTORY)
            and (directory / name).resolve() not in visited
        ]
        is_contact_sheet = own_outputs.CONTACT_SHEET_PATTERN.fullmatch
        files += [prefix + name for name in sorted(names) if name[0] != "." and not is_contact_sheet(name)]
    return files
