"""`export_source`, which implements `odvl export` and `odvl generate`."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError
from object_detection_vl.export import sft
from object_detection_vl.export.migration import is_finished_v1_export, migrate_unfinished_export
from object_detection_vl.export.plan import SFT_FORMAT, Position, load_plan
from object_detection_vl.export.staging import EncodedRecord, check_query_support, get_writable_format, stage_and_write
from object_detection_vl.formats.base import WritableFormat
from object_detection_vl.utils.identity import RunIdentity
from object_detection_vl.utils.parallel import get_cpu_count, map_parallel

_CHUNK_SIZE = 8
_MIN_IMAGES_PER_WORKER = 32


@dataclass(frozen=True)
class ExportResult:
    """The outcome of an export.

    Attributes:
        is_new: False if the directory already held the complete dataset.
        warnings: How the source was interpreted, and what the format could not store.
    """

    is_new: bool
    warnings: list[str]


def export_source(
    source: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    format: str = "imagefolder",
    count: int | None = None,
    split: str | None = None,
    worker_count: int | None = None,
    ray_address: str | None = None,
    **options: Any,
) -> ExportResult:
    """Write `source` as a dataset. After an interruption, the same call completes it.

    Args:
        source: See `open_source`.
        output_directory: A new or empty directory.
        format: A writable key of `registries.FORMATS`, or `sft`.
        count: The maximum number of images. An infinite source requires it.
        split: The only split to write. By default a dataset keeps all of its splits, including an automatic hold-out.
        worker_count: The number of processes. By default it depends on the cores and the number of images.
        ray_address: A Ray cluster to run on.
        **options: The settings of the source. `sft` also takes the fields of `config.PromptConfig`. `clean=True` omits
            the invalid boxes, duplicate boxes and leaked images of a dataset.
    """
    for name, value in (("count", count), ("worker_count", worker_count)):
        if value is not None and value < 1:
            raise InputError(f"{name} must be at least 1, got {value}.")
    dataset_format: WritableFormat = sft if format == SFT_FORMAT else get_writable_format(format)
    directory = Path(output_directory)
    options = {key: value for key, value in options.items() if value is not None}
    arguments = {"source": os.fspath(source), "split": split, "format": format, "count": count, "options": options}
    arguments_json = json.dumps(arguments, default=str)
    load_plan.cache_clear()
    plan = load_plan(arguments_json)
    first_record, _ = plan.encode_record(next(plan.iterate_positions()))
    check_query_support(format, dataset_format, first_record.target.query)
    manifest = {
        "format": format,
        "images": plan.image_count,
        "source": arguments["source"],
        "split": split,
        **json.loads(arguments_json)["options"],
        **plan.describe_content(),
    }

    def iterate_from(start: int) -> Iterator[EncodedRecord]:
        default_count = max(1, min(get_cpu_count(), (plan.image_count - start) // _MIN_IMAGES_PER_WORKER))
        chunks = batched(plan.iterate_positions(start), _CHUNK_SIZE)
        encode_chunk = partial(_encode_chunk, arguments_json)
        for records in map_parallel(encode_chunk, chunks, worker_count or default_count, ray_address):
            yield from records

    if is_finished_v1_export(directory, manifest, options):
        return ExportResult(is_new=False, warnings=[])
    identity = RunIdentity("export", manifest | plan.describe_inputs(), manifest)
    migrate_unfinished_export(directory, identity, plan)
    writer = stage_and_write(directory, dataset_format, identity, plan.list_categories(), iterate_from)
    warnings = list(dict.fromkeys(warning for opened in plan.sources.values() for warning in opened.warnings))
    if writer and writer.has_ignore_regions and not dataset_format.SUPPORTS_IGNORE_REGIONS:
        warnings.append(f"The format {format} cannot store crowd or ignore regions, so they are omitted.")
    return ExportResult(writer is not None, warnings)


def _encode_chunk(arguments_json: str, positions: Sequence[Position]) -> list[EncodedRecord]:
    return list(map(load_plan(arguments_json).encode_record, positions))
