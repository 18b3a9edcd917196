"""Where the posterior lies, found robustly on the host, and which rows matter there."""

from typing import Any

import numpy as np

from jaxqr.core.products import VECTOR
from jaxqr.kernels.model import Model, Rows, Screen
from jaxqr.kernels.pilot import Estimate, approximate
from jaxqr.outcomes import Binary, Censored

SAMPLE = 4000  # rows that are enough for a quantile of the residuals, or for a first pilot
FEW = 2500  # values of X that cost less than a screen's guard
NEGLIGIBLE = 1e-11  # noise, in units of y's spread


def reach(residuals: np.ndarray, distinct: np.ndarray) -> float:
    """The size beyond which a residual is a gross outlier: four times the 90th percentile.

    `distinct` holds one row for each value of y, which keeps the answer positive under heavy ties.
    """
    sizes = np.abs(residuals[:: max(1, len(residuals) // SAMPLE) | 1])
    return 4 * max(_order_statistic(sizes, 0.9, False), _order_statistic(np.abs(residuals[distinct]), 0.5, True))


def distinct_rows(y: np.ndarray) -> np.ndarray:
    """One row for each value of y, or an even sample of them."""
    rows = np.unique(y, return_index=True)[1] if len(np.unique(y[:SAMPLE])) < SAMPLE / 2 else np.arange(SAMPLE // 2)
    return rows[:: max(1, len(rows) // SAMPLE)]


def from_sample(model: Model, robust: bool) -> Estimate | None:
    """A guess at the pilot from an eighth of the rows, if that is still many."""
    rows, columns = model.X.shape
    convex = not isinstance(model.outcome, Censored)  # else a sample could end in the wrong basin
    if not convex or rows <= 2 * max(SAMPLE, 100 * columns, 20 * columns / min(model.tau, 1 - model.tau)):
        return None
    some = np.sort(np.random.default_rng(0).choice(rows, rows // 8, replace=False, shuffle=False))
    weights = None if model.weights is None else model.weights[some]
    guess = locate(model.replace(X=model.X[some], y=model.y[some], weights=weights), robust)
    blur = np.sqrt(((model.X[some[:SAMPLE]] @ guess.root) ** 2).sum(1).mean())
    return guess._replace(curvature=8 * guess.curvature, root=guess.root / 8**0.5, blur=blur)


def locate(model: Model, robust: bool) -> Estimate:
    """The pilot for a model without lanes."""
    guess = from_sample(model, robust)
    if not robust:
        return approximate(model, guess)
    distinct = distinct_rows(model.y)
    return approximate(model, guess, lambda residuals: reach(residuals, distinct) + NEGLIGIBLE)


def safety(model: Model, estimate: Estimate) -> np.ndarray:
    """For each row, the pilot standard deviations that β must move before the row's loss bends."""
    spread = model.X @ estimate.root
    sd = np.sqrt(np.einsum("np,np->n", spread, spread))
    return model.outcome.margin(model.y, model.X @ estimate.centre) / (sd + 1e-150)


def screen_size(model: Model, levels: np.ndarray) -> int:
    """Rows to keep, so that draws almost never leave the screened region; all of them if they are few.

    It does not depend on the data, so that another fit of the same shape compiles nothing.
    """
    rows, columns = model.X.shape
    corners = 4 if isinstance(model.outcome, Censored) else 1  # the limits are corners too, and widen the posterior
    extreme = np.minimum(levels, 1 - levels).max() < 0.015  # few rows lie near such a quantile
    kept = int((0.25 if extreme else 1) * corners * (columns**0.5 + 4.5) * (rows * columns) ** 0.5)
    whole = rows * columns <= FEW or isinstance(model.outcome, Binary)
    return rows if whole else min(_whole_vectors(kept), rows)


def screen(model: Model, estimate: Estimate, kept: int) -> Screen:
    """One level's screen, without lanes. The model's rows are a multiple of `VECTOR`."""
    X, y, weights = model.X, model.y, model.weights
    mu = X @ estimate.centre

    def rows(some: Any, dtype: Any) -> Rows:
        rest = np.array([y[some], mu[some], weights[some]], dtype if isinstance(model.outcome, Binary) else float)
        return Rows(X[some].T.astype(dtype), *rest[:, None])  # y - μ needs all its digits, unless y is 0 or 1

    if kept == len(y):
        zero = 0 * estimate.centre
        return Screen(rows(..., np.float64), rows(..., np.float32), 0.0, zero, zero, None, None)
    likely = _whole_vectors(kept * 2.2 / (X.shape[1] ** 0.5 + 4.5))  # within two deviations or so
    margins = np.where(weights > 0, safety(model, estimate), np.inf).clip(1e-100, 1e100)
    order = np.argpartition(margins, [likely, kept])
    near, nearest = np.sort(order[:kept]), np.sort(order[:likely])
    losses, slopes = weights * model.outcome.loss(y, mu, model.tau), weights * model.outcome.slope(y, mu, model.tau)
    slopes[nearest] = 0
    pull = slopes @ X
    losses[near] = slopes[near] = 0
    inner, outer = margins[order[[likely, kept]]]
    whiten = np.linalg.inv(estimate.root) / outer
    return Screen(
        near=rows(near, np.float64),
        nearest=rows(nearest, np.float32),
        constant=losses.sum(),
        linear=slopes @ X,
        pull=pull,
        metric=whiten.T @ whiten,
        core=min(1.0, 0.64 * X.shape[1] * (inner / outer) ** 2),
    )


def _whole_vectors(rows: float) -> int:
    return int(-(-rows // VECTOR) * VECTOR)


def _order_statistic(values: np.ndarray, share: float, round_up: bool) -> float:
    rank = int((np.ceil if round_up else np.floor)(share * (len(values) - 1)))
    return float(np.partition(values, rank)[rank])
