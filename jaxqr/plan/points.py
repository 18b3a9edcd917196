"""Points z from the proposals' t law. They depend on no model, so a fit's levels share them."""

from typing import NamedTuple

import numpy as np

from jaxqr import runner
from jaxqr.plan.algebra import squared_lengths

FREEDOM = 3  # of the t law, for each column. Its tails bound the weights, and cost a few rejections
LARGEST_BATCH = 4096  # points. More would not sort them into much better blocks
KEPT_VALUES = 2**22  # of z, for the levels that have yet to use them


class Batch(NamedTuple):
    """Some points, in the forms that weighing needs."""

    z: np.ndarray  # a row for each
    columns: np.ndarray  # the same in float32, as columns that end in -1
    lengths: np.ndarray
    log_density: np.ndarray  # up to a constant

    @classmethod
    def of(cls, z: np.ndarray) -> "Batch":
        """From rows, which are rounded to float32."""
        z, (count, size) = z.astype(np.float32, copy=False), z.shape
        columns = np.full((size + 1, count), -1, np.float32)
        columns[:-1], squares = z.T, squared_lengths(z := z.astype(float))
        return cls(z, columns, np.sqrt(squares), -(FREEDOM + 1) * size / 2 * np.log1p(squares / (FREEDOM * size)))


class Supply:
    """Independent batches. Each is sorted by length, so a chain must visit its points in a random order."""

    def __init__(self, columns: int, rng: np.random.Generator) -> None:
        self._columns, self._seed = columns, rng.integers(2**63)
        self._kept = runner.Recent[Batch](max(1, KEPT_VALUES // (LARGEST_BATCH * columns)))

    def batch(self, number: int, count: int) -> Batch:
        """The same points whenever the arguments are the same."""
        return self._kept.get((number, count), lambda: self._drawn(number, count))

    def _drawn(self, number: int, count: int) -> Batch:
        rng, half = np.random.default_rng([self._seed, number, count]), FREEDOM * self._columns / 2
        z = rng.standard_normal((count, self._columns), np.float32)
        z /= np.sqrt(rng.standard_gamma(half, (count, 1), np.float32) / half)
        return Batch.of(z.take(np.argsort(squared_lengths(z)), 0))
