"""Plain responses for a smooth, in place of censored times, counts and values at a limit.

The builder fills those in about a linear fit. Here that fit has each smooth's broadest curves, without a penalty.
"""

import dataclasses

import numpy as np

from jaxqr.data.basis import Basis
from jaxqr.outcomes import Continuous
from jaxqr.plan.calibrate import calibrate, too_wide
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.smooths.rows import ORDINARY, Rows
from jaxqr.plan.smooths.variances import ABSENT

CURVES, ROWS_A_CURVE = 2.0, 25  # for each smooth: so many times the fourth root of the rows, if those allow
FAINTEST = 1e-12  # of a smooth's sum of squares: earlier columns hold such a curve already


def plain_rows(dataset: Dataset, rows: Rows, tau: float) -> Rows | None:
    """The rows as they are filled in for this level, or None if they are plain already."""
    outcome = dataset.outcome
    if outcome.convex and outcome.has_working_likelihood:
        if type(outcome).smoothed is not Continuous.smoothed:
            raise ValueError(f"smooths are calibrated for the check loss only: give {type(outcome).__name__} a scale")
        return None
    X = _broad_columns(rows)
    basis = Basis(X, [str(j) for j in range(X.shape[1])], dataset.basis.intercept)
    broad = dataclasses.replace(dataset, basis=basis, terms=(), dependence=Dependence())
    [found] = calibrate([broad], [tau], too_wide(broad))
    assert found.weights is not None
    offset = 0 if broad.problem.offset is None else broad.problem.offset
    inflation = 1.0 if found.slopes is None else max(1.0, rows.mean(found.slopes**2) / (tau * (1 - tau)))
    return dataclasses.replace(rows, y=found.y - offset, weights=found.weights, inflation=inflation)


def _broad_columns(rows: Rows) -> np.ndarray:
    X, smooths = rows.X[:, (rows.owners == ORDINARY) & (rows.blocks != ABSENT)], rows.owners.max() + 1
    for number in range(smooths):
        own = rows.X[:, rows.owners == number]
        left, margins = own - X @ np.linalg.lstsq(X, own)[0], len(np.unique(rows.blocks[rows.owners == number]))
        count = min(CURVES * own.any(1).sum() ** 0.25 * (1 + (margins > 2)), len(X) / smooths / ROWS_A_CURVE)
        sizes, axes = (part[..., -max(int(count), 2) :] for part in np.linalg.eigh(left.T @ left))
        X = np.hstack([X, left @ axes[:, sizes > FAINTEST * np.vdot(own, own)]])
    return X
