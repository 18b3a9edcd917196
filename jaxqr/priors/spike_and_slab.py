"""The spike-and-slab prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise
from jaxqr.core.products import total
from jaxqr.core.variates import any_gamma
from jaxqr.priors.base import Number, Prior, require
from jaxqr.priors.hyperpriors import log_gamma_mean

SPIKE = 1e30  # a precision that holds a slope at zero, within rounding, while the others move
Hyper = tuple[Array, Array]


class SpikeAndSlab(Prior):
    """β_j is N(0, 1/t) with probability π and otherwise exactly 0; π ~ Beta(a, b), t ~ Gamma(shape, rate)."""

    a: Number = 1.0
    b: Number = 1.0
    shape: Number = 1.0
    rate: Number = 0.25

    def __post_init__(self) -> None:
        require(self, "a", "b", "shape", "rate")

    @property
    def moves_jointly(self) -> bool:
        return False

    def init(self, beta: Array) -> Hyper:
        return jnp.zeros_like(beta[0]), (self.shape + len(beta) / 2) / (self.rate + total(beta**2) / 2)

    def update(self, rng: Noise, hyper: Hyper, block: Block) -> Hyper:
        (log_odds, t), beta = hyper, block.slopes
        included = total((beta != 0).astype(beta.dtype))
        shapes = jnp.stack([self.a + included, self.b + len(beta) - included])
        gammas = any_gamma(rng, shapes, 1.0, jnp.full_like(shapes, jnp.nan))
        drawn = jnp.log(gammas[0] / gammas[1])
        log_odds = jnp.where(jnp.isnan(drawn), log_odds, drawn)
        t = any_gamma(rng, self.shape + included / 2, self.rate + total(beta**2) / 2, t)

        def move(inputs: tuple[Array, Array], old: Array, mean: Array, precision: Array) -> Array:
            uniform, normal = inputs
            combined = precision + t
            centre = mean * precision / combined
            evidence = (jnp.log(t / combined) + combined * centre**2) / 2
            inside = uniform < jax.nn.sigmoid(log_odds + evidence)
            return jnp.where(inside, centre + normal / jnp.sqrt(combined), 0)

        block.scan(move, (rng.uniform(beta.shape), rng.normal(beta.shape)))
        if block.joint:
            excluded = block.slopes == 0
            block.draw(jnp.where(excluded, SPIKE, t))
            block.zero(excluded)
        return log_odds, t

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        share, t = rng.beta(self.a, self.b, (draws, 1)), rng.gamma(self.shape, 1 / self.rate, (draws, 1))
        return np.where(rng.uniform(size=(draws, slopes)) < share, rng.normal(size=(draws, slopes)) / np.sqrt(t), 0)

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        """The probability of the pattern of zeros, times the density of the other slopes."""
        included = np.count_nonzero(beta, 1)
        pattern = special.betaln(self.a + included, self.b + beta.shape[1] - included) - special.betaln(self.a, self.b)
        slab = log_gamma_mean(included / 2, np.sum(beta**2, 1) / 2, self.shape, self.rate)
        return pattern + slab - included * np.log(2 * np.pi) / 2
