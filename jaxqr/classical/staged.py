"""Large problems, solved in many short compiled calls, between which Python can show progress and hear Ctrl-C."""

import time

import numpy as np

from jaxqr import runner
from jaxqr.classical import quantile, simplex
from jaxqr.classical.quantile import Path
from jaxqr.classical.simplex import Problem, Vertex

SECONDS = 0.25  # in one compiled call
MOST_WORK = 3e8  # about a second. Less is done in one call, as the stages take longer to compile

_prepare, _conclude = runner.program(quantile.prepare), runner.program(quantile.conclude)
_prepare_path, _choose = runner.program(quantile.prepare_path), runner.program(Path.choose)
_problem, _score = runner.program(Path.problem), runner.program(Path.score)
_pivots = runner.program(simplex.descend)


def work(rows: int, columns: int, lanes: int) -> float:
    """The solver makes a few pivots for each column, and each searches the rows."""
    return lanes * (rows + 3 * columns) * (columns + 40) * columns


def worthwhile(rows: int, columns: int, lanes: int) -> bool:
    """Whether one call would take long."""
    return work(rows, columns, lanes) > MOST_WORK


def solve(
    X: np.ndarray,
    y: np.ndarray,
    tau: np.ndarray,
    weights: np.ndarray | None = None,
    penalty: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """As `quantile.solve`."""
    problem, vertex, size = runner.call(_prepare, X, y, tau, weights, penalty, start)
    return runner.call(_conclude, problem, _descend(problem, vertex), size, penalty)


def cross_validate(
    X: np.ndarray, y: np.ndarray, tau: np.ndarray, weights: np.ndarray, shares: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `quantile.cross_validate`."""
    path, vertex = runner.call(_prepare_path, X, y, tau, weights, shares, fold)
    scores = []
    for step in quantile.GRID:
        problem = runner.call(_problem, path, step)
        vertex = _descend(problem, vertex)
        scores.append(runner.call(_score, path, problem, vertex))
    return runner.call(_choose, path, [np.stack(values) for values in zip(*scores, strict=True)])


def _descend(problem: Problem, vertex: Vertex) -> Vertex:
    problem = runner.placed(problem)
    left, pivots, moving = simplex.most_pivots(*problem.X.shape[:2]), 1, True
    while moving and left > 0:
        began = time.perf_counter()
        vertex, moving = runner.call(_pivots, problem, vertex, pivots)
        left -= pivots
        pivots = int(np.clip(pivots * SECONDS / (time.perf_counter() - began), 1, 8 * pivots))
    return vertex
