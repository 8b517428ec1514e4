"""The class names and splits of a YOLO dataset: `data.yaml`, `classes.txt` and Darknet's lists."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any

import yaml

from object_detection_vl.core.splits import SPLIT_NAMES, UNSPLIT
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.image_names import normalize_path_case
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.text_files import END_OF_FILE_MARK

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
AUTOMATIC_HOLDOUT_KEY = "odvl_automatic_holdout"
"""Marks a config whose `train` and `val` lists only spell out the hold-out of a dataset without splits."""
_DARKNET_LISTS = ("train.txt", "valid.txt", "val.txt", "test.txt")
_SPLIT_KEYS: dict[str, str] = {**SPLIT_NAMES, UNSPLIT: ""}
_SPLIT_PRECEDENCE = {"": 0, "train": 0, "val": 1, "test": 2}
_NAMES_KEY_PATTERN = re.compile(r"^\W*names\W*:", re.MULTILINE)


@dataclass(frozen=True)
class YoloConfig:
    """A `data.yaml`. YAML aliases can make `values` exponentially large, so they are never converted to text."""

    file: str = ""
    values: dict[str, Any] = field(default_factory=dict)


def read_config(directory: DatasetDirectory) -> YoloConfig:
    """Return the only YAML file with `names`, or an empty config."""
    configs = []
    for file in directory.list_annotation_files(".yaml", ".yml"):
        text = directory.read_text(file)
        if not _NAMES_KEY_PATTERN.search(text):
            continue
        text = text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ").replace(END_OF_FILE_MARK, "")
        try:
            values = yaml.load(text, yaml.BaseLoader)  # BaseLoader keeps a class called "no" or "007" as written.
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{directory.get_display_path(file)} is not valid YAML: {error}") from None
        if isinstance(values, dict) and "names" in values:
            configs.append(YoloConfig(file, values))
    if len(configs) > 1:
        files = format_names(config.file for config in configs)
        message = f"{directory.root} has several YOLO configs ({files}). Give one as the source."
        raise DatasetError(IssueCode.AMBIGUOUS_FORMAT, message)
    return configs[0] if configs else YoloConfig()


def list_class_files(directory: DatasetDirectory) -> list[str]:
    """Return the files with one class name on each line."""
    return [file for file in directory.list_annotation_files(*CLASS_FILES) if basename(file).lower() in CLASS_FILES]


def read_class_names(
    directory: DatasetDirectory, config: YoloConfig, list_used_classes: Callable[[], set[int]]
) -> dict[int, str]:
    """Return the name of each class index. `list_used_classes` is called only if blank lines make indices ambiguous."""
    if config.file:
        return _parse_config_names(config, directory.get_display_path(config.file))
    files = list_class_files(directory)
    texts = (directory.read_text(file).replace(END_OF_FILE_MARK, "").rstrip() for file in files)
    line_lists = {tuple(map(str.strip, text.split("\n"))) for text in texts}
    if len(line_lists) != 1:
        problem = f"{format_names(files)} disagree" if files else "its classes have no names"
        message = f"{directory.root} holds YOLO labels, but {problem}. Add a data.yaml with `names: [...]`."
        raise DatasetError(IssueCode.INVALID_CLASS_NAMES, message)
    lines = line_lists.pop()
    by_line = {index: name for index, name in enumerate(lines) if name}
    without_blanks = dict(enumerate(by_line.values()))
    if by_line == without_blanks:
        return by_line
    used = list_used_classes()
    complete = [names for names in (without_blanks, by_line) if used <= names.keys()]
    if len({tuple(names[index] for index in used) for names in complete}) == 1:
        return complete[0]
    raise DatasetError(
        IssueCode.INVALID_CLASS_NAMES,
        f"{directory.get_display_path(files[0])}, line {lines.index('') + 1} is blank, so the indices of the later "
        "classes are ambiguous. Remove the line, or give it a name.",
    )


def _parse_config_names(config: YoloConfig, name: str) -> dict[int, str]:
    names = config.values["names"]
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(str(key).isdecimal() and isinstance(value, str) for key, value in pairs):
        message = f"{name}: names must be a list of strings, or map class indices to strings."
        raise DatasetError(IssueCode.INVALID_CLASS_NAMES, message)
    class_count = config.values.get("nc")
    if class_count and isinstance(class_count, str) and class_count.removesuffix(".0") != str(len(pairs)):
        message = f"{name}: nc is {class_count:.20}, but names has {len(pairs)} entries. Correct one of them."
        raise DatasetError(IssueCode.INVALID_CLASS_NAMES, message)
    return {int(key): value.strip() for key, value in pairs}


class SplitResolver:
    """Assigns images to the splits that a config or Darknet's lists declare.

    Attributes:
        issues: The problems found by `assign_splits`.
    """

    def __init__(self, directory: DatasetDirectory, config: YoloConfig) -> None:
        self.issues: list[Issue] = []
        self._directory = directory
        self._config = config
        self._name = directory.get_display_path(config.file)

    def assign_splits(self, is_labeled: Callable[[str], object]) -> dict[str, str]:
        """Return the split of each image. Without declared splits, every image has that of its directory."""
        directory = self._directory
        declared = self._list_declared_paths()
        if not declared:
            return {image: directory.infer_split(dirname(image)) for image in directory.images}
        images: dict[str, str] = {}
        unresolved = []
        for key in sorted(declared, key=lambda key: _SPLIT_PRECEDENCE[_SPLIT_KEYS[key]]):
            members: dict[str, str] = {}
            for path in declared[key]:
                found = self._find_images(path)
                members |= dict.fromkeys(found, _SPLIT_KEYS[key])
                if not found:
                    unresolved.append(f"{self._name}: `{key}: {path}` leads to no image.")
            # An image in two splits is evaluated on, unless that would leave nothing to train on.
            is_everything = images.keys() <= members.keys() and "train" in images.values()
            images = members | images if is_everything else images | members
        omitted = [image for image in directory.images if image not in images and is_labeled(image)]
        if unresolved and (omitted or not images):
            hint = f" These labeled images are in no split: {format_names(omitted, 3)}." if omitted else ""
            raise DatasetError(IssueCode.MISSING_SPLIT, f"{unresolved[0]}{hint} Correct the path.")
        self.issues += [Issue(IssueCode.SKIPPED_DATA, message) for message in unresolved]
        undeclared_splits = set(SPLIT_NAMES.values()) - set(images.values())
        for image in omitted:
            if (split := directory.infer_split(dirname(image))) in undeclared_splits:
                images[image] = split
        if omitted := [image for image in omitted if image not in images]:
            message = f"These labeled images are in no split and are skipped: {format_names(omitted, 5)}."
            self.issues.append(Issue(IssueCode.SKIPPED_DATA, message))
        return images

    def _list_declared_paths(self) -> dict[str, list[str]]:
        values = self._config.values
        if AUTOMATIC_HOLDOUT_KEY in values:
            return {}
        if not values:
            values = {splitext(file)[0]: file for file in _DARKNET_LISTS if self._is_image_list(file)}
        declared = {}
        for key, value in values.items():
            if key.lower() in (*_SPLIT_KEYS, "path") and value and value not in ("null", "~"):
                paths = value if isinstance(value, list) and key != "path" else [value]
                if not all(isinstance(path, str) for path in paths):
                    raise DatasetError(
                        IssueCode.INVALID_FILE, f"{self._name}: {key} must be a path or a list of paths."
                    )
                declared[key.lower()] = [path.replace("\\", "/") for path in dict.fromkeys(paths)]
        declared.pop("path", None)
        return declared

    def _is_image_list(self, file: str) -> bool:
        """Return whether `file` exists and is not the label file of an image called `test`."""
        stem = splitext(file)[0]
        is_label_file = any(image.startswith(f"{stem}.") for image in self._directory.images)
        return (self._directory.root / file).is_file() and not is_label_file

    def _find_images(self, path: str) -> list[str]:
        """Return the images at `path`, or else at the same path with another name of its split (`val` for `valid`)."""
        root = (self._config.values.get("path") or "").replace("\\", "/")
        spellings = [path]
        for word in set(re.findall(r"[A-Za-z]+", path)):
            aliases = [name for name, split in SPLIT_NAMES.items() if split == SPLIT_NAMES.get(word.lower())]
            spellings += [re.sub(rf"(?<![A-Za-z]){word}(?![A-Za-z])", alias, path) for alias in aliases]
        candidates = dict.fromkeys(full for spelling in spellings for full in (join(root, spelling), spelling))
        return next(filter(None, (list(self._iterate_images(candidate)) for candidate in candidates)), [])

    def _iterate_images(self, path: str) -> Iterator[str]:
        """Yield the images at the longest end of `path` that exists, because exports have another machine's paths."""
        components = [component for component in normpath(path).split("/") if component not in ("", "..")]
        for start in range(len(components)):
            # The path of a split that was not exported must not select the other splits' images.
            if start and self._directory.infer_split(components[start - 1]) and components[start:] == ["images"]:
                return
            candidate = normpath(join(dirname(self._config.file), *components[start:]))
            if candidate.lower().endswith(".txt") and (self._directory.root / candidate).is_file():
                yield from self._read_image_list(candidate)
                return
            if images := self._images_by_path.get(normalize_path_case(candidate)):
                yield from images
                return

    @cached_property
    def _images_by_path(self) -> dict[str, list[str]]:
        """The images under each directory, and each image under its own path."""
        images: dict[str, list[str]] = {".": self._directory.images}
        for image in self._directory.images:
            path = normalize_path_case(image)
            while path:
                images.setdefault(path, []).append(image)
                path = path.rpartition("/")[0]
        return images

    def _read_image_list(self, file: str) -> Iterator[str]:
        for line_number, line in enumerate(self._directory.read_text(file).splitlines(), 1):
            location = f"{self._directory.get_display_path(file)}, line {line_number}"
            try:
                if reference := line.strip().strip(END_OF_FILE_MARK).replace("\\", "/"):
                    yield self._directory.find_image_file(reference, location, (dirname(file), ""))
            except InputError as error:
                self.issues.append(Issue.from_error(error, IssueCode.MISSING_IMAGE))
