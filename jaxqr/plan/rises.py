"""How far the loss over σ rises from a pilot's centre, at many points z at once. β is centre + root·z."""

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Numeric
from jaxqr.core.products import einsum
from jaxqr.kernels.model import Model
from jaxqr.outcomes.binary import mirror
from jaxqr.plan import screen
from jaxqr.plan.algebra import transposed
from jaxqr.plan.points import LARGEST_BATCH, Batch
from jaxqr.plan.sparse import Factors

# A row is left out if its fitted value must move by more of its own sds than this to cross y, at a point of the usual
# length. All such rows together are expected to add under 1e-6, which is float32's rounding of the others.
FARTHEST_SDS = 5.5
SPARE_REACH = 1.5  # over √p, is the share by which a gathering of rows overshoots, so that it serves later points
POINTS, ROWS = 512, 256  # in one product on a CPU, whose result then stays in cache
CURVED_ROWS = 128  # the same for the binary loss, which makes two such arrays
PRODUCT_SPEED, CURVE_WORK = 15, 5  # in the units of `Chains.work`: values of a product for each, and a binary row's
_ONES, _ZEROS = np.ones(ROWS, np.float32), np.zeros(POINTS, np.float32)  # four times quicker than `sum` and a scalar


def _crossed(rows: Numeric, points: Numeric) -> Numeric:
    """The summed distances by which rows have crossed their responses. Points are columns that end in -1."""
    if not isinstance(points, np.ndarray):
        return einsum("mp,pk->mk", rows, points).clip(0).sum(0)
    beyond = rows @ points
    return _ONES[: len(beyond)] @ np.maximum(beyond, _ZEROS[: beyond.shape[1]], out=beyond)


_crossed_on_a_gpu = runner.program(_crossed)


class CheckLoss:
    """It is linear in z, plus a term for each row whose fitted value has crossed its response."""

    def __init__(
        self,
        model: Model,
        root: np.ndarray,
        mu: np.ndarray,
        variances: np.ndarray,
        sigma: float,
        factors: Factors | None,
    ) -> None:
        self._X, self._root, self._factors, self._on_cpu = model.X, root, factors, runner.on_cpu()
        self._residuals, self._weights = model.y - mu, model.weigh(np.ones(len(mu))) / sigma
        self._gradient = transposed(model.X, self._weights * model.outcome.slope(model.y, mu, model.tau)) @ root
        self._margins = np.where(variances > 0, screen.margins(model.outcome, model.y, mu, variances), np.inf)
        self._reach = -1.0
        if factors:
            self._into_factors = (factors.sparse.matrix @ root).astype(np.float32)

    def __call__(self, batch: Batch) -> np.ndarray:
        """At each point. A block of points reads only the rows whose margin is within its reach."""
        runner.check_in()
        sums, points, firsts = batch.z @ self._gradient, batch.columns, range(0, len(batch.z), POINTS)
        reaches = np.maximum.reduceat(batch.lengths, firsts) * min(1, FARTHEST_SDS / len(self._root) ** 0.5)
        self._gather(reaches.max())
        if not self._on_cpu:
            points = np.pad(points, ((0, 0), (0, -len(sums) % LARGEST_BATCH)))
            return np.asarray(sums + runner.call(_crossed_on_a_gpu, self._near, points)[: len(sums)])
        for first, count in zip(firsts, self._near_margins.searchsorted(reaches).tolist(), strict=True):
            some, (whole, rest) = points[:, first : first + POINTS], divmod(count, ROWS)
            if self._factors:
                some = np.vstack([self._into_factors @ some[:-1], some[-1:]])
            for block in *self._blocks[:whole], self._blocks[whole][:rest]:
                sums[first : first + POINTS] += _crossed(block, some)
        return np.asarray(sums)

    @property
    def work(self) -> float:
        """Of a typical point."""
        rows = self._near_margins.searchsorted(min(FARTHEST_SDS, len(self._root) ** 0.5))
        return float(rows * self._near.size / max(self._near.shape[0], 1) / PRODUCT_SPEED)

    def _gather(self, reach: float) -> None:
        """The rows within reach, nearest first. Each points towards its response, and ends in its distance from it."""
        if reach <= self._reach:
            return
        self._reach = reach * (1 + SPARE_REACH / len(self._root) ** 0.5)
        near = np.flatnonzero(self._margins < self._reach)
        near = near[np.argsort(self._margins[near])]
        self._near_margins, residuals = self._margins[near], self._residuals[near, None]
        scales = np.where(residuals < 0, -1, 1) * self._weights[near, None]
        if self._factors:
            self._near = self._factors.compressed(near, residuals, scales)
        else:
            rows = (np.hstack([self._X[near] @ self._root, residuals]) * scales).astype(np.float32)
            self._near = rows if self._on_cpu else runner.placed(runner.padded(rows))
        if self._on_cpu:
            self._blocks = [self._near[first : first + ROWS] for first in range(0, len(near) + 1, ROWS)]


class BinaryLoss:
    """`Binary.loss`, arranged for few passes. With t and u as there and v = -t·u, but for a constant it is

    max(v, 0)·(1 - t)/t - log(1/(1 - t) - exp(min(v, 0))). Every row is read.
    """

    def __init__(self, model: Model, root: np.ndarray, mu: np.ndarray) -> None:
        kept = model.weigh(np.ones(len(mu))) > 0  # `Binary` takes no weights, but a fold's rows are left out by them
        sign, t = mirror(model.y[kept], 1.0, model.tau)
        rows = np.hstack([model.X @ root, -mu[:, None]])[kept] * (-t * sign)[:, None]  # times a point, they give v
        parts = rows, (1 - t) / t, 1 / (1 - t[:, None])
        self._rows, self._slopes, self._limits = (part.astype(np.float32) for part in parts)
        self.work = model.X.size / PRODUCT_SPEED + CURVE_WORK * len(mu)
        self._at_centre = self._sums(Batch.of(np.zeros((1, len(root)))))

    def __call__(self, batch: Batch) -> np.ndarray:
        """At each point."""
        return np.asarray(self._sums(batch) - self._at_centre)

    def _sums(self, batch: Batch) -> np.ndarray:
        sums = np.zeros(len(batch.z))
        for rows in (slice(first, first + CURVED_ROWS) for first in range(0, len(self._rows), CURVED_ROWS)):
            runner.check_in()
            for some in (slice(first, first + POINTS) for first in range(0, len(sums), POINTS)):
                v = self._rows[rows] @ batch.columns[:, some]
                v -= (above := np.maximum(v, _ZEROS[: v.shape[1]]))
                np.subtract(self._limits[rows], np.exp(v, out=v), out=v)
                sums[some] += self._slopes[rows] @ above - _summed_logs(v)
        return sums


def _summed_logs(factors: np.ndarray) -> np.ndarray:
    """Down the columns, which are overwritten. Logarithms are slow, so four factors share one."""
    for _ in range(2):
        half = len(factors) // 2
        factors[:half] *= factors[len(factors) - half :]
        factors = factors[: len(factors) - half]
    return np.asarray(_ONES[: len(factors)] @ np.log(factors))
