import numpy as np

from object_detection_vl.facades import SceneRng
from object_detection_vl.facades.camera import sample_handheld_camera, sample_rectified_camera
from object_detection_vl.facades.scene import Region

VIEW = Region(0, 0, 16, 12)


def test_handheld_camera_is_often_oblique_and_close():
    poses = np.array([sample_handheld_camera(SceneRng(seed), VIEW, 640).pose for seed in range(100)])
    yaws = np.degrees(np.arctan2(poses[:, 0, 2], poses[:, 2, 2]))
    assert np.mean(abs(yaws) > 15) > 0.5
    assert np.median(poses[:, 2, 3]) < VIEW.width


def test_rectified_camera_keeps_verticals_vertical():
    pixels = sample_rectified_camera(SceneRng(0), VIEW, 640).project_points(np.array([[3.0, 0, 0], [3, 12, 0]]))
    assert abs(pixels[0, 0] - pixels[1, 0]) < 1e-6


def test_point_behind_the_camera_projects_outside_the_image():
    camera = sample_rectified_camera(SceneRng(0), VIEW, 640)
    assert np.abs(camera.project_points(camera.pose[None, :3, 3] + (1, -1, 5))).max() > 10_000
