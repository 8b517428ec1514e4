"""The journal of an unfinished export: one line for each staged record, and the file names in use."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from object_detection_vl.core.labels import deduplicate_labels
from object_detection_vl.errors import InputError
from object_detection_vl.formats.image_names import normalize_path_case
from object_detection_vl.formats.own_outputs import STAGING_DIRECTORY
from object_detection_vl.formats.writer import DatasetWriter, ExportRecord
from object_detection_vl.utils.files import recover_journal
from object_detection_vl.utils.hashing import compute_digest

_UNSAFE_NAME_PATTERN = re.compile(r'[<>:"/\\|?*\0-\x1f]|^[. ]+|^(?=contact-sheet)')
_SPLIT_PATTERN = re.compile(r"(?:\w[\w.-]*)?")
_MAX_STEM_BYTES = 200


def get_journal_path(directory: Path) -> Path:
    """Return the journal of the export in `directory`."""
    return directory / STAGING_DIRECTORY / "journal"


def recover_records(directory: Path) -> Iterator[ExportRecord]:
    """Yield the staged records of the export in `directory`, then truncate an incomplete last line."""
    return map(ExportRecord.from_json, recover_journal(get_journal_path(directory)))


class Journal:
    """The summary of the staged records. The records themselves stay on disk."""

    def __init__(self, directory: Path, categories: Sequence[str]) -> None:
        self.path = get_journal_path(directory)
        self.record_count = 0
        self._directory = directory
        self._used_stems: set[str] = set()
        self._stems_by_sample: dict[str, str] = {}
        self._splits: dict[str, None] = {}
        self._labels = dict.fromkeys(categories)
        self._has_ignore_regions = False
        self._has_queries = False
        self._has_confidence = False
        for record in recover_records(directory):
            self.add_record(record)

    def add_record(self, record: ExportRecord) -> None:
        """Add a record that has been appended to `path` to the summary."""
        self.record_count += 1
        self._used_stems.add(normalize_path_case(f"{record.split}/{record.stem}"))
        self._stems_by_sample.setdefault(_identify_sample(record), record.stem)
        self._splits[record.split] = None
        self._labels.update(dict.fromkeys(box["label"] for box in record.records))
        self._has_ignore_regions |= any(box.get("ignore") for box in record.records)
        self._has_confidence |= record.target.boxes.confidence is not None
        self._has_queries |= bool(record.target.query)

    def assign_file_name(self, record: ExportRecord) -> None:
        """Make the stem of `record.name` portable, and unique within its split."""
        if not _SPLIT_PATTERN.fullmatch(record.split):
            raise InputError(f"A split must be a valid directory name, got {record.split!r}.")
        suffix = record.name.removeprefix(record.stem)
        safe_stem = _UNSAFE_NAME_PATTERN.sub("_", record.stem)
        stem = safe_stem.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
        if first_stem := self._stems_by_sample.get(_identify_sample(record)):
            stem = f"{first_stem}.copy-{self.record_count}"  # A mix repeats samples. This name keeps them in one split.
        while not stem or normalize_path_case(f"{record.split}/{stem}") in self._used_stems:
            stem += f"-{self.record_count}"
        record.name = stem + suffix

    def create_writer(self) -> DatasetWriter:
        """Return the writer of the records added so far."""
        return DatasetWriter(
            root=self._directory,
            splits=list(self._splits),
            categories=deduplicate_labels(self._labels),
            iterate_records=self._iterate_records,
            has_ignore_regions=self._has_ignore_regions,
            has_queries=self._has_queries,
            has_confidence=self._has_confidence,
        )

    def _iterate_records(self, split: str) -> Iterator[ExportRecord]:
        with self.path.open("rb") as lines:
            yield from (record for record in map(ExportRecord.from_json, lines) if record.split == split)


def _identify_sample(record: ExportRecord) -> str:
    return compute_digest(record.split, record.id, record.size, record.records)
