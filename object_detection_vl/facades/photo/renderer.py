"""A pyrender renderer that keeps one GL context, one light and one set of textures for its lifetime.

The subclasses override private methods of pyrender, so its version is pinned.
"""

# ruff: noqa: E402 (the viewer module must be replaced before pyrender is imported)

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

# pyrender imports its interactive viewer, which requires desktop libraries that GPU servers lack.
sys.modules.setdefault("pyrender.viewer", cast(Any, SimpleNamespace(Viewer=None)))

import numpy as np
import pyrender
from numpy.typing import NDArray
from OpenGL import GL

from object_detection_vl.core.box_ops import FloatArray, IndexArray
from object_detection_vl.facades.annotation import InstanceMask
from object_detection_vl.facades.camera import FAR_PLANE, NEAR_PLANE, Camera, compute_rotation
from object_detection_vl.facades.photo.meshing import SceneMesh
from object_detection_vl.facades.photo.textures import TEXTURES
from object_detection_vl.facades.photo.uv_mapping import Surface, TextureName
from object_detection_vl.facades.photo.window_atlas import build_window_atlas

_TEXTURE_SEED = 0
_COLOR_SAMPLE_COUNT = 4
_INITIAL_VIEWPORT = (64, 64)


@dataclass(frozen=True)
class Lighting:
    """Daylight. Each array has the shape (3,), and colors are linear RGB.

    Attributes:
        sun_direction: The unit vector toward the sun.
        shadow_radius: Shadows are cast within this many meters of `shadow_center`.
    """

    sun_direction: FloatArray
    sun_color: FloatArray
    ambient_color: FloatArray
    sky_color: FloatArray
    shadow_center: FloatArray
    shadow_radius: float


class _MatrixCamera(pyrender.Camera):
    def __init__(self, camera: Camera) -> None:
        super().__init__(NEAR_PLANE, FAR_PLANE)
        self.matrix = camera.projection

    def get_projection_matrix(self, width: int | None = None, height: int | None = None) -> FloatArray:
        return self.matrix


class _ShadowBoundsScene(pyrender.Scene):
    """Makes `centroid` and `scale` assignable, so that the shadow map covers the subject instead of the ground."""

    centroid = np.zeros(3)
    scale = 1.0


class _SingleSampleMaskRenderer(pyrender.Renderer):
    """Disables multisampling for masks, because the mean of two instance IDs is the ID of a third instance."""

    def _configure_forward_pass_viewport(self, flags: int) -> None:
        super()._configure_forward_pass_viewport(flags)
        sample_count = 0 if flags & pyrender.RenderFlags.FLAT else _COLOR_SAMPLE_COUNT
        for buffer, buffer_format in ((self._main_cb_ms, GL.GL_RGBA), (self._main_db_ms, GL.GL_DEPTH_COMPONENT24)):
            GL.glBindRenderbuffer(GL.GL_RENDERBUFFER, buffer)
            GL.glRenderbufferStorageMultisample(GL.GL_RENDERBUFFER, sample_count, buffer_format, *self._main_fb_dims)


