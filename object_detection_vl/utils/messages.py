"""What every client of a chat completions endpoint shares."""

from typing import Any

DEFAULT_MAX_TOKENS = 16384
"""Without a limit, vLLM lets a looping reply fill the model's context."""
TOKEN_LIMIT_PATTERN = "max_(?:completion_)?tokens|context length"
"""What an error message mentions if it rejects a token limit."""


def get_completion_text(completion: Any) -> str:
    """Return the text of a string, or of the last of a list of messages whose content is a string or parts."""
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def describe_failed_choice(choice: dict[str, Any]) -> str | None:
    """Return why a chat completion's choice is not the model's answer, or `None` if it is."""
    finish_reason = str(choice.get("finish_reason"))
    if finish_reason.startswith("content_filter"):  # Gemini appends its reason.
        return f"the endpoint's content filter blocked the reply ({finish_reason})"
    if choice.get("error") or finish_reason in ("error", "abort", "refusal"):
        return f"the request ended with {choice.get('error') or finish_reason}"
    refusal = (choice.get("message") or {}).get("refusal")
    return f"the model refused: {refusal}" if refusal else None
