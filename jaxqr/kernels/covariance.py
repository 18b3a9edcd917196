"""The covariance Φ of a label's effects, under Huang and Wand's (2013) prior. Matrices are (size, size, lanes).

Correlated effects have uniform correlations and half-t sds. Independent ones are each a block of size one, whose sd is
half-Cauchy. Degrees of freedom are whole numbers, so Wishart's law is drawn from normals, with no rejection.
"""

import jax.numpy as jnp
from jax import Array

from jaxqr.core.axes import ColumnLanes, Lanes, SquareLanes
from jaxqr.core.gaussian import add_diagonal, covariance_root
from jaxqr.core.noise import Noise
from jaxqr.core.products import inner
from jaxqr.terms.base import Columns


def draw_precision(rng: Noise, term: Columns, effects: Array, old: SquareLanes) -> SquareLanes:
    """Φ⁻¹ given the effects, which are (labels, size, lanes)."""
    (labels, size, lanes), (freedom, block) = effects.shape, term.covariance_prior
    kept = jnp.ones((size, size, 1), old.dtype) if block > 1 else jnp.eye(size, dtype=old.dtype)[..., None]
    normals = rng.normal((freedom + block, size, lanes))
    auxiliary = inner(normals, normals) / (freedom * diagonal(old) + term.scale**-2)
    root = covariance_root(add_diagonal(kept * _squares(effects), freedom * auxiliary))
    normals = rng.normal((freedom + labels + block - 1, size, lanes))
    return kept * _squares((root * normals[:, None]).sum(2))


def log_prior(term: Columns, precision: Lanes, stretch: Lanes) -> Lanes:
    """The log density of a stretch of one effect and its sd, up to a constant. `precision` is its entry of Φ⁻¹."""
    freedom, block = term.covariance_prior
    return -(freedom + block) / 2 * jnp.log(freedom * precision + (stretch / term.scale) ** 2)


def diagonal(matrix: SquareLanes) -> ColumnLanes:
    """Each lane's diagonal."""
    return jnp.stack([matrix[k, k] for k in range(len(matrix))])


def _squares(rows: Array) -> SquareLanes:
    return inner(rows[:, :, None], rows[:, None])
