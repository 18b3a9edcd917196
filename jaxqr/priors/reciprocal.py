"""The reciprocal lasso and the reciprocal adaptive lasso, each with three samplers."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise, Shape
from jaxqr.core.products import once, total
from jaxqr.core.pytree import static
from jaxqr.core.variates import any_gamma, gamma, normal_outside
from jaxqr.priors.base import Marginal, Number, require
from jaxqr.priors.hyperpriors import log_gamma_mean
from jaxqr.priors.lasso import laplace_variances

SAMPLERS = ("marginal", "uniform", "normal")
MOST_JOINT = 32  # slopes; with more, a joint proposal is dear and is seldom accepted
STANDS_OUT = 20  # a slope this many times λ is more likely the data's than the prior's


class ReciprocalLasso(Marginal):
    """Density λ/(2β_j²)·exp(-λ/|β_j|), with one λ ~ Gamma(shape, rate) for all slopes.

    The three samplers draw from the same posterior. "uniform" and "normal" take the paper's step through a
    scale mixture, which mixes slowly alone, and then a joint step and a stretch.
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
        lam = gamma(rng, *self.conditional(beta), hyper)
        return jnp.where(lam > _least_rate(lam), lam, hyper)

    def update(self, rng: Noise, hyper: Array, block: Block) -> Array:
        if self.sampler == "marginal":
            return super().update(rng, hyper, block)
        lam = self.refresh(rng, hyper, block.slopes)
        self.mixture_step(rng, lam, block)
        if len(block.slopes) <= MOST_JOINT:
            self.joint_step(rng, lam, block)
        return self.stretch_step(rng, lam, block)

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        return rng.gamma(self.shape, 1 / self.rate, (draws, 1)) / rng.laplace(size=(draws, slopes))

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        inverses = np.sum(1 / np.abs(beta), 1)
        return log_gamma_mean(beta.shape[1], inverses, self.shape, self.rate) - np.log(2 * beta**2).sum(1)

    def mixture_step(self, rng: Noise, lam: Array, block: Block) -> None:
        """The paper's step: draw the mixture's variables, then each slope. It leaves a slope whose λ is NaN."""
        beta = block.slopes
        (count, lanes), size = beta.shape, jnp.abs(beta)
        cut = 1 / (1 / size + rng.exponential(beta.shape) / lam)  # 1/u
        if self.sampler == "uniform":
            block.scan(self.uniform_move, (rng.uniform((count, 8, lanes)), cut))
            return
        zeta = total(rng.exponential((2, count, lanes))) / self.zeta_rate(beta, cut)
        variance = size**2 * laplace_variances(rng, jnp.ones_like(size), (zeta * size) ** 2)  # β⁴ would underflow
        cut = jnp.where(cut > _squarable(beta), cut, jnp.nan)
        block.scan(self.normal_move, (rng.uniform((count, 3, lanes)), cut, 1 / variance))

    def joint_step(self, rng: Noise, lam: Array, block: Block) -> None:
        """Move all slopes at once, along correlated columns and across zero, with the mixture integrated out.

        A Cauchy law with the prior's quartiles has its tails too, and is normal given a random
        precision. So propose under that normal, and accept by the ratio of the prior to the Cauchy law.
        """
        width = jnp.maximum(self.median_size(lam), _squarable(lam))
        precision = 2 * rng.exponential(block.slopes.shape) / (width**2 + block.slopes**2)
        block.propose(lambda beta: self.log_density(beta, lam) + jnp.log(width**2 + beta**2), precision)

    def stretch_step(self, rng: Noise, lam: Array, block: Block) -> Array:
        """Rescale λ and the slopes of its own size together. Each pins the other, so apart they only creep.

        A slope is held with probability exp(-STANDS_OUT·λ/|β|). Given the held slopes and the
        others' ratios to λ, the prior of λ is a gamma law: propose from it, and accept by the likelihood.
        """
        beta = block.slopes
        held = rng.exponential(beta.shape) * jnp.abs(beta) > STANDS_OUT * lam
        inverses = once(jnp.where(held, 1 / jnp.abs(beta), 0))
        shape = self.shape + total((inverses > 0).astype(beta.dtype))
        new = any_gamma(rng, shape, self.rate + (1 + STANDS_OUT) * total(inverses), lam)
        new = once(jnp.where(new > _least_rate(lam), new, lam))
        return jnp.where(block.jump(jnp.where(inverses > 0, beta, beta * (new / lam))), new, lam)

    def median_size(self, lam: Array) -> Array:
        """The median of |β| under `log_density`."""
        return lam / math.log(2)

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

    Only the mixture step needs λ_j. The other moves integrate it out, so `hyper` is never read.
    """

    def update(self, rng: Noise, hyper: Array, block: Block) -> Array:
        super().update(rng, jnp.full_like(hyper, jnp.nan), block)  # a failed draw must not fall back on a stale λ_j
        return hyper

    def stretch_step(self, rng: Noise, lam: Array, block: Block) -> Array:
        """No λ ties the slopes together, so there is nothing to rescale."""
        return lam

    def median_size(self, lam: Array) -> Array:
        return 1 / (self.rate * jnp.expm1(math.log(2) / self.shape))

    def conditional(self, beta: Array) -> tuple[Array, Array]:
        return self.shape + 1, self.rate + 1 / jnp.abs(beta)

    def log_density(self, beta: Array, hyper: Array) -> Array:
        size = jnp.abs(beta)
        return (self.shape - 1) * jnp.log(size) - (self.shape + 1) * jnp.log(1 + self.rate * size)

    def draw(self, rng: Noise, shape: Shape, hyper: Array) -> Array:
        size = 1 / (self.rate * jnp.expm1(rng.exponential(shape) / self.shape))
        return jnp.where(size > 0, rng.sign(shape) * size, jnp.nan)

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        return super().simulate(rng, draws * slopes, 1).reshape(draws, slopes)

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        return super().log_marginal(beta.reshape(-1, 1)).reshape(beta.shape).sum(1)


def _least_rate(like: Array) -> float:
    """Where the floats end for λ, with room for slopes far below it: about 1e-30 in float32."""
    return float(jnp.finfo(like.dtype).tiny ** 0.8)


def _squarable(like: Array) -> float:
    """The least size whose square can serve as a variance: about 1e-15 in float32."""
    return float(jnp.finfo(like.dtype).tiny ** 0.4)
