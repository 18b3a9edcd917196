"""Responses that are 0 or 1."""

import jax.numpy as jnp
import numpy as np

from jaxqr.core.axes import Lanes, Numeric, RowLanes
from jaxqr.core.noise import Noise
from jaxqr.outcomes.continuous import Continuous

LATENT_SDS = 2.5  # the default prior's width, in standard deviations of the latent error: separation stays finite


class Binary(Continuous):
    """y = 1 if a latent response, asymmetric Laplace about μ with σ = 1, is positive."""

    corners = None  # the loss is curved everywhere
    known_scale = 1.0

    def probability(self, mu: Numeric, tau: Numeric) -> Numeric:
        return mu.__array_namespace__().exp(-self.loss(1, mu, tau))

    def quantile(self, mu: Numeric) -> Numeric:
        return (mu > 0).astype(mu.dtype)

    def unrounded(self, mu: Numeric, tau: Numeric) -> Numeric:
        return self.probability(mu, tau)

    def underlying(self, mu: Numeric, tau: Numeric) -> Numeric:
        raise ValueError("a Binary outcome has no centiles: use predict_proba")

    def loss(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        xp, (u, t) = mu.__array_namespace__(), mirror(y, mu, tau)
        above = (u + abs(u)) / 2  # with no branch and no log1p, NumPy is several times quicker
        return (1 - t) * (above - u) - xp.log(1 - (1 - t) * xp.exp(-t * above))

    def slope(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        xp, (u, t) = mu.__array_namespace__(), mirror(y, mu, tau)
        miss = (1 - t) * xp.exp(-t * abs(u))
        return (1 - 2 * y) * xp.where(u < 0, 1 - t, t * miss / (1 - miss))

    def smoothed(self, y: Numeric, mu: Numeric, tau: Numeric, width: Numeric) -> tuple[Numeric, Numeric]:
        return self.slope(y, mu, tau), -self.slope(0, mu, tau) * self.slope(1, mu, tau)  # Fisher information

    def margin(self, y: Numeric, mu: Numeric) -> Numeric:
        return 0 * mu

    def residual(self, rng: Noise, y: RowLanes, mu: RowLanes, tau: Lanes) -> RowLanes:
        # Invert the CDF on the side that y gives, with the latent weights integrated out.
        t = mirror(y, mu, tau)[1]
        log_q = -self.loss(y, mu, tau) - rng.exponential(mu.shape)
        left = (log_q - jnp.log(t)) / (1 - t)
        return (1 - 2 * y) * jnp.where(left < 0, left, -jnp.log(-jnp.expm1(log_q) / (1 - t)) / t)

    def weak_sd(self, tau: Numeric) -> Numeric:
        return LATENT_SDS * (1 - 2 * tau * (1 - tau)) ** 0.5 / (tau * (1 - tau))

    def check_options(self, used: set[str]) -> None:
        if refused := sorted(used & {"weights", "scale"}):
            raise ValueError(f"a Binary outcome cannot be combined with {refused[-1]}")

    def check_response(self, y: np.ndarray, name: str) -> None:
        if (values := np.unique(y).tolist()) != [0, 1]:
            found = ", ".join(map(str, values[:8]))
            raise ValueError(f"a Binary outcome needs both 0 and 1 in {name} and nothing else, not {found}")


def mirror(y: Numeric, mu: Numeric, tau: Numeric) -> tuple[Numeric, Numeric]:
    """(u, t) such that P(y) is the CDF at u of the asymmetric Laplace law with level t."""
    return (2 * y - 1) * mu, y + (1 - 2 * y) * tau
