"""`odvl generate`."""

from pathlib import Path

from object_detection_vl.cli.export import Format, WorkerCount, print_export_result
from object_detection_vl.cli.parameters import Count, FacadeOptions, get_source_options
from object_detection_vl.config import DEFAULT_IMAGE_SIZE, FACADES


def generate_dataset(
    output_directory: Path,
    *,
    count: Count,
    format: Format = "imagefolder",
    split: str = "train",
    image_size: int = DEFAULT_IMAGE_SIZE,
    worker_count: WorkerCount = None,
    ray_address: str | None = None,
    facade_config: FacadeOptions = None,
) -> None:
    """Write generated facades with their labels. After an interruption, the same command completes it.

    Args:
        output_directory: A new or empty directory.
        count: The number of images.
        format: The format to write.
        split: train, val or test. They never share a sample.
        image_size: The longest side, in pixels.
        worker_count: The number of processes.
        ray_address: The Ray cluster to run on, or `auto` for the one on this machine.
        facade_config: The settings of the generator.
    """
    from object_detection_vl.export import export_source

    options = {"image_size": image_size, **get_source_options(facade_config)}
    result = export_source(FACADES, output_directory, format, count, split, worker_count, ray_address, **options)
    print_export_result(result, output_directory)
