"""Call a user's reward or label similarity, and turn any failure into a `RewardError`."""

import math
from numbers import Real

from object_detection_vl.errors import RewardError
from object_detection_vl.utils.imports import load_callable

_SIMILARITY_TOLERANCE = 0.01
"""A cosine similarity in half precision can exceed 1."""


def call_user_function(import_path: str, *arguments: object) -> float:
    """Return the result of the function at `import_path`. An exception or a non-finite result raises `RewardError`."""
    function = load_callable(import_path)
    try:
        value = function(*arguments)
    except Exception as error:
        raise RewardError(f"The reward function {import_path} raised {error!r}.") from error
    if not isinstance(value, Real) or not math.isfinite(value):
        raise RewardError(f"The reward function {import_path} must return a finite number, got {value!r:.100}.")
    return float(value)


def call_label_similarity(import_path: str, predicted: str, expected: str) -> float:
    """Return the user's similarity of two captions. A value outside 0 to 1 raises `RewardError`."""
    value = call_user_function(import_path, predicted, expected)
    if not -_SIMILARITY_TOLERANCE <= value <= 1 + _SIMILARITY_TOLERANCE:
        raise RewardError(f"The label_similarity function {import_path} must return 0 to 1, got {value}.")
    return min(1.0, max(0.0, value))
