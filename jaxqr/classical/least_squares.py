"""The least-squares lasso, followed exactly along its piecewise linear path and cross-validated."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.classical import folds
from jaxqr.core.products import gram, inner, largest, times, total, transposed
from jaxqr.core.pytree import lane_count, select


class Knot(NamedTuple):
    """A point on the path of ½β'Gβ - c'β + λΣ|β|."""

    penalty: Array
    signs: Array  # zero where a coefficient is out
    values: Array  # β where it is in, and c - Gβ where it is out
    tableau: Array  # G swept on the coefficients that are in


def cross_validate(X: Array, y: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """The slopes with the least held-out squared error, whether they meet the optimality conditions, and λ."""
    lanes = lane_count((X, y))
    train, test, fraction = folds.split(jnp.ones((len(y), 1), y.dtype), lanes)
    X, y = folds.repeat(X), folds.repeat(y)
    if intercept:
        X, y = X - transposed(X, train) / total(train), y - inner(y, train) / total(train)
    G, c = gram(X, train), transposed(X, train * y)
    start = largest(jnp.abs(c))
    top = jnp.tile(start[-lanes:], folds.FOLDS + 1) * fraction

    def advance(knot: Knot, step: Any) -> Any:
        penalty = top * step
        knot = follow(G, knot, penalty)
        beta = jnp.where(knot.signs != 0, knot.values, 0)
        pull = c - times(G, beta)
        gap = jnp.where(beta != 0, jnp.abs(pull - penalty * jnp.sign(beta)), jnp.abs(pull) - penalty)
        return knot, (beta, largest(gap) <= 1e-7 * start, inner(test, (y - times(X, beta)) ** 2))

    grid = np.geomspace(1, 1e-3, folds.PENALTIES)
    beta, optimal, best = folds.choose(*lax.scan(advance, Knot(start, 0 * c, c, G), grid)[1])
    return beta, optimal, top[-lanes:] * jnp.asarray(grid)[best]


def follow(G: Array, knot: Knot, target: Array) -> Knot:
    """Lower the penalty to `target`, letting one coefficient in or out at each knot."""
    index = jnp.arange(len(G))
    diagonal = G[index, index]

    def advance(carry: tuple[Knot, Any]) -> tuple[Knot, Any]:
        (penalty, signs, values, tableau), count = carry
        rate, pivots = times(tableau, signs), tableau[index, index]
        up = jnp.where(rate < 1 - 1e-10, (penalty - values) / (1 - rate), jnp.inf)
        down = jnp.where(rate > 1e-10 - 1, (penalty + values) / (1 + rate), jnp.inf)
        enters = jnp.where(pivots > 1e-10 * diagonal, jnp.minimum(up, down), jnp.inf)
        distances = jnp.where(signs == 0, enters, jnp.where(signs * rate > 0, values / rate, jnp.inf))
        chosen, nearest = index[:, None] == distances.argmin(0), jnp.maximum(distances.min(0), 0)
        turns = nearest < penalty - target
        lowered = jnp.where(turns, penalty - nearest, jnp.minimum(target, penalty))
        moved = Knot(lowered, signs, values - (penalty - lowered) * rate, tableau)

        column, pivot = inner(tableau, chosen[:, None]), inner(pivots, chosen)
        edge = jnp.where(chosen, -1 / pivot, column / jnp.abs(pivot))
        swept = tableau - column[:, None] * (column / pivot)
        swept = jnp.where(chosen[:, None], edge, jnp.where(chosen, edge[:, None], swept))
        new_signs = jnp.where(chosen, jnp.where(signs == 0, jnp.where(up <= down, 1, -1), 0), signs)
        turned = Knot(lowered, new_signs, jnp.where(chosen, signs * lowered, moved.values), swept)
        return select(turns, turned, moved), count + 1

    return lax.while_loop(lambda c: jnp.any(c[0].penalty > target) & (c[1] < 20 * len(G)), advance, (knot, 0))[0]
