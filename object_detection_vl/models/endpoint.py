"""The `Backend` of an OpenAI-compatible endpoint."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import openai

from object_detection_vl.dialects import Prompt
from object_detection_vl.errors import InputError
from object_detection_vl.models.backend import Reply
from object_detection_vl.utils.messages import get_completion_text
from object_detection_vl.utils.parallel import map_ordered
from object_detection_vl.utils.secrets import redact_secret

DEFAULT_CONCURRENCY = 16
_MAX_RETRIES = 3
_FAILED_FINISH_REASONS = ("content_filter", "error", "abort")
_TRUNCATED_FINISH_REASONS = ("length", "model_length", "max_tokens")
_MAX_ERROR_LENGTH = 500
_MIN_SECRET_LENGTH = 8
"""A shorter key, such as a local server's `123`, is not removed from a reply, whose coordinates may contain it."""


class EndpointBackend:
    """Sends chat completions requests for `model` to `base_url`.

    Args:
        base_url: An OpenAI-compatible endpoint.
        model: The served model's name.
        api_key_var: The environment variable that holds the key. Without it, no key is sent.
        extra_fields: Additional fields of each request.
        concurrency: The number of concurrent requests.
    """

    def __init__(
        self, base_url: str, model: str, api_key_var: str | None, extra_fields: dict[str, Any], concurrency: int | None
    ) -> None:
        self._api_key = os.environ.get(api_key_var, "").strip() if api_key_var else None
        if self._api_key == "":
            raise InputError("api_key_var must be the name of an environment variable that is set, and not the key.")
        self._fields = {"model": model} | extra_fields
        self._concurrency = concurrency or DEFAULT_CONCURRENCY
        self._client = openai.OpenAI(base_url=base_url, api_key=self._api_key or "EMPTY", max_retries=_MAX_RETRIES)
        self._accepts_temperature = True

    def generate_replies(self, prompts: Iterable[Prompt], max_tokens: int | None) -> Iterator[Reply]:
        """See `Backend`."""
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            request_reply = partial(self._request_reply, max_tokens)
            yield from map_ordered(lambda prompt: pool.submit(request_reply, prompt), prompts, self._concurrency)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _request_reply(self, max_tokens: int | None, prompt: Prompt) -> Reply:
        try:
            reply = _parse_response(self._post_request(prompt, max_tokens))
        except (openai.OpenAIError, ValueError) as error:
            reply = Reply(error=str(error))
        error_text = reply.error and redact_secret(reply.error, self._api_key)[:_MAX_ERROR_LENGTH]
        secret = self._api_key if len(self._api_key or "") >= _MIN_SECRET_LENGTH else None
        return Reply(redact_secret(reply.text, secret), reply.truncated, error_text)

    def _post_request(self, prompt: Prompt, max_tokens: int | None) -> Any:
        fields = {
            "messages": prompt.to_api_messages(),
            "temperature": 0 if self._accepts_temperature else None,
            "max_completion_tokens": max_tokens,
            "skip_special_tokens": False if prompt.dialect.uses_special_tokens else None,
            **self._fields,
        }
        body = {name: value for name, value in fields.items() if value is not None}
        try:
            return self._client.post("/chat/completions", body=body, cast_to=object)
        except openai.BadRequestError as error:
            if "temperature" not in body or "temperature" not in str(error):
                raise
        self._accepts_temperature = False  # OpenAI's reasoning models accept only their default.
        del body["temperature"]
        return self._client.post("/chat/completions", body=body, cast_to=object)


def _parse_response(response: Any) -> Reply:
    """Read a response with status 200, in which some gateways send errors."""
    try:
        choice = response["choices"][0]
        if choice.get("error") or choice.get("finish_reason") in _FAILED_FINISH_REASONS:
            return Reply(error=f"the request ended with {choice.get('error') or choice['finish_reason']}")
        return Reply(get_completion_text([choice["message"]]), choice.get("finish_reason") in _TRUNCATED_FINISH_REASONS)
    except (KeyError, IndexError, TypeError, AttributeError):
        return Reply(error=f"the response is not a chat completion: {response}")
