"""The elastic net."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr
from scipy import special

from jaxqr.core.noise import Noise
from jaxqr.core.products import total
from jaxqr.core.variates import gamma
from jaxqr.priors.base import Number, ScaleMixture, require
from jaxqr.priors.hyperpriors import log_integral
from jaxqr.priors.lasso import Lasso, laplace_variances

Hyper = tuple[Array, Array]
LOG_PULLS = np.linspace(-20, 10, 6001)  # nodes for log(Σ|β|/√c). Below them nothing changes, and above u is hopeless


class ElasticNet(ScaleMixture):
    """Density ∝ exp(-e|β_j| - e²β_j²/(4u)), with e² ~ Gamma(shape, rate) and u ~ Exp(1).

    A large u gives the lasso and a small one ridge regression; the data choose.
    """

    shape: Number = 0.1
    rate: Number = 0.1

    def __post_init__(self) -> None:
        require(self, "shape", "rate")

    def init(self, beta: Array) -> Hyper:
        e2 = Lasso(self.shape, self.rate).init(beta)
        return e2, jnp.ones_like(e2)

    def precision(self, rng: Noise, hyper: Hyper, beta: Array) -> tuple[Hyper, Array]:
        (e2, u), count, squares = hyper, len(beta), total(beta**2)

        # A random walk on log u. The density's normaliser is ∝ √u·exp(u)·Φ(-√(2u))/e.
        both = jnp.stack([u, u * jnp.exp(rng.normal(u.shape) * 3 / math.sqrt(count))])
        normaliser = jnp.log(both) / 2 + both + log_ndtr(-jnp.sqrt(2 * both))
        density = jnp.log(both) - both - count * normaliser - e2 * squares / (4 * both)
        u = jnp.where(density[1] - density[0] > -rng.exponential(u.shape), both[1], u)

        s = laplace_variances(rng, beta, e2)
        e2 = gamma(rng, self.shape + count, self.rate + total(s) / 2 + squares / (4 * u), e2)
        return (e2, u), 1 / s + e2 / (2 * u)

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        """Given e and u, |β| is the excess of a normal variable over a cut."""
        e, cut = (
            np.sqrt(rng.gamma(self.shape, 1 / self.rate, (draws, 1))),
            np.sqrt(2 * rng.exponential(size=(draws, 1))),
        )
        beyond = -special.ndtri_exp(special.log_ndtr(-cut) - rng.exponential(size=(draws, slopes)))
        return rng.choice([-1, 1], beyond.shape) * (beyond - cut) * cut / e

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        """Given u, put t = e·√c with c = rate + Σβ²/4u. The integral over t then depends only on Σ|β|/√c.

        So it is read off a table.
        """
        count, size, squares = beta.shape[1], np.abs(beta).sum(1), np.sum(beta**2, 1)
        power, pulls = count + 2 * self.shape, np.exp(LOG_PULLS)
        table = log_integral(lambda t: (power - 1) * np.log(t) - pulls * t - t**2, pulls.shape)
        constant = np.log(2) + self.shape * np.log(self.rate) - special.gammaln(self.shape)

        def with_u(u: np.ndarray) -> np.ndarray:
            log_root = np.log(self.rate + squares / (4 * u)) / 2
            over_e = constant - power * log_root + np.interp(np.log(size) - log_root, LOG_PULLS, table)
            return np.asarray(over_e - count * np.log(2 * np.sqrt(np.pi * u) * special.erfcx(np.sqrt(u))) - u)

        return log_integral(with_u, size.shape)
