"""Safeguards for the model endpoint: it must be chosen explicitly, and its key is never stored or logged."""

import logging
from typing import Any

import verifiers.v1 as vf
from verifiers.v1.configs.client import resolve_api_key

from object_detection_vl.errors import InputError
from object_detection_vl.utils.secrets import redact_secret


def check_explicit_endpoint(client: Any) -> None:
    """Raise `InputError` if `client` has verifiers' default base URL, which is a hosted service."""
    if client is not None and "base_url" not in client.model_fields_set:
        raise InputError("No endpoint is set. Add --client.base-url, as in --client.base-url http://localhost:8000/v1.")


def redact_episode(episode: vf.Episode, client: Any) -> None:
    """Remove the API key of `client`, which servers echo in error responses, from the errors of `episode`."""
    errors: list[Any] = [*episode.errors]
    for trace in episode.traces:
        errors += [*trace.errors, *(call.error for call in trace.calls if call.error)]
    for error in errors:
        error.message = redact_secret(error.message, resolve_api_key(client))
        error.traceback = error.traceback and redact_secret(error.traceback, resolve_api_key(client))


class _SecretFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.secrets: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + logging.Formatter().formatException(record.exc_info)
            record.exc_info = None
        for secret in self.secrets:
            message = redact_secret(message, secret)
        record.msg = message
        record.args = ()
        return True


_secret_filter = _SecretFilter()


def redact_logs(client: Any) -> None:
    """Remove the API key of `client` from everything that verifiers logs from now on."""
    _secret_filter.secrets.add(resolve_api_key(client))
    for name in ("verifiers", "verifiers.v1"):
        for handler in logging.getLogger(name).handlers:
            handler.addFilter(_secret_filter)
