"""Survival times and counts are fitted as plain problems, whose unknown responses a first stage has filled in.

The pilot, the terms and the samplers then need nothing new. Only the sandwich must know what was done.
"""

from abc import ABC, abstractmethod

import numpy as np

from jaxqr.core.axes import Designs, Numeric, PerColumn, PerRow, Squares
from jaxqr.plan.pilot import Estimate
from jaxqr.plan.problems import Problems

GOLDEN = (5**0.5 - 1) / 2  # its multiples fill (0, 1) evenly
FEWEST_SEEN, FEWEST_MISSED = 0.5, 3.0  # rows' worth along a direction: of those that limit it, and of those that could


class Completion(ABC):
    """How a batch of plain problems differs from the data that they stand for."""

    roughness: Numeric = 1.0  # how much of the check loss's corner is left for the posterior to smooth

    @abstractmethod
    def gradient(self, problems: Problems, X: Designs, density: PerRow, plain: Squares) -> tuple[PerRow, Squares]:
        """Each row's part in the gradient, and the gradient's variance, which for the filled-in rows is `plain`."""

    @abstractmethod
    def shift(self, problems: Problems, pilot: Estimate, X: Designs, inverse_curvature: Squares) -> PerColumn:
        """What undoes the luck of the filling in."""

    @abstractmethod
    def unseen(self, problems: Problems) -> Squares:
        """The directions in which the data set no limit, as columns among columns of zeros."""


def evenly(keys: list[PerRow]) -> PerRow:
    """A number in (0, 1) for each row, such that rows which are near in the order of the keys fill the interval."""
    ranks = np.lexsort(np.broadcast_arrays(*keys[::-1]), axis=-1).argsort(-1)
    return (ranks + 0.5) * GOLDEN % 1


def empty_directions(seen: Squares, possible: Squares) -> Squares:
    """Where the `seen` rows' cross products are empty, although those of all the rows that might count are not."""
    values, vectors = np.linalg.eigh(seen)
    missed = (vectors * (possible @ vectors)).sum(-2)
    return vectors * ((values < FEWEST_SEEN) & (missed > FEWEST_MISSED))[:, None]
