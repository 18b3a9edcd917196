"""Where the posterior lies, found robustly on the host, and which rows matter there."""

from typing import Any

import numpy as np

from jaxqr.kernels.model import Model, Screen
from jaxqr.kernels.pilot import Estimate, approximate
from jaxqr.outcomes import Censored

SAMPLE = 4000  # rows that are enough for a quantile of the residuals, or for a first pilot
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


def locate(model: Model, robust: bool) -> Estimate:
    """The pilot for a model without lanes. Tall data start from the pilot of a sample of their rows."""
    rows, columns = model.X.shape
    guess = None
    convex = not isinstance(model.outcome, Censored)  # else a sample could end in the wrong basin
    if convex and rows > 2 * max(SAMPLE, 100 * columns, 20 * columns / min(model.tau, 1 - model.tau)):
        some = np.sort(np.random.default_rng(0).choice(rows, rows // 8, replace=False, shuffle=False))
        weights = None if model.weights is None else model.weights[some]
        guess = locate(model.replace(X=model.X[some], y=model.y[some], weights=weights), robust)
        blur = np.sqrt(((model.X[some[:SAMPLE]] @ guess.root) ** 2).sum(1).mean())
        guess = guess._replace(curvature=8 * guess.curvature, root=guess.root / 8**0.5, blur=blur)
    if not robust:
        return approximate(model, guess)
    distinct = distinct_rows(model.y)
    return approximate(model, guess, lambda residuals: reach(residuals, distinct) + NEGLIGIBLE)


def safety(model: Model, estimate: Estimate) -> np.ndarray:
    """For each row, the pilot standard deviations that β must move before the row's loss bends."""
    spread = model.X @ estimate.root
    sd = np.sqrt(np.einsum("np,np->n", spread, spread))
    return model.outcome.margin(model.y, model.X @ estimate.centre) / (sd + 1e-150)


def screen_size(model: Model, levels: np.ndarray) -> int | None:
    """Rows to keep, so that draws almost never leave the screened region; None if that saves little.

    It does not depend on the data, so that another fit of the same shape compiles nothing.
    """
    rows, columns = model.X.shape
    corners = 4 if isinstance(model.outcome, Censored) else 1  # the limits are corners too, and widen the posterior
    extreme = np.minimum(levels, 1 - levels).max() < 0.015  # few rows lie near such a quantile
    kept = int((0.25 if extreme else 1) * corners * (columns**0.5 + 4.5) * (rows * columns) ** 0.5)
    return kept if kept < 0.65 * rows and rows > 1000 else None


def screen(model: Model, estimate: Estimate, kept: int) -> Screen:
    """One level's screen, without lanes."""
    margins = safety(model, estimate)
    order = np.argpartition(margins, kept)
    near, radius = np.sort(order[:kept]), margins[order[kept]]
    weights = np.ones(len(model.y)) if model.weights is None else model.weights
    far = weights.copy()
    far[near] = 0
    row: Any = model.y, model.X @ estimate.centre, model.tau
    whiten = np.linalg.inv(estimate.root) / max(radius, 1e-100)
    return Screen(
        X=model.X[near].T,
        weighted=model.X[near] * weights[near, None],
        y=model.y[None, near],
        weights=weights[near],
        constant=far @ model.outcome.loss(*row),
        linear=(far * model.outcome.slope(*row)) @ model.X,
        metric=whiten.T @ whiten,
    )


def _order_statistic(values: np.ndarray, share: float, round_up: bool) -> float:
    rank = int((np.ceil if round_up else np.floor)(share * (len(values) - 1)))
    return float(np.partition(values, rank)[rank])
