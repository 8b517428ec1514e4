"""Cameras. Every style renders through the same projection that computes the labels."""

import math
from dataclasses import dataclass

import numpy as np

from object_detection_vl.core.box_ops import FloatArray, ImageSize
from object_detection_vl.facades.rng import SceneRng
from object_detection_vl.facades.scene import Region

SIDE_MULTIPLE = 32
"""Qwen3-VL resizes an image whose sides are not multiples of this many pixels."""
MIN_ASPECT_RATIO = 0.35
NEAR_PLANE = 2.0
FAR_PLANE = 160.0
ORTHOGRAPHIC_DISTANCE = 30.0
EYE_HEIGHT = (1.6, 3.0)
RELATIVE_DISTANCE = (0.65, 1.4)
"""Distance from the facade, as a multiple of the longer side of the view."""
HANDHELD_HEIGHT = (1.3, 1.8)
HANDHELD_YAW = (-42.0, 42.0)
HANDHELD_ROLL = (-3.0, 3.0)
HANDHELD_FIELD_OF_VIEW = (50.0, 70.0)
"""Across the longer side. Like yaw and roll, it is in degrees."""
HANDHELD_FRAMED_FRACTION = (0.6, 1.1)
HANDHELD_ASPECT_RATIO = 0.749
"""Just under 3:4, so that rounding error cannot add 32 pixels to the shorter side."""
MIN_HANDHELD_DISTANCE = 7.5
_MIN_CLIP_W = 1e-3


@dataclass(frozen=True)
class Camera:
    """A camera-to-world `pose` and an OpenGL `projection`, both of shape (4, 4), and the image size in pixels."""

    pose: FloatArray
    projection: FloatArray
    size: ImageSize

    def project_points(self, points: FloatArray) -> FloatArray:
        """Map world points of shape (N, 3) to pixels of shape (N, 2). The image's top left corner is 0, 0."""
        matrix = self.projection @ np.linalg.inv(self.pose)
        clip_points = points @ matrix[:, :3].T + matrix[:, 3]
        w = np.maximum(clip_points[:, 3:], _MIN_CLIP_W)  # A point behind the camera projects far outside the image.
        return (clip_points[:, :2] / w * (0.5, -0.5) + 0.5) * self.size


def create_orthographic_camera(view: Region, image_size: int) -> Camera:
    """Return a camera perpendicular to the facade that contains `view`, with a longest side of `image_size` pixels."""
    (left, bottom, right, top), size = _fit_view(view, image_size)
    pose = np.eye(4)
    pose[:3, 3] = (left + right) / 2, (bottom + top) / 2, ORTHOGRAPHIC_DISTANCE
    projection = np.diag([2 / (right - left), 2 / (top - bottom), -2 / (FAR_PLANE - NEAR_PLANE), 1.0])
    projection[2, 3] = -(FAR_PLANE + NEAR_PLANE) / (FAR_PLANE - NEAR_PLANE)
    return Camera(pose, projection, size)


def sample_rectified_camera(rng: SceneRng, view: Region, image_size: int) -> Camera:
    """Return a camera at eye height that contains `view`, and whose image plane is parallel to the facade."""
    distance = min(55.0, max(10.0, max(view.width, view.top) * rng.sample_float(RELATIVE_DISTANCE)))
    x = view.center_x + distance * rng.uniform(-0.25, 0.25)
    y = rng.sample_float(EYE_HEIGHT)
    pose = np.eye(4)
    pose[:3, 3] = x, y, distance
    offsets = np.array(view) - (x, y, x, y)
    return _create_perspective_camera(pose, *_fit_view(Region(*offsets / distance), image_size))


def sample_handheld_camera(rng: SceneRng, view: Region, image_size: int) -> Camera:
    """Return a phone camera aimed at `view`: close, oblique, tilted upward and slightly rolled."""
    half_extent = math.tan(math.radians(rng.sample_float(HANDHELD_FIELD_OF_VIEW)) / 2)
    framed_length = max(view.width, view.height) * rng.sample_float(HANDHELD_FRAMED_FRACTION)
    yaw = math.radians(rng.sample_float(HANDHELD_YAW))
    distance = min(30.0, max(MIN_HANDHELD_DISTANCE, math.cos(yaw) * framed_length / (2 * half_extent)))
    target_x = view.left + view.width * rng.uniform(0.4, 0.6)
    target_y = min(view.bottom + view.height * rng.uniform(0.35, 0.55), distance * 0.8)
    pose = np.eye(4)
    pose[:3, 3] = target_x + distance * math.tan(yaw), rng.sample_float(HANDHELD_HEIGHT), distance
    roll = math.radians(rng.sample_float(HANDHELD_ROLL))
    roll_matrix = np.array([[math.cos(roll), -math.sin(roll), 0], [math.sin(roll), math.cos(roll), 0], [0, 0, 1]])
    pose[:3, :3] = compute_rotation(pose[:3, 3] - (target_x, target_y, 0)) @ roll_matrix
    half_width = half_extent if view.width >= view.height else half_extent * HANDHELD_ASPECT_RATIO
    half_height = half_extent * HANDHELD_ASPECT_RATIO if view.width >= view.height else half_extent
    frustum = Region(-half_width, -half_height, half_width, half_height)
    return _create_perspective_camera(pose, *_fit_view(frustum, image_size))


def compute_rotation(backward: FloatArray) -> FloatArray:
    """Return the rotation, of shape (3, 3), whose z axis is along `backward` and whose x axis is horizontal."""
    z_axis = backward / np.linalg.norm(backward)
    x_axis = np.array([z_axis[2], 0, -z_axis[0]]) / math.hypot(z_axis[0], z_axis[2])
    return np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis])


def _create_perspective_camera(pose: FloatArray, frustum: Region, size: ImageSize) -> Camera:
    """Return the camera at `pose` whose image covers `frustum` on the plane at a distance of 1."""
    left, bottom, right, top = frustum
    depth_range = FAR_PLANE - NEAR_PLANE
    projection = np.array(
        [
            [2 / (right - left), 0, (right + left) / (right - left), 0],
            [0, 2 / (top - bottom), (top + bottom) / (top - bottom), 0],
            [0, 0, -(FAR_PLANE + NEAR_PLANE) / depth_range, -2 * FAR_PLANE * NEAR_PLANE / depth_range],
            [0, 0, -1, 0],
        ]
    )
    return Camera(pose, projection, size)


def _fit_view(view: Region, long_side: int) -> tuple[Region, ImageSize]:
    """Return `view` padded to the aspect ratio of the nearest valid image size, and that size."""
    aspect_ratio = max(MIN_ASPECT_RATIO, min(view.width, view.height) / max(view.width, view.height))
    short_side = min(long_side, math.ceil(long_side * aspect_ratio / SIDE_MULTIPLE) * SIDE_MULTIPLE)
    size = (long_side, short_side) if view.width >= view.height else (short_side, long_side)
    pixel_size = max(view.width / size[0], view.height / size[1])
    x_padding = size[0] * pixel_size - view.width
    y_padding = size[1] * pixel_size - view.height
    padded_view = Region(
        view.left - x_padding / 2, view.bottom - y_padding * 0.3, view.right + x_padding / 2, view.top + y_padding * 0.7
    )
    return padded_view, size
