"""Read chat messages."""

from typing import Any


def get_completion_text(completion: Any) -> str:
    """Return the text of a string, or of the last of a list of messages whose content is a string or parts."""
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
