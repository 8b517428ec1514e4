"""A harness that sends one request from this process. The stock harness starts a Python process for each rollout."""

import re
from http import HTTPStatus
from typing import Any, override

import aiohttp
import msgspec
import verifiers.v1 as vf
from verifiers.v1.dialects.chat import message_to_wire

from object_detection_vl.utils.messages import DEFAULT_MAX_TOKENS, TOKEN_LIMIT_PATTERN, describe_failed_choice


class DetectionHarness(vf.Harness[vf.HarnessConfig]):
    """Posts the conversation to verifiers' local proxy, which records the exchange and enforces the timeouts."""

    APPENDS_SYSTEM_PROMPT = True
    SUPPORTS_RESUME = True
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    @override
    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: vf.Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        system_prompt, prompt = self.resolve_prompt(data)
        messages: vf.Messages = [vf.SystemMessage(content=system_prompt)] if system_prompt else []
        messages += [vf.UserMessage(content=prompt)] if isinstance(prompt, str) else prompt or []
        body = {"model": ctx.model, "messages": list(map(message_to_wire, messages))}
        # verifiers puts the user's limit under this key, where it would else send the one that reasoning models reject.
        status, text = await _post_request(endpoint, secret, body | {"max_completion_tokens": DEFAULT_MAX_TOKENS})
        if status == HTTPStatus.BAD_REQUEST and not ctx.sampling.max_tokens and re.search(TOKEN_LIMIT_PATTERN, text):
            status, text = await _post_request(endpoint, secret, body)  # The model's context is shorter than that.
        if status != HTTPStatus.OK:
            return vf.ProgramResult(exit_code=1, stdout="", stderr=text)
        # verifiers records a filtered or refused reply as a normal one, although it is not the model's answer.
        failure = describe_failed_choice(msgspec.json.decode(text)["choices"][0])
        return vf.ProgramResult(exit_code=int(bool(failure)), stdout="", stderr=failure or "")


async def _post_request(endpoint: str, secret: str, body: dict[str, Any]) -> tuple[int, str]:
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
    data = msgspec.json.encode(body)
    async with aiohttp.request(
        "POST", f"{endpoint}/chat/completions", data=data, headers=headers, timeout=aiohttp.ClientTimeout()
    ) as response:
        return response.status, await response.text()
