"""The random number generator of a scene. A sample depends on the order of the calls to it."""

import random
from collections.abc import Mapping
from typing import Self

import numpy as np


class SceneRng(random.Random):
    """The standard library's generator, which is faster than NumPy's for one number at a time."""

    @classmethod
    def from_seed_sequence(cls, sequence: np.random.SeedSequence) -> Self:
        """Create a generator from 128 bits of `sequence`."""
        return cls(sequence.generate_state(4).astype("<u4").tobytes())

    def sample_bool(self, probability: float) -> bool:
        """Return `True` with `probability`."""
        return self.random() < probability

    def sample_float(self, limits: tuple[float, float]) -> float:
        """Return a uniform float between `limits`."""
        return self.uniform(*limits)

    def sample_int(self, limits: tuple[int, int]) -> int:
        """Return a uniform integer between `limits`, inclusive."""
        return self.randint(*limits)

    def sample_weighted[T](self, weights: Mapping[T, float]) -> T:
        """Return a key of `weights` with a probability proportional to its value."""
        return self.choices(list(weights), list(weights.values()))[0]

    def spawn_numpy_rng(self) -> np.random.Generator:
        """Return a NumPy generator that is seeded from this one."""
        return np.random.default_rng(self.getrandbits(64))
