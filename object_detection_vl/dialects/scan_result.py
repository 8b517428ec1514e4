"""The boxes that the scanner finds in a segment of a reply, and how several fenced blocks combine."""

from dataclasses import dataclass, field
from typing import NamedTuple

from object_detection_vl.core.labels import normalize_label

Span = tuple[int, int]
"""A start and an exclusive end, in characters."""


class ScannedBox(NamedTuple):
    """Four coordinates, their label if the text gives one, and their location in the text.

    `value_spans` are the parts of `span` that contain the coordinates, in their order, and no other number.
    With `has_named_axes`, the text has named the coordinates, so they are x first in every dialect.
    """

    coordinates: list[float]
    label: str | None
    span: Span
    value_spans: tuple[Span, ...]
    has_named_axes: bool = False


@dataclass
class ScanResult:
    """The content of one segment of a reply: a fenced block, or all text outside the fences.

    Attributes:
        keyed_boxes: Boxes under a key, and bare lists in the same array.
        bare_boxes: Lists of four numbers without a key.
        has_keyed_answer: Whether there is a box key or `[]`, which makes `bare_boxes` commentary.
        has_invalid_box: Whether a box key had no valid coordinates.
        empty_list_span: The location of the last `[]`.
        heading: For a fenced block, the category that a preceding line such as `Doors:` names.
        language: For a fenced block, the word after the opening fence.
        is_object: For a fenced block, whether it holds a JSON object and not an array.
    """

    keyed_boxes: list[ScannedBox] = field(default_factory=list)
    bare_boxes: list[ScannedBox] = field(default_factory=list)
    has_keyed_answer: bool = False
    has_invalid_box: bool = False
    empty_list_span: Span | None = None
    heading: str | None = None
    language: str = ""
    is_object: bool = False

    @property
    def boxes(self) -> list[ScannedBox]:
        """The boxes that are the answer."""
        return self.keyed_boxes if self.has_keyed_answer else self.bare_boxes


def merge_fenced_blocks(earlier: ScanResult | None, later: ScanResult) -> ScanResult | None:
    """Let a later block replace an earlier one, unless it only adds other categories or one separate object."""
    if not later.boxes:
        is_empty_answer = later.has_keyed_answer and not later.has_invalid_box
        is_other_category = earlier and later.heading and normalize_label(later.heading) not in _collect_keys(earlier)
        return later if is_empty_answer and not is_other_category else earlier
    if earlier is None:
        return later
    is_one_object_per_block = earlier.is_object and later.is_object and len(later.boxes) == 1
    adds_object = is_one_object_per_block and not any(_have_overlap(box, later.boxes[0]) for box in earlier.boxes)
    if not adds_object and _collect_keys(earlier) & _collect_keys(later):
        return later
    has_invalid_box = earlier.has_invalid_box or later.has_invalid_box
    return ScanResult(
        earlier.boxes + later.boxes,
        has_keyed_answer=True,
        has_invalid_box=has_invalid_box,
        is_object=is_one_object_per_block,
    )


def _have_overlap(first: ScannedBox, second: ScannedBox) -> bool:
    left, top, right, bottom = first.coordinates
    other_left, other_top, other_right, other_bottom = second.coordinates
    return left < other_right and other_left < right and top < other_bottom and other_top < bottom


def _collect_keys(result: ScanResult) -> set[object]:
    """Return the normalized labels and the coordinate tuples of the boxes."""
    return {key for box in result.boxes for key in (normalize_label(box.label or ""), tuple(box.coordinates))}
