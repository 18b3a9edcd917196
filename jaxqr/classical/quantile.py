"""Quantile regression with an optional lasso penalty, fixed or cross-validated. All in float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.classical import folds, simplex, single
from jaxqr.classical.simplex import Problem, Vertex
from jaxqr.core.products import inner, largest, once, times, total, transposed
from jaxqr.core.pytree import lane_count
from jaxqr.core.target import forms_for, xp
from jaxqr.outcomes import check_loss

SMOOTH_STEPS = 12
GRID = np.geomspace(1, 1 / 400, folds.PENALTIES)  # the penalties to try, as shares of the largest


class Path(NamedTuple):
    """The problems of a cross-validation, with the folds as lanes and X scaled by `size`."""

    X: Array
    y: Array
    tau: Array
    train: Array
    test: Array
    penalty: Array  # on each coefficient, at the grid's first step
    size: Array
    top: Array  # λ at that step

    def problem(self, step: Array | float) -> Problem:
        """The problem at one value of `GRID`."""
        return _problem(self.X, self.y, self.tau, self.train, self.penalty * step)

    def score(self, problem: Problem, vertex: Vertex) -> tuple[Array, Array, Array]:
        """β, whether it is optimal, and its held-out loss less that of β = 0, which no wild response can swamp."""
        beta, optimal = simplex.finish(problem, vertex)
        mu = times(self.X, beta)
        near = jnp.clip(self.y, -jnp.abs(mu), jnp.abs(mu))
        excess = check_loss(near - mu, self.tau) - check_loss(near, self.tau)
        return _snap(problem, beta), optimal, inner(self.test, excess)

    def choose(self, scores: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The best β, whether all fits were optimal, and λ, from the scores stacked along the grid."""
        beta, optimal, best = folds.choose(*scores)
        return beta / self.size, optimal, self.top * jnp.asarray(GRID)[best]


def solve(X: Array, y: Array, tau: Array, weights: Any = None, penalty: Any = None, start: Any = None) -> Any:
    """β that minimises Σ weights·ρ(y - Xβ) + Σ penalty·|β|, and whether it is proved optimal."""
    problem, vertex, size = prepare(X, y, tau, weights, penalty, start)
    vertex, _ = simplex.descend(problem, vertex, simplex.most_pivots(*problem.X.shape[:2]))
    return conclude(problem, vertex, size, penalty)


def solve_in_numpy(X: Any, y: Any, tau: Any, weights: Any = None, penalty: Any = None, start: Any = None) -> Any:
    """As `solve`, one lane after another."""
    with np.errstate(all="ignore"), forms_for("numpy"):
        X, size = _scaled(X)
        problem = _problem(X, y, tau, weights, None if penalty is None else penalty / size)
        arguments = [*problem] + ([] if start is None else [start * size])
        lanes = [
            [values[..., lane % values.shape[-1]] for values in arguments] for lane in range(lane_count(arguments))
        ]
        found = [single.solve(np.ascontiguousarray(own), *others) for own, *others in lanes]
        beta, optimal = (np.stack(values, -1) for values in zip(*found, strict=True))
        return (beta if penalty is None else _snap(problem, beta)) / size, optimal


def prepare(
    X: Array, y: Array, tau: Array, weights: Any = None, penalty: Any = None, start: Any = None
) -> tuple[Problem, Vertex, Array]:
    """The first part of `solve`: the problem with X scaled, a point to start from, and the columns' sizes."""
    X, size = _scaled(X)
    problem = _problem(X, y, tau, weights, None if penalty is None else penalty / size)
    zero = jnp.zeros((X.shape[1], lane_count(problem)), y.dtype)
    if start is None:
        return problem, simplex.begin(problem, smooth_start(problem, zero)), size
    return problem, simplex.begin(problem, zero + start * size), size


def conclude(problem: Problem, vertex: Vertex, size: Array, penalty: Array | None) -> tuple[Array, Array]:
    """The last part of `solve`."""
    beta, optimal = simplex.finish(problem, vertex)
    return (beta if penalty is None else _snap(problem, beta)) / size, optimal


def cross_validate(
    X: Array, y: Array, tau: Array, weights: Array, shares: Array, fold: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `solve` with the penalty λ·shares, for the λ with the least held-out check loss. Returns λ too."""
    path, start = prepare_path(X, y, tau, weights, shares, fold)

    def advance(vertex: Vertex, step: Array) -> tuple[Vertex, tuple[Array, Array, Array]]:
        problem = path.problem(step)
        vertex, _ = simplex.descend(problem, vertex, simplex.most_pivots(*problem.X.shape[:2]))
        return vertex, path.score(problem, vertex)

    return path.choose(lax.scan(advance, start, jnp.asarray(GRID))[1])


def prepare_path(
    X: Array, y: Array, tau: Array, weights: Array, shares: Array, fold: Array | None
) -> tuple[Path, Vertex]:
    """The first part of `cross_validate`: its problems, and a point to start from."""
    lanes = lane_count((X, y, tau))
    X, size = _scaled(X)
    reach = jnp.where(shares > 0, size / jnp.where(shares > 0, shares, 1), 0)
    top = 4 * jnp.sqrt(tau * (1 - tau) * inner(weights, weights)) * largest(reach)  # noise alone stays below
    X, y, tau, shares, tops = (folds.repeat(a) for a in (X, y, tau, shares / size, top))
    train, test, fraction = folds.split(weights, lanes, fold)
    path = Path(X, y, tau, train, test, shares * tops * fraction, size, top)
    first = path.problem(1.0)
    return path, simplex.begin(first, smooth_start(first, jnp.zeros((X.shape[1], lane_count(first)), y.dtype)))


def smooth_start(problem: Problem, beta: Array) -> Array:
    """A few Adam steps on the loss with its corner rounded, which put most residuals on their right side."""
    import optax

    X, y, up, down = problem
    unit, optimiser = 2 * problem.unit, optax.adam(optax.linear_schedule(0.3, 0.05, SMOOTH_STEPS), b1=0.5)

    def step(_: Array, carry: Any) -> Any:
        residual = y / unit - times(X, carry[0])
        side = residual / jnp.sqrt(residual**2 + 0.01)
        update, state = optimiser.update(transposed(X, once(down - up - (up + down) * side)), carry[1])
        return optax.apply_updates(carry[0], update), state

    return unit * lax.fori_loop(0, SMOOTH_STEPS, step, (beta, optimiser.init(beta)))[0]


def _scaled(X: Array) -> tuple[Array, Array]:
    size = xp.sqrt(inner(X, X) / len(X))
    size = xp.where(size > 0, size, 1)
    return X / size, size


def _problem(X: Array, y: Array, tau: Array, weights: Any, penalty: Any) -> Problem:
    """A penalty on a coefficient is one more row, with y = 0."""
    weights = xp.ones((len(y), 1), y.dtype) if weights is None else weights
    problem = Problem(X, y, weights * tau, weights * (1 - tau))
    if penalty is None:
        return problem
    penalty = xp.minimum(penalty, 2 * total(xp.abs(X) * weights[:, None]) + 1)  # more changes nothing
    rows = Problem(xp.eye(X.shape[1], dtype=y.dtype)[..., None], 0 * penalty[:, :1], penalty, penalty)

    def join(*parts: Array) -> Array:
        return xp.concatenate([xp.broadcast_to(part, (*part.shape[:-1], lane_count(parts))) for part in parts])

    return jax.tree.map(join, problem, rows)


def _snap(problem: Problem, beta: Array) -> Array:
    return xp.where(xp.abs(beta) < 1e-13 * problem.unit, 0, beta)
