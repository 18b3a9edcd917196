"""A Gaussian draw from its precision."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxqr.core.products import MATMUL, largest, short_loop


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    """The (p, p, lanes) matrix plus diag(diagonal)."""
    return matrix + jnp.where(jnp.eye(len(matrix), dtype=bool)[..., None], diagonal, 0)


def solve(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    """P⁻¹·shift + L⁻ᵀ·noise for P = LL', and the lanes in which the factorisation was sound.

    It is unsound when a pivot keeps under two or three digits of its diagonal entry.
    """
    size, lanes = shift.shape
    value, pivots = (_eliminate if size <= (20 if lanes < 8 else MATMUL) else _cholesky)(precision, shift, noise)
    diagonal = precision[jnp.arange(size), jnp.arange(size)]
    broken = ~(pivots > 300 * jnp.finfo(shift.dtype).eps * diagonal)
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

    return short_loop(len(shift), pivot, (precision, shift, jnp.zeros_like(shift)))[1:]


def _cholesky(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    lower = jnp.linalg.cholesky(jnp.moveaxis(precision, -1, 0), symmetrize_input=False)
    half = solve_triangular(lower, shift.T[..., None], lower=True) + noise.T[..., None]
    value = solve_triangular(lower, half, lower=True, trans=1)
    return value[..., 0].T, jnp.diagonal(lower, axis1=1, axis2=2).T ** 2
