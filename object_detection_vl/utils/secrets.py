"""Remove an API key from text."""

_PLACEHOLDER_KEYS = ("", "EMPTY")


def redact_secret(text: str, secret: str | None) -> str:
    """Replace each occurrence of `secret` in `text` with asterisks."""
    secret = (secret or "").strip()
    return text if secret in _PLACEHOLDER_KEYS else text.replace(secret, "***")
