"""Turn the labels of a dataset into the categories, captions or queries that prompts request."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import get_args

from object_detection_vl.config import QueryMode
from object_detection_vl.core.box_ops import to_box_array
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import deduplicate_labels, normalize_label, parse_categories, select_categories
from object_detection_vl.errors import InputError, check_choice, format_names
from object_detection_vl.formats.base import (
    CLASS_CODE_PATTERN,
    IGNORE_LABEL_SUFFIX,
    Annotation,
    DatasetIndex,
    remove_query_suffix,
)
from object_detection_vl.formats.captions import detect_captions
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode

_INVISIBLE_CHARACTER_PATTERN = re.compile(r"[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_UNUSUAL_SPACE_PATTERN = re.compile(r"[^\S ]+")
# The classes with which VisDrone, KITTI, LabelMe and others mark an area in which objects are not labeled.
_IGNORE_CLASS_PATTERN = re.compile(r"ignored?(?:[- ](?:region|area)s?)?|don'?t[- ]?care")


class LabelSpace:
    """The labels of the dataset `name` under the user's `categories`, `rename` and `queries`.

    Attributes:
        categories: The requested categories, after renaming. Empty if the labels are captions.
        has_captions: Whether the labels are free text.
        has_queries: Whether samples carry the queries of their records.
        excluded_indices: The records whose query refers to objects outside `categories`.
        issues: Warnings about how the labels were interpreted.
    """

    def __init__(
        self,
        index: DatasetIndex,
        name: str,
        categories: str | Sequence[str] | None,
        rename: Mapping[str, str],
        queries: QueryMode | None,
    ) -> None:
        self.issues: list[Issue] = []
        self.categories: tuple[str, ...] = ()
        self.excluded_indices: set[int] = set()
        self._name = name
        if queries:
            check_choice("queries", queries, get_args(QueryMode))
        self.has_queries = self._resolve_queries(index, queries)
        labels = {label: _clean_label(label) for label in index.labels}
        collisions = _find_collisions(index.class_lists)
        self._new_names = _apply_rename(labels, rename, collisions)
        self.has_captions = queries == "captions" or (queries is None and index.has_captions)
        renamed = {_clean_label(str(label)) for label in rename}
        self._ignore_classes = self._find_ignore_classes(labels, renamed, categories)
        names = deduplicate_labels(new for raw, new in self._new_names.items() if raw not in self._ignore_classes)
        is_undecided = not (queries or categories or rename or self.has_captions or self.has_queries)
        if is_undecided and (issue := detect_captions(index, names, name)):
            self.has_captions = True
            self.issues.append(issue)
        if self.has_captions:
            if categories:
                raise InputError(f"categories={categories!r} cannot select among captions. Set queries=categories.")
            return
        self.categories = select_categories(categories, names)
        self._spellings = {normalize_label(category): category for category in self.categories}
        self._check_names(index, renamed, collisions)
        self._check_crowd_labels(index, renamed)
        if categories and self.has_queries:
            self.excluded_indices = set(filter(partial(self._is_excluded, index), range(len(index.ids))))
            if self.excluded_indices:
                message = f"{len(self.excluded_indices)} queries of {name} refer to other categories and are skipped."
                self.issues.append(Issue(IssueCode.SKIPPED_DATA, message))

    def sample_categories(self, sample_id: str, annotations: Sequence[Annotation], max_count: int) -> tuple[str, ...]:
        """Return at most `max_count` categories for a prompt: those in the image, then random absent ones."""
        if len(self.categories) <= max_count:
            return self.categories
        present = {self._get_category(annotation) for annotation in annotations}
        shuffled = random.Random(sample_id).sample(self.categories, len(self.categories))
        chosen = set(sorted(shuffled, key=lambda category: category not in present)[:max_count])
        return tuple(category for category in self.categories if category in chosen)  # The order reveals nothing.

    def select_annotations(self, annotations: Sequence[Annotation], categories: Sequence[str]) -> list[Annotation]:
        """Return the `annotations` that a prompt with `categories` requests, under their new names."""
        requested = set(categories)
        selected = []
        for annotation in annotations:
            if annotation.label in self._ignore_classes:  # A region applies only to predictions with its label.
                labels = categories or [_clean_label(annotation.label)]
                selected += [
                    Annotation(annotation.location, label, annotation.coordinates, is_ignored=True) for label in labels
                ]
                continue
            label = self._get_new_name(annotation) if self.has_captions else self._get_category(annotation)
            if label is not None and (self.has_captions or label in requested):
                is_ignored = annotation.is_ignored or annotation.label.endswith(IGNORE_LABEL_SUFFIX)
                selected.append(Annotation(annotation.location, label, annotation.coordinates, is_ignored))
        return selected

    def build_boxes(self, annotations: Sequence[Annotation], categories: Sequence[str]) -> Boxes:
        """Return the ground truth for a prompt with `categories`, from normalized `annotations`."""
        selected = self.select_annotations(annotations, categories)
        regions = [annotation for annotation in selected if annotation.is_ignored]
        objects = [annotation for annotation in selected if not annotation.is_ignored]
        return _to_boxes(objects, _to_boxes(regions) if regions else None)

    def find_category(self, label: str) -> str | None:
        """Return the requested category of one of the dataset's labels, or `None` if it has none."""
        return None if self.has_captions else self._get_category(Annotation("", label, ()))

    def _get_new_name(self, annotation: Annotation) -> str:
        return self._new_names.get(annotation.label) or _clean_label(annotation.label)

    def _get_category(self, annotation: Annotation) -> str | None:
        return self._spellings.get(normalize_label(self._get_new_name(annotation)))

    def _is_excluded(self, index: DatasetIndex, record_index: int) -> bool:
        record = index.get_record(record_index)
        objects = (
            annotation for annotation in record.valid_annotations if annotation.label not in self._ignore_classes
        )
        return bool(record.query) and None in map(self._get_category, objects)

    def _find_ignore_classes(
        self, labels: Mapping[str, str], renamed: set[str], categories: str | Sequence[str] | None
    ) -> set[str]:
        """Return the keys of `labels` that mark ignore regions, unless the user renames or requests them."""
        requested = parse_categories(categories, list(labels.values())) if categories else []
        kept = set(map(normalize_label, [*renamed, *requested]))
        keys = {raw: normalize_label(label) for raw, label in labels.items()}
        classes = {raw for raw, key in keys.items() if _IGNORE_CLASS_PATTERN.fullmatch(key) and key not in kept}
        if classes:
            message = (
                f"The boxes of {self._name} with the label {format_names(map(repr, sorted(classes)))} are ignore "
                "regions for every category. List the label in categories if it is a class."
            )
            self.issues.append(Issue(IssueCode.INTERPRETATION, message))
        return classes

    def _check_crowd_labels(self, index: DatasetIndex, renamed: set[str]) -> None:
        labels = set(map(_clean_label, index.crowd_labels)) - renamed
        if requested := sorted(label for label in labels if normalize_label(label) in self._spellings):
            raise DatasetError(
                IssueCode.AMBIGUOUS_CROWD,
                f"{self._name} has iscrowd on the boxes of {format_names(map(repr, requested))}, which would remove "
                "them from the ground truth. CVAT sets it on every mask. Set iscrowd to 0 for single objects, and add "
                '"ignore": 1 to real crowds, or omit the class from categories.',
            )

    def _resolve_queries(self, index: DatasetIndex, queries: QueryMode | None) -> bool:
        if queries == "referring" and not index.has_queries:
            raise InputError(f"queries='referring' needs a query column, which {self._name} does not have.")
        if queries != "categories" or not index.has_queries:
            return index.has_queries
        names = map(index.get_original_name, range(len(index.ids))) if index.get_original_name else index.ids
        counts = Counter(remove_query_suffix(name).partition(".query-")[0] for name in names)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise DatasetError(
                IssueCode.AMBIGUOUS_QUERIES,
                f"queries='categories' needs all objects of an image in one record, but {self._name} has several "
                f"queries for {format_names(repeated, 3)}. Remove the setting.",
            )
        message = f"The queries of {self._name} are not used, because queries is categories."
        self.issues.append(Issue(IssueCode.SKIPPED_DATA, message))
        return False

    def _check_names(self, index: DatasetIndex, renamed: set[str], collisions: list[list[str]]) -> None:
        numbers = [category for category in self.categories if category.isdecimal() and category in index.labels]
        numbers = [category for category in numbers if category not in renamed]
        if numbers and not index.has_class_names:
            raise DatasetError(
                IssueCode.INVALID_CLASS_NAMES,
                f"{self._name} numbers its classes ({format_names(numbers)}), but a prompt needs names. "
                'Set rename, as in {"0": "cat"}.',
            )
        if codes := list(filter(CLASS_CODE_PATTERN.fullmatch, self.categories)):
            raise DatasetError(
                IssueCode.INVALID_CLASS_NAMES,
                f"{self._name} has codes for classes ({format_names(codes, 3)}), but a prompt needs names. "
                "Add Open Images' class-descriptions.csv, or set rename.",
            )
        if not all(self.categories):
            raise DatasetError(IssueCode.INVALID_CLASS_NAMES, f"{self._name} has a class with a blank name. Name it.")
        for spellings in collisions:
            unchanged = [spelling for spelling in spellings if spelling not in renamed]
            if len(unchanged) > 1 and normalize_label(unchanged[0]) in self._spellings:
                raise DatasetError(
                    IssueCode.CLASS_COLLISION,
                    f"{self._name} declares the classes {format_names(map(repr, unchanged))}, which are compared as "
                    "equal. Set rename to give them distinct names, or one name to merge them.",
                )


