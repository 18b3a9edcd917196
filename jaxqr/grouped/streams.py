"""Random numbers for a batch of chains. Each lane has its own generator, so its draws do not depend on the batch."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaincinv

POOL = 2**13  # numbers drawn at once for a lane, since a call costs as much as a few hundred of them
GRAIN = 2.0**-25  # half the spacing of float32's uniform numbers, which keeps one off zero


class Streams:
    """Every shape begins with the lanes."""

    def __init__(self, seeds: Sequence[Sequence[int]]) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._pools = dict.fromkeys(("standard_normal", "random"), np.empty((len(seeds), 0), np.float32))

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        """Standard normal numbers, as float32."""
        return self._take("standard_normal", shape)

    def uniform(self, shape: tuple[int, ...]) -> np.ndarray:
        """Numbers in [0, 1), as float32."""
        return self._take("random", shape)

    def chisquare(self, freedom: np.ndarray | float, shape: tuple[int, ...]) -> np.ndarray:
        """By inversion, so it is for few numbers."""
        return np.asarray(2 * gammaincinv(freedom / 2, self.uniform(shape).astype(float) + GRAIN))

    def _take(self, law: str, shape: tuple[int, ...]) -> np.ndarray:
        size, pool = math.prod(shape[1:]), self._pools[law]
        if pool.shape[1] < size:
            pool = np.empty((len(pool), size + POOL), np.float32)
            for generator, row in zip(self._generators, pool, strict=True):
                getattr(generator, law)(dtype=np.float32, out=row)
        self._pools[law] = pool[:, size:]
        return pool[:, :size].reshape(shape)
