"""The reciprocal lasso and the reciprocal adaptive lasso, each with three samplers."""

import jax.numpy as jnp
from jax import Array

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise, Shape
from jaxqr.core.products import once, total
from jaxqr.core.pytree import static
from jaxqr.core.variates import gamma, normal_outside
from jaxqr.priors.base import Marginal, Number, require
from jaxqr.priors.lasso import laplace_variances

SAMPLERS = ("marginal", "uniform", "normal")


class ReciprocalLasso(Marginal):
    """Density λ/(2β_j²)·exp(-λ/|β_j|), with one λ ~ Gamma(shape, rate) for all slopes.

    The three samplers draw from the same posterior. "uniform" and "normal" use scale mixtures.
    """

    shape: Number = 1.0
    rate: Number = 1.0
    sampler: str = static(default="marginal")

    def __post_init__(self) -> None:
        require(self, "shape", "rate")
        if self.sampler not in SAMPLERS:
            raise ValueError(f"sampler must be one of {', '.join(SAMPLERS)}, not {self.sampler!r}")

    def init(self, beta: Array) -> Array:
        return jnp.divide(*self.conditional(beta))

    def conditional(self, beta: Array) -> tuple[Array, Array]:
        """The shape and rate of λ given β, with the mixtures' u integrated out."""
        return self.shape + len(beta), self.rate + total(1 / jnp.abs(beta))

    def log_density(self, beta: Array, hyper: Array) -> Array:
        return -2 * jnp.log(jnp.abs(beta)) - hyper / jnp.abs(beta)

    def draw(self, rng: Noise, shape: Shape, hyper: Array) -> Array:
        return rng.sign(shape) * hyper / rng.exponential(shape)

    def refresh(self, rng: Noise, hyper: Array, beta: Array) -> Array:
        return gamma(rng, *self.conditional(beta), hyper)

    def update(self, rng: Noise, hyper: Array, block: Block) -> Array:
        if self.sampler == "marginal":
            return super().update(rng, hyper, block)
        beta = block.slopes
        count, lanes = beta.shape
        lam = self.refresh(rng, hyper, beta)
        cut = 1 / (1 / jnp.abs(beta) + rng.exponential(beta.shape) / lam)  # 1/u
        if self.sampler == "uniform":
            block.scan(self.uniform_move, (rng.uniform((count, 8, lanes)), cut))
        else:
            zeta = total(rng.exponential((2, count, lanes))) / self.zeta_rate(beta, cut)
            extra = 1 / laplace_variances(rng, beta, zeta**2)
            block.scan(self.normal_move, (rng.uniform((count, 3, lanes)), cut, extra))
        return lam

    def zeta_rate(self, beta: Array, cut: Array) -> Array:
        """ζ_j ~ Gamma(2, |β_j|), whatever the cut: the factor β⁻² is ∫ ζ·exp(-ζ|β|) dζ."""
        return jnp.abs(beta)

    def uniform_move(self, inputs: tuple[Array, ...], old: Array, mean: Array, precision: Array) -> Array:
        """β's conditional is a restricted normal times β⁻². Propose from each factor and accept by the other.

        With the normal's proposals alone, a slope near zero can stay there for a whole run.
        """
        uniforms, cut = inputs

        def by_power(k: int, old: Array) -> Array:
            new = cut / (2 * uniforms[k] - 1)
            gain = precision * (old - new) * (new + old - 2 * mean) / 2
            return once(jnp.where(uniforms[k + 1] < jnp.exp(gain), new, old))

        old = by_power(4, old)
        new = normal_outside(uniforms[:3], mean, precision, cut, old)
        return by_power(6, once(jnp.where(uniforms[3] * new**2 < old**2, new, old)))  # a palindrome is reversible

    def normal_move(self, inputs: tuple[Array, ...], old: Array, mean: Array, precision: Array) -> Array:
        """Draw from the restricted normal that includes the mixture's precision."""
        uniforms, cut, extra = inputs
        return normal_outside(uniforms, mean * precision / (precision + extra), precision + extra, cut, old)


class ReciprocalAdaptiveLasso(ReciprocalLasso):
    """The reciprocal lasso with a λ_j ~ Gamma(shape, rate) for each slope.

    The marginal sampler integrates λ_j out, and so never reads `hyper`.
    """

    def conditional(self, beta: Array) -> tuple[Array, Array]:
        return self.shape + 1, self.rate + 1 / jnp.abs(beta)

    def log_density(self, beta: Array, hyper: Array) -> Array:
        size = jnp.abs(beta)
        return (self.shape - 1) * jnp.log(size) - (self.shape + 1) * jnp.log(1 + self.rate * size)

    def draw(self, rng: Noise, shape: Shape, hyper: Array) -> Array:
        size = 1 / (self.rate * jnp.expm1(rng.exponential(shape) / self.shape))
        return jnp.where(size > 0, rng.sign(shape) * size, jnp.nan)
