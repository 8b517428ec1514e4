"""Assign the records of a dataset to splits, with an automatic hold-out where it has no evaluation split."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import compress
from posixpath import basename, splitext

from PIL import Image

from object_detection_vl.core.splits import ALL_SPLITS, EVALUATION, SPLIT_NAMES, UNSPLIT, select_holdout
from object_detection_vl.errors import format_names
from object_detection_vl.formats.base import DatasetIndex, remove_query_suffix
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.sources.related_images import list_split_keys
from object_detection_vl.utils.manifest import MANIFEST_FILE

_SPLIT_ORDER = ("train", "val", "test")


class SplitAssignment:
    """The splits of the dataset `name`, without the records at `excluded_indices`.

    `load_thumbnail` returns a record's image. The records at `model_labelled_indices` are only for training.

    Attributes:
        is_automatic: Whether the dataset has no evaluation split, so that `val` is held out from its training images.
    """

    def __init__(
        self,
        index: DatasetIndex,
        name: str,
        load_thumbnail: Callable[[int], Image.Image],
        excluded_indices: Collection[int],
        model_labelled_indices: Collection[int],
    ) -> None:
        self._load_thumbnail = load_thumbnail
        self._model_labelled_indices = model_labelled_indices
        self._index = index
        self._name = name
        # An unlabeled `val` split must not be replaced silently. An unlabeled `test` split is common, and is skipped.
        named = {*index.splits, *index.unlabeled_splits} - {""}
        named -= index.unlabeled_splits.keys() & {"test"}
        self.is_automatic = named.isdisjoint({"val", "test"})
        self._evaluation_split = "test" if "test" in named and "val" not in named else "val"
        # Without an evaluation split, `train` may be only a class directory beside `bus` and `car`.
        fallback_split = UNSPLIT if "train" in named and not self.is_automatic else "train"
        self._declared: dict[str, list[int]] = defaultdict(list)
        for record_index, split in enumerate(index.splits):
            if split not in index.unlabeled_splits and record_index not in excluded_indices:
                self._declared[split or fallback_split].append(record_index)

    @cached_property
    def indices_by_split(self) -> dict[str, list[int]]:
        """The record indices of each split. The name is empty if too few images exist to hold any out."""
        splits = dict(self._declared)
        if self.is_automatic and (training := splits.pop("train", None)):
            keys = self.list_split_keys(training)
            eligible_keys = [key for key, index in zip(keys, training) if index not in self._model_labelled_indices]
            held_out_keys = set(compress(eligible_keys, select_holdout(eligible_keys)))
            if held_out_keys or not eligible_keys:
                splits["train"] = [index for index, key in zip(training, keys) if key not in held_out_keys]
                splits["val"] = [index for index, key in zip(training, keys) if key in held_out_keys]
            else:
                splits[""] = training
        for split in splits.keys() & {"val", "test"}:
            splits[split] = [index for index in splits[split] if index not in self._model_labelled_indices]
        return {split: splits[split] for split in sorted(splits, key=lambda name: (*_SPLIT_ORDER, name).index(name))}

    def select_indices(self, requested: str | None) -> tuple[list[int], list[Issue]]:
        """Return the record indices of the `requested` split, and the warnings about it."""
        is_unsplit = len(self._declared) <= 1 or self._index.has_exported_holdout
        default_split = ALL_SPLITS if is_unsplit else "train"
        split = SPLIT_NAMES.get(requested.lower(), requested) if requested else default_split
        if split == EVALUATION:
            split = self._evaluation_split
        unlabeled = self._index.unlabeled_splits
        if split == ALL_SPLITS:
            if requested and (error := next((issue for issue in self._list_unlabeled() if issue.is_error), None)):
                raise error.to_error()
            indices = sorted(record_index for indices in self._declared.values() for record_index in indices)
            return indices, self._list_skipped()
        if split in unlabeled:
            raise DatasetError(IssueCode.MISSING_SPLIT, f"{unlabeled[split]} Add the labels, or remove the split.")
        if split in ("train", "val") and "" in self.indices_by_split:
            raise DatasetError(IssueCode.MISSING_SPLIT, self._describe_single_group())
        if split not in self.indices_by_split:
            choices = format_names([*filter(None, self.indices_by_split), ALL_SPLITS])
            message = f"{self._name} has no split {requested or split!r}. Choose from: {choices}."
            raise DatasetError(IssueCode.MISSING_SPLIT, message)
        return self.indices_by_split[split], [*self._list_skipped(), *self._describe_assignment()]

    def list_issues(self) -> list[Issue]:
        """Return the errors and warnings about all splits."""
        return [*self._list_unlabeled(), *self._describe_assignment(), *self._find_shared_originals()]

    def list_split_keys(self, indices: Sequence[int]) -> list[str]:
        """Return a key for each record at `indices`, which the records that must stay in one split share."""
        names = self._list_original_names(indices)
        return list_split_keys(names, lambda number: self._load_thumbnail(indices[number]))

    def _list_original_names(self, indices: Sequence[int]) -> list[str]:
        """Return the group keys. A copy takes its original's key, even with another directory or suffix."""
        keys = list(map(self._index.get_group_key, indices))
        if self._index.get_original_name:
            return keys
        original_keys = {
            key for key, record_index in zip(keys, indices) if self._index.ids[record_index].startswith(key)
        }
        if original_keys.issuperset(keys):
            return keys
        originals_by_stem = defaultdict(list)
        for key in original_keys:
            originals_by_stem[splitext(basename(key))[0]].append(key)
        unique_originals = {stem: group[0] for stem, group in originals_by_stem.items() if len(group) == 1}
        return [key if key in original_keys else unique_originals.get(splitext(basename(key))[0], key) for key in keys]

    def _list_unlabeled(self) -> list[Issue]:
        return [
            Issue(IssueCode.SKIPPED_DATA, f"{message} The split is skipped.")
            if split not in ("train", "val")
            else Issue(IssueCode.MISSING_SPLIT, f"{message} Add the labels, or remove the split.")
            for split, message in self._index.unlabeled_splits.items()
        ]

    def _list_skipped(self) -> list[Issue]:
        return [Issue(IssueCode.SKIPPED_DATA, issue.message) for issue in self._list_unlabeled()]

    def _describe_single_group(self) -> str:
        return f"All images of {self._name} derive from one original, so none can be held out. Use the split `all`."

    def _describe_assignment(self) -> list[Issue]:
        splits = self.indices_by_split
        if "" in splits:
            return [Issue(IssueCode.INTERPRETATION, self._describe_single_group())]
        if UNSPLIT in splits:
            names = format_names((self._index.ids[record_index] for record_index in splits[UNSPLIT]), 3)
            return [
                Issue(IssueCode.SKIPPED_DATA, f"{self._name} has images in no split, which only `all` has: {names}.")
            ]
        if self._model_labelled_indices:
            message = (
                f"{len(self._model_labelled_indices)} images of {self._name} are model-labelled, so they are only for "
                f"training. After correcting them, remove labelled_by_model from their {MANIFEST_FILE}."
            )
            return [Issue(IssueCode.INTERPRETATION, message)]
        if self.is_automatic and "val" in splits:
            message = (
                f"{self._name} has no evaluation split, so {len(splits['val'])} of its {len(self._declared['train'])} "
                "images are held out from training and used for evaluation. The split `all` has every image."
            )
            return [Issue(IssueCode.INTERPRETATION, message)]
        return []

    def _find_shared_originals(self) -> list[Issue]:
        """Warn if names show that the dataset's own splits separate the pages or copies of one original."""
        if self.is_automatic or self._index.get_original_name:
            return []
        splits_by_name = defaultdict(set)
        derived_names = set()
        for split, indices in self._declared.items():
            for record_index in indices:
                key = self._index.get_group_key(record_index)
                splits_by_name[basename(key)].add(split)
                if key != remove_query_suffix(self._index.ids[record_index]):
                    derived_names.add(basename(key))
        shared = sorted(name for name in derived_names if len(splits_by_name[name]) > 1)
        message = f"Pages or copies of {format_names(shared, 5)} are in several splits, which inflates scores."
        return [Issue(IssueCode.SHARED_ORIGINAL, message)] if shared else []
