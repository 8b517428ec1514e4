"""`odvl export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from object_detection_vl.cli.output import print_lines
from object_detection_vl.cli.parameters import WRITABLE_FORMAT_NAMES, PromptOptions, SourceOptions, get_source_options
from object_detection_vl.errors import InputError, format_names

if TYPE_CHECKING:
    from object_detection_vl.export import ExportResult

Format = Annotated[str, Parameter(help=f"{WRITABLE_FORMAT_NAMES}, or sft for conversations.")]
WorkerCount = Annotated[
    int | None, Parameter(name="--workers", help="The number of processes. By default, one per core.")
]


def export_dataset(
    source: str,
    output_directory: Path,
    *,
    format: Format = "imagefolder",
    count: Annotated[int | None, Parameter(name=["-n", "--count"])] = None,
    split: str | None = None,
    clean: bool = False,
    worker_count: WorkerCount = None,
    source_config: SourceOptions = None,
    prompt_config: PromptOptions = None,
) -> None:
    """Write any source in another format. After an interruption, the same command completes it.

    Args:
        source: A path, a Hugging Face ID, `facades`, a mix's TOML file or `module:factory`.
        output_directory: A new or empty directory.
        format: The format to write.
        count: The maximum number of images. An infinite source requires it.
        split: The only split to write. By default a dataset keeps all of its splits.
        clean: Omit the invalid boxes, duplicate boxes and leaked images that `odvl check` reports.
        worker_count: The number of processes.
        source_config: The settings of the source.
        prompt_config: The settings of the prompts that `--format sft` writes.
    """
    from object_detection_vl.export import export_source
    from object_detection_vl.export.plan import SFT_FORMAT

    prompt_options = prompt_config.model_dump(exclude_unset=True) if prompt_config else {}
    if format != SFT_FORMAT and (unused := prompt_options.keys() - {"image_size"}):
        raise InputError(f"{format_names(sorted(unused))} applies only to --format {SFT_FORMAT}, got {format}.")
    options = get_source_options(source_config) | prompt_options
    if clean:
        options["clean"] = True
    result = export_source(source, output_directory, format, count, split, worker_count, **options)
    print_export_result(result, output_directory)


def print_export_result(result: "ExportResult", directory: Path) -> None:
    """Print the warnings of an export, and where it is."""
    from object_detection_vl.formats.own_outputs import CONTACT_SHEET_FILE

    if result.is_new:
        summary = f"Wrote {directory}. Its labels are drawn in {directory / CONTACT_SHEET_FILE}."
    else:
        summary = f"{directory} is already complete."
    print_lines(*(f"warning: {warning}" for warning in result.warnings), summary)
