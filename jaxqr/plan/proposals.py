"""Independent proposals around a pilot, and their weights: the posterior's density over their own.

A point z stands for β = centre + root·z. No proposal waits for another, so a matrix product weighs many at once.
"""

from typing import NamedTuple

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.core.products import einsum
from jaxqr.kernels.model import Model
from jaxqr.plan import screen
from jaxqr.plan.algebra import row_variances, squared_lengths, times, transposed
from jaxqr.plan.sparse import Factors
from jaxqr.priors import InverseGamma, Normal

FREEDOM = 3  # of the proposals' t law, for each column. Its tails bound the weights, and cost a few rejections
# A row is left out if its fitted value must move by more of its own sds than this to cross y. All such rows together
# are expected to add under 1e-6 to a log weight, which is float32's rounding of the others.
FARTHEST_SDS = 5.5
SPARE_REACH = 1.3  # so that the rows gathered for some proposals serve the next ones too
POINTS, ROWS = 512, 256  # in one product on a CPU, whose result then stays in cache
GPU_POINTS = 2048  # in one call on a GPU
_ONES, _ZEROS = np.ones(ROWS, np.float32), np.zeros(POINTS, np.float32)  # four times quicker than `sum` and a scalar


class Points(NamedTuple):
    """Some values of z, along the first axis."""

    z: np.ndarray
    log_weight: np.ndarray
    rise: np.ndarray  # of the loss from the centre, over σ there


def _crossed(rows: Numeric, points: Numeric) -> Numeric:
    """The summed distances by which rows have crossed their responses. Points are columns that end in -1."""
    if not isinstance(points, np.ndarray):
        return einsum("mp,pk->mk", rows, points).clip(0).sum(0)
    beyond = rows @ points
    return _ONES[: len(beyond)] @ np.maximum(beyond, _ZEROS[: beyond.shape[1]], out=beyond)


_crossed_on_a_gpu = runner.program(_crossed)


class Proposals:
    """For a model without lanes that has a pilot, a normal prior and the plain check loss.

    That loss is linear in z, plus a term for each row whose fitted value has crossed its response.
    """

    def __init__(self, model: Model, factors: Factors | None = None) -> None:
        assert model.pilot is not None and isinstance(model.prior, Normal)
        X, y, (centre, _, root) = model.X, model.y, model.pilot
        mu = times(X, centre) + (0 if model.offset is None else model.offset)
        self._X, self._factors, self._root, self._freedom = X, factors, root, FREEDOM * len(root)
        self._on_cpu = runner.on_cpu()
        self.sigma = model.scale.typical(model.rows, model.weigh(model.outcome.loss(y, mu, model.tau)).sum())
        self._shape = model.scale.a + model.rows if isinstance(model.scale, InverseGamma) else None  # of σ's law
        self._gradient = transposed(X, model.weigh(model.outcome.slope(y, mu, model.tau))) @ root / self.sigma
        self._prior_gradient = ((centre - model.prior.mean) / model.prior.sd**2) @ root
        self._prior_root = (root.T / model.prior.sd).astype(np.float32)

        self._residuals, self._weights = y - mu, model.weigh(np.ones(len(y))) / self.sigma
        self.variances = row_variances(X, root) * (self._weights > 0)  # of the fitted values
        self._margins = np.where(self.variances > 0, screen.margins(model.outcome, y, mu, self.variances), np.inf)
        self.mean_row, self._reach = transposed(X, self._weights), -1.0

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        """So many proposals."""
        z = rng.standard_normal((count, len(self._root)), np.float32)
        z /= np.sqrt(rng.standard_gamma(self._freedom / 2, (count, 1), np.float32) / (self._freedom / 2))
        return self.weighed(z)

    def weighed(self, z: np.ndarray) -> Points:
        """The points with their weights, up to a factor."""
        exact, columns = z.astype(float), z.shape[1]
        squares = squared_lengths(exact)
        rise = exact @ self._gradient + self._crossings(z, np.sqrt(squares * min(1, FARTHEST_SDS**2 / columns)))
        log_likelihood = -rise if self._shape is None else -self._shape * np.log1p(rise / self._shape)
        log_prior = -(exact @ self._prior_gradient) - squared_lengths(z @ self._prior_root) / 2
        log_proposal = -(self._freedom + columns) / 2 * np.log1p(squares / self._freedom)
        return Points(z, log_likelihood + log_prior - log_proposal, rise)

    def sigmas(self, rng: np.random.Generator, rise: np.ndarray) -> np.ndarray:
        """A draw of σ at each point."""
        if self._shape is None:
            return np.full(rise.shape, self.sigma)
        return np.asarray(self.sigma * (self._shape + rise) / rng.standard_gamma(self._shape, rise.shape))

    @property
    def values_read(self) -> int:
        """Of the rows, by a typical proposal."""
        rows = np.searchsorted(self._near_margins, min(FARTHEST_SDS, len(self._root) ** 0.5))
        return int(rows * self._near.size / max(self._near.shape[0], 1))

    def _crossings(self, z: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Each point reads only the rows whose margin is within its `reach`."""
        self._gather(farthest := reach.max())
        order = np.argsort((reach * (255 / farthest)).astype(np.uint8), kind="stable")  # roughly, which is quick
        if self._factors:
            z = z @ (self._factors.sparse.matrix @ self._root).T.astype(np.float32)
        sums, size = np.empty(len(z)), POINTS if self._on_cpu else GPU_POINTS
        for some in (order[first : first + size] for first in range(0, len(z), size)):
            points = np.full((z.shape[1] + 1, len(some) if self._on_cpu else size), -1, np.float32)
            points[:-1, : len(some)] = z.take(some, 0).T
            sums[some] = self._summed(points, reach[some].max())[: len(some)]
        return sums

    def _summed(self, points: np.ndarray, reach: float) -> Numeric:
        runner.check_in()
        if not self._on_cpu:
            return runner.call(_crossed_on_a_gpu, self._near, points)
        whole, rest = divmod(self._near_margins.searchsorted(reach), ROWS)
        blocks = [*self._blocks[:whole], self._blocks[whole][:rest]]
        return sum((_crossed(block, points) for block in blocks), np.zeros(points.shape[1]))

    def _gather(self, reach: float) -> None:
        """The rows within reach, nearest first. Each points towards its response, and ends in its distance from it."""
        if reach <= self._reach:
            return
        self._reach = SPARE_REACH * reach
        near = np.flatnonzero(self._margins < self._reach)
        near = near[np.argsort(self._margins[near])]
        self._near_margins, residuals, weights = self._margins[near], self._residuals[near, None], self._weights[near]
        scales = np.where(residuals < 0, -1, 1) * weights[:, None]
        if self._factors:
            self._near = self._factors.compressed(near, residuals, scales)
        else:
            rows = (np.hstack([self._X[near] @ self._root, residuals]) * scales).astype(np.float32)
            self._near = rows if self._on_cpu else runner.placed(runner.padded(rows))
        if self._on_cpu:
            self._blocks = [self._near[first : first + ROWS] for first in range(0, len(near) + 1, ROWS)]
