"""Order-preserving parallel maps over local processes or a Ray cluster."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

from object_detection_vl.errors import InputError

_PENDING_INPUTS_PER_WORKER = 3


def get_cpu_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_parallel[T](
    function: Callable[[Any], T], inputs: Iterable[Any], worker_count: int, ray_address: str | None = None
) -> Iterator[T]:
    """Yield `function(value)` for each input, from `worker_count` processes or the cluster at `ray_address`."""
    if ray_address:
        yield from _map_on_ray(function, inputs, ray_address)
    elif worker_count == 1:
        yield from map(function, inputs)
    else:
        pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), exit_on_parent_death)
        try:
            yield from map_ordered(lambda value: pool.submit(function, value), inputs, worker_count)
        finally:
            pool.shutdown(cancel_futures=True)


def map_ordered[T](submit: Callable[[Any], Future[T]], inputs: Iterable[Any], worker_count: int) -> Iterator[T]:
    """Yield the result of `submit(value)` for each input, with a bounded number of pending futures."""
    pending: deque[Future[T]] = deque()
    for value in inputs:
        pending.append(submit(value))
        if len(pending) >= worker_count * _PENDING_INPUTS_PER_WORKER:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _map_on_ray[T](function: Callable[[Any], T], inputs: Iterable[Any], address: str) -> Iterator[T]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # Under `uv run`, Ray would upload the directory.
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError('--ray-address needs Ray. In a clone, run: pip install ".[ray]"') from None
    with ray.init(address=address):
        task: Any = ray.remote(lambda value: function(value))
        worker_count = int(ray.cluster_resources().get("CPU", 1))
        yield from map_ordered(lambda value: task.remote(value).future(), inputs, worker_count)


def exit_on_parent_death() -> None:
    """Make this worker process exit when its parent is killed, and leave Ctrl-C to the parent."""

    def wait_and_exit(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_and_exit, args=(multiprocessing.parent_process(),), daemon=True).start()
