"""Missing-value codes in a real table's response, which would swamp its standard deviation and the losses."""

import numpy as np

from jaxqr.classical.batch import rq_many

GAP = 5  # a wild value is this many times as far out as every ordinary one; a long tail thins out without such a gap
MOST_WILD = 0.3  # of the rows; more are a second population
MILD = 1.25  # a wild value becomes this many times the largest ordinary residual


def pulled_in(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y with its wild values as mild outliers on the same side, to which a quantile fit answers alike."""
    centre = np.full(len(y), np.median(y))
    spread = _ordinary(y - centre, 0)
    far = np.abs(y - centre) > spread
    if not far.any():
        return y
    if len(y) > 2 * X.shape[1]:  # the predictors may account for far values, as for a large country among small ones
        scaled = np.column_stack([X[:, :1], (X[:, 1:] - X[:, 1:].mean(0)) / np.maximum(X[:, 1:].std(0), 1e-300)])
        basis, lengths, _ = np.linalg.svd(scaled, full_matrices=False)
        basis = basis[:, lengths > 1e-8 * lengths[0]]  # a shrinkage study may have collinear columns
        centre = basis @ rq_many(basis, y)
    reach = _ordinary(y - centre, 1e-9 * spread)
    return np.where(far, np.clip(y, centre - MILD * reach, centre + MILD * reach), y)


def _ordinary(deviations: np.ndarray, tie: float) -> float:
    """The largest size below the first wide gap. Ties with the centre, as in a response of many zeros, do not count."""
    sizes = np.sort(np.abs(deviations))
    sizes = sizes[sizes > tie]
    upper = sizes[int((1 - MOST_WILD) * len(sizes)) :]
    gaps = np.flatnonzero(upper[1:] > GAP * upper[:-1])
    return float(upper[gaps[0]]) if len(gaps) else np.inf
