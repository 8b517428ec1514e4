"""Check for the optional training dependencies, without importing them."""

from importlib.util import find_spec

from object_detection_vl.errors import InputError

_REQUIRED_MODULES = ("torch", "torchvision", "transformers", "peft", "trl")


def check_train_extra(feature: str) -> None:
    """Raise an `InputError` about `feature` unless the `train` extra is installed."""
    if missing := [name for name in _REQUIRED_MODULES if find_spec(name) is None]:
        raise InputError(
            f"{feature} requires {', '.join(missing)}. Install the `train` extra: "
            'pip install "PATH_TO_THE_CLONE[train]", or in a clone use scripts/run --extra train.'
        )
