"""The result of validating a source."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from object_detection_vl.core.visualization import Preview
from object_detection_vl.formats.issues import Issue

MIN_VISIBLE_SIDE = 4
"""A box with a side under this many pixels of the model's input is too small to see."""
_CLAUSE_END_PATTERN = re.compile(r"[.:] ")
_VALUE_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|(?<!\S)(?=\S*?(?:[\d/]|\.\w))\S++""")


@dataclass
class ValidationReport:
    """The issues and statistics of a source. A "sample" is what a model receives: a whole image, or a tile.

    Attributes:
        issues: The distinct errors and warnings, in the order found.
        image_counts: The number of whole images in each split.
        box_counts: The number of boxes by split and then by label, on whole images.
        tile_size: The side of the tiles, or `None` if samples are whole images.
        boxes_per_sample: The number of boxes in each sample.
        small_box_count: The number of those boxes that are too small to see.
        answer_token_counts: An estimate of the length of each ground-truth answer.
        ground_truth_rewards: The reward of each ground-truth answer, written as a model writes it.
        unattainable_count: The number of samples whose ground truth the dialect cannot express.
        blind_rewards: The geometry rewards of predictions made without the image, by strategy and then by reward.
        previews: Evenly spaced samples for a contact sheet.
    """

    issues: list[Issue] = field(default_factory=list)
    image_counts: Counter[str] = field(default_factory=Counter)
    box_counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    tile_size: int | None = None
    boxes_per_sample: list[int] = field(default_factory=list)
    small_box_count: int = 0
    answer_token_counts: list[int] = field(default_factory=list)
    ground_truth_rewards: list[float] = field(default_factory=list)
    unattainable_count: int = 0
    blind_rewards: defaultdict[str, defaultdict[str, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    previews: list[Preview] = field(default_factory=list)

    @property
    def errors(self) -> list[Issue]:
        """The issues that make labels, splits or scores wrong."""
        return [issue for issue in self.issues if issue.is_error]

    @property
    def warnings(self) -> list[Issue]:
        """The other issues."""
        return [issue for issue in self.issues if not issue.is_error]

    def to_dict(self) -> dict[str, Any]:
        """Return every issue and the counts as JSON values."""
        return {
            "errors": [issue._asdict() for issue in self.errors],
            "warnings": [issue._asdict() for issue in self.warnings],
            "image_counts": self.image_counts,
            "box_counts": self.box_counts,
            "tile_size": self.tile_size,
            "sample_count": len(self.boxes_per_sample),
            "max_boxes_per_sample": max(self.boxes_per_sample, default=0),
            "small_box_count": self.small_box_count,
            "max_answer_token_count": max(self.answer_token_counts, default=0),
            "unattainable_count": self.unattainable_count,
        }


def group_issues(issues: Iterable[Issue]) -> list[list[Issue]]:
    """Group the issues that have one code and, apart from names and numbers, one last clause, which is the fix."""
    groups = defaultdict(list)
    for issue in issues:
        groups[issue.code, _VALUE_PATTERN.sub("", _CLAUSE_END_PATTERN.split(issue.message)[-1])].append(issue)
    return list(groups.values())
