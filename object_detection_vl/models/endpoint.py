"""The `Backend` of an OpenAI-compatible endpoint."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import httpx
import openai

from object_detection_vl.dialects import Prompt
from object_detection_vl.dialects.scan_result import Span
from object_detection_vl.errors import InputError
from object_detection_vl.models.backend import SAMPLING_TEMPERATURE, Reply
from object_detection_vl.utils.messages import (
    DEFAULT_MAX_TOKENS,
    TOKEN_LIMIT_PATTERN,
    describe_failed_choice,
    get_completion_text,
)
from object_detection_vl.utils.parallel import map_ordered
from object_detection_vl.utils.secrets import redact_secret

DEFAULT_CONCURRENCY = 16
_MAX_RETRIES = 3
_TRUNCATED_FINISH_REASONS = ("length", "model_length", "max_tokens")
_INVALID_REQUEST_STATUSES = (400, 422)
_OPTIONAL_FIELD_PATTERNS = {
    "temperature": "temperature",
    "logprobs": "log.?prob",
    "skip_special_tokens": "skip_special_tokens",
    "chat_template_kwargs": "chat_template_kwargs",
    "reasoning_effort": "reasoning.effort",
    "repetition_penalty": "repetition_penalty",
    "max_completion_tokens": TOKEN_LIMIT_PATTERN,
}
"""The fields that some endpoints reject, and what their error messages then mention."""
_MAX_ERROR_LENGTH = 500
_MIN_SECRET_LENGTH = 8
"""A shorter key, such as a local server's `123`, is not removed from a reply, whose coordinates may contain it."""


class EndpointBackend:
    """Sends chat completions requests for `model` to `base_url`.

    Args:
        base_url: An OpenAI-compatible endpoint.
        model: The served model's name.
        api_key_var: The environment variable that holds the key. Without it, no key is sent.
        model_fields: Request fields that the model was trained with. An endpoint that rejects one is asked without it.
        user_fields: Request fields that override all others, and are always sent.
        concurrency: The number of concurrent requests.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key_var: str | None,
        model_fields: dict[str, Any],
        user_fields: dict[str, Any],
        concurrency: int | None,
    ) -> None:
        self._api_key = os.environ.get(api_key_var, "").strip() if api_key_var else None
        if self._api_key == "":
            raise InputError("api_key_var must be the name of an environment variable that is set, and not the key.")
        self._model = model
        self._model_fields = model_fields
        self._user_fields = user_fields
        self._concurrency = concurrency or DEFAULT_CONCURRENCY
        try:
            self._client = openai.OpenAI(base_url=base_url, api_key=self._api_key or "EMPTY", max_retries=_MAX_RETRIES)
        except httpx.InvalidURL as error:
            raise InputError(f"base_url must be like http://localhost:8000/v1, got {base_url}: {error}.") from None
        self._rejected_fields: set[str] = set()

    def generate_replies(
        self, prompts: Iterable[Prompt], max_tokens: int | None, sample_count: int = 1
    ) -> Iterator[Reply]:
        """See `Backend`. Each sample is a request of its own, because many endpoints ignore `n`."""
        pool = ThreadPoolExecutor(self._concurrency)
        request_reply = partial(self._request_reply, max_tokens, SAMPLING_TEMPERATURE if sample_count > 1 else 0)
        repeated = (prompt for prompt in prompts for _ in range(sample_count))
        try:
            yield from map_ordered(lambda prompt: pool.submit(request_reply, prompt), repeated, self._concurrency)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _request_reply(self, max_tokens: int | None, temperature: float, prompt: Prompt) -> Reply:
        optional_fields = {
            "temperature": temperature,
            "logprobs": None if temperature else True,
            "skip_special_tokens": False if prompt.dialect.uses_special_tokens else None,
            "max_completion_tokens": None if max_tokens else DEFAULT_MAX_TOKENS,
            **self._model_fields,
        }
        fields: dict[str, Any] = {"model": self._model, "messages": prompt.to_api_messages()}
        if max_tokens:
            fields["max_completion_tokens"] = max_tokens
        try:
            reply = _parse_response(self._post_request(fields | self._user_fields, optional_fields))
        except (openai.OpenAIError, ValueError) as error:
            reply = Reply(error=str(error))
        if reply.error:
            return Reply(error=redact_secret(reply.error, self._api_key)[:_MAX_ERROR_LENGTH])
        text = redact_secret(reply.text, self._api_key if len(self._api_key or "") >= _MIN_SECRET_LENGTH else None)
        return reply if text == reply.text else Reply(text, reply.truncated)

    def _post_request(self, fields: dict[str, Any], optional_fields: dict[str, Any]) -> Any:
        """Send the request, and again without each optional field that the endpoint rejects."""
        omitted = set(self._rejected_fields)
        while True:
            optional = {name: value for name, value in optional_fields.items() if name not in {*omitted, *fields}}
            body = {name: value for name, value in (optional | fields).items() if value is not None}
            try:
                response = self._client.post("/chat/completions", body=body, cast_to=object)
            except openai.APIStatusError as error:
                if not (rejected := _find_rejected_fields(error, optional.keys() & body.keys())):
                    raise
                omitted |= rejected
            else:
                self._rejected_fields |= omitted
                return response


def _find_rejected_fields(error: openai.APIStatusError, names: set[str]) -> set[str]:
    named = {name for name in names if re.search(_OPTIONAL_FIELD_PATTERNS[name], str(error), re.IGNORECASE)}
    if named or error.status_code not in _INVALID_REQUEST_STATUSES:
        return named
    return names & {"logprobs"} or names & {"max_completion_tokens"}  # The message need not say which one it was.


def _parse_response(response: Any) -> Reply:
    """Read a response with status 200, in which some gateways send errors."""
    try:
        choice = response["choices"][0]
        finish_reason = str(choice.get("finish_reason"))
        if failure := describe_failed_choice(choice):
            return Reply(error=failure)
        text = get_completion_text([choice["message"]])
        spans, logprobs = _align_tokens(text, choice.get("logprobs"))
        token_count = (response.get("usage") or {}).get("completion_tokens") or len(spans) or None
        truncated = finish_reason in _TRUNCATED_FINISH_REASONS
        return Reply(text, truncated, token_spans=spans, logprobs=logprobs, token_count=token_count)
    except (KeyError, IndexError, TypeError, AttributeError):
        return Reply(error=f"the response is not a chat completion: {response}")


def _align_tokens(text: str, reported: Any) -> tuple[list[Span], list[float] | None]:
    """Return the span in `text` and the log-probability of each of its tokens, or nothing if they cannot be trusted.

    The reported tokens may also spell reasoning and a stop token, which `text` lacks.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    try:
        tokens = reported["content"]
        pieces = [decoder.decode(bytes(token.get("bytes") or token["token"].encode())) for token in tokens]
        logprobs = [min(0.0, float(token["logprob"])) for token in tokens]
    except (KeyError, TypeError, ValueError, AttributeError):
        return [], None
    text_start = "".join(pieces).rfind(text)
    if text_start < 0 or not any(logprobs):  # Some servers fill in zeros.
        return [], None
    bounds = pairwise(accumulate(map(len, pieces), initial=-text_start))
    inside = [(span, logprob) for span, logprob in zip(bounds, logprobs) if span[1] > 0 and span[0] < len(text)]
    return [span for span, _ in inside], [logprob for _, logprob in inside]
