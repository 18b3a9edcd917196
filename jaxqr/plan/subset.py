"""The few columns that explain most of y, whose residuals give the learning rate when there are too many to fit all."""

import numpy as np

from jaxqr.core.axes import PerProblem
from jaxqr.plan.algebra import typical_size
from jaxqr.plan.problems import Problems

SHARE_OF_ROWS = 3  # at most one column is chosen for so many rows
EXHAUSTED = 1e-8  # what is left of a column, or of y, once the chosen columns span it
CUT = 4.0  # typical sizes of a residual, or 2.7 sds of normal noise: a wild row then hides no column
SEARCH_COST = 1.5  # columns for each log p. At p = 2n, less raises the estimates' error and more lowers coverage
REFITS = 3  # after each new column, since the cut narrows as the fit improves


def likely_columns(X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool) -> list[int]:
    """Forward selection by Huber's regression, stopped by Chen and Chen's extended BIC."""
    X, y = X[weights > 0], y[weights > 0]
    (rows, columns), chosen, criteria = X.shape, [], []
    residuals, directions = y - intercept * np.median(y), np.empty((0, len(y)))
    floor = EXHAUSTED * np.sum(_cut(residuals) ** 2) + np.finfo(float).tiny
    for count in range(min(rows // SHARE_OF_ROWS, columns) + 1):
        for _ in range(REFITS):
            residuals = residuals - (directions @ _cut(residuals)) @ directions
        pulls, lengths = _cut(residuals), np.einsum("np,np->p", X, X)
        left = rows - count  # a useless column gains more as the rows run out
        criteria.append(rows * np.log(pulls @ pulls + floor) + count * np.log(rows * columns) * rows / left)
        gains = np.where(lengths > EXHAUSTED * rows, (pulls @ X) ** 2 / (lengths + EXHAUSTED), -1)
        best = 0 if intercept and not count else int(gains.argmax())
        if gains[best] < 0:
            break
        chosen.append(best)
        direction = X[:, best] / np.sqrt(lengths[best])
        X, directions = X - np.outer(direction, direction @ X), np.vstack([directions, direction])
    return chosen[: max(int(np.argmin(criteria)), int(intercept))]


def cooling(problems: Problems, candidates: int, inflation: PerProblem) -> PerProblem:
    """The share of σ* at which to sample. Slopes that the search missed pass for noise, which would hide the rest.

    The search crowds the rows beyond the quantile as more columns would.
    """
    beyond = problems.effective_rows * problems.tau * (1 - problems.tau) / inflation
    return 1 / (1 + SEARCH_COST * np.log(candidates) / beyond)


def _cut(residuals: np.ndarray) -> np.ndarray:
    limit = CUT * typical_size(residuals, 1.0)
    return residuals.clip(-limit, limit)
