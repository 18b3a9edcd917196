"""The variance of the summed scores, when rows depend on each other in clusters or in time.

A flexible curve can follow the very noise that rows share, and so hide it from the residuals. So the dependence is
first taken from a small model, whose covariances count what the fit has absorbed, as in REML. The usual estimate,
which needs no model, then adds whatever more it sees along the smooths' broadest curves.
"""

import numpy as np

from jaxqr.plan.absorb import sums_by
from jaxqr.plan.algebra import compare
from jaxqr.plan.dependence import Dependence

MOST_SHARED, MOST_LASTING = 0.95, 0.97  # of the scores' variance, and of their covariance from one period to the next
TINY = 1e-12


def modelled(
    dependence: Dependence, X: np.ndarray, weights: np.ndarray, scores: np.ndarray, absorbed: np.ndarray
) -> np.ndarray:
    """What one correlation within clusters, and one that fades over time, add to the variance of X'W·scores.

    `absorbed` is a root of the covariance of the coefficients that were fitted to the scores.
    """
    present, weighted = 1.0 * (weights > 0), X * weights[:, None]
    errors = np.column_stack([scores, X @ absorbed]) * present[:, None]
    squares, rows = np.vdot(errors, errors), present.sum()
    own, excess = weighted.T @ weighted, np.zeros((X.shape[1],) * 2)
    for index in dependence.clusters:
        sums, sizes, columns = (sums_by(index, values[None])[0] for values in (errors, present, weighted))
        shared = (np.vdot(sums, sums) - squares) / (sizes @ sizes - rows + TINY)
        excess += np.clip(shared, 0, MOST_SHARED * squares / rows) * (columns.T @ columns - own)
    if dependence.periods is not None:
        from scipy.signal import lfilter  # which takes half a second to import

        sums, sizes, columns = (sums_by(dependence.periods, values[None])[0] for values in (errors, present, weighted))
        lagged = [np.vdot(sums[lag:], sums[:-lag]) / (sizes[lag:] @ sizes[:-lag] + TINY) for lag in (1, 2, 3)]
        next_to, most = max(lagged[0], 0), MOST_SHARED * squares / rows + TINY
        lasting = min(
            max(sum(lagged[1:]) / max(sum(lagged[:2]), most / np.sqrt(len(sums))), next_to / most), MOST_LASTING
        )
        earlier = columns.T @ lfilter([0, lasting], [1, -lasting], columns, 0)
        excess += min(next_to / (lasting + TINY), most) * (columns.T @ columns + earlier + earlier.T - own)
    return excess


def widened(
    dependence: Dependence,
    X: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    broad: np.ndarray,
    independent: np.ndarray,
    variance: np.ndarray,
) -> np.ndarray:
    """The `variance`, or more along X·broad where the usual estimate is larger."""
    size = 2 * np.sqrt(np.average(scores**2, weights=weights)) + TINY  # to those of the check loss at the median
    given = (X @ broad)[None], weights[None], scores[None] / size, (broad.T @ independent @ broad)[None] / size**2
    ratios, _, duals = compare(size**2 * dependence.variance(*given), (broad.T @ variance @ broad)[None])
    axes = variance @ broad @ duals[0]
    return np.asarray(variance + (axes * (ratios[0] - 1).clip(0)) @ axes.T)
