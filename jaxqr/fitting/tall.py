"""The exact classical fit of tall data, by merging the rows far above a pilot fit and those far below.

If the merged rows keep their sides, the small problem's optimum is the whole problem's
(Portnoy and Koenker 1997).
"""

import numpy as np

from jaxqr import runner
from jaxqr.classical import batch
from jaxqr.fitting import locate
from jaxqr.kernels.model import Model
from jaxqr.priors import InverseGamma, Lasso


def worthwhile(rows: int, columns: int) -> bool:
    """Whether a pilot costs less than it saves."""
    return rows > max(3000, 50 * columns)


def solve(X: np.ndarray, y: np.ndarray, tau: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """θ for one level. `tau` and `weights` have one lane."""
    rows, columns = X.shape
    weights = np.ones(rows) if weights is None else weights[:, 0]
    model = Model(X, y, tau[0], Lasso(), InverseGamma(1.0, locate.NEGLIGIBLE), weights=weights / weights.mean())
    estimate = locate.locate(model, robust=True)
    priority, above = np.where(weights > 0, locate.safety(model, estimate), np.inf), y > X @ estimate.centre
    theta, kept = estimate.centre, int(1.5 * (rows * columns) ** 0.5)
    for attempt in range(1, 64):
        near = np.argpartition(priority, kept - 1)[:kept]
        sides = weights * np.array([above, ~above])
        sides[:, near] = 0
        mass = sides.sum(1)
        sides /= np.where(mass > 0, mass, 1)[:, None]
        small = np.vstack([X[near], sides @ X]), np.append(y[near], sides @ y), np.append(weights[near], mass)
        X_small, y_small, costs = (part[..., None] for part in small)
        theta = batch.proved(*runner.call(batch.solve, X_small, y_small, tau, costs, None, theta[:, None]))[:, 0]
        wrong = (sides[0] - sides[1]) * (y - X @ theta) < -1e-13 * sides.max()
        if not wrong.any():
            break
        if wrong.sum() > kept / 10 or attempt > 3:
            kept = min(2 * kept, rows)
        if wrong.sum() < kept / 2:
            priority[wrong] = 0
    return theta
