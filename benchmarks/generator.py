"""Measure drawing against saving a PNG, and with --scaling, `odvl generate` on two cores and at ten times the count."""

import argparse
import io
import tempfile
import time

from timing import measure_command

# isort: split
from object_detection_vl import open_source
from support.commands import build_command

SAMPLE_COUNT = 150


def compare_with_png_save(style: str, difficulty: str) -> None:
    source = open_source(style=style, difficulty=difficulty)
    drawing_seconds = 0.0
    saving_seconds = 0.0
    for index in range(SAMPLE_COUNT):
        start = time.process_time()
        image = source[index].image
        drawing_end = time.process_time()
        image.save(io.BytesIO(), "PNG")
        saving_seconds += time.process_time() - drawing_end
        drawing_seconds += drawing_end - start
    milliseconds = 1000 * drawing_seconds / SAMPLE_COUNT
    ratio = drawing_seconds / saving_seconds
    print(f"{style}, {difficulty}: {milliseconds:.1f} ms a sample, {ratio:.2f} times a PNG save")


def measure_generate(image_count: int, worker_count: int) -> tuple[float, float]:
    """Return the seconds and the peak memory in MB of `odvl generate`."""
    with tempfile.TemporaryDirectory() as directory:
        return measure_command(
            build_command("odvl", "generate", directory, "-n", image_count, "--workers", worker_count)
        )


def measure_scaling() -> None:
    serial_seconds, _ = measure_generate(3000, 1)
    parallel_seconds, _ = measure_generate(3000, 2)
    speedup = serial_seconds / parallel_seconds
    print(f"generate: {3000 / parallel_seconds:.0f} images a second on two cores, {speedup:.2f} times one core")
    for image_count in (1000, 10000):
        print(f"peak memory for {image_count:,} images: {measure_generate(image_count, 2)[1]:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scaling", action="store_true", help="also generate 17,000 images, which needs two idle cores"
    )
    arguments = parser.parse_args()
    for style in ("line", "flat"):
        for difficulty in ("easy", "mixed", "hard"):
            compare_with_png_save(style, difficulty)
    if arguments.scaling:
        measure_scaling()


if __name__ == "__main__":
    main()
