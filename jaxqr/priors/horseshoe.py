"""The horseshoe."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxqr.core.noise import Noise
from jaxqr.core.products import total
from jaxqr.core.variates import half_cauchy_precision
from jaxqr.priors.base import Number, ScaleMixture, require
from jaxqr.priors.hyperpriors import log_integral

Hyper = tuple[Array, Array]
LOG_HALF_SQUARES = np.sinh(np.linspace(-6.5, 6.5, 2001))  # nodes for log(β²/2g²), closest where the density bends


class Horseshoe(ScaleMixture):
    """β_j ~ N(0, g²·l_j²), with l_j ~ half-Cauchy(1) and g ~ half-Cauchy(scale)."""

    scale: Number = 1.0

    def __post_init__(self) -> None:
        require(self, "scale")

    def init(self, beta: Array) -> Hyper:
        return jnp.ones_like(beta), 1 / (total(beta**2) / len(beta) + self.scale**2 / 100)

    def precision(self, rng: Noise, hyper: Hyper, beta: Array) -> tuple[Hyper, Array]:
        local, overall = hyper  # 1/l² and 1/g²
        local = half_cauchy_precision(rng, 1.0, 1, overall * beta**2, local)
        overall = half_cauchy_precision(rng, self.scale, len(beta), total(local * beta**2), overall)
        return (local, overall), local * overall

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        overall, local = self.scale * rng.standard_cauchy((draws, 1)), rng.standard_cauchy((draws, slopes))
        return overall * local * rng.normal(size=local.shape)

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        """Given g, a slope's density is U(1, 1, β²/2g²)/(g·√(2π³)). Kummer's U is slow, so it is read off a table."""
        table = np.log(special.hyperu(1, 1, np.exp(LOG_HALF_SQUARES)) / np.sqrt(2 * np.pi**3))
        log_halves = np.sort(np.log(beta**2 / 2))  # in order, they are found faster

        def jointly(g: np.ndarray) -> np.ndarray:
            slopes = np.interp(log_halves - 2 * np.log(g)[:, None], LOG_HALF_SQUARES, table).sum(1)
            return slopes - beta.shape[1] * np.log(g) + np.log(2 / np.pi * self.scale / (self.scale**2 + g**2))

        return log_integral(jointly, beta.shape[:1])
