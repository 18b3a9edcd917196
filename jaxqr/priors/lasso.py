"""The lasso and the adaptive lasso."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.products import total
from jaxqr.core.variates import gamma, gig
from jaxqr.priors.base import Number, ScaleMixture, require
from jaxqr.priors.hyperpriors import log_gamma_density, log_integral


def laplace_variances(rng: Noise, beta: Array, e2: Array) -> Array:
    """s_j | β_j ~ GIG(β_j², e²), where β_j is Laplace with rate e."""
    return gig(rng, jnp.abs(beta) / jnp.sqrt(e2), e2)


class Lasso(ScaleMixture):
    """Density (e/2)·exp(-e|β_j|), with e² ~ Gamma(shape, rate)."""

    shape: Number = 0.1
    rate: Number = 0.1

    def __post_init__(self) -> None:
        require(self, "shape", "rate")

    def init(self, beta: Array) -> Array:
        return 1 / (total(beta**2) / len(beta) + self.rate)

    def precision(self, rng: Noise, hyper: Array, beta: Array) -> tuple[Array, Array]:
        s = laplace_variances(rng, beta, hyper)
        return gamma(rng, self.shape + len(beta), self.rate + total(s) / 2, hyper), 1 / s

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        return rng.laplace(size=(draws, slopes)) / np.sqrt(rng.gamma(self.shape, 1 / self.rate, (draws, 1)))

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        count, size = beta.shape[1], np.abs(beta).sum(1)

        def jointly(e: np.ndarray) -> np.ndarray:
            return count * np.log(e / 2) - e * size + np.log(2 * e) + log_gamma_density(e**2, self.shape, self.rate)

        return log_integral(jointly, size.shape)


class AdaptiveLasso(Lasso):
    """The lasso with an e_j² ~ Gamma(shape, rate) for each slope."""

    shape: Number = 1.0
    rate: Number = 0.01

    def init(self, beta: Array) -> Array:
        return 1 / (beta**2 + self.rate)

    def precision(self, rng: Noise, hyper: Array, beta: Array) -> tuple[Array, Array]:
        s = laplace_variances(rng, beta, hyper)
        return gamma(rng, self.shape + 1, self.rate + s / 2, hyper), 1 / s

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        return super().simulate(rng, draws * slopes, 1).reshape(draws, slopes)

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        return np.sum([Lasso.log_marginal(self, slope[:, None]) for slope in beta.T], 0)
