import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from object_detection_vl import InputError
from object_detection_vl.facades import GeneratorConfig, SceneRng, generate_facade
from object_detection_vl.facades.config import Feature
from object_detection_vl.facades.render_client import INSTALL_COMMAND, MESA_SETTING, SHARED_CLIENT, RenderClient
from support.commands import ROOT, run_command

PHOTO_CONFIG = GeneratorConfig(style="photo", difficulty="easy", image_size=160)
MULTISAMPLING_WORKER = """
from object_detection_vl.facades.photo import renderer, worker
del renderer._SingleSampleMaskRenderer._configure_forward_pass_viewport
worker.serve_requests()
"""
EXITING_WORKER = """
import sys
print("started", file=open("starts.txt", "a"), flush=True)
print("ready", flush=True)
sys.stdin.buffer.read(1)
"""


def render_pixels(seed):
    return generate_facade(SceneRng(seed), PHOTO_CONFIG).image.tobytes()


def test_labels_are_within_one_pixel_of_rendered_masks():
    environment = {"PYOPENGL_PLATFORM": "egl", "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    process = run_command("python", ROOT / "tests/facades/rendered_masks.py", env=environment)
    assert int(process.stdout.split()[-1]) > 55


def test_photos_are_independent_of_order_and_thread():
    expected = [render_pixels(seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(render_pixels, [2, 1, 0])) == expected[::-1]


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_forked_daemon_renders_the_same_photo():
    expected = render_pixels(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(render_pixels, [0]) == [expected]
    assert render_pixels(0) == expected


@pytest.mark.parametrize("feature", get_args(Feature))
def test_disabled_feature_changes_the_photo(feature):
    config = replace(PHOTO_CONFIG, difficulty="medium")
    ablated_config = replace(config, disabled_features=(feature,))
    assert generate_facade(SceneRng(2), ablated_config).image != generate_facade(SceneRng(2), config).image


def test_worker_loads_no_desktop_library():
    render_pixels(0)
    mapped_files = Path(f"/proc/{SHARED_CLIENT.start_worker().pid}/maps").read_text()
    assert "libEGL" in mapped_files
    assert "libXrender" not in mapped_files
    assert "libtk" not in mapped_files


def test_killed_worker_restarts_and_renders_the_same_photo():
    expected = render_pixels(1)
    worker = SHARED_CLIENT.start_worker()
    worker.kill()
    assert render_pixels(1) == expected
    assert SHARED_CLIENT.start_worker().pid != worker.pid


def test_request_is_retried_only_once():
    with pytest.raises(RuntimeError):
        RenderClient([sys.executable, "-c", EXITING_WORKER]).request_render()
    assert Path("starts.txt").read_text().count("started") == 2


def test_driver_that_blends_instance_ids_is_rejected():
    with pytest.raises(InputError, match=MESA_SETTING):
        RenderClient([sys.executable, "-c", MULTISAMPLING_WORKER]).start_worker()


def test_missing_gl_library_error_names_the_install_command(tmp_path, monkeypatch):
    # The worker inherits sys.path, so this module replaces PyOpenGL regardless of the installed driver.
    (tmp_path / "OpenGL.py").write_text("raise ImportError('Unable to load EGL library')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=INSTALL_COMMAND):
        RenderClient().start_worker()


def test_drawings_import_no_gl_or_scipy():
    script = (
        "import sys; from object_detection_vl.facades import *;"
        "[generate_facade(SceneRng(seed), GeneratorConfig()) for seed in range(8)]; print(*sys.modules)"
    )
    modules = run_command("python", "-c", script, env={"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}).stdout
    assert {"OpenGL", "pyrender", "trimesh", "scipy"}.isdisjoint(modules.split())
