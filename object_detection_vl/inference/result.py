"""`DetectionResult`: the objects in one image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from object_detection_vl.core.box_ops import ImageSize
from object_detection_vl.core.boxes import Boxes, BoxRecord
from object_detection_vl.core.images import Page
from object_detection_vl.core.labels import deduplicate_labels, normalize_label
from object_detection_vl.dialects import ParseIssue
from object_detection_vl.errors import InputError

if TYPE_CHECKING:
    import supervision


@dataclass(frozen=True)
class DetectionResult:
    """The result for one image or page.

    Attributes:
        path: The file, or `None` for an image in memory.
        size: The size of the upright original, in pixels.
        boxes: The boxes that reach the minimum confidence, on 0-1000. It is `None` after a failure, which must not be
            mistaken for an empty image.
        all_boxes: The boxes of every confidence, also those of a truncated reply. `None` after a failed request.
        categories: The requested categories.
        replies: The text of each reply: one for each tile and sample.
        issues: Why a reply is not clean.
        error: Why there is no result: a failed request, or a truncated or unparsable reply.
        truncated: Whether a reply ended before it was complete.
        page: The page number, from 1, in a PDF or a multi-page TIFF.
        token_count: The number of generated tokens, if the backend reports it.
    """

    path: Path | None
    size: ImageSize = (0, 0)
    boxes: Boxes | None = None
    all_boxes: Boxes | None = field(default=None, repr=False)
    categories: tuple[str, ...] = ()
    replies: tuple[str, ...] = field(default=(), repr=False)
    issues: tuple[ParseIssue, ...] = ()
    error: str | None = None
    truncated: bool = False
    page: int | None = None
    token_count: int | None = None

    @property
    def reply(self) -> str:
        """The model's text. Several replies are joined with line breaks."""
        return "\n".join(self.replies)

    @property
    def problems(self) -> tuple[str, ...]:
        """The message of each issue."""
        return tuple(issue.value for issue in self.issues)

    @property
    def file(self) -> Path | Page | None:
        """The image or page."""
        return Page(self.path, self.page) if self.path and self.page else self.path

    @property
    def pixels(self) -> list[BoxRecord]:
        """The boxes in pixels of the original image, with any confidence. It raises `InputError` after a failure."""
        return to_pixel_records(self._get_boxes(), self.size)

    def to_supervision(self) -> "supervision.Detections":
        """Return the boxes for the supervision package. A `class_id` is the index of the label in `categories`."""
        try:
            import supervision
        except ModuleNotFoundError:
            raise InputError("to_supervision() requires that package. Run: pip install supervision") from None
        boxes = self._get_boxes()
        names = list(map(normalize_label, deduplicate_labels([*self.categories, *boxes.labels])))
        return supervision.Detections(
            xyxy=boxes.to_pixels(self.size),
            confidence=boxes.confidence,
            class_id=np.array([names.index(normalize_label(label)) for label in boxes.labels], dtype=int),
            data={"class_name": np.array(boxes.labels, dtype=str), **boxes.data},
        )

    def _get_boxes(self) -> Boxes:
        if self.boxes is None:
            raise InputError(f"{self.file or 'The image'} has no result: {self.error}")
        return self.boxes


def to_pixel_records(boxes: Boxes, image_size: ImageSize) -> list[BoxRecord]:
    """Return the records of `boxes`, with the coordinates in pixels of an image of `image_size`."""
    pixels = boxes.to_pixels(image_size).round(1).tolist()
    return [record | {"bbox_2d": box} for record, box in zip(boxes.to_records(), pixels)]
