"""The client of the worker process that renders the `photo` style.

A GL context belongs to one thread, and Mesa deadlocks in a process that is forked after its first use. With the
renderer in its own process, any thread, forked worker or daemon process can request an image.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from object_detection_vl.errors import InputError

WORKER_COMMAND = (sys.executable, "-P", "-m", "object_detection_vl.facades.photo.worker")
READY_STATUS = "ready"
INVALID_MASK_STATUS = "invalid-mask"
INSTALL_COMMAND = "sudo apt-get install -y libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri"
MESA_SETTING = "__EGL_VENDOR_LIBRARY_FILENAMES=/usr/share/glvnd/egl_vendor.d/50_mesa.json"

_WORKER_EXIT_ERRORS = (EOFError, BrokenPipeError, pickle.UnpicklingError)


class RenderClient:
    """A thread-safe connection to one worker process, which `command` starts on first use."""

    def __init__(self, command: Sequence[str] = WORKER_COMMAND) -> None:
        self._command = command
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start_worker(self) -> "subprocess.Popen[bytes]":
        """Return the worker, started if necessary. Raise `InputError` if GL is unavailable or its masks are wrong."""
        with self._lock:
            if self._process is None:
                self._process = _spawn_worker(self._command)
            return self._process

    def request_render(self, *arguments: object) -> Any:
        """Return `generate_photo(renderer, *arguments)`. If the worker exits, restart it and retry once."""
        request = pickle.dumps(arguments)
        with self._lock:
            with suppress(*_WORKER_EXIT_ERRORS):
                return self._send_request(request)
            try:
                return self._send_request(request)
            except _WORKER_EXIT_ERRORS:
                raise RuntimeError(
                    "The photo renderer exited twice on the same sample. Its traceback, if any, is on stderr; "
                    "without one, it was probably killed for lack of memory."
                ) from None

    def stop_worker(self) -> None:
        """Kill the worker if it is running."""
        if self._process is not None:
            self._process.kill()
            with suppress(OSError, ValueError):
                self._process.communicate()
        self._process = None

    def reset_after_fork(self) -> None:
        """Drop the parent's lock and worker, so that a forked child starts its own."""
        self._lock = threading.RLock()
        self._process = None

    def _send_request(self, request: bytes) -> Any:
        process = self.start_worker()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except BaseException:
            self.stop_worker()  # Otherwise its pending response would be read as that of the next request.
            raise


def _spawn_worker(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYOPENGL_PLATFORM": "egl", "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # The worker does not receive Ctrl-C. It exits when its stdin closes.
    )
    assert process.stdout
    status = process.stdout.readline().decode().strip()
    if status == READY_STATUS:
        return process
    process.communicate()
    if status.startswith(INVALID_MASK_STATUS):
        raise InputError(
            f"The photo style cannot label with this GL driver:{status.removeprefix(INVALID_MASK_STATUS)} "
            f"Render with Mesa: run `{INSTALL_COMMAND}` and set {MESA_SETTING}"
        )
    raise InputError(
        f"The photo style requires OpenGL through EGL, which did not start ({status or 'the process crashed'}). "
        f"On Debian or Ubuntu, run: {INSTALL_COMMAND}"
    )


SHARED_CLIENT = RenderClient()
"""The client that all sources in this process use."""
atexit.register(SHARED_CLIENT.stop_worker)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHARED_CLIENT.reset_after_fork)
