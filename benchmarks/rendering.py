"""Measure the photo style against pyrender with one mesh for each extrusion, and the render worker's memory."""

import argparse
import os
import time
from collections.abc import Sequence
from dataclasses import replace

os.environ["PYOPENGL_PLATFORM"] = "egl"

import numpy as np
import psutil

from object_detection_vl import open_source
from object_detection_vl.facades import GeneratorConfig, SceneRng
from object_detection_vl.facades.photo.pipeline import generate_photo
from object_detection_vl.facades.photo.renderer import SceneRenderer, pyrender
from object_detection_vl.facades.render_client import SHARED_CLIENT

CONFIG = GeneratorConfig(style="photo")
MEMORY_READING_COUNT = 5


class UnbatchedRenderer(SceneRenderer):
    """Uses the same context, textures, triangulation and passes, but makes one draw call for each extrusion."""

    def build_textured_primitive(self, mesh, surface):
        extrusion_indices = mesh.face_extrusion_indices[surface.face_indices]
        primitives = []
        for index in np.unique(extrusion_indices):
            mask = extrusion_indices == index
            subset = replace(
                surface, face_indices=surface.face_indices[mask], uv=surface.uv[mask], tints=surface.tints[mask]
            )
            primitives.append(super().build_textured_primitive(mesh, subset))
        return primitives

    def build_id_primitive(self, mesh):
        face_groups = (np.flatnonzero(mesh.face_extrusion_indices == index) for index in range(len(mesh.extrusions)))
        return [SceneRenderer.build_id_primitive(self, mesh, faces) for faces in face_groups]

    def build_pyrender_scene(self, primitive_groups, camera, background):
        first, *others = (primitive for group in primitive_groups for primitive in group)
        scene = super().build_pyrender_scene([first], camera, background)
        for primitive in others:
            scene.add(pyrender.Mesh([primitive]))
        return scene


def measure_renderer(renderer: SceneRenderer, seeds: Sequence[int]) -> float:
    """Return the mean seconds for one photo."""
    start = time.perf_counter()
    for rng in map(SceneRng, seeds):
        generate_photo(renderer, rng, CONFIG.sample_difficulty(rng), CONFIG)
    return (time.perf_counter() - start) / len(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=8, help="the number of scenes to time")
    parser.add_argument("--renders", type=int, default=2000, help="the number of photos for the memory readings")
    arguments = parser.parse_args()
    durations = []
    for renderer in (SceneRenderer(), UnbatchedRenderer()):
        measure_renderer(renderer, [100])  # Compiles the shaders.
        durations.append(measure_renderer(renderer, range(arguments.scenes)))
    batched, unbatched = durations
    print(
        f"batched {batched * 1000:.0f} ms, unbatched {unbatched * 1000:.0f} ms: {unbatched / batched:.1f} times",
        flush=True,
    )

    source = open_source(style="photo")
    worker = psutil.Process(SHARED_CLIENT.start_worker().pid)
    for index in range(1, arguments.renders + 1):
        source[index]
        if index % max(1, arguments.renders // MEMORY_READING_COUNT) == 0:
            print(f"after {index} renders: {worker.memory_info().rss / 1e6:.0f} MB", flush=True)
    os._exit(0)  # pyrender's finalizers raise exceptions at interpreter shutdown.


if __name__ == "__main__":
    main()
