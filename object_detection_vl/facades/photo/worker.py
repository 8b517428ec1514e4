"""The render worker process. It writes one status line, then answers each pickled request on stdin with a pickle."""

import os
import pickle
import sys
from contextlib import suppress

from object_detection_vl.facades.photo.mask_check import InvalidMaskError, check_instance_mask
from object_detection_vl.facades.render_client import INVALID_MASK_STATUS, READY_STATUS


def serve_requests() -> None:
    """Start and check the renderer, and serve requests until stdin closes."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Redirect stdout to stderr, so that GL driver logs cannot corrupt the pickle stream.
    try:
        from object_detection_vl.facades.photo.pipeline import generate_photo
        from object_detection_vl.facades.photo.renderer import SceneRenderer

        renderer = SceneRenderer()
        check_instance_mask(renderer)
        status = READY_STATUS
    except InvalidMaskError as error:
        status = f"{INVALID_MASK_STATUS} {error}"
    except Exception as error:  # A missing library raises almost any exception type.
        status = f"{type(error).__name__}: {error}"
    os.write(responses.fileno(), " ".join(status.split()).encode() + b"\n")
    with suppress(EOFError, BrokenPipeError):
        while status == READY_STATUS:
            pickle.dump(generate_photo(renderer, *pickle.load(sys.stdin.buffer)), responses)
            responses.flush()
    os._exit(0)  # pyrender's finalizers raise exceptions at interpreter shutdown.


if __name__ == "__main__":
    serve_requests()
