"""Two ways to avoid a p × p system, in a regression with errors e = t - Xβ and precisions o."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.axes import ColumnLanes, DesignLanes, RowLanes
from jaxqr.core.gaussian import add_diagonal, solve
from jaxqr.core.products import by_column, inner, outer_gram, times, transposed

FREEST = 47  # slopes that are drawn together in every sweep
MOST_FREEDOM = 30.0  # of any other slope. A scan takes about so many sweeps to cross a ridge between two such


def dual_step(
    X: DesignLanes, o: RowLanes, errors: RowLanes, variance: ColumnLanes, prior_step: ColumnLanes, noise: RowLanes
) -> tuple[Array, Array]:
    """β's step through an n × n system (Bhattacharya, Chakraborty and Mallick 2016), and where it was sound.

    `prior_step` takes the slopes to a draw from their prior, and the data correct it. The columns
    before the slopes have a flat prior.
    """
    flat_columns, root = X.shape[1] - len(variance), jnp.sqrt(o)
    flat, X = X[:, :flat_columns] * root[:, None], X[:, flat_columns:]
    target = root * (errors - times(X, prior_step)) + noise
    kernel = add_diagonal(root[:, None] * outer_gram(X, variance) * root, jnp.ones_like(root))
    sides = jnp.concatenate([target[:, None], flat], axis=1)
    duals, sound = jax.vmap(lambda side: solve(kernel, side, 0 * root), 1, (1, None))(sides)
    dual, levels = duals[:, 0], prior_step[:0]
    if flat_columns:  # a flat prior has no variance to draw from: fit its columns by generalised least squares
        cross = inner(flat[:, :, None], duals[:, None])
        levels, also = solve(cross[:, 1:], cross[:, 0], 0 * cross[:, 0])
        dual, sound = dual - times(duals[:, 1:], levels), sound & also
    return jnp.concatenate([levels, prior_step + variance * transposed(X, root * dual)]), sound


def is_worth_choosing(X: DesignLanes) -> bool:
    """Whether a draw of the freest slopes costs clearly less than a draw of them all."""
    rows, columns, _ = X.shape
    return bool(rows > FREEST and rows * columns > (2 * FREEST) ** 2)


def freest(freedom: ColumnLanes, flat_columns: int) -> tuple[Array, Array]:
    """The places of the flat columns and the freest slopes in each lane, and the lanes where too free a one is left.

    A slope's `freedom` is its prior's variance over its likelihood's.
    """
    found, places = lax.top_k(freedom.T.astype(jnp.float32), FREEST + 1)  # XLA would sort float64 values in full
    flat = lax.broadcasted_iota(places.dtype, (flat_columns, len(places)), 0)
    return jnp.concatenate([flat, flat_columns + places.T[:-1]]), found[:, -1] > MOST_FREEDOM


def picked(X: DesignLanes, places: Array) -> DesignLanes:
    """A design matrix with each lane's own choice of columns."""
    return jnp.take_along_axis(by_column(X), places[:, None], 0, mode="promise_in_bounds").swapaxes(0, 1)
