"""The few columns that explain most of y, whose residuals give the learning rate when there are too many to fit all."""

import numpy as np

from jaxqr.plan.algebra import typical_size
from jaxqr.plan.pilot import START_CUT

SHARE_OF_ROWS = 3  # at most one column is chosen for so many rows
EXHAUSTED = 1e-8  # what is left of a column, or of y, once the chosen columns span it


def likely_columns(X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool) -> list[int]:
    """Forward selection on y without its extremes, stopped by Chen and Chen's extended BIC."""
    X, y = X[weights > 0], y[weights > 0]
    (rows, columns), median = X.shape, np.median(y)
    cut = START_CUT * typical_size(y - median, 1.0)
    residuals, chosen, criteria = y.clip(median - cut, median + cut), [], []
    floor = EXHAUSTED * (residuals @ residuals) + np.finfo(float).tiny
    for count in range(min(rows // SHARE_OF_ROWS, columns) + 1):
        criteria.append(rows * np.log(residuals @ residuals + floor) + count * np.log(rows * columns))
        lengths = np.einsum("np,np->p", X, X)
        gains = np.where(lengths > EXHAUSTED * rows, (residuals @ X) ** 2 / (lengths + EXHAUSTED), -1)
        best = 0 if intercept and not count else int(gains.argmax())
        if gains[best] < 0:
            break
        chosen.append(best)
        direction = X[:, best] / np.sqrt(lengths[best])
        X, residuals = X - np.outer(direction, direction @ X), residuals - direction * (direction @ residuals)
    return chosen[: max(int(np.argmin(criteria)), int(intercept))]
