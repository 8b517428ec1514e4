"""`Target`: what a sample asks and expects."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from object_detection_vl.core.boxes import Boxes
from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.errors import InputError

LabelComparison = Literal["equality", "similarity", "none"]
_OPTIONAL_FIELDS = ("query", "query_type", "has_captions")


@dataclass(frozen=True)
class Target:
    """A request about an image, and its right answer. `Sample` and `AnswerKey` are targets with more fields.

    Attributes:
        boxes: The ground truth. With a `query`, only the objects that it refers to.
        categories: The categories that the prompt requests; some may be absent from the image. They are not shown
            with a `query`. With `has_captions` they may be empty, which requests every object.
        query: A referring expression, which the prompt requests in place of `categories`.
        query_type: The kind of `query`, by which reports group scores.
        has_captions: Whether the labels are free text, which is compared by similarity instead of equality.
    """

    boxes: Boxes = field(default_factory=Boxes)
    categories: tuple[str, ...] = ()
    _: KW_ONLY
    query: str | None = None
    query_type: str = ""
    has_captions: bool = False

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Target":
        """Decode the result of `to_dict`. Other entries are ignored."""
        if not isinstance(stored.get("truth"), list):
            raise InputError(f"An answer key must have a list of boxes as truth, got {stored!r:.100}.")
        optional = {name: stored[name] for name in _OPTIONAL_FIELDS if stored.get(name)}
        return Target(Boxes.from_records(stored["truth"]), tuple(stored.get("categories", ())), **optional)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, without the fields that are unset."""
        optional = {name: getattr(self, name) for name in _OPTIONAL_FIELDS if getattr(self, name)}
        return {"truth": self.boxes.to_records(with_ignored=True), "categories": list(self.categories), **optional}

    def get_target_fields(self) -> dict[str, Any]:
        """Return the keyword arguments that give another `Target` the same request and ground truth."""
        return {name: getattr(self, name) for name in ("boxes", "categories", *_OPTIONAL_FIELDS)}

    @property
    def has_free_labels(self) -> bool:
        """Whether the labels are text that may mention position or color, which prevents augmentation."""
        return bool(self.query) or self.has_captions

    @property
    def may_be_tiled(self) -> bool:
        """Whether a part of the image can answer the request, unlike "the leftmost one"."""
        return not self.query

    @property
    def label_comparison(self) -> LabelComparison:
        """How labels are compared. A query's prompt names no label, so labels count only if its objects differ."""
        if self.query:
            labels = [*self.boxes.labels, *(self.boxes.ignored or Boxes()).labels]
            return "similarity" if len(deduplicate_labels(labels)) > 1 else "none"
        return "similarity" if self.has_captions else "equality"
