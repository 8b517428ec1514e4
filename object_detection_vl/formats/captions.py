"""Decide whether the labels of a dataset are captions or class names."""

import re
from collections.abc import Sequence
from itertools import islice
from statistics import fmean, median

from object_detection_vl.formats.base import DatasetIndex, iterate_spread_indices
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode

_ARTICLE_PATTERN = re.compile(r"^(?:An?|The) | (?:an?|the) |^(?:an?|the) ")
_MIN_ARTICLE_FRACTION = 0.5
_MIN_WORD_COUNT = 4
_MIN_WORD_COUNT_OF_MANY = 3
_MIN_LABEL_COUNT = 3
_MANY_LABELS = 20
_MAX_USES_PER_CAPTION = 2
_SAMPLED_RECORD_COUNT = 200


def detect_captions(index: DatasetIndex, labels: Sequence[str], name: str) -> Issue | None:
    """Return a warning if the distinct `labels` of the dataset `name` are captions, or `None` for class names.

    Captions are long phrases, most with an article, that rarely repeat. Length alone is no evidence, since similarity
    would confuse classes such as `speed limit 30 sign` and `speed limit 50 sign`.

    Raises:
        DatasetError: Many long labels without articles rarely repeat, and no file declares them as classes.
    """
    has_many = len(labels) >= _MANY_LABELS
    is_declared = any(index.class_lists)
    if len(labels) < _MIN_LABEL_COUNT or (is_declared and not has_many):
        return None
    if median(len(label.split()) for label in labels) < (_MIN_WORD_COUNT_OF_MANY if has_many else _MIN_WORD_COUNT):
        return None
    is_open_ended = has_many and not is_declared and _have_articles(labels)
    if not is_open_ended and not len(labels) <= _estimate_box_count(index) <= _MAX_USES_PER_CAPTION * len(labels):
        return None
    description = f"The labels of {name}, such as {labels[0]!r:.100},"
    if _have_articles(labels):
        message = (
            f"{description} are treated as captions and compared by similarity. "
            "Set queries to categories if they are class names."
        )
        return Issue(IssueCode.INTERPRETATION, message)
    if has_many and not is_declared:
        message = f"{description} could be class names or captions. Set queries to categories or captions."
        raise DatasetError(IssueCode.AMBIGUOUS_QUERIES, message)
    return None


def _have_articles(labels: Sequence[str]) -> bool:
    return fmean(bool(_ARTICLE_PATTERN.search(label)) for label in labels) >= _MIN_ARTICLE_FRACTION


def _estimate_box_count(index: DatasetIndex) -> float:
    indices = islice(iterate_spread_indices(len(index.ids), _SAMPLED_RECORD_COUNT), _SAMPLED_RECORD_COUNT)
    records = list(map(index.get_record, indices))
    return sum(len(record.annotations) for record in records) * len(index.ids) / max(1, len(records))
