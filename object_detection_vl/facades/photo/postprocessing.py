"""Post-processing of a render: ambient occlusion, dirt, exposure, blur and noise."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter
from scipy.ndimage import uniform_filter

from object_detection_vl.core.box_ops import BoolArray, FloatArray, ImageSize
from object_detection_vl.facades.degradation import add_noise, apply_jpeg_compression
from object_detection_vl.facades.photo.textures import sample_noise
from object_detection_vl.facades.rng import SceneRng

OCCLUSION_STRENGTH = (0.28, 0.58)
OCCLUSION_KERNEL_METERS = 0.35
FULL_OCCLUSION_DEPTH = 0.14
DIRT_STRENGTH = (0.01, 0.07)
TARGET_MEAN_LEVEL = (110, 165)
CONTRAST = (0.85, 1.1)
SATURATION = (0.55, 1.05)
COLOR_CAST_DEVIATION = 0.025
BLUR_RADIUS = (0.3, 1.0)
BLUR_PROBABILITY = 0.3
SHARPENING_PERCENT = (0, 90)
NOISE_DEVIATION = (0.5, 3)
JPEG_QUALITY = (60, 95)


def compute_ambient_occlusion(
    rng: SceneRng, depth: FloatArray, is_building: BoolArray, pixels_per_meter: float
) -> FloatArray:
    """Return a brightness factor that darkens pixels deeper than their neighbors, especially those above them.

    `depth` is in meters. It, `is_building` and the result have the shape (height, width).
    """
    kernel_size = max(3, round(OCCLUSION_KERNEL_METERS * pixels_per_meter)) | 1
    origin = (kernel_size // 4, 0)
    coverage = uniform_filter(is_building.astype(np.float32), kernel_size, origin=origin)
    depth_sum = uniform_filter(np.where(is_building, depth, 0), kernel_size, origin=origin)
    recess = depth - depth_sum / np.maximum(coverage, 1e-3)
    occlusion = np.where(is_building, (recess / FULL_OCCLUSION_DEPTH).clip(0, 1), 0)
    return 1 - rng.sample_float(OCCLUSION_STRENGTH) * occlusion


def sample_dirt_map(rng: SceneRng, size: ImageSize) -> FloatArray:
    """Return a low-frequency brightness factor near 1, of shape (height, width)."""
    noise = sample_noise(rng.spawn_numpy_rng(), (96, 96), rng.uniform(0.3, 0.9), rng.uniform(1, 4))
    resized = Image.fromarray(noise.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    return 1 + rng.sample_float(DIRT_STRENGTH) * np.asarray(resized)


def apply_camera_effects(rng: SceneRng, colors: NDArray[np.uint8], brightness: FloatArray) -> Image.Image:
    """Return `colors`, of shape (height, width, 3), times `brightness`, as a camera would expose and compress it."""
    gain = (rng.sample_float(TARGET_MEAN_LEVEL) / max(30.0, float(colors[::4, ::4].mean()))) ** 0.75
    channel_gains = np.array([gain * rng.gauss(1, COLOR_CAST_DEVIATION) for _ in range(3)], np.float32)
    exposed = colors * brightness[..., None].astype(np.float32) * channel_gains
    image = Image.fromarray(exposed.clip(0, 255).astype(np.uint8))
    image = ImageEnhance.Contrast(image).enhance(rng.sample_float(CONTRAST))
    image = ImageEnhance.Color(image).enhance(rng.sample_float(SATURATION))
    sharpening_percent = rng.sample_int(SHARPENING_PERCENT)
    if rng.sample_bool(BLUR_PROBABILITY):
        image = image.filter(ImageFilter.GaussianBlur(rng.sample_float(BLUR_RADIUS)))
    else:
        image = image.filter(ImageFilter.UnsharpMask(1.2, sharpening_percent, 0))
    image = add_noise(rng, image, rng.sample_float(NOISE_DEVIATION))
    return apply_jpeg_compression(image, rng.sample_int(JPEG_QUALITY))
