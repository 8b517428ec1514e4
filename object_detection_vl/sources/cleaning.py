"""A dataset without the invalid boxes and the leaked images that `odvl check` reports."""

from functools import cached_property
from itertools import compress
from typing import override

from object_detection_vl.core.box_ops import to_box_array
from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.repetitions import find_repetitions
from object_detection_vl.errors import format_names
from object_detection_vl.formats.base import Annotation
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.normalization import NormalizedAnnotations
from object_detection_vl.sources.dataset import Dataset, DatasetSource
from object_detection_vl.sources.seen_images import ImageContent, ImageFilter

_SPLIT_PRIORITY = ("test", "val")
"""An image stays in the first of these that has it, so that the evaluation splits keep their size."""


class CleanedDataset(Dataset):
    """Omits invalid and duplicate boxes, and each image that a split of higher priority also has."""

    TOLERATED_CODES = frozenset({IssueCode.INVALID_ANNOTATION, IssueCode.EMPTY_BOX})

    @override
    def accept_annotations(self, normalized: NormalizedAnnotations) -> list[Annotation]:
        annotations = super().accept_annotations(normalized)
        objects = [annotation for annotation in annotations if not annotation.is_ignored]
        coordinates = to_box_array([annotation.coordinates for annotation in objects])
        boxes = Boxes(coordinates, tuple(annotation.label for annotation in objects))
        duplicate_ids = set(map(id, compress(objects, find_repetitions(boxes))))
        return [annotation for annotation in annotations if id(annotation) not in duplicate_ids]

    @override
    def create_source(self, indices: list[int], issues: list[Issue], *, has_automatic_holdout: bool) -> DatasetSource:
        invalid_boxes, emptied_indices = self._find_invalid_boxes(indices)
        issues = list(issues)
        if invalid_boxes:
            message = f"{len(invalid_boxes)} invalid boxes are omitted. The first: {invalid_boxes[0].message}"
            issues.append(Issue(IssueCode.SKIPPED_DATA, message))
        omitted = {"another split has them": self._leaked_indices, "they have only invalid boxes": emptied_indices}
        for reason, omitted_indices in omitted.items():
            if names := [self.index.ids[index] for index in indices if index in omitted_indices]:
                message = f"{len(names)} images are omitted, because {reason}: {format_names(names, 3)}."
                issues.append(Issue(IssueCode.SKIPPED_DATA, message))
            indices = [index for index in indices if index not in omitted_indices]
        return super().create_source(indices, issues, has_automatic_holdout=has_automatic_holdout)

    def _find_invalid_boxes(self, indices: list[int]) -> tuple[list[Issue], set[int]]:
        """Return their issues, and the records that would become images without objects."""
        invalid_boxes = []
        emptied_indices = set()
        valid_count = 0
        for index in indices:
            *_, normalized = self.normalize_record(index)
            issues = [issue for issue in normalized.issues if issue.code in self.TOLERATED_CODES]
            invalid_boxes += issues
            valid_count += len(normalized.annotations)
            if issues and not normalized.annotations:
                emptied_indices.add(index)
        if len(invalid_boxes) > valid_count:
            message = f"Most boxes of a split are invalid, so they are probably misread. {invalid_boxes[0].message}"
            raise DatasetError(invalid_boxes[0].code, message)
        return invalid_boxes, emptied_indices

    @cached_property
    def _leaked_indices(self) -> set[int]:
        leaked: set[int] = set()
        image_filter = ImageFilter()
        indices_by_split = self.splits.indices_by_split
        for split in sorted(indices_by_split, key=lambda name: (*_SPLIT_PRIORITY, name).index(name)):
            indices = indices_by_split[split]
            source = DatasetSource(self, indices, [], has_automatic_holdout=False)
            images = [ImageContent.read(source, position) for position in range(len(indices))]
            leaked.update(compress(indices, map(image_filter.matches, images)))
            image_filter = image_filter.add_images(images)
        return leaked
