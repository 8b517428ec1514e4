"""Exceptions whose messages are written for users, and helpers that build those messages."""

from collections.abc import Collection, Iterable, Mapping


class InputError(ValueError):
    """A file or setting is invalid. The message names it, the value received and the fix."""


class RewardError(InputError):
    """A user-defined reward function raised an exception or returned an invalid value."""


def format_names(names: Iterable[object], max_count: int = 20) -> str:
    """Join the first `max_count` names with commas, and append the number of omitted names."""
    texts = [str(name) for name in names]
    joined = ", ".join(texts[:max_count])
    if len(texts) <= max_count:
        return joined
    return f"{joined} and {len(texts) - max_count} more"


def check_choice(setting: str, name: str, choices: Collection[str]) -> None:
    """Raise an `InputError` that names `setting` and lists `choices`, unless `name` is one of them."""
    if name not in choices:
        raise InputError(f"Unknown {setting} {name!r}. Choose from: {format_names(choices)}.")


def get_choice[T](setting: str, name: str, choices: Mapping[str, T]) -> T:
    """Return `choices[name]`, or raise an `InputError` that names `setting` and lists the valid names."""
    check_choice(setting, name, choices)
    return choices[name]
