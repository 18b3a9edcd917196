"""Which rows matter near the pilot. The marginal route sums the others once."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from jaxqr import runner
from jaxqr.core.products import VECTOR
from jaxqr.kernels.model import Model, Rows, Screen
from jaxqr.outcomes import Continuous
from jaxqr.plan.algebra import row_variances, times, transposed
from jaxqr.plan.sparse import Factors

FEW = 2500  # values of X that cost less than a screen's guard
SAFE_SDS = 4.5  # beyond √p: the radius that a normal draw almost never passes
LIKELY_SDS = 2.2  # the radius of the rows that steer
UNGUARDED_SDS = 3.0  # the same, where a factor's many columns leave no row safe, and no guard takes over from these
EXTREME_LEVEL, EXTREME_SHARES = 0.015, (0.3, 0.6)  # of the usual screen: few, so that levels share programs
CORE = 0.64  # times p, in squared radii of the steering rows: beyond it they steer badly
TWO_LAYOUTS = 2**19  # values of the steering rows, from which a second copy repays its place in the cache
# Values of the near rows from which reading them is the cost of a sweep, so they are float32. They multiply only
# β's small offset from the pilot, and the error in the log density is about 1e-6.
BEYOND_CACHE = 2**20
HUGE = 1e18  # whose square float32 can hold
TINY = 1e-100  # keeps margins and their ratios finite


def margins(outcome: Continuous, y: np.ndarray, mu: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The pilot sds that β must move before each row's loss bends, from the variances of the fitted values."""
    return (outcome.margin(y, mu) / (np.sqrt(variances) + TINY)).clip(TINY, 1 / TINY)


def size(model: Model, levels: Sequence[float]) -> int:
    """Rows to keep, so that draws almost never leave the screened region; all of them if they are few.

    It does not depend on the data, so that another fit of the same shape compiles nothing.
    """
    (rows, columns), corners = model.X.shape, model.outcome.corners
    if corners is None or rows * columns <= FEW:
        return int(rows)
    radius, tails = columns**0.5 + SAFE_SDS, np.minimum(levels, 1 - np.array(levels))
    usual, share = radius * (rows * columns) ** 0.5, 1.0
    if tails.max() < EXTREME_LEVEL:  # a smaller screen does, unless the posterior reaches into the bulk of the rows
        reach = radius * np.sqrt(columns / (rows * tails))  # in the log odds of the level
        needed = rows * (expit(logit(tails) + reach) - expit(logit(tails) - reach)).max()
        share = next((share for share in EXTREME_SHARES if share * usual >= needed), share)
    return min(_whole_vectors(share * corners * usual), int(rows))


def screen(model: Model, kept: int, factors: Factors | None) -> Screen:
    """For a model without lanes, whose rows are a multiple of `VECTOR`."""
    at = _AtPilot(model, factors)
    return _guarded(at, kept) if kept < len(model.y) else _whole(at)


class _AtPilot:
    """A model's rows, with β at its pilot's centre."""

    def __init__(self, model: Model, factors: Factors | None) -> None:
        assert model.pilot is not None and model.weights is not None
        self.model, self.factors, self.root, self._weights = model, factors, model.pilot.root, model.weights
        self._mu = times(model.X, model.pilot.centre) + (0 if model.offset is None else model.offset)
        self._variances = row_variances(model.X, self.root)

    def rows(self, some: np.ndarray | slice, dtype: type, steering: bool = False) -> Rows:
        """Some of them, as the kernels read them."""
        X, factors = self.model.X, self.factors
        y, mu, outcome = self.model.y[some], self._mu[some], self.model.outcome
        exact = float if outcome.known_scale is None else dtype  # y - μ needs all its digits, if y has units
        if steering and outcome.has_check_loss:  # which reads nothing but that difference
            y, mu, exact = (y - mu).clip(-HUGE, HUGE), 0 * mu, dtype
        values, sparse = factors.rows(some, dtype) if factors else (X[some].astype(dtype, copy=False), None)
        again = values if steering and values.size >= TWO_LAYOUTS and runner.on_cpu() else None
        sharpness = 1 / (np.sqrt(self._variances[some]) + 1 / HUGE)
        y, mu, weights, sharpness = np.array([y, mu, self._weights[some], sharpness], exact)[:, None]
        return Rows(values.T.copy(), y, mu, weights, sharpness, again, sparse)

    def margins(self) -> np.ndarray:
        """Each row's. One without weight never bends."""
        found = margins(self.model.outcome, self.model.y, self._mu, self._variances)
        return np.where(self._weights > 0, found, 1 / TINY)

    def loss_without(self, some: np.ndarray) -> float:
        """Of the other rows."""
        return float(self._without(some) @ self.model.outcome.loss(self.model.y, self._mu, self.model.tau))

    def gradient_without(self, some: np.ndarray) -> np.ndarray:
        """Of the other rows' loss."""
        slopes = self.model.outcome.slope(self.model.y, self._mu, self.model.tau)
        return np.asarray(transposed(self.model.X, self._without(some) * slopes))

    def _without(self, some: np.ndarray) -> np.ndarray:
        weights = self._weights.copy()
        weights[some] = 0
        return weights


def _whole(at: _AtPilot) -> Screen:
    """Every row is near. They all steer too, unless a factor has made them so many."""
    rows, columns = at.model.X.shape
    likely, zero = _whole_vectors(UNGUARDED_SDS * (rows * columns) ** 0.5), np.zeros(columns)
    nearest: np.ndarray | slice = slice(None)
    pull = zero
    if at.factors and at.model.outcome.corners == 1 and 2 * likely <= rows:
        nearest = np.sort(np.argpartition(at.margins(), likely)[:likely])
        pull = at.gradient_without(nearest)
    return Screen(at.rows(slice(None), np.float64), at.rows(nearest, np.float32, True), 0.0, zero, pull, None, None)


def _guarded(at: _AtPilot, kept: int) -> Screen:
    """With the region in which only the kept rows can bend."""
    columns, safety = at.model.X.shape[1], at.margins()
    likely = _whole_vectors(kept * LIKELY_SDS / (columns**0.5 + SAFE_SDS))
    order = np.argpartition(safety, [likely, kept])
    near, nearest = np.sort(order[:kept]), np.sort(order[:likely])
    inner, outer = safety[order[[likely, kept]]]
    whiten = np.linalg.inv(at.root) / outer
    return Screen(
        near=at.rows(near, np.float32 if kept * columns >= BEYOND_CACHE and not at.factors else np.float64),
        nearest=at.rows(nearest, np.float32, True),
        constant=at.loss_without(near),
        linear=at.gradient_without(near),
        pull=at.gradient_without(nearest),
        metric=whiten.T @ whiten,
        core=min(1.0, CORE * columns * (inner / outer) ** 2),
    )


def _whole_vectors(rows: float) -> int:
    return int(-(-rows // VECTOR) * VECTOR)
