"""The bridge prior."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise, Shape
from jaxqr.core.products import total
from jaxqr.core.pytree import static
from jaxqr.core.variates import any_gamma, gamma, gig
from jaxqr.priors.base import Marginal, Number, require
from jaxqr.priors.hyperpriors import log_gamma_mean
from jaxqr.priors.lasso import laplace_variances


class Bridge(Marginal):
    """Density ∝ exp(-λ|β_j|^exponent), with λ ~ Gamma(shape, rate).

    Exponent 1/2 has a normal mixture, which moves all slopes at once. Others use the marginal sampler.
    """

    exponent: Number = 0.5
    shape: Number = 0.1
    rate: Number = 0.1
    mixture: bool = static(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        require(self, "exponent", "shape", "rate")
        half = not isinstance(self.exponent, jax.core.Tracer) and bool(np.all(np.equal(self.exponent, 0.5)))
        object.__setattr__(self, "mixture", half)

    @property
    def moves_jointly(self) -> bool:
        return self.mixture

    def init(self, beta: Array) -> Array:
        return jnp.divide(*self._conditional(beta))

    def log_density(self, beta: Array, hyper: Array) -> Array:
        return -hyper * self._power(beta)

    def draw(self, rng: Noise, shape: Shape, hyper: Array) -> Array:
        power = any_gamma(rng, 1 / self.exponent, hyper, jnp.full(shape, jnp.nan, rng.dtype))
        return rng.sign(shape) * power ** (1 / self.exponent)

    def refresh(self, rng: Noise, hyper: Array, beta: Array) -> Array:
        return (gamma if self.mixture else any_gamma)(rng, *self._conditional(beta), hyper)

    def update(self, rng: Noise, hyper: Array, block: Block) -> Array:
        if not self.mixture:
            return super().update(rng, hyper, block)
        beta = block.slopes
        lam = self.refresh(rng, hyper, beta)
        m = gig(rng, 2 * lam * self._power(beta), jnp.full_like(lam, 0.5))
        block.draw(1 / laplace_variances(rng, beta, (lam**2 / m) ** 2))
        return lam

    def simulate(self, rng: np.random.Generator, draws: int, slopes: int) -> np.ndarray:
        lam = rng.gamma(self.shape, 1 / self.rate, (draws, 1))
        power = rng.gamma(1 / self.exponent, size=(draws, slopes)) / lam
        return rng.choice([-1, 1], power.shape) * power ** (1 / self.exponent)

    def log_marginal(self, beta: np.ndarray) -> np.ndarray:
        count, powers = beta.shape[1], np.sum(np.abs(beta) ** self.exponent, 1)
        log_area = np.log(2) + special.gammaln(1 + 1 / self.exponent)
        return log_gamma_mean(count / self.exponent, powers, self.shape, self.rate) - count * log_area

    def _power(self, beta: Array) -> Array:
        return jnp.sqrt(jnp.abs(beta)) if self.mixture else jnp.abs(beta) ** self.exponent

    def _conditional(self, beta: Array) -> tuple[Array, Array]:
        return self.shape + len(beta) / self.exponent, self.rate + total(self._power(beta))
