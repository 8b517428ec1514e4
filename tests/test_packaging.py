"""Install into clean environments, away from the checkout, and run what was installed."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from object_detection_vl.baseline import serve_chat_completions
from object_detection_vl.export import export_source
from support.commands import ROOT, run_command
from support.endpoints import build_eval_arguments, make_oracle_model, read_rewards

LIST_PRIME_ARCHIVE = """
import json, pathlib, toml
from prime_cli.commands.env import _collect_archive_files
for project in pathlib.Path("clone").glob("**/pyproject.toml"):
    assert toml.load(project)["project"]["tags"]
print(json.dumps([str(file) for file in _collect_archive_files(pathlib.Path("clone").resolve())]))
"""


def copy_files(files, source_directory, target_directory):
    for file in files:
        Path(target_directory, file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_directory / file, Path(target_directory, file))
    return Path(target_directory).resolve()


@pytest.fixture
def clone():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return copy_files([file for file in files if (ROOT / file).exists()], ROOT, "clone")


def install_requirements(*requirements):
    run_command("uv", "venv", "--python", sys.executable, "venv")
    run_command("uv", "pip", "install", "--python", "venv", *requirements)


def run_installed(name, *arguments, ok=True):
    """Run a script of the new environment, which is neither activated nor on PATH."""
    environment = {"PATH": os.defpath, "HOME": str(Path.cwd())}
    process = subprocess.run([f"venv/bin/{name}", *arguments], capture_output=True, text=True, env=environment)
    assert (process.returncode == 0) == ok, process.stderr
    return process.stdout + process.stderr


def assert_demo_runs_without_torch():
    assert "F1 0." in run_installed("odvl", "demo", "-o", "out", "-n", "3")
    assert "data:image/jpeg" in Path("out/report.html").read_text()
    assert "`train` extra" in run_installed("odvl", "train", ok=False)


def test_prime_archive_builds_a_wheel_that_runs(clone):
    for output_file in ("outputs/run/traces.jsonl", "detections/detections.jsonl"):
        (clone / output_file).parent.mkdir(parents=True)
        (clone / output_file).touch()
    isolated = ("run", "--no-project", "--isolated", "--python", sys.executable, "--with", "prime>=0.18,<0.19")
    listing = run_command("uv", *isolated, "python", "-c", LIST_PRIME_ARCHIVE).stdout
    files = [Path(file).relative_to(clone) for file in json.loads(listing)]
    assert {file.suffix for file in files if file.parts[0] == "tests"} == {".py"}
    assert not [file for file in files if file.suffix == ".jsonl"]
    run_command("uv", "build", "--wheel", "--out-dir", "dist", copy_files(files, clone, "archive"))
    (wheel,) = Path("dist").glob("*.whl")
    assert all(name.startswith("object_detection_vl") for name in zipfile.ZipFile(wheel).namelist())
    install_requirements(wheel)
    assert_demo_runs_without_torch()


def test_git_url_installs_and_runs(clone):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        subprocess.run(["git", *arguments], cwd=clone, check=True)
    install_requirements(f"git+{clone.as_uri()}")
    assert_demo_runs_without_torch()


def test_presets_install_this_library_and_run(clone):
    export_source("facades", Path("data"), count=20, image_size=128)
    install_requirements(*(clone / "environments").iterdir())
    (origin,) = Path("venv").glob("lib/*/site-packages/object_detection_vl-*/direct_url.json")
    assert json.loads(origin.read_text())["url"] == clone.as_uri()
    for preset, settings in {
        "elevation-drawings": {"categories": "window,door,balcony"},
        "street-photographs": {"style": "photo", "camera": "street"},
        "my-dataset": {"source": "data"},
        "zoom-and-detect": {"elevations_per_sheet": 4, "tile_size": "none"},
    }.items():
        with serve_chat_completions(make_oracle_model(2, **settings)) as url:
            run_installed("vf-eval", *build_eval_arguments(url, "-n", 2, name=preset, taskset=preset))
        assert read_rewards(preset) == pytest.approx([1, 1])


def test_package_resolves_with_current_verifiers_and_the_newest_vllm_of_trl(clone):
    Path("requirements.in").write_text(
        f"object-detection-vl[train,vllm] @ {clone.as_uri()}\nverifiers>=0.5.2\ntrl[vllm]\n"
    )
    Path("trl.in").write_text("trl[vllm]>=1.21,<1.22\n")
    versions = []
    for file in ("requirements.in", "trl.in"):
        flags = ("--python", sys.executable, "--python-version", "3.12", "--no-annotate", "--no-header")
        lines = run_command("uv", "pip", "compile", *flags, file).stdout.splitlines()
        versions.append(
            {name: Version(version) for name, _, version in (line.partition("==") for line in lines) if version}
        )
    assert versions[0]["vllm"] == versions[1]["vllm"]
    assert versions[0]["verifiers"] >= Version("0.5.2")


def test_components_are_imported_at_the_top_level_for_static_scans():
    statements = ast.parse((ROOT / "object_detection_vl/__init__.py").read_text()).body
    names = {alias.name for node in statements if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert {"DetectionEnv", "DetectionHarness", "DetectionTaskset"} <= names


USE_ADAPTERS = """
from object_detection_vl.trainers import ms_swift, verl
verl.write_parquet("train.parquet", "facades", count=2, style="flat")
ms_swift.write_jsonl("train.jsonl", "facades", count=2, style="flat")
print(len(open("train.jsonl").readlines()), verl.compute_score.__name__)
"""


def test_adapters_resolve_beside_current_ms_swift_and_verl_and_run_without_verifiers(clone):
    for trainer in ("ms-swift>=4.6", "verl>=0.10"):
        Path("requirements.in").write_text(f"{trainer}\n{clone / 'adapters'}\n")
        flags = ("--python", sys.executable, "--python-version", "3.12")
        assert "verifiers==" not in run_command("uv", "pip", "compile", *flags, "requirements.in").stdout
    install_requirements(clone / "adapters", "datasets<5")
    assert not list(Path("venv").glob("lib/*/site-packages/verifiers"))
    assert "2 compute_score" in run_installed("python", "-c", USE_ADAPTERS)


def test_adapters_have_the_version_and_bounds_of_the_package():
    package, adapters = (
        tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"] for path in ("", "adapters")
    )
    assert adapters["version"] == package["version"]
    assert set(adapters["dependencies"]) - set(package["dependencies"]) == {"datasets>=4,<6"}
