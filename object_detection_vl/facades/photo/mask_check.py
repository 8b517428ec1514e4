"""Verify a GL driver by rendering a scene whose instance mask is known exactly."""

from typing import TYPE_CHECKING

import numpy as np

from object_detection_vl.facades.annotation import InstanceMask
from object_detection_vl.facades.camera import create_orthographic_camera
from object_detection_vl.facades.photo.meshing import build_scene_mesh
from object_detection_vl.facades.scene import Instance, Material, Region, Scene, make_cuboid

if TYPE_CHECKING:
    from object_detection_vl.facades.photo.renderer import SceneRenderer

_GRID_SIZE = (32, 24)
"""Columns and rows of cells. The 768 IDs exercise every value of the low byte, and the high byte."""
_CELL_PIXELS = 4
_EDGE_OFFSET = 0.3
"""Edges cross pixels by this fraction, so that a driver that antialiases blends the IDs of adjacent cells."""
_OCCLUDER_PIXELS = 16


class InvalidMaskError(RuntimeError):
    """The GL driver renders instance masks incorrectly."""


def check_instance_mask(renderer: "SceneRenderer") -> None:
    """Raise `InvalidMaskError` unless `renderer` reproduces every pixel of a known mask."""
    scene, expected_mask = _build_reference_scene()
    camera = create_orthographic_camera(scene.subject, expected_mask.shape[1])
    mask, _ = renderer.render_instance_mask([renderer.build_id_primitive(build_scene_mesh(scene))], camera)
    if error_count := np.count_nonzero(mask != expected_mask):
        raise InvalidMaskError(
            f"{renderer.get_driver_name()} rendered {error_count} of {mask.size} pixels of a known mask incorrectly."
        )


def _build_reference_scene() -> tuple[Scene, InstanceMask]:
    """Return a grid of cells, at one meter per pixel, whose top left corner is behind an occluder, and its mask."""
    column_count, row_count = _GRID_SIZE
    height = row_count * _CELL_PIXELS
    material = Material("paint", (0, 0, 0))
    cell = (make_cuboid(0, -_CELL_PIXELS, _CELL_PIXELS, 0, material, 0),)
    occluder = (make_cuboid(0, -_OCCLUDER_PIXELS, _OCCLUDER_PIXELS, 0, material, 1, 1),)
    # The occluder is drawn first, so it stays visible only if the depth test works.
    instances = [Instance(occluder, _EDGE_OFFSET, height - _EDGE_OFFSET)]
    for row, column in np.ndindex(row_count, column_count):
        instances.append(
            Instance(cell, column * _CELL_PIXELS + _EDGE_OFFSET, height - row * _CELL_PIXELS - _EDGE_OFFSET)
        )
    cell_ids = np.arange(2, len(instances) + 1).reshape(row_count, column_count)
    mask = cell_ids.repeat(_CELL_PIXELS, axis=0).repeat(_CELL_PIXELS, axis=1)
    mask[:_OCCLUDER_PIXELS, :_OCCLUDER_PIXELS] = 1
    return Scene(tuple(instances), Region(0, 0, column_count * _CELL_PIXELS, height), (), ()), mask
