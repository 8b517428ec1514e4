"""Match image names that another machine or a labeling tool has changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from posixpath import basename, dirname, splitext
from urllib.parse import unquote

UPLOAD_PREFIX_PATTERN = re.compile(r"[0-9a-f]{8}(?:-|__)(?=.)")
"""Label Studio prepends this to the name of an uploaded file."""
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[^-\w.]")


def normalize_path_case(path: str) -> str:
    """Return the key by which Windows and macOS compare file names."""
    return unicodedata.normalize("NFC", path).casefold()


def sanitize_file_name(name: str) -> str:
    """Return a key that `name` shares with its percent-encoded form and with Label Studio's name for its upload."""
    return _UNSAFE_CHARACTER_PATTERN.sub("", normalize_path_case(unquote(name)).strip().replace(" ", "_"))


def list_name_keys(name: str) -> list[str]:
    """Return the sanitized names that the original of the file `name` may have, most likely first."""
    key = sanitize_file_name(name)
    prefix = UPLOAD_PREFIX_PATTERN.match(key)
    return [key, key[prefix.end() :]] if prefix else [key]


class ImageNameIndex:
    """Finds images by the trailing components of their paths, in time independent of the number of images."""

    def __init__(self, images: Sequence[str], infer_split: Callable[[str], str]) -> None:
        self._images = images
        self._infer_split = infer_split
        self._by_trailing_path: dict[str, list[str]] = defaultdict(list)
        for image in images:
            components = normalize_path_case(image).split("/")
            for start in range(len(components)):
                self._by_trailing_path["/".join(components[start:])].append(image)
        self._directory_names = {normalize_path_case(basename(dirname(image))) for image in images} - {"", "images"}

    def find_matches(self, reference: str, split: str = "") -> list[str]:
        """Return the images, in `split` or in none, that match the most of `reference`."""
        for spelling in dict.fromkeys([reference, unquote(reference)]):
            components = normalize_path_case(spelling).split("/")
            # If the reference names a directory that exists here, a namesake in another one is a different image.
            has_known_parent = len(components) > 1 and components[-2] in self._directory_names
            min_length = 2 if has_known_parent else 1
            for start in range(len(components) - min_length + 1):
                if matches := self._filter_split(self._by_trailing_path.get("/".join(components[start:]), ()), split):
                    return matches
        parent = components[-2] if has_known_parent else None
        for key in list_name_keys(basename(reference)):
            if matches := self._filter_split(self._by_sanitized_name.get((parent, key), ()), split):
                return matches
        return []

    @cached_property
    def _by_sanitized_name(self) -> dict[tuple[str | None, str], list[str]]:
        """The images by name and by stem, each with and without the name of their directory."""
        images = defaultdict(list)
        for image in self._images:
            name = sanitize_file_name(basename(image))
            for parent in (None, normalize_path_case(basename(dirname(image)))):
                images[parent, name].append(image)
                images[parent, splitext(name)[0]].append(image)
        return images

    def _filter_split(self, images: Iterable[str], split: str) -> list[str]:
        return [image for image in images if not split or self._infer_split(dirname(image)) in ("", split)]
