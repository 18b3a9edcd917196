"""The law of the standardised errors: a mixture of normals, which can be skewed, heavy in its tails or lumpy."""

import numpy as np

from jaxqr.core.axes import PerRow
from jaxqr.grouped.streams import Streams

FIRST_SDS = np.array([0.5, 0.8, 1.1, 2.0, 8.0])  # one for each component
FIRST_SHARES = np.array([0.2, 0.4, 0.35, 0.04, 0.01])
CONCENTRATION = 0.5  # of the shares' Dirichlet prior: below one, spare components stay nearly empty
PRIOR_ROWS, PRIOR_SQUARES = 2.0, 0.3  # a variance's prior is so many rows with this sum of squares: weak on the right
MEAN_ROWS = 0.2  # and a mean's is so many rows at zero


class Mixture:
    """Each array is (lanes, components)."""

    def __init__(self, weights: PerRow) -> None:
        self._weights, lanes = weights, len(weights)
        self._first = len(FIRST_SDS) * np.arange(lanes)[:, None]
        self.shares, self.precisions = (np.tile(row, (lanes, 1)) for row in (FIRST_SHARES, FIRST_SDS**-2))
        self.means = 0 * self.shares

    def step(self, rng: Streams, errors: PerRow) -> tuple[PerRow, PerRow]:
        """Draw each row's component, then the components. Returns each row's mean and precision."""
        members = self._first + self._assigned(rng, errors)
        weighted = self._weights * errors
        count, first, second = (
            np.bincount(members.ravel(), values.ravel(), self.means.size).reshape(self.means.shape)
            for values in (self._weights, weighted, weighted * errors)
        )
        rows = count + MEAN_ROWS
        self.shares = rng.chisquare(2 * (count + CONCENTRATION), count.shape)
        self.precisions = rng.chisquare(count + PRIOR_ROWS, count.shape) / (PRIOR_SQUARES + second - first**2 / rows)
        self.means = first / rows + rng.normal(rows.shape) / np.sqrt(rows * self.precisions)
        return self.means.take(members), self.precisions.take(members)

    def _assigned(self, rng: Streams, errors: PerRow) -> PerRow:
        """In float32, and in place, since this is the costliest step."""
        level = np.log(self.shares * np.sqrt(self.precisions) + np.finfo(float).tiny)
        mean, root, level = np.array([self.means.T, np.sqrt(self.precisions.T / 2), level.T], np.float32)[..., None]
        chances = errors.astype(np.float32) - mean
        chances *= root
        np.subtract(level, np.square(chances, chances), chances)
        chances -= chances.max(0)
        np.exp(np.maximum(chances, -60, out=chances), chances)  # smaller values would be slow, and count for nothing
        for k in range(1, len(chances)):
            chances[k] += chances[k - 1]
        return (chances[:-1] < chances[-1] * rng.uniform(errors.shape)).sum(0, np.int8)
