"""Exact classical fits near a known point, by summing the rows far above it and far below into one linear term.

If those rows keep their sides, the small problem's optimum is the whole problem's (Portnoy and Koenker 1997).
"""

import numpy as np

from jaxqr import runner
from jaxqr.classical import batch
from jaxqr.outcomes import Continuous
from jaxqr.plan import locate, screen
from jaxqr.plan.algebra import row_variances
from jaxqr.plan.problems import Problems
from jaxqr.priors import InverseGamma

BOX = 10.0  # how far a coefficient may move from the known point, in working units
OUTER = 0.04  # few rows lie near a level so far out, so the pilot of a sample does
NO_PRIOR = InverseGamma(1.0, 1e-11)  # σ is the mean loss, and stays positive if the fit is perfect


def worthwhile(rows: int, columns: int) -> bool:
    """Whether a pilot costs less than it saves."""
    return rows > max(4000, 50 * columns)


def solve(X: np.ndarray, y: np.ndarray, tau: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """θ for one level, from a pilot fit. `tau` and `weights` have one lane."""
    base = weights[:, 0]
    problems = Problems(X[None], y[None], base[None] / base.mean(), tau[None], Continuous(), scale=NO_PRIOR)
    rough = min(tau[0], 1 - tau[0]) < OUTER and locate.from_sample(problems)
    if rough:
        centre, variances = rough.centre[0], row_variances(X, rough.root[0])
    else:
        pilot = locate.locate(problems, locate.ROUGH)
        centre, variances = pilot.centre[0], pilot.variance[0]
    margins = np.where(base > 0, screen.margins(problems.outcome, y, X @ centre, variances), np.inf)
    return near(X, y, tau, weights, centre, margins, int(3 * X.size**0.5))[:, 0]


def near(
    X: np.ndarray,
    y: np.ndarray,
    tau: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    margins: np.ndarray,
    kept: int,
) -> np.ndarray:
    """θ in each lane of `weights`, at one level. It starts with the `kept` rows of least margin."""
    theta, slopes = centre[:, None], np.where(y > X @ centre, tau[0], tau[0] - 1)
    for attempt in range(1, 64):
        kept = min(kept + runner.padding_rows(kept + len(centre)), len(y))  # real rows cost no more than padding
        rows = np.argpartition(margins, kept - 1)[:kept]
        far = slopes.copy()
        far[rows] = 0
        # The linear term is one row for each coefficient, which pulls it towards a side of the box.
        pull = X.T @ (far[:, None] * weights)
        up = pull > 0
        small = np.vstack([X[rows], np.eye(len(centre))])
        targets = np.vstack([y[rows, None].repeat(up.shape[1], 1), centre[:, None] + np.where(up, BOX, -BOX)])
        costs = np.vstack([weights[rows], pull / np.where(up, tau[0], tau[0] - 1)])
        start = np.broadcast_to(theta, pull.shape)
        theta = batch.on_shared_rows(small, targets, tau[:1], costs, None, start)
        wrong = np.logical_and(far[:, None] * (X @ theta - y[:, None]) > 1e-13, weights).any(1)
        boxed = ((np.abs(theta - centre[:, None]) > 0.99 * BOX) & (pull != 0)).any()
        if not wrong.any() and not boxed:
            break
        if boxed:  # or a coefficient that a resample leaves free would stay at the box's side
            theta = centre[:, None]
        if boxed or wrong.sum() > kept / 10 or attempt > 3:
            kept *= 2
        if wrong.sum() < kept / 2:
            margins = np.where(wrong, 0, margins)
    return theta
