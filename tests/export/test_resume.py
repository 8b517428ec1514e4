import json
import os
import resource
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from object_detection_vl import InputError, facades, open_source
from object_detection_vl.core.target import Target
from object_detection_vl.export import export_source
from object_detection_vl.export.staging import write_resumable_dataset
from object_detection_vl.formats.writer import ExportRecord
from object_detection_vl.registries import FORMATS, READ_ONLY_FORMATS
from object_detection_vl.utils.manifest import read_manifest
from support.commands import DATA_DIRECTORY, build_command, run_command
from support.datasets import BOX, SIZE, build_imagefolder_files, format_row, write_files

NAMES = [f"{index}.png" for index in range(8)]


def read_contents(directory):
    """Return the files without the directory's own path, which the `sft` format writes."""
    root = Path(directory).resolve()
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root): path.read_bytes().replace(bytes(root), b"") for path in files}


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_killed_parallel_export_completes_identically():
    command = build_command("odvl", "generate", "out", "-n", 100, "--workers", 2, "--image-size", 128)
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: len(list(Path("out/.unfinished").glob("*.part"))) >= 10)
        workers = process.children()
    finally:
        process.kill()
        process.wait()
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=2)[1])
    with pytest.raises(InputError, match="unfinished"):
        open_source("out")
    for directory in ("out", "uninterrupted"):
        assert export_source("facades", directory, count=100, split="train", worker_count=1, image_size=128).is_new
    assert read_contents("out") == read_contents("uninterrupted")


def test_export_completes_after_write_error():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(InputError, match="unfinished"):
            export_source("facades", "out", count=3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    export_source("facades", "out", count=3)
    assert len(list(open_source("out"))) == 3


@pytest.mark.parametrize("format", [*(name for name in FORMATS if name not in READ_ONLY_FORMATS), "sft"])
def test_export_completes_after_interrupted_layout(format, monkeypatch):
    write_files(build_imagefolder_files(NAMES))
    export_source("set", "uninterrupted", format)
    replace = Path.replace
    targets = []

    def interrupt_fourth_move(path, target):
        targets.append(target)
        if len(targets) == 4:
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_fourth_move)
    with pytest.raises(KeyboardInterrupt):
        export_source("set", "out", format)
    export_source("set", "out", format)
    assert read_contents("out") == read_contents("uninterrupted")


def test_ray_gives_same_files_as_one_process():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    head = ["--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}", "--num-cpus=1"]
    quiet = ["--disable-usage-stats", "--include-dashboard=false", "--object-store-memory=100000000"]
    loopback = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    command = build_command("ray", "start", *head, *quiet)
    cluster = psutil.Popen(command, env=os.environ | loopback, stdout=subprocess.PIPE, text=True)
    try:
        assert any("started" in line for line in cluster.stdout)
        flags = ["-n", 10, "--image-size", 128, "--ray-address", f"127.0.0.1:{port}"]
        run_command("odvl", "generate", "ray", *flags, env=loopback, timeout=120)
    finally:
        for process in (*cluster.children(recursive=True), cluster):
            process.kill()
    export_source("facades", "local", count=10, split="train", image_size=128)
    assert read_contents("ray") == read_contents("local")


def test_complete_export_is_recognized_and_other_settings_are_refused():
    export_source("facades", "out", count=1, image_size=96)
    assert read_manifest(Path("out"))["generator_version"] == facades.VERSION
    assert not export_source("facades", "out", count=1, image_size=96).is_new
    with pytest.raises(InputError, match="seed"):
        export_source("facades", "out", count=1, image_size=96, seed=1)


@pytest.mark.parametrize("edit", [{"mix.toml": '[[parts]]\nsource = "."\ncategories = "b"'}, dict.fromkeys(NAMES)])
def test_edited_mix_is_not_reported_complete(edit):
    names = [*NAMES, "b.png"]
    rows = "".join(map(format_row, NAMES)) + format_row("b.png", [{"bbox_2d": BOX, "label": "b"}])
    write_files(build_imagefolder_files(names) | {"metadata.jsonl": rows, "mix.toml": '[[parts]]\nsource = "."'})
    export_source("set/mix.toml", "out", count=2)
    write_files(edit)
    with pytest.raises(InputError, match="contents"):
        export_source("set/mix.toml", "out", count=2)


def test_directory_with_other_files_is_left_unchanged():
    write_files({"notes.txt": "mine"})
    with pytest.raises(InputError, match="set"):
        export_source("facades", "set", count=1)
    assert read_contents("set") == {Path("notes.txt"): b"mine"}


def test_split_cannot_leave_output_directory():
    records = [(ExportRecord("a", "../other", "a.png", SIZE, Target()), b"")]
    with pytest.raises(InputError, match=r"\.\./other"):
        write_resumable_dataset(Path("out"), "coco", {}, [], 1, lambda start: records)


@pytest.mark.parametrize("directory", sorted(DATA_DIRECTORY.glob("v1/export*")), ids=lambda path: path.name)
def test_version_1_export_opens_whole(directory):
    samples = list(open_source(directory))
    assert len(samples) == read_manifest(directory)["images"]
    assert samples[0].boxes.labels == open_source(DATA_DIRECTORY / "v1/export")[0].boxes.labels


def test_version_1_fingerprints_are_unchanged():
    expected = json.loads((DATA_DIRECTORY / "v1/dataset-fingerprints.json").read_text())
    for name, fingerprints in expected.items():
        source = open_source(DATA_DIRECTORY / "v1" / name, "all", image_size=640)
        assert [list(source.get_fingerprint(index)) for index in range(len(source))] == fingerprints


@pytest.mark.parametrize("stage", ["staging", "layout"])
def test_version_1_unfinished_export_completes(stage):
    shutil.copytree(DATA_DIRECTORY / "v1/export", "set")
    shutil.copytree(DATA_DIRECTORY / f"v1/interrupted-{stage}", "out")
    assert export_source("set", "out", "coco").is_new
    assert sorted(item.image.tobytes() for item in open_source("out")) == sorted(
        item.image.tobytes() for item in open_source("set")
    )


def test_version_1_unfinished_export_of_changed_data_is_refused():
    shutil.copytree(DATA_DIRECTORY / "v1/export", "set")
    shutil.copytree(DATA_DIRECTORY / "v1/interrupted-staging", "out")
    write_files({"000000.png": None})
    with pytest.raises(InputError, match=r"000000\.png"):
        export_source("set", "out", "coco")
