"""Many classical fits from NumPy arrays, in tiles on every core."""

from typing import Any

import numpy as np

from jaxqr import checks, runner
from jaxqr.classical import quantile

solve = runner.program(quantile.solve)
cross_validate = runner.program(quantile.cross_validate)


def proved(beta: np.ndarray, optimal: np.ndarray) -> np.ndarray:
    """β, provided that every lane passed the optimality check."""
    if not optimal.all():
        raise ArithmeticError("the solver could not prove its answer optimal: the design is nearly singular")
    return beta


def rq_many(X: Any, y: Any, tau: Any = 0.5) -> np.ndarray:
    """Exact fits of many problems. X is (..., n, p), y (..., n) and tau (...), and they broadcast."""
    X, y, tau = (np.asarray(values, float) for values in (X, y, tau))
    if X.ndim < 2 or y.shape[-1:] != X.shape[-2:-1] or X.shape[-2] < X.shape[-1]:
        raise ValueError(f"X must be (..., n, p) with n ≥ p, and y (..., n), not {X.shape} and {y.shape}")
    for name, values in ("X", X), ("y", y):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or infinite values")
    checks.share("tau", tau.min())
    checks.share("tau", tau.max())
    rows, columns = X.shape[-2:]
    batch = np.broadcast_shapes(X.shape[:-2], y.shape[:-1], tau.shape)

    def tile(lanes: np.ndarray) -> list[np.ndarray]:
        where = np.unravel_index(lanes, batch or (1,))
        shapes = (X, (rows, columns)), (y, (rows,)), (tau, ())
        return [np.moveaxis(np.broadcast_to(a, (batch or (1,)) + shape)[where], 0, -1) for a, shape in shapes]

    beta = proved(*runner.in_tiles(solve, tile, int(np.prod(batch)), 3 * rows * columns))
    return beta.T.reshape(*batch, columns)
