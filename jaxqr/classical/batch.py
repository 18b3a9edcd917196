"""Many classical fits from NumPy arrays, in tiles on every core."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxqr import checks, runner
from jaxqr.classical import quantile, staged
from jaxqr.core.pytree import lane_count

NUMPY_LANES = 24  # NumPy takes them one by one, sooner than a program for them all could be compiled
PATH_FITS = 40  # a cross-validation costs about as much as this many fits

solve = runner.program(quantile.solve)
cross_validate = runner.program(quantile.cross_validate)


def proved(beta: np.ndarray, optimal: np.ndarray | bool) -> np.ndarray:
    """β, provided that every lane passed the optimality check."""
    if optimal is not True and not np.all(optimal):
        raise ArithmeticError("the solver could not prove its answer optimal: the design is nearly singular")
    return beta


def exact(X: np.ndarray, *problem: np.ndarray | None) -> np.ndarray:
    """β in each lane, for the arguments of `quantile.solve`."""
    size = len(X), X.shape[1], lane_count((X, problem))
    if suits_numpy(size[-1]):
        return proved(*quantile.solve_in_numpy(X, *problem))
    large = staged.worthwhile(*size)
    run: Callable[..., Any] = staged.solve if large else functools.partial(runner.call, solve)
    return proved(*run(X, *problem))


def suits_numpy(lanes: int) -> bool:
    """Whether NumPy solves the problems, and nothing is compiled."""
    return lanes <= NUMPY_LANES and runner.on_cpu()


def best_penalties(X: np.ndarray, y: np.ndarray, tau: np.ndarray, *settings: np.ndarray) -> np.ndarray:
    """λ at each level, for the arguments of `quantile.cross_validate`."""
    large = staged.worthwhile(len(X), X.shape[1], PATH_FITS * len(tau))
    run: Callable[..., Any] = staged.cross_validate if large else functools.partial(runner.call, cross_validate)
    _, optimal, penalties = run(X, y, tau, *settings)
    return proved(penalties, optimal)


def on_shared_rows(X: np.ndarray, y: np.ndarray, tau: np.ndarray, weights: np.ndarray, *penalty_and_start: Any) -> Any:
    """β in each lane, for an X without a lane axis. Nearby numbers of rows share one compiled program."""
    if not suits_numpy(lane_count((y, tau, weights, penalty_and_start))):
        X, y, weights = runner.padded((X, y, weights))
    return exact(X[..., None], y, tau, weights, *penalty_and_start)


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
        return exact(*problem)

    beta = runner.in_tiles(tile, int(np.prod(batch)), 10 * rows + 3 * columns * (rows + columns))
    return beta.T.reshape(*batch, columns)
