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
from jaxqr.priors import InverseGamma, Normal

FREEDOM = 3  # of the proposals' t law, for each column. Its tails bound the weights, and cost a few rejections
# A row is left out if its fitted value must move by more of its own sds than this to cross y. All such rows together
# are expected to add under 1e-6 to a log weight, which is float32's rounding of the others.
FARTHEST_SDS = 5.5
SPARE_REACH = 1.3  # so that the rows gathered for some proposals serve the next ones too
POINTS, ROWS = 512, 256  # in one product on a CPU, whose result then stays in cache
GPU_POINTS = 2048  # in one call on a GPU


class Points(NamedTuple):
    """Some values of z, along the first axis."""

    z: np.ndarray
    log_weight: np.ndarray
    rise: np.ndarray  # of the loss from the centre, over σ there


def _crossed(points: Numeric, rows: Numeric) -> Numeric:
    """The summed distances by which rows have crossed their responses. The last column of the points is -1."""
    if not isinstance(points, np.ndarray):
        return einsum("kp,mp->km", points, rows).clip(0).sum(1)
    beyond = points @ rows.T
    return np.maximum(beyond, 0, out=beyond) @ np.ones(len(rows), rows.dtype)


_crossed_on_a_gpu = runner.program(_crossed)


class Proposals:
    """For a model without lanes that has a pilot, a normal prior and the plain check loss.

    That loss is linear in z, plus a term for each row whose fitted value has crossed its response.
    """

    def __init__(self, model: Model) -> None:
        assert model.pilot is not None and isinstance(model.prior, Normal)
        X, y, (centre, _, root) = model.X, model.y, model.pilot
        mu = times(X, centre) + (0 if model.offset is None else model.offset)
        self._X, self._root, self._freedom = X, root, FREEDOM * len(root)
        self.sigma = model.scale.typical(model.rows, model.weigh(model.outcome.loss(y, mu, model.tau)).sum())
        self._shape = model.scale.a + model.rows if isinstance(model.scale, InverseGamma) else None  # of σ's law
        self._gradient = transposed(X, model.weigh(model.outcome.slope(y, mu, model.tau))) @ root / self.sigma
        self._prior_root = root.T / model.prior.sd
        self._prior_centre = (centre - model.prior.mean) / model.prior.sd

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
        moved = exact @ self._prior_root
        log_prior = -(moved @ self._prior_centre) - squared_lengths(moved) / 2
        log_proposal = -(self._freedom + columns) / 2 * np.log1p(squares / self._freedom)
        return Points(z, log_likelihood + log_prior - log_proposal, rise)

    def sigmas(self, rng: np.random.Generator, rise: np.ndarray) -> np.ndarray:
        """A draw of σ at each point."""
        if self._shape is None:
            return np.full(rise.shape, self.sigma)
        return np.asarray(self.sigma * (self._shape + rise) / rng.standard_gamma(self._shape, rise.shape))

    @property
    def near_rows(self) -> int:
        """How many a typical proposal reads."""
        return int(np.searchsorted(self._near_margins, min(FARTHEST_SDS, len(self._root) ** 0.5)))

    def _crossings(self, z: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Each point reads only the rows whose margin is within its `reach`."""
        order = np.argsort(reach.astype(np.float32))
        self._gather(reach.max())
        points, sums = np.full((len(z), z.shape[1] + 1), -1, np.float32), np.empty(len(z))
        points[:, :-1] = z.take(order, 0)
        size = POINTS if isinstance(self._near, np.ndarray) else GPU_POINTS
        for first in range(0, len(z), size):
            some = slice(first, first + size)
            sums[order[some]] = self._summed(points[some], reach[order[some]].max())
        return sums

    def _summed(self, points: np.ndarray, reach: float) -> Numeric:
        if not isinstance(self._near, np.ndarray):
            padded = np.pad(points, ((0, GPU_POINTS - len(points)), (0, 0)))
            return runner.call(_crossed_on_a_gpu, padded, self._near)[: len(points)]
        runner.check_in()
        rows = self._near[: np.searchsorted(self._near_margins, reach)]
        blocks = (rows[first : first + ROWS] for first in range(0, len(rows), ROWS))
        return sum((_crossed(points, block) for block in blocks), np.zeros(len(points)))

    def _gather(self, reach: float) -> None:
        """The rows within reach, nearest first. Each points towards its response, and ends in its distance from it."""
        if reach <= self._reach:
            return
        self._reach = SPARE_REACH * reach
        near = np.flatnonzero(self._margins < self._reach)
        near = near[np.argsort(self._margins[near])]
        residuals, weights = self._residuals[near, None], self._weights[near, None]
        rows = np.hstack([self._X[near] @ self._root, residuals]) * np.where(residuals < 0, -weights, weights)
        self._near, self._near_margins = rows.astype(np.float32), self._margins[near]
        if not runner.on_cpu():
            self._near = runner.placed(runner.padded(self._near))
