"""Load a user's function or class from `module:name` or `file.py:name`, and defer slow imports."""

import ast
import importlib.util
import inspect
import re
import runpy
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from object_detection_vl.errors import InputError
from object_detection_vl.utils.hashing import SAMPLED_FILE_SIZE, compute_content_digest, compute_file_digest

IMPORT_PATH_PATTERN = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):[A-Za-z_]\w*")
_PACKAGE_NAME = "object_detection_vl"
_MODULE_ENDINGS = (".py", "/__init__.py")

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


def reload_python_files() -> None:
    """Make the next use of each `file.py:name` read its file again. A run calls this once, before it starts."""
    _import_callable.cache_clear()
    _hash_source_files.cache_clear()


def compute_source_digest(import_path: str) -> str:
    """Return a digest of the file that defines a function, as first read, and of the local modules that it imports.

    It is empty for a function without a file.
    """
    return _hash_source_files(import_path, Path.cwd())


@cache
def _hash_source_files(import_path: str, working_directory: Path) -> str:
    module_name = import_path.rpartition(":")[0]
    try:
        function = load_callable(import_path)
        files = [Path(module_name if module_name.endswith(".py") else inspect.getfile(function)).resolve()]
        for file in files:  # The list grows.
            imported = _find_imported_files(file, (file.parent, working_directory))
            files += sorted(imported - set(files))
        return "".join(_hash_code_file(file) for file in files)
    except (TypeError, OSError, SyntaxError):
        return ""


def _hash_code_file(file: Path) -> str:
    """Return a digest of all of `file`. Stored traces have `compute_file_digest`'s for a file that it reads whole."""
    digest = compute_file_digest(file)
    return digest if file.stat().st_size <= SAMPLED_FILE_SIZE else compute_content_digest(file)


def _find_imported_files(file: Path, directories: Iterable[Path]) -> set[Path]:
    """Return the modules under `directories` that `file` imports, other than this package's."""
    names = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)}
    stems = [name.strip(".").replace(".", "/") for name in names if name and not name.startswith(_PACKAGE_NAME)]
    candidates = (root / f"{stem}{ending}" for root in directories for stem in stems for ending in _MODULE_ENDINGS)
    return {path.resolve() for path in candidates if path.is_file()}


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
