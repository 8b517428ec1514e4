"""Convert a scene to one triangle mesh. Extrusions with the same topology are triangulated in one batch."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import mapbox_earcut
import numpy as np
import trimesh

from object_detection_vl.core.box_ops import FloatArray, IndexArray
from object_detection_vl.facades.scene import Extrusion, Scene


@dataclass(frozen=True)
class SceneMesh:
    """The F triangles of a scene's E extrusions.

    Attributes:
        face_extrusion_indices: Shape (F,): each face's index into `extrusions`.
        face_instance_indices: Shape (F,): each face's index into `Scene.instances`.
    """

    geometry: trimesh.Trimesh
    extrusions: list[Extrusion]
    face_extrusion_indices: IndexArray
    face_instance_indices: IndexArray


class _Topology(NamedTuple):
    vertex_count: int
    has_sides: bool
    is_hollow: bool
    has_holes: bool


def build_scene_mesh(scene: Scene) -> SceneMesh:
    """Return the front and side faces of every extrusion in world coordinates."""
    extrusions = [extrusion for instance in scene.instances for extrusion in instance.prototype]
    extrusion_counts = [len(instance.prototype) for instance in scene.instances]
    instance_indices = np.repeat(np.arange(len(scene.instances)), extrusion_counts)
    batches: dict[_Topology, list[int]] = defaultdict(list)
    for index, extrusion in enumerate(extrusions):
        has_sides = extrusion.back < extrusion.front
        batches[_Topology(len(extrusion.polygon), has_sides, extrusion.is_hollow, bool(extrusion.holes))].append(index)

    triangle_batches = []
    index_batches = []
    for topology, indices in batches.items():
        faces = _build_prism_faces(topology)
        vertices = _build_prism_vertices([extrusions[index] for index in indices])
        triangle_batches.append(vertices[:, faces].reshape(-1, 3, 3))
        index_batches.append(np.repeat(indices, len(faces)))
        if topology.has_holes:
            for index in indices:
                triangle_batches.append(_triangulate_front_face(extrusions[index]))
                index_batches.append(np.full(len(triangle_batches[-1]), index))
    face_extrusion_indices = np.concatenate(index_batches)
    face_instance_indices = instance_indices[face_extrusion_indices]
    origins = np.array([(instance.x, instance.y, instance.z) for instance in scene.instances])
    vertices = (np.concatenate(triangle_batches) + origins[face_instance_indices, None]).reshape(-1, 3)
    geometry = trimesh.Trimesh(vertices, np.arange(len(vertices)).reshape(-1, 3), process=False)
    return SceneMesh(geometry, extrusions, face_extrusion_indices, face_instance_indices)


def _build_prism_vertices(extrusions: list[Extrusion]) -> FloatArray:
    """Return an array of shape (E, 2 V, 3): the V front vertices of each extrusion, then its back vertices."""
    polygons = np.array([extrusion.polygon for extrusion in extrusions])
    parameters = np.array([(extrusion.back, extrusion.front, extrusion.slope) for extrusion in extrusions])
    back, front, slope = parameters.T[:, :, None]
    heights = polygons[..., 1] - polygons[..., 1].min(axis=1, keepdims=True)
    depths = np.concatenate([front - slope * heights, np.broadcast_to(back, heights.shape)], axis=1)
    return np.dstack([np.tile(polygons, (1, 2, 1)), depths])


def _build_prism_faces(topology: _Topology) -> IndexArray:
    """Return indices into the vertices of a prism, of shape (F, 3). A front face with holes is omitted."""
    count = topology.vertex_count
    faces = []
    if not (topology.is_hollow or topology.has_holes):
        faces += [(0, index, index + 1) for index in range(1, count - 1)]
    if topology.has_sides:
        for start in range(count):
            end = (start + 1) % count
            faces += [(start, start + count, end + count), (start, end + count, end)]
    array = np.array(faces, dtype=np.intp).reshape(-1, 3)
    return array[:, ::-1] if topology.is_hollow else array


def _triangulate_front_face(extrusion: Extrusion) -> FloatArray:
    rings = (extrusion.polygon, *extrusion.holes)
    points = np.array([point for ring in rings for point in ring])
    ring_ends = np.cumsum([len(ring) for ring in rings], dtype=np.uint32)
    faces = mapbox_earcut.triangulate_float64(points, ring_ends).reshape(-1, 3)
    return np.column_stack([points, np.full(len(points), extrusion.front)])[faces]