class SceneRenderer:
    """Renders color images and instance masks offscreen. Only the thread that created it may use it."""

    def __init__(self) -> None:
        self._offscreen = pyrender.OffscreenRenderer(*_INITIAL_VIEWPORT)
        self._offscreen._renderer = _SingleSampleMaskRenderer(*_INITIAL_VIEWPORT)
        self._sun = pyrender.DirectionalLight()
        rng = np.random.default_rng(_TEXTURE_SEED)
        images: dict[TextureName, FloatArray] = {
            finish: np.dstack([texture.generate_image(rng)] * 3) for finish, texture in TEXTURES.items()
        }
        images["window_atlas"] = build_window_atlas(rng)
        images["uniform"] = np.full((4, 4, 3), 0.92)
        self._materials = {name: _build_material(image) for name, image in images.items()}
        # pyrender unloads every texture that a scene does not use, so each scene has an invisible use of all of them.
        primitives = [pyrender.Primitive(np.zeros((3, 3)), material=material) for material in self._materials.values()]
        self._texture_retention_mesh = pyrender.Mesh(primitives, is_visible=False)

    def render_color(self, primitives: Iterable[Any], camera: Camera, lighting: Lighting) -> NDArray[np.uint8]:
        """Return an sRGB image of shape (height, width, 3), with shadows."""
        scene = self.build_pyrender_scene(primitives, camera, lighting.sky_color)
        scene.ambient_light = lighting.ambient_color
        scene.centroid = lighting.shadow_center
        scene.scale = lighting.shadow_radius
        self._sun.intensity = lighting.sun_color.max()
        self._sun.color = lighting.sun_color / lighting.sun_color.max()
        pose = np.eye(4)
        pose[:3, :3] = compute_rotation(lighting.sun_direction)
        scene.add(self._sun, pose=pose)
        return self._offscreen.render(scene, pyrender.RenderFlags.SHADOWS_DIRECTIONAL)[0]

    def render_instance_mask(self, primitives: Iterable[Any], camera: Camera) -> tuple[InstanceMask, FloatArray]:
        """Return the mask of ID `primitives`, and the depth in meters. Both have the shape (height, width)."""
        scene = self.build_pyrender_scene(primitives, camera, np.zeros(3))
        scene.add(self._sun)  # Prevents pyrender from unloading the shadow map.
        colors, depth = self._offscreen.render(scene, pyrender.RenderFlags.FLAT)
        depth = np.where(depth > 0, depth, FAR_PLANE)
        is_orthographic = camera.projection[3, 3] != 0
        if is_orthographic:  # pyrender linearizes depth as if every projection were a perspective.
            depth = FAR_PLANE + NEAR_PLANE - NEAR_PLANE * FAR_PLANE / depth
        return colors[..., 0] + colors[..., 1].astype(np.int32) * 256, depth

    def build_textured_primitive(self, mesh: SceneMesh, surface: Surface) -> Any:
        """Return a pyrender primitive of `surface` for `render_color`."""
        return pyrender.Primitive(
            mesh.geometry.triangles[surface.face_indices].reshape(-1, 3),
            normals=mesh.geometry.face_normals[surface.face_indices].repeat(3, axis=0),
            texcoord_0=surface.uv.reshape(-1, 2),
            color_0=surface.tints.clip(0, 1).repeat(3, axis=0),
            material=self._materials[surface.texture],
        )

    def build_id_primitive(self, mesh: SceneMesh, face_indices: IndexArray | slice = slice(None)) -> Any:
        """Return a pyrender primitive whose red and green channels are the low and high bytes of each instance ID."""
        high_bytes, low_bytes = np.divmod(mesh.face_instance_indices[face_indices] + 1, 256)
        colors = np.column_stack([low_bytes, high_bytes, np.zeros_like(low_bytes)]).repeat(3, axis=0) / 255
        material = pyrender.MetallicRoughnessMaterial(alphaMode="OPAQUE")
        return pyrender.Primitive(
            mesh.geometry.triangles[face_indices].reshape(-1, 3), color_0=colors, material=material
        )

    def build_pyrender_scene(self, primitives: Iterable[Any], camera: Camera, background: FloatArray) -> Any:
        """Return an unlit pyrender scene, and resize the viewport to `camera`."""
        self._offscreen.viewport_width, self._offscreen.viewport_height = camera.size
        scene = _ShadowBoundsScene(bg_color=[*background, 1.0])
        scene.add(_MatrixCamera(camera), pose=camera.pose)
        # pyrender stores nodes in a set, so only a single node has a deterministic drawing order.
        scene.add(pyrender.Mesh(list(primitives)))
        scene.add(self._texture_retention_mesh)
        return scene

    def get_driver_name(self) -> str:
        """Return the `GL_RENDERER` string."""
        self._offscreen._platform.make_current()
        return GL.glGetString(GL.GL_RENDERER).decode()


def _build_material(image: FloatArray) -> Any:
    texture = pyrender.Texture(source=(image.clip(0, 1) * 255).astype(np.uint8), source_channels="RGB")
    return pyrender.MetallicRoughnessMaterial(
        baseColorTexture=texture, metallicFactor=0.0, roughnessFactor=1.0, alphaMode="OPAQUE"
    )
