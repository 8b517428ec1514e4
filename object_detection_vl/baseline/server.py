"""Serve a function as a chat completions endpoint on loopback."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

ReplyFunction = Callable[[dict[str, Any]], str]

_MAX_REQUEST_BYTES = 2**27


@contextmanager
def serve_chat_completions(generate_reply: ReplyFunction, *middlewares: Any) -> Iterator[str]:
    """Serve `generate_reply` from a thread, on a port that the system assigns, and yield the base URL."""

    async def handle_request(request: web.Request) -> web.Response:
        body = await request.json()
        return build_completion_response(body, await asyncio.to_thread(generate_reply, body))

    app = web.Application(client_max_size=_MAX_REQUEST_BYTES, middlewares=middlewares)
    app.router.add_post("/v1/chat/completions", handle_request)
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        asyncio.run_coroutine_threadsafe(web.TCPSite(runner, "127.0.0.1", 0).start(), loop).result()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def build_completion_response(request: dict[str, Any], reply: str, finish_reason: str = "stop") -> web.Response:
    """Return `reply` as a chat completion, or as one streamed chunk if `request` asks for a stream."""
    is_streamed = request.get("stream")
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "delta" if is_streamed else "message": {"role": "assistant", "content": reply},
    }
    object_type = "chat.completion.chunk" if is_streamed else "chat.completion"
    body = {"id": "baseline", "object": object_type, "created": 0, "model": request["model"], "choices": [choice]}
    if is_streamed:
        return web.Response(text=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
    return web.json_response(body)
