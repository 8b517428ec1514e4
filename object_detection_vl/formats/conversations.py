"""Read chat messages in the OpenAI and ShareGPT layouts."""

import re
import unicodedata
from typing import Any, NamedTuple

from object_detection_vl.errors import InputError, get_choice
from object_detection_vl.formats.requests import remove_markup

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "tool_call", "tool_response", "function_call", "observation"), "tool"),
}
_IMAGE_TAG_PATTERN = re.compile(r"<image(?:-\d+)?>|(?:Picture \d+: ?)?<img>(.*?)</img>")


class Message(NamedTuple):
    """A message's role (user, assistant, system or tool), its text without image tags, and the images that it names."""

    role: str
    text: str
    images: list[str]


def parse_messages(messages: Any) -> list[Message]:
    """Parse a list of `role` and `content`, or `from` and `value`, records. Other values raise `InputError`."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise InputError(f"a prompt must be text or a list of messages, got {messages!r:.100}.")
    return [_parse_message(message) for message in messages]


def extract_user_text(prompt: Any) -> str | None:
    """Return the request in `prompt`, which is text or a list of messages, or `None` if it is empty."""
    if prompt is None:
        return None
    if isinstance(prompt, str):
        return remove_markup(_clean_text(prompt)) or None
    text = " ".join(message.text for message in parse_messages(prompt) if message.role == "user")
    return remove_markup(text) or None


def _parse_message(message: dict[str, Any]) -> Message:
    role = get_choice("role", str(message.get("role") or message.get("from")).strip().lower(), _ROLES)
    content = message.get("content", message.get("value"))
    images = []
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        images = [part["image"] for part in content if isinstance(part.get("image"), str)]
        content = " ".join(part["text"] for part in content if isinstance(part.get("text"), str))
    if not isinstance(content, str):
        raise InputError(f"a message's content must be text, got {content!r:.100}.")
    images += filter(None, _IMAGE_TAG_PATTERN.findall(content))
    return Message(role, _clean_text(content), images)


def _clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", _IMAGE_TAG_PATTERN.sub("", text)).replace("\N{NO-BREAK SPACE}", " ").strip()