def _clean_label(label: str) -> str:
    """Return `label` without invisible characters and the suffix of an ignore region, and with plain spaces."""
    label = label.removesuffix(IGNORE_LABEL_SUFFIX)
    return _UNUSUAL_SPACE_PATTERN.sub(" ", _INVISIBLE_CHARACTER_PATTERN.sub("", label)).strip()


def _find_collisions(class_lists: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the groups of distinct names in one class list that `normalize_label` makes equal."""
    collisions = []
    for names in class_lists:
        spellings = defaultdict(list)
        for name in dict.fromkeys(map(_clean_label, names)):
            spellings[normalize_label(name)].append(name)
        collisions += [group for group in spellings.values() if len(group) > 1]
    return collisions


def _apply_rename(labels: Mapping[str, str], rename: Mapping[str, str], collisions: list[list[str]]) -> dict[str, str]:
    """Return the new name of each key of `labels`. A key of `rename` must be exact only for colliding classes."""
    exact = {_clean_label(str(old)): str(new).strip() for old, new in rename.items()}
    if exact:
        try:
            select_categories(list(exact), list(labels.values()))
        except InputError as error:
            raise InputError(f"rename: {error}") from None
    colliding_keys = {normalize_label(spellings[0]) for spellings in collisions}
    normalized = {normalize_label(old): new for old, new in exact.items() if normalize_label(old) not in colliding_keys}
    return {raw: exact.get(label, normalized.get(normalize_label(label), label)) for raw, label in labels.items()}


def _to_boxes(annotations: Sequence[Annotation], ignored: Boxes | None = None) -> Boxes:
    corners = to_box_array([annotation.coordinates for annotation in annotations])
    return Boxes.from_validated(corners, tuple(annotation.label for annotation in annotations), ignored)
