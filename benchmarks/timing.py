"""Timing helpers of the speed benchmarks."""

import subprocess
import sys
import time
import timeit
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # The benchmarks use the tests' `support` package.


def measure_call(function) -> float:
    """Return the best time of one call, in seconds."""
    timer = timeit.Timer(function)
    call_count = timer.autorange()[0]
    return min(timer.repeat(3, call_count)) / call_count


def measure_command(arguments: list[str], **options) -> tuple[float, float]:
    """Return a command's duration in seconds, and the peak resident memory of it and its children in MB."""
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start_time, peak_bytes / 1e6
