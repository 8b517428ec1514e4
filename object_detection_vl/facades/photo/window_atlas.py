"""The texture atlas of what is visible in glass: one row for each kind of view, and one cell for each variant."""

import numpy as np
from numpy.random import Generator

from object_detection_vl.core.box_ops import FloatArray
from object_detection_vl.facades.photo.textures import sample_noise

CELL_SIZE = 48
COLUMN_COUNT = 24
_Y, _X = np.mgrid[:CELL_SIZE, :CELL_SIZE][..., None] / (CELL_SIZE - 1)
_SKY_TINT = np.array([0.8, 0.88, 1.0])


def _sample_cell_noise(rng: Generator, roughness: float, stretch: float = 1.0) -> FloatArray:
    return sample_noise(rng, (CELL_SIZE, CELL_SIZE), roughness, stretch)[..., None]


def _sample_cloth(rng: Generator) -> FloatArray:
    tint = np.array([1.0, 0.98, 0.93]) + rng.normal(0, 0.025, 3)
    return rng.uniform(0.45, 0.85) * tint * (1 + 0.1 * _sample_cell_noise(rng, 1.2, stretch=30))


def _sample_dark_room(rng: Generator) -> FloatArray:
    return rng.uniform(0.07, 0.24) * (1 + 0.25 * _sample_cell_noise(rng, 0.4)) * (1 + rng.normal(0, 0.05, 3))


def _sample_dull_glass(rng: Generator) -> FloatArray:
    return (
        rng.uniform(0.24, 0.45) * (1.1 - 0.3 * _Y + 0.1 * _sample_cell_noise(rng, 0.3)) * _SKY_TINT ** rng.uniform(0, 1)
    )


def _sample_sky(rng: Generator) -> FloatArray:
    return (
        rng.uniform(0.55, 0.95)
        * (1.05 - 0.2 * _Y + 0.05 * _sample_cell_noise(rng, 0.2))
        * _SKY_TINT ** rng.uniform(0, 1.3)
    )


def _sample_reflected_street(rng: Generator) -> FloatArray:
    is_sky = _Y + 0.15 * _sample_cell_noise(rng, 0.4) < rng.uniform(0.1, 0.7)
    return np.where(is_sky, _sample_sky(rng), _sample_dark_room(rng) * 1.5)


def _sample_net_curtain(rng: Generator) -> FloatArray:
    return np.where(rng.choice([0, 0, 0.3]) > _Y, _sample_dark_room(rng), _sample_cloth(rng) * 0.85)


def _sample_drapes(rng: Generator) -> FloatArray:
    opening = rng.uniform(0.05, 0.3) + rng.uniform(0, 0.2) * _Y
    return np.where(abs(_X - 0.5) < opening, _sample_dark_room(rng), _sample_cloth(rng) * 0.85)


def _sample_blind(rng: Generator) -> FloatArray:
    slats = rng.uniform(0.5, 0.85) * (1 + 0.08 * np.sin(_Y * 75)) * np.array([1, 0.97, 0.9])
    return np.where(rng.uniform(0.2, 1.2) > _Y, slats, _sample_dark_room(rng))


def _sample_shop_display(rng: Generator) -> FloatArray:
    view = _sample_dark_room(rng) * 1.2
    for _ in range(rng.integers(0, 14)):
        top, left = rng.integers(4, CELL_SIZE - 4, 2)
        height, width = rng.integers(2, 14, 2)
        view[top : top + height, left : left + width] = rng.uniform(0.2, 0.8) + rng.normal(0, 0.09, 3)
    return view


VIEW_WEIGHTS = {
    _sample_dark_room: 2.2,
    _sample_dull_glass: 3,
    _sample_sky: 1.4,
    _sample_reflected_street: 1.4,
    _sample_net_curtain: 2.6,
    _sample_drapes: 1.5,
    _sample_blind: 1,
    _sample_shop_display: 0,
}
"""The function that generates each row, and the relative frequency of that row in windows."""
DISPLAY_ROW = len(VIEW_WEIGHTS) - 1


def build_window_atlas(rng: Generator) -> FloatArray:
    """Return the atlas as an RGB image on 0-1, of shape (height, width, 3)."""
    return np.vstack([np.hstack([sample_view(rng) for _ in range(COLUMN_COUNT)]) for sample_view in VIEW_WEIGHTS])
