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


def on_shared_rows(X: np.ndarray, y: np.ndarray, tau: np.ndarray, weights: np.ndarray, *penalty_and_start: Any) -> Any:
    """β in each lane, for an X without a lane axis. Nearby numbers of rows share one compiled program."""
    X, y, weights = runner.padded((X[..., None], y, weights))
    return proved(*runner.call(solve, X, y, tau, weights, *penalty_and_start))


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

    def tile(lanes: np.ndarray) -> np.ndarray:
        where = np.unravel_index(lanes, batch or (1,))
        shapes = (X, (rows, columns)), (y, (rows,)), (tau, ())
        problem = [np.moveaxis(np.broadcast_to(a, (batch or (1,)) + shape)[where], 0, -1) for a, shape in shapes]
        return proved(*runner.call(solve, *problem))

    beta = runner.in_tiles(tile, int(np.prod(batch)), 10 * rows + 3 * columns * (rows + columns))
    return beta.T.reshape(*batch, columns)
