"""Plain responses for a smooth, in place of values at a limit, censored times and counts."""

import dataclasses

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from jaxqr.data.basis import Basis
from jaxqr.plan.calibrate import calibrate, too_wide
from jaxqr.plan.completion import evenly
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.problems import Problems
from jaxqr.plan.smooths import middle
from jaxqr.plan.smooths.rows import Rows

LUMP_SHARE, LUMP_SPREAD = 0.1, 0.02  # of the rows, and of their jitter in working units
ROUNDS = 8  # of filling in and fitting. Where nearly all is hidden the fit would sink for ever, and need not
FIRST_DEPTH = 0.5  # in working units


def lumps(problem: Problems) -> np.ndarray:
    """The rows that share a value with many others, unless that comes of rounding, which the jitter undoes."""
    if problem.jitter is None:
        return np.zeros(len(problem.y), bool)
    _, index, counts = np.unique(problem.y, return_inverse=True, return_counts=True)
    spreads = np.sqrt(np.bincount(index, problem.jitter**2) / counts)
    found = (counts > LUMP_SHARE * len(index)) & (spreads < LUMP_SPREAD)
    return np.asarray(found[index] & ~found.all())


def beyond_limits(rows: Rows, sides: np.ndarray) -> Rows:
    """With the responses that lie at a lower (-1) or an upper (1) limit spread beyond it, as normal errors would be.

    Wherever a quantile is inside the limits, those rows lie on the same side of it however far they are moved.
    """
    luck = np.log(evenly([sides, *rows.X.T[rows.owners == 0][:1]]))
    filled = dataclasses.replace(rows, y=rows.y - sides * FIRST_DEPTH * luck, lumped=rows.lumped & (sides == 0))
    for _ in range(ROUNDS):
        found = middle.fit(filled, adapt=False)
        location = rows.X @ found.location.mean
        depth = -ndtri_exp(luck + log_ndtr(sides * (location - rows.y) / found.scale))
        filled.y = np.where(sides, location + sides * found.scale * depth, rows.y)
    filled.inflation = 1 / np.sqrt(rows.mean(1.0 * (sides == 0)))
    return filled


def for_level(dataset: Dataset, rows: Rows, tau: float) -> Rows:
    """As the builder fills them in, about a fit of each smooth's broadest curves without a penalty."""
    X = rows.X @ rows.broad
    if dataset.basis.intercept:
        X = np.column_stack([np.ones(len(X)), X @ np.linalg.svd(X.mean(0)[None])[2][1:].T])
    basis = Basis(X, [str(j) for j in range(X.shape[1])], dataset.basis.intercept)
    broad = dataclasses.replace(dataset, basis=basis, terms=(), dependence=Dependence())
    [found] = calibrate([broad], [tau], too_wide(broad))
    assert found.weights is not None and found.slopes is not None
    y = found.y - (0 if broad.problem.offset is None else broad.problem.offset)
    inflation = max(1.0, float(rows.mean(found.slopes**2)) / (tau * (1 - tau)))
    return dataclasses.replace(rows, y=y, weights=found.weights, lumped=False, inflation=inflation)
