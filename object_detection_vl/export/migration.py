"""Adopt an export directory that version 0.1.0 started."""

from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError
from object_detection_vl.export.journal import get_journal_path, recover_records
from object_detection_vl.export.plan import ExportPlan, Position
from object_detection_vl.formats.own_outputs import STAGING_DIRECTORY
from object_detection_vl.formats.writer import ExportRecord, get_staged_path
from object_detection_vl.sources import open_source
from object_detection_vl.utils.files import lock_directory
from object_detection_vl.utils.hashing import compute_digest
from object_detection_vl.utils.identity import (
    RunIdentity,
    check_no_differences,
    get_identifying_settings,
    list_differing_settings,
)
from object_detection_vl.utils.manifest import read_manifest

_V1_MAX_CATEGORIES = 10**9
_CONTENT_KEYS = ("contents", "generator_version", "automatic_holdout", "max_categories")


def is_finished_v1_export(directory: Path, manifest: dict[str, Any], options: dict[str, Any]) -> bool:
    """Return whether version 0.1.0 completed the export of a dataset that `manifest` and `options` describe."""
    stored = read_manifest(directory) or {}
    if stored.get("max_categories") != _V1_MAX_CATEGORIES or (directory / STAGING_DIRECTORY).exists():
        return False
    _check_user_settings(directory, stored, manifest)
    options = options | {"max_categories": _V1_MAX_CATEGORIES}
    source = open_source(manifest["source"], stored["split"], **options)
    return stored["contents"] == compute_digest(list(map(source.get_fingerprint, range(manifest["images"]))))


def migrate_unfinished_export(directory: Path, identity: RunIdentity, plan: ExportPlan) -> None:
    """Replace a version 0.1.0 manifest, if the export is unfinished and its samples are unchanged.

    Raises:
        InputError: The settings differ, or a staged sample does.
    """
    stored = read_manifest(directory)
    staging_directory = directory / STAGING_DIRECTORY
    if not stored or not staging_directory.exists():
        return
    if "contents" in stored and stored.get("max_categories") != _V1_MAX_CATEGORIES:
        return
    _check_user_settings(directory, stored, identity.version_2_settings)
    with lock_directory(staging_directory):
        records = list(recover_records(directory))
        # That version ordered the samples of a dataset differently, and wrote no hold-out.
        positions = [
            (split, index)
            for split, source in plan.sources.items()
            for index in range(len(records) if source.length is None else source.length)
        ]
        planned_ids = [(split, plan.sources[split].get_sample_id(index)) for split, index in positions]
        positions_by_id = {sample_id: position for (_, sample_id), position in zip(planned_ids, positions)}
        for record in records:
            position = positions_by_id.get(record.id)
            if position is None or not _is_unchanged(directory, record, plan, position):
                raise InputError(
                    f"{directory} was started with another version of {record.id}. Choose a new directory."
                )
        is_prefix = [(record.split, record.id) for record in records] == planned_ids[: len(records)]
        if not is_prefix and len(records) < plan.image_count:
            # Nothing has been laid out yet, so the samples are staged again in the current order.
            get_journal_path(directory).unlink()
        identity.write_manifest(directory)


def _check_user_settings(directory: Path, stored: dict[str, Any], requested: dict[str, Any]) -> None:
    check_no_differences(directory, list_differing_settings(_get_user_settings(stored), _get_user_settings(requested)))


def _get_user_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in get_identifying_settings(manifest).items() if key not in _CONTENT_KEYS}
    return settings | {"split": settings.get("split") or "all"}


def _is_unchanged(directory: Path, record: ExportRecord, plan: ExportPlan, position: Position) -> bool:
    current, image = plan.encode_record(position)
    staged_path = get_staged_path(directory, record)
    has_same_image = not staged_path.exists() or staged_path.read_bytes() == image
    return has_same_image and (current.size, current.records, current.target.query) == (
        record.size,
        record.records,
        None,
    )
