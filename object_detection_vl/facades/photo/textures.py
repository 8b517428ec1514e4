"""Procedural grayscale textures that tile seamlessly. The color of a material tints them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.facades.drawing.lettering import load_font
from object_detection_vl.facades.scene import Finish

TEXTURE_SIZE = 512
_SHAPE = (TEXTURE_SIZE, TEXTURE_SIZE)


@dataclass(frozen=True)
class Texture:
    """A function that returns a square image on 0-1, and the range of that image's side on a wall."""

    generate_image: Callable[[Generator], FloatArray]
    tile_meters: tuple[float, float]


def sample_noise(rng: Generator, shape: tuple[int, int], roughness: float, stretch: float = 1.0) -> FloatArray:
    """Return seamless noise with unit variance. `roughness` adds fine detail, and `stretch` elongates it vertically."""
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None] * stretch, np.fft.rfftfreq(shape[1]))
    frequencies[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * frequencies ** (roughness - 2), shape)
    return field / field.std()


def _generate_weathering(rng: Generator) -> FloatArray:
    streaks = sample_noise(rng, _SHAPE, 0.7, stretch=9).clip(0, None)
    return 0.95 + 0.022 * sample_noise(rng, _SHAPE, 1.0) - 0.025 * streaks


def _generate_masonry(
    course_count: int, unit_count: int, joint_pixels: int, joint_level: float, deviation: float, rng: Generator
) -> FloatArray:
    y, x = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE]
    unit_width = TEXTURE_SIZE // unit_count
    course_indices, y_offsets = np.divmod(y, TEXTURE_SIZE // course_count)
    unit_indices, x_offsets = np.divmod((x + course_indices % 2 * (unit_width // 2)) % TEXTURE_SIZE, unit_width)
    unit_levels = 0.97 + deviation * rng.standard_normal((course_count, unit_count))
    is_joint = y_offsets < joint_pixels
    if unit_count > 1:
        is_joint |= x_offsets < max(1, joint_pixels // 2)
    return np.where(is_joint, joint_level, unit_levels[course_indices, unit_indices]) * _generate_weathering(rng)


def _generate_carving(rng: Generator) -> FloatArray:
    relief = np.tanh(3 * np.sin(5 * sample_noise(rng, _SHAPE, 0.2)))
    return 0.84 + 0.2 * (relief - np.roll(relief, 5, axis=0)).clip(-1.6, 0.8)


def _generate_lettering(rng: Generator) -> FloatArray:
    image = Image.new("L", _SHAPE, 150)
    for row in range(8):
        text = "".join(rng.choice(list("ABDEGHIKLMNOPRSTUZ    "), 16))
        ImageDraw.Draw(image).text((0, row * 64), text, int(rng.choice([20, 255, 255])), load_font(54), stroke_width=1)
    return np.asarray(image) / 255


TEXTURES: dict[Finish, Texture] = {
    "plaster": Texture(_generate_weathering, (6, 14)),
    "brick": Texture(partial(_generate_masonry, 64, 16, 2, 1.04, 0.09), (4.5, 6)),
    "stone": Texture(partial(_generate_masonry, 16, 8, 2, 0.72, 0.045), (5, 8)),
    "rustic": Texture(partial(_generate_masonry, 16, 4, 4, 0.55, 0.025), (5.5, 8.5)),
    "siding": Texture(partial(_generate_masonry, 32, 1, 2, 0.6, 0.02), (5, 7)),
    "tiles": Texture(partial(_generate_masonry, 32, 32, 3, 0.66, 0.09), (5, 8)),
    "slats": Texture(partial(_generate_masonry, 32, 1, 6, 0.55, 0.01), (2, 3)),
    "paint": Texture(_generate_weathering, (4, 6)),
    "carving": Texture(_generate_carving, (1.6, 3.5)),
    "sign": Texture(_generate_lettering, (3, 5)),
    "infill": Texture(partial(_generate_masonry, 64, 16, 2, 0.7, 0.06), (4.5, 6)),
}
