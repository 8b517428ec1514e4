"""Load a user's function or class from `module:name` or `file.py:name`, and defer slow imports."""

import importlib.util
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError
from object_detection_vl.utils.hashing import compute_file_digest

IMPORT_PATH_PATTERN = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):[A-Za-z_]\w*")

_callables_by_path: dict[str, Callable[..., Any]] = {}


def get_import_path(function: Any) -> Any:
    """Return a string from which `load_callable` retrieves `function`. Other values are returned unchanged.

    Settings store this string, so they stay serializable. A function that is not importable, such as a lambda, can be
    retrieved only in this process.
    """
    if not callable(function):
        return function
    name = getattr(function, "__qualname__", type(function).__qualname__)
    base_path = f"{function.__module__}:{name}"
    path = base_path
    while _callables_by_path.setdefault(path, function) != function:
        path = f"{base_path}#{len(_callables_by_path)}"
    return path


def load_callable(import_path: str) -> Callable[..., Any]:
    """Return the function or class that `import_path` names. Relative paths start at the working directory."""
    if import_path in _callables_by_path:
        return _callables_by_path[import_path]
    if not IMPORT_PATH_PATTERN.fullmatch(import_path):
        raise InputError(f"{import_path!r} is not importable. Use `module:function` or `file.py:function`.")
    return _import_callable(import_path, Path.cwd())


@cache
def _import_callable(import_path: str, working_directory: Path) -> Callable[..., Any]:
    module_name, _, attribute = import_path.rpartition(":")
    if str(working_directory) not in sys.path:  # A console script does not add it.
        sys.path.append(str(working_directory))
    try:
        if module_name.endswith(".py"):
            namespace = runpy.run_path(module_name)
        else:
            namespace = vars(importlib.import_module(module_name))
    except (ModuleNotFoundError, FileNotFoundError) as error:
        raise InputError(f"{import_path}: {error}. Name an importable module or a .py file.") from None
    function = namespace.get(attribute)
    if not callable(function):
        raise InputError(f"{import_path}: {module_name} has no function or class called {attribute}.")
    return function


def compute_source_digest(import_path: str) -> str:
    """Return a digest of the file that defines a function, as first read, or an empty string without such a file."""
    return _hash_source_file(import_path, Path.cwd())


@cache
def _hash_source_file(import_path: str, working_directory: Path) -> str:
    try:
        return compute_file_digest(Path(inspect.getfile(load_callable(import_path))))
    except (TypeError, OSError):
        return ""


def defer_package(name: str) -> None:
    """Postpone the `__init__` of the package `name` until one of its attributes is used. Submodules import as usual."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if spec is None:
        return
    package = importlib.util.module_from_spec(spec)

    def load_attribute(attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__all__":  # The import system probes for these.
            raise AttributeError(attribute)
        del package.__getattr__
        spec.loader.exec_module(package)  # type: ignore[union-attr]
        return getattr(package, attribute)

    package.__getattr__ = load_attribute  # type: ignore[method-assign]
    sys.modules[name] = package
    parent_name, _, child_name = name.rpartition(".")
    if parent_name:
        setattr(sys.modules[parent_name], child_name, package)
