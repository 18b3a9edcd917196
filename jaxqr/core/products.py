"""Sums and products over lanes. X is (rows, columns, lanes), with one lane if it is shared."""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core import target
from jaxqr.core.axes import Numeric, Tree

UNROLL = 32  # XLA vectorises a written-out sum of slices, but not a reduction over a leading axis
WRITTEN_OUT = 12  # steps of a loop that a GPU takes without one. The code grows as their cube, and so its compilation
VECTOR = 16  # float32 values in the widest CPU register
MATMUL = 32  # columns from which a library matrix product wins
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)  # GPUs default to TF32
REDUCTIONS: dict[str, Callable[..., Array]] = {"sum": operator.add, "max": jnp.maximum, "min": jnp.minimum}


def once(values: Array) -> Array:
    """The same values, computed once. On a CPU, XLA copies cheap operations into each consumer, but no division."""
    return values / jnp.where(jnp.isnan(values), values, 1) if target.is_cpu() else values


def stored(values: Array) -> Array:
    """As `once`, and on a GPU too. For values that are tested for equality, which copies may round differently."""
    return once(values) if target.is_cpu() else lax.optimization_barrier(values)


def fold(how: str, term: Callable[..., Array], *arrays: Array) -> Array:
    """The "sum", "max" or "min" of `term` of the arrays' slices along their first axis."""
    length, combine = len(arrays[0]), REDUCTIONS[how]
    if target.in_numpy() or (length > UNROLL and not target.is_cpu()):
        return getattr(term(*arrays), how)(0)
    parts = min(length // 17, 8)  # XLA would fuse shorter blocks with the next stage, into a kernel six times slower
    if parts < 2:
        return functools.reduce(combine, (term(*(a[i] for a in arrays)) for i in range(length)))
    size = length // parts
    blocks = (term(*(a[k * size : (k + 1) * size] for a in arrays)) for k in range(parts))
    result = fold(how, lambda block: block, functools.reduce(combine, blocks))
    if length % parts:
        result = combine(result, fold(how, term, *(a[parts * size :] for a in arrays)))
    return result


def total(values: Array) -> Array:
    """Sum over the first axis."""
    return fold("sum", lambda a: a, values)


def largest(values: Array) -> Array:
    """Maximum over the first axis."""
    return fold("max", lambda a: a, values)


def inner(a: Array, b: Array) -> Array:
    """Sum of products over the first axis."""
    return fold("sum", operator.mul, a, b)


def inner_last(a: Array, b: Array) -> Array:
    """Sum of products over the last axis, whose length is a multiple of `VECTOR`."""
    if not target.is_cpu():
        return (a * b).sum(-1)
    a, b = (jnp.moveaxis(values.reshape(*values.shape[:-1], -1, VECTOR), -2, 0) for values in (a, b))
    return total(jnp.moveaxis(once(inner(a, b)), -1, 0))  # XLA hands a large `sum` to a library, ten times slower


def times(X: Array, beta: Array) -> Array:
    """Xβ."""
    if X.shape[-1] == 1 and X.shape[1] > 4:
        return einsum("np,pl->nl", X[..., 0], beta)
    if X.shape[1] > MATMUL:
        return inner(X.swapaxes(0, 1), beta[:, None])
    return functools.reduce(operator.add, (X[:, j] * beta[j] for j in range(X.shape[1])))


def transposed(X: Array, values: Array) -> Array:
    """X'v."""
    if X.shape[-1] == 1:
        return einsum("np,nl->pl", X[..., 0], values)
    return inner(X, values[:, None])


def by_column(X: Array) -> Array:
    """X as (columns, rows, lanes). A wide one is copied, once for all sweeps, so that no column is read in strides."""
    return once(X.swapaxes(0, 1)) if X.shape[1] > MATMUL else X.swapaxes(0, 1)


def gram(X: Array, weights: Array) -> Array:
    """X' diag(weights) X."""
    rows, columns, _ = X.shape
    if columns > MATMUL or weights.shape[-1] < 8 or (rows > 256 and columns > 12):
        scaled = once(jnp.moveaxis(X, -1, 0) * jnp.sqrt(weights).T[..., None])
        return jnp.moveaxis(einsum("lnp,lnq->lpq", scaled, scaled), 0, -1)
    scaled = X * jnp.sqrt(weights)[:, None]
    return inner(scaled[:, :, None], scaled[:, None])


def outer_gram(X: Array, weights: Array) -> Array:
    """X diag(weights) X'."""
    if X.shape[1] <= MATMUL:
        return gram(X.swapaxes(0, 1), weights)
    X, weights = jnp.moveaxis(X, -1, 0), once(weights.T)[:, None]
    return jnp.moveaxis(einsum("lnp,lmp->lnm", once(X * weights), X), 0, -1)


def with_row(values: Array, index: Array | int, row: Array) -> Array:
    """The values with one row replaced: in place on a CPU, and by a select on a GPU, where that needs no launch."""
    if target.is_cpu():
        return lax.dynamic_update_index_in_dim(values, row, index, 0)
    return jnp.where(jnp.arange(len(values))[:, None] == index, row, values)


def is_written_out(count: int) -> bool:
    """Whether a loop of so many steps is traced as that many copies of its body."""
    return count <= WRITTEN_OUT and not target.is_cpu()


def short_loop(count: int, body: Callable[[Numeric, Tree], Tree], start: Tree, written_out: bool) -> Tree:
    """`lax.fori_loop`, or a Python loop, whose index is a plain number."""
    if written_out:
        return functools.reduce(lambda value, index: body(index, value), range(count), start)
    return lax.fori_loop(0, count, body, start)
