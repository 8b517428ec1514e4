import importlib
import sys
from pathlib import Path

from object_detection_vl.utils.imports import defer_package


def test_deferred_package_runs_only_when_an_attribute_is_used(monkeypatch):
    Path("slow_package").mkdir()
    Path("slow_package/__init__.py").write_text("from slow_package.part import VALUE\nopen('loaded', 'x').close()")
    Path("slow_package/part.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(Path.cwd())
    defer_package("slow_package")
    assert importlib.import_module("slow_package.part").VALUE == 3
    assert not Path("loaded").exists()
    assert sys.modules["slow_package"].VALUE == 3
    assert Path("loaded").exists()
