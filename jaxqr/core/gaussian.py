"""A Gaussian draw from its precision."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxqr.core.products import MATMUL, is_written_out, largest, with_row


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    """The (p, p, lanes) matrix plus diag(diagonal)."""
    return matrix + jnp.where(jnp.eye(len(matrix), dtype=bool)[..., None], diagonal, 0)


def solve(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    """P⁻¹·shift + L⁻ᵀ·noise for P = LL', and the lanes in which the factorisation was sound.

    It is unsound when a pivot keeps under two or three digits of its diagonal entry.
    """
    size, lanes = shift.shape
    least = 300 * jnp.finfo(shift.dtype).eps
    if is_written_out(size):
        value, each = _entry_by_entry(precision, shift, noise)
        return value, functools.reduce(operator.and_, (pivot > least * precision[j, j] for j, pivot in enumerate(each)))
    value, pivots = (_eliminate if size <= (20 if lanes < 8 else MATMUL) else _cholesky)(precision, shift, noise)
    broken = ~(pivots > least * precision[jnp.arange(size), jnp.arange(size)])
    return value, largest(broken.astype(shift.dtype)) == 0


def covariance_root(precision: Array) -> Array:
    """L⁻ᵀ for P = LL', which turns standard normals into draws."""
    units = jnp.broadcast_to(jnp.eye(len(precision), dtype=precision.dtype)[..., None], precision.shape)
    return jax.vmap(lambda unit: solve(precision, jnp.zeros_like(unit), unit)[0], 1, 1)(units)


def _eliminate(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination, in which row j's noise reaches only the rows above it."""
    index = jnp.arange(len(shift))[:, None]

    def pivot(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, value, pivots = carry
        row, entry = matrix[j], matrix[j, j]
        multiples = matrix[:, j] / entry
        noisy = value[j] + jnp.sqrt(entry) * noise[j]
        value = jnp.where(index == j, noisy / entry, value - multiples * jnp.where(index < j, noisy, value[j]))
        matrix = jnp.where(index[:, None] == j, row / entry, matrix - multiples[:, None] * row)
        return matrix, value, jnp.where(index == j, entry, pivots)

    return lax.fori_loop(0, len(shift), pivot, (precision, shift, jnp.zeros_like(shift)))[1:]


def _entry_by_entry(precision: Array, shift: Array, noise: Array) -> tuple[Array, list[Array]]:
    """Gaussian elimination on the lower triangle, and back substitution, which a GPU does in one kernel."""
    size, value = len(shift), list(shift)
    entry = {(i, k): precision[i, k] for i in range(size) for k in range(i + 1)}
    for j in range(size):
        for i in range(j + 1, size):
            multiple = entry[i, j] / entry[j, j]
            value[i] -= multiple * value[j]
            for k in range(j + 1, i + 1):
                entry[i, k] -= multiple * entry[k, j]
    for j in reversed(range(size)):
        later = sum(entry[i, j] * value[i] for i in range(j + 1, size))
        value[j] = (value[j] + jnp.sqrt(entry[j, j]) * noise[j] - later) / entry[j, j]
    rows = functools.reduce(lambda rows, j: with_row(rows, j, value[j]), range(size), jnp.zeros_like(shift))
    return rows, [entry[j, j] for j in range(size)]


def _cholesky(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    lower = jnp.linalg.cholesky(jnp.moveaxis(precision, -1, 0), symmetrize_input=False)
    half = solve_triangular(lower, shift.T[..., None], lower=True) + noise.T[..., None]
    value = solve_triangular(lower, half, lower=True, trans=1)
    return value[..., 0].T, jnp.diagonal(lower, axis1=1, axis2=2).T ** 2
