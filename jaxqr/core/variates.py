"""Draws from the conditional laws, without loops and stable in float32.

A rejection sampler here makes one proposal and keeps the chain's old value if that fails.
The chance of failing does not depend on the old value, so the target stays exactly invariant.
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxqr.core import target
from jaxqr.core.axes import Lanes
from jaxqr.core.noise import Noise
from jaxqr.core.products import once

FAR_TAIL = 5.0  # standard deviations beyond which a normal tail is drawn by rejection


def gig(rng: Noise, mode: Array, psi: Array) -> Array:
    """GIG with density ∝ x^(-1/2) exp(-ψ(mode²/x + x)/2). Nothing is subtracted, so mode may be 0."""
    g = rng.normal(mode.shape) ** 2 / (2 * psi)
    root = mode + g + jnp.sqrt(g * (g + 2 * mode))
    return once(jnp.where(rng.uniform(mode.shape) * (root + mode) <= root, root, mode * mode / root))


def gamma(rng: Noise, shape: Lanes, rate: Lanes, old: Array) -> Array:
    """Gamma(shape ≥ 1, rate) by Marsaglia and Tsang's method, or `old` (under 5% of the time)."""
    z, d = rng.normal(old.shape), shape - 1 / 3
    t = z / jnp.sqrt(9 * d)
    # 1 - v + log v for v = (1 + t)³, by its series where the terms would cancel.
    series = -t * t * (4.5 + t * t * (0.75 - t * (0.6 - t / 2)))
    gap = jnp.where(jnp.abs(t) < 0.01, series, 3 * jnp.log1p(t) - t * (3 + t * (3 + t)))
    accept = (t > -1) & (-rng.exponential(old.shape) < z * z / 2 + d * gap)
    return once(jnp.where(accept, d * (1 + t) ** 3 / rate, old))


def any_gamma(rng: Noise, shape: Lanes, rate: Lanes, old: Array) -> Array:
    """As `gamma`, for every positive shape."""
    return gamma(rng, shape + 1, rate * jnp.exp(rng.exponential(old.shape) / shape), old)


def half_cauchy_precision(rng: Noise, scale: Lanes, count: int, squares: Array, old: Array) -> Array:
    """The precision of `count` centred normals whose standard deviation is half-Cauchy(scale)."""
    auxiliary = rng.exponential(old.shape) / (1 / scale**2 + old)
    if count == 1:
        return rng.exponential(old.shape) / (auxiliary + squares / 2)
    return gamma(rng, (count + 1) / 2, auxiliary + squares / 2, old)


def normal_outside(uniforms: Array, mean: Array, precision: Array, cut: Array, old: Array) -> Array:
    """A normal restricted to |x| > cut, from three uniforms, or `old` (rarely, in a far tail)."""
    side, position, thinning = uniforms
    root = jnp.sqrt(precision)

    def tail(distance: Array) -> tuple[Array, Array, Array]:
        """A near tail has its own mass. A far one has that of its Rayleigh envelope, φ(edge)/edge."""
        edge = once(distance * root)
        factor = jnp.where(edge > FAR_TAIL, 1 / (edge * math.sqrt(2 * math.pi)), lax.erfc(edge / math.sqrt(2)) / 2)
        return edge, once(factor), jnp.where(edge > FAR_TAIL, edge * edge / 2, 0)

    both = tail(cut + jnp.array([[-1], [1]], mean.dtype) * mean) if target.is_cpu() else None
    edges, factor, exponent = both or zip(tail(cut - mean), tail(cut + mean), strict=True)
    upper = side * (factor[0] + factor[1] * jnp.exp(exponent[0] - exponent[1])) < factor[0]
    edge, mass = (once(jnp.where(upper, pair[0], pair[1])) for pair in (edges, factor))
    excess = once(-2 * jnp.log(position))
    rayleigh = jnp.sqrt(edge * edge + excess)
    beyond = jnp.where(edge > FAR_TAIL, excess / (rayleigh + edge), -once(ndtri(position * mass)) - edge)
    size = once(cut + jnp.maximum(beyond, 0) / root)
    new = once(jnp.where(upper, size, -size))
    return jnp.where((edge <= FAR_TAIL) | (thinning * rayleigh < edge), new, old)
