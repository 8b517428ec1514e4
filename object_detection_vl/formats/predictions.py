"""Keep a detector's output, which has the same layout as labels, from becoming ground truth."""

from collections.abc import Mapping, Sequence

from object_detection_vl.formats.columns import find_score_column
from object_detection_vl.formats.directory import DatasetDirectory
from object_detection_vl.formats.issues import DatasetError, Issue, IssueCode
from object_detection_vl.formats.text_files import LocatedRow
from object_detection_vl.formats.values import is_missing

_CERTAIN_SCORES = ("1", "100")


def remove_prediction_tables(
    directory: DatasetDirectory, tables: Mapping[str, Sequence[LocatedRow]], issues: list[Issue]
) -> list[str]:
    """Return the files of `tables` without scores. The others get a warning in `issues`, or raise if none remains."""
    files = []
    findings = []
    for file, rows in tables.items():
        column = find_score_column(rows[0].cells) if rows else None
        if column and not all(_is_certain(row.cells.get(column)) for row in rows):
            findings.append(f"{directory.get_display_path(file)} has a {column} column, so it holds predictions")
        else:
            files.append(file)
    if findings and not files:
        raise DatasetError(IssueCode.NO_LABELS, f"{findings[0]}. To use them as ground truth, remove that column.")
    issues += [Issue(IssueCode.SKIPPED_DATA, f"{finding}, and is skipped.") for finding in findings]
    return files


def _is_certain(score: object) -> bool:
    """Return whether `score` is a value that labeling tools write for a person's box."""
    if isinstance(score, list):
        return all(map(_is_certain, score))
    integer, _, decimals = str(score).strip().replace(",", ".").partition(".")
    return is_missing(score) or (integer in _CERTAIN_SCORES and not decimals.strip("0"))
