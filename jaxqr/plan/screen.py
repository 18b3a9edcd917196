"""Which rows matter near the pilot. The marginal route sums the others once."""

from collections.abc import Sequence

import jax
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
FLOAT32_SDS = 1e4  # fitted values within so many pilot sds of zero are rounded by a thousandth of one
TWO_LAYOUTS = 2**19  # values of the steering rows, from which a second copy repays its place in the cache
# Values of the near rows from which reading them is the cost of a sweep, so they are float32. They multiply only
# β's small offset from the pilot, and the error in the log density is about 1e-6.
BEYOND_CACHE = 2**20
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
    X, y, weights, pilot = model.X, model.y, model.weights, model.pilot
    assert pilot is not None and weights is not None
    mu = times(X, pilot.centre) + (0 if model.offset is None else model.offset)

    def rows(some: np.ndarray | slice, dtype: type, steering: bool = False) -> Rows:
        exact = float if model.outcome.known_scale is None else dtype  # y - μ needs all its digits, if y has units
        values, sparse = factors.rows(some, dtype) if factors else (X[some].astype(dtype, copy=False), None)
        again = values if steering and values.size >= TWO_LAYOUTS and runner.on_cpu() else None
        response, fitted, weight = np.array([y[some], mu[some], weights[some]], exact)[:, None]
        return Rows(values.T.copy(), response, fitted, weight, again, sparse)

    zero, likely = 0 * pilot.centre, _whole_vectors(kept * LIKELY_SDS / (X.shape[1] ** 0.5 + SAFE_SDS))
    if whole := kept == len(y):
        likely = _whole_vectors(UNGUARDED_SDS * X.size**0.5)
    if whole and (not factors or model.outcome.corners != 1 or 2 * likely > kept):
        return Screen(rows(slice(None), np.float64), rows(slice(None), np.float32, True), 0.0, zero, zero, None, None)
    safety = np.where(weights > 0, margins(model.outcome, y, mu, row_variances(X, pilot.root)), 1 / TINY)
    order = np.argpartition(safety, [likely, kept - whole])
    near, nearest = np.sort(order[:kept]), np.sort(order[:likely])
    losses, slopes = weights * model.outcome.loss(y, mu, model.tau), weights * model.outcome.slope(y, mu, model.tau)
    slopes[nearest] = 0
    pull = transposed(X, slopes)
    if whole:
        return Screen(rows(slice(None), np.float64), rows(nearest, np.float32, True), 0.0, zero, pull, None, None)
    losses[near] = slopes[near] = 0
    inner, outer = safety[order[[likely, kept]]]
    whiten = np.linalg.inv(pilot.root) / outer
    return Screen(
        near=rows(near, np.float32 if kept * X.shape[1] >= BEYOND_CACHE and not factors else np.float64),
        nearest=rows(nearest, np.float32, True),
        constant=losses.sum(),
        linear=transposed(X, slopes),
        pull=pull,
        metric=whiten.T @ whiten,
        core=min(1.0, CORE * X.shape[1] * (inner / outer) ** 2),
    )


def steered_in_float32(model: Model) -> Model:
    """A model with lanes, whose steering rows take less cache, unless y - μ needs more digits in some lane."""
    if model.screen is None or model.pilot is None or model.screen.nearest.sparse is not None:
        return model
    rows = model.screen.nearest
    moves = np.abs(np.moveaxis(model.pilot.root, -1, 0).mT @ rows.X).max((1, 2))
    if (np.abs(rows.mu).max((1, 2)) > FLOAT32_SDS * moves).any():
        return model
    return model.replace(screen=model.screen._replace(nearest=jax.tree.map(np.float32, rows)))


def _whole_vectors(rows: float) -> int:
    return int(-(-rows // VECTOR) * VECTOR)
