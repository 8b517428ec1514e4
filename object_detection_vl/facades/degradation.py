"""Scanner and camera artifacts. None of them moves a box."""

import io

import numpy as np
from PIL import Image, ImageFilter

from object_detection_vl.core.images import encode_jpeg
from object_detection_vl.facades.rng import SceneRng

SCAN_SCALE = (0.5, 0.8)
SCAN_BLUR_RADIUS = (0.4, 0.9)
SCAN_NOISE = (3, 12)
SCAN_JPEG_QUALITY = (20, 60)
UPSCALED_JPEG_QUALITY = (45, 90)


def apply_scan_artifacts(rng: SceneRng, image: Image.Image) -> Image.Image:
    """Return the RGB `image` with one to three of: low resolution, blur, noise and JPEG compression."""
    artifacts = rng.sample(["resolution", "blur", "noise", "jpeg"], rng.randint(1, 3))
    if "resolution" in artifacts:
        scale = rng.sample_float(SCAN_SCALE)
        reduced = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BOX)
        image = reduced.resize(image.size, Image.Resampling.BILINEAR)
    if "blur" in artifacts:
        image = image.filter(ImageFilter.BoxBlur(rng.sample_float(SCAN_BLUR_RADIUS)))
    if "noise" in artifacts:
        image = add_noise(rng, image, rng.sample_float(SCAN_NOISE))
    if "jpeg" in artifacts:
        image = apply_jpeg_compression(image, rng.sample_int(SCAN_JPEG_QUALITY))
    return image


def apply_upscaling(rng: SceneRng, image: Image.Image, scale: float) -> Image.Image:
    """Return `image` as if it had been stored at `scale` times its size, often as a JPEG, and then enlarged."""
    reduced = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.HAMMING)
    if rng.sample_bool(0.5):
        reduced = apply_jpeg_compression(reduced, rng.sample_int(UPSCALED_JPEG_QUALITY))
    return reduced.resize(image.size, rng.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]))


def add_noise(rng: SceneRng, image: Image.Image, standard_deviation: float) -> Image.Image:
    """Return the RGB `image` with uniform luminance noise of `standard_deviation` levels out of 255."""
    amplitude = round(standard_deviation * 1.7)
    noise = rng.spawn_numpy_rng().integers(-amplitude, amplitude + 1, (image.height, image.width, 1), dtype=np.int16)
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def apply_jpeg_compression(image: Image.Image, quality: int) -> Image.Image:
    """Return `image` in RGB after encoding it as a JPEG of `quality`."""
    return Image.open(io.BytesIO(encode_jpeg(image, quality).data)).convert("RGB")
