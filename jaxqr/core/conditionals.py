"""Each coefficient's normal conditional in turn, in a regression with errors e = t - Xβ and precisions o."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxqr.core import target
from jaxqr.core.axes import ColumnLanes, DesignLanes, RowLanes
from jaxqr.core.products import MATMUL, by_column, gram, inner, is_written_out, once, transposed, with_row


def coordinate_step(X: DesignLanes, o: RowLanes, start: ColumnLanes, errors: RowLanes) -> Callable[..., tuple]:
    """A function (j, β, e, move) -> (β, e), for one pass over the columns in order from `start` and `errors`."""
    columns, changes = by_column(X), list[Array]()
    if written_out := is_written_out(len(columns)):
        matrix, pulls = gram(X, o), transposed(X, o * errors)
    elif not (wide := len(columns) > MATMUL and target.is_cpu()):  # a second pass over a wide X would miss the cache
        precisions = transposed(X**2, o)

    def step(j: Array, beta: ColumnLanes, errors: RowLanes, move: Callable[..., Array]) -> tuple[Array, Array]:
        if written_out:  # no step reads the rows, so a GPU takes many in one kernel
            old, precision = start[j], matrix[j, j]
            pull = pulls[j] - sum(matrix[j, k] * change for k, change in enumerate(changes))
        else:
            old, pull = beta[j], inner(columns[j] * o, errors)
            precision = inner(columns[j] * o, columns[j]) if wide else precisions[j]
        precision = jnp.maximum(precision, jnp.finfo(precision.dtype).tiny ** 0.5)  # a column of zeros
        new = once(move(old, once(old + pull / precision), precision))
        changes.append(new - old)
        return with_row(beta, j, new), errors - columns[j] * changes[-1]

    return step
