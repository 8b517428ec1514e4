"""Write a dataset so that the same command completes it after an interruption at any point.

Images and a journal are collected in a hidden directory. When all are there, the format's writer lays them out. The
dataset counts as unfinished until that directory is removed.
"""

import shutil
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from object_detection_vl.config import DEFAULT_IMAGE_SIZE
from object_detection_vl.core.images import read_image
from object_detection_vl.core.visualization import CONTACT_SHEET_SAMPLE_COUNT, Preview, build_contact_sheet
from object_detection_vl.errors import InputError, format_names
from object_detection_vl.export.journal import Journal
from object_detection_vl.formats.base import WritableFormat
from object_detection_vl.formats.own_outputs import CONTACT_SHEET_FILE, STAGING_DIRECTORY, encode_contact_sheet
from object_detection_vl.formats.writer import DatasetWriter, ExportRecord, get_staged_path
from object_detection_vl.registries import FORMATS
from object_detection_vl.utils.files import lock_directory, write_atomic
from object_detection_vl.utils.identity import RunIdentity

EncodedRecord = tuple[ExportRecord, bytes]
"""A record and the bytes of its image file."""


def get_writable_format(name: str) -> WritableFormat:
    """Return the format `name`, or raise `InputError` if it is unknown or read-only."""
    dataset_format = FORMATS[name]
    if not isinstance(dataset_format, WritableFormat):
        writable = [key for key in FORMATS if isinstance(FORMATS[key], WritableFormat)]
        raise InputError(f"The format {name!r} can only be read. Choose from: {format_names(writable)}.")
    return dataset_format


def check_query_support(format: str, dataset_format: WritableFormat, query: str | None) -> None:
    """Raise `InputError` if `dataset_format` would drop `query`, which would leave incomplete labels."""
    if query and not dataset_format.SUPPORTS_QUERIES:
        raise InputError(f"The format {format} cannot store the query {query!r:.100}. Use imagefolder or parquet.")


def write_resumable_dataset(
    directory: Path,
    format: str,
    settings: dict[str, Any],
    categories: Sequence[str],
    image_count: int,
    iterate_from: Callable[[int], Iterable[EncodedRecord]],
) -> None:
    """Write a dataset, unless `directory` already holds the complete one.

    Args:
        directory: A new or empty directory, or one that this function started with the same arguments.
        format: A writable key of `registries.FORMATS`.
        settings: What determines the content. They are stored, and other settings are rejected.
        categories: The first classes, in order. Other labels of the records follow them.
        image_count: The number of records.
        iterate_from: Yields the records from an index on.
    """
    dataset_format = get_writable_format(format)
    manifest = {"format": format, "images": image_count, **settings}
    stage_and_write(directory, dataset_format, RunIdentity("export", manifest, manifest), categories, iterate_from)


def stage_and_write(
    directory: Path,
    dataset_format: WritableFormat,
    identity: RunIdentity,
    categories: Sequence[str],
    iterate_from: Callable[[int], Iterable[EncodedRecord]],
) -> DatasetWriter | None:
    """Implement `write_resumable_dataset`. Return the writer, or `None` if the dataset was already complete."""
    staging_directory = directory / STAGING_DIRECTORY
    manifest = identity.settings
    if not identity.check_directory(directory) and not staging_directory.exists():
        return None
    try:
        with lock_directory(staging_directory):
            identity.write_manifest(directory)
            journal = Journal(directory, categories)
            with journal.path.open("ab") as stream:
                records = iterate_from(journal.record_count)
                progress = tqdm(records, total=manifest["images"], initial=journal.record_count, unit="image")
                for record, image in progress:
                    check_query_support(manifest["format"], dataset_format, record.target.query)
                    journal.assign_file_name(record)
                    get_staged_path(directory, record).write_bytes(image)
                    stream.write(record.to_json() + b"\n")
                    journal.add_record(record)
            writer = journal.create_writer()
            if journal.record_count and not (directory / CONTACT_SHEET_FILE).exists():
                _write_contact_sheet(writer)
            dataset_format.write_dataset(writer)
    except OSError as error:
        raise InputError(f"{directory} is unfinished: {error}. Fix that, and run the same command again.") from None
    # The rename is atomic, so an interruption cannot leave a partial staging directory.
    shutil.rmtree(staging_directory.rename(directory / ".finished"))
    return writer


def _write_contact_sheet(writer: DatasetWriter) -> None:
    previews = []
    for record in islice(chain.from_iterable(map(writer.iterate_records, writer.splits)), CONTACT_SHEET_SAMPLE_COUNT):
        image = read_image(get_staged_path(writer.root, record), record.name, DEFAULT_IMAGE_SIZE)
        previews.append(Preview(image, record.target.boxes, record.target.query or record.name))
    write_atomic(writer.root / CONTACT_SHEET_FILE, encode_contact_sheet(build_contact_sheet(previews)))
