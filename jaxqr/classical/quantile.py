"""Quantile regression with an optional lasso penalty, fixed or cross-validated. All in float64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.classical import folds, simplex
from jaxqr.classical.simplex import Problem
from jaxqr.core.products import inner, largest, once, times, total, transposed
from jaxqr.core.pytree import lane_count
from jaxqr.outcomes import check_loss

SMOOTH_STEPS = 12


def solve(X: Array, y: Array, tau: Array, weights: Any = None, penalty: Any = None, start: Any = None) -> Any:
    """β that minimises Σ weights·ρ(y - Xβ) + Σ penalty·|β|, and whether it is proved optimal."""
    X, size = _scaled(X)
    problem = _problem(X, y, tau, weights, None if penalty is None else penalty / size)
    zero = jnp.zeros((X.shape[1], lane_count(problem)), y.dtype)
    start = smooth_start(problem, zero) if start is None else zero + start * size
    beta, optimal = simplex.finish(problem, simplex.descend(problem, simplex.begin(problem, start)))
    return (beta if penalty is None else _snap(problem, beta)) / size, optimal


def cross_validate(
    X: Array, y: Array, tau: Array, weights: Array, shares: Array, fold: Any = None
) -> tuple[Array, Array, Array]:
    """As `solve` with the penalty λ·shares, for the λ with the least held-out check loss. Returns λ too."""
    lanes = lane_count((X, y, tau))
    X, size = _scaled(X)
    reach = jnp.where(shares > 0, size / jnp.where(shares > 0, shares, 1), 0)
    top = 4 * jnp.sqrt(tau * (1 - tau) * inner(weights, weights)) * largest(reach)  # noise alone stays below
    X, y, tau, shares, top = (folds.repeat(a) for a in (X, y, tau, shares / size, top))
    train, test, fraction = folds.split(weights, lanes, fold)

    def problem_at(step: Any) -> Problem:
        return _problem(X, y, tau, train, shares * top * fraction * step)

    def advance(vertex: simplex.Vertex, step: Any) -> Any:
        problem = problem_at(step)
        vertex = simplex.descend(problem, vertex)
        beta, optimal = simplex.finish(problem, vertex)
        return vertex, (_snap(problem, beta), optimal, inner(test, check_loss(y - times(X, beta), tau)))

    first, grid = problem_at(1.0), np.geomspace(1, 1 / 400, folds.PENALTIES)
    start = smooth_start(first, jnp.zeros((X.shape[1], lane_count(first)), y.dtype))
    beta, optimal, best = folds.choose(*lax.scan(advance, simplex.begin(first, start), grid)[1])
    return beta / size, optimal, top[:lanes] * jnp.asarray(grid)[best]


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
    size = jnp.sqrt(inner(X, X) / len(X))
    size = jnp.where(size > 0, size, 1)
    return X / size, size


def _problem(X: Array, y: Array, tau: Array, weights: Any, penalty: Any) -> Problem:
    """A penalty on a coefficient is one more row, with y = 0."""
    weights = jnp.ones((len(y), 1), y.dtype) if weights is None else weights
    problem = Problem(X, y, weights * tau, weights * (1 - tau))
    if penalty is None:
        return problem
    penalty = jnp.minimum(penalty, 2 * total(jnp.abs(X) * weights[:, None]) + 1)  # more changes nothing
    rows = Problem(jnp.eye(X.shape[1], dtype=y.dtype)[..., None], 0 * penalty[:, :1], penalty, penalty)

    def join(*parts: Array) -> Array:
        return jnp.concatenate([jnp.broadcast_to(part, (*part.shape[:-1], lane_count(parts))) for part in parts])

    return jax.tree.map(join, problem, rows)


def _snap(problem: Problem, beta: Array) -> Array:
    return jnp.where(jnp.abs(beta) < 1e-13 * problem.unit, 0, beta)
