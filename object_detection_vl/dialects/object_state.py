"""What the scanner has read inside one pair of braces."""

from dataclasses import dataclass, field

from object_detection_vl.dialects.scan_result import ScannedBox, Span


@dataclass(slots=True)
class ObjectState:
    """One detection.

    Attributes:
        inherited_label: The label of the enclosing object.
        group: The key that labels the objects nested in this one.
        label: The value of a label key.
        category_value: A requested category under another key, or under none.
        caption: The value of a caption key.
        parallel_labels: A list with one label for each box.
        label_keys: The label keys so far. A repeated one starts the next detection.
        boxes: The values of the box key, or of the corner keys.
        other_lists: The lists of four numbers under unknown keys.
        corners: The value and span of each corner key so far, by its index in x1, y1, x2, y2.
        corners_start: The offset of the first corner key.
        has_box_key: Whether a box key has been read.
    """

    inherited_label: str | None = None
    group: str | None = None
    label: str | None = None
    category_value: str | None = None
    caption: str | None = None
    parallel_labels: list[str] = field(default_factory=list)
    label_keys: set[str] = field(default_factory=set)
    boxes: list[ScannedBox] = field(default_factory=list)
    other_lists: list[ScannedBox] = field(default_factory=list)
    corners: dict[int, tuple[float, Span]] = field(default_factory=dict)
    corners_start: int = 0
    has_box_key: bool = False

    def list_labeled_boxes(self) -> list[ScannedBox]:
        """Return the boxes with their labels. Without a box key, the only list beside a `label` is the box."""
        has_box_under_other_key = len(self.other_lists) == 1 and "label" in self.label_keys and not self.has_box_key
        boxes = self.boxes or (self.other_lists if has_box_under_other_key else [])
        if not self.label and len(self.parallel_labels) == len(boxes):  # {"boxes": [...], "labels": [...]}
            return [box._replace(label=label) for box, label in zip(boxes, self.parallel_labels)]
        label = self.label or self.category_value or self.caption or self.inherited_label
        return [box._replace(label=label) for box in boxes]
