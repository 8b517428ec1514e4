"""Assign a texture, texture coordinates and a tint to every triangle."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from object_detection_vl.core.box_ops import FloatArray, IndexArray
from object_detection_vl.facades.config import Feature
from object_detection_vl.facades.photo import window_atlas
from object_detection_vl.facades.photo.meshing import SceneMesh
from object_detection_vl.facades.photo.textures import TEXTURES
from object_detection_vl.facades.scene import Finish, Scene, compute_bounds

TextureName = Finish | Literal["window_atlas", "uniform"]

GAMMA = 2.2
UNDERSIDE_LIGHT_FRACTION = (0.4, 0.95)
SIDE_LIGHT_FRACTION = (0.75, 1.0)
BRIGHTNESS_DEVIATION = (0.0, 0.12)
"""Standard deviation of the brightness factor between the extrusions of one scene."""
VIEW_CONCENTRATION = 1 / 3
"""Dirichlet concentration. It is low, so that most windows of a scene show the same kind of view."""
SIGN_BRIGHTNESS = 3
UNIFORM_GLASS_TINT = 0.035


@dataclass(frozen=True)
class Surface:
    """F faces of a mesh that share a texture, with `uv` of shape (F, 3, 2) and linear RGB `tints` of shape (F, 3)."""

    texture: TextureName
    face_indices: IndexArray
    uv: FloatArray
    tints: FloatArray


def sample_surfaces(
    rng: Generator, scene: Scene, mesh: SceneMesh, disabled_features: Collection[Feature] = ()
) -> Iterator[Surface]:
    """Yield one surface for each finish in `mesh`."""
    materials = [extrusion.material for extrusion in mesh.extrusions]
    finishes, finish_indices = np.unique([material.finish for material in materials], return_inverse=True)
    colors = (np.array([material.color for material in materials]) / 255) ** GAMMA
    colors *= rng.normal(1, rng.uniform(*BRIGHTNESS_DEVIATION), (len(colors), 1))
    normals = mesh.geometry.face_normals
    side_loss = (1 - rng.uniform(*SIDE_LIGHT_FRACTION)) * abs(normals[:, 0])
    underside_loss = (1 - rng.uniform(*UNDERSIDE_LIGHT_FRACTION)) * (-normals[:, 1]).clip(0)
    light_fractions = 1 - side_loss - underside_loss
    for finish_index, finish in enumerate(finishes.tolist()):
        faces = np.flatnonzero(finish_indices[mesh.face_extrusion_indices] == finish_index)
        triangles = mesh.geometry.triangles[faces]
        if finish in ("glass", "display"):
            uv = _map_window_views(rng, scene, mesh.face_instance_indices[faces], triangles, finish)
            tints = np.full((len(faces), 3), rng.uniform(0.8, 1.2))
            if "window_views" in disabled_features:
                yield Surface("uniform", faces, uv, tints * UNIFORM_GLASS_TINT)
            else:
                yield Surface("window_atlas", faces, uv, tints)
            continue
        # A face that is perpendicular to x or y uses z in place of that coordinate.
        uv = triangles[..., :2] + np.where(abs(normals[faces, None, :2]) > 0.95, triangles[..., 2:], 0)
        uv = uv / rng.uniform(*TEXTURES[finish].tile_meters) + rng.random(2)
        tints = colors[mesh.face_extrusion_indices[faces]] * light_fractions[faces, None]
        if finish == "sign":
            tints *= SIGN_BRIGHTNESS
        yield Surface("uniform" if "textures" in disabled_features else finish, faces, uv, tints)


def _map_window_views(
    rng: Generator, scene: Scene, instance_indices: IndexArray, triangles: FloatArray, finish: Finish
) -> FloatArray:
    """Return texture coordinates that map one atlas cell across each opening, so that its panes share a view."""
    unique_indices, opening_indices = np.unique(instance_indices, return_inverse=True)
    openings = [scene.instances[index] for index in unique_indices]
    bounds = np.array([compute_bounds(opening.prototype[0].polygon) for opening in openings])
    bounds = bounds + np.tile([(opening.x, opening.y) for opening in openings], 2)
    minima = bounds[opening_indices, None, :2]
    maxima = bounds[opening_indices, None, 2:]
    weights = np.array(list(window_atlas.VIEW_WEIGHTS.values()))
    row_count = len(weights)
    rows = rng.choice(row_count, len(openings), p=rng.dirichlet(weights * VIEW_CONCENTRATION + 1e-9))
    if finish == "display":
        rows[:] = window_atlas.DISPLAY_ROW
    cells = np.column_stack([rng.integers(window_atlas.COLUMN_COUNT, size=len(openings)), row_count - 1 - rows])
    cell_uv = 0.06 + 0.88 * (triangles[..., :2] - minima) / (maxima - minima)
    return (cells[opening_indices, None] + cell_uv) / (window_atlas.COLUMN_COUNT, row_count)
