"""A harness that sends one request from this process. The stock harness starts a Python process for each rollout."""

from typing import override

import aiohttp
import msgspec
import verifiers.v1 as vf
from verifiers.v1.dialects.chat import message_to_wire

_FILTERED_FINISH_REASON = "content_filter"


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
        body = msgspec.json.encode({"model": ctx.model, "messages": list(map(message_to_wire, messages))})
        headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
        async with aiohttp.request(
            "POST", f"{endpoint}/chat/completions", data=body, headers=headers, timeout=aiohttp.ClientTimeout()
        ) as response:
            text = await response.text()
        if not response.ok:
            return vf.ProgramResult(exit_code=1, stdout="", stderr=text)
        # verifiers records a filtered reply as a normal one, although it is not the model's answer.
        if _FILTERED_FINISH_REASON in text:
            finish_reason = msgspec.json.decode(text)["choices"][0].get("finish_reason")
            if finish_reason == _FILTERED_FINISH_REASON:
                return vf.ProgramResult(
                    exit_code=1, stdout="", stderr="The endpoint's content filter blocked the reply."
                )
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")
