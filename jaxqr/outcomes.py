"""How a response relates to its linear quantile μ = x'β.

The methods work elementwise on NumPy and JAX arrays alike.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.pytree import Pytree


def check_loss(residual: Any, tau: Any) -> Any:
    """ρ(r) = r·(τ - 1{r < 0})."""
    return residual * (tau - (residual < 0))


class Continuous(Pytree):
    """The default: y is observed, with the asymmetric Laplace working likelihood exp(-loss/σ)."""

    def quantile(self, mu: Any) -> Any:
        """The quantile of the observed response."""
        return mu

    def informative(self, value: Any) -> Any:
        """Whether a response or a fitted value lies where the two can be compared."""
        return value == value

    def loss(self, y: Any, mu: Any, tau: Any) -> Any:
        """Minus σ times the log likelihood, up to a term free of μ."""
        return check_loss(y - self.quantile(mu), tau)

    def slope(self, y: Any, mu: Any, tau: Any) -> Any:
        """The loss's derivative in μ."""
        return (y < mu) - tau

    def smoothed(self, y: Any, mu: Any, tau: Any, width: Any) -> tuple[Any, Any]:
        """The loss's first two derivatives when μ is blurred with standard deviation `width`."""
        sharpness = 0.85 / width  # the logistic curve closest to the normal CDF
        side = mu.__array_namespace__().tanh((mu - y) * sharpness)
        return (1 + side) / 2 - tau, (1 - side * side) * sharpness / 2

    def margin(self, y: Any, mu: Any) -> Any:
        """How far μ can move while the loss stays linear."""
        return abs(y - mu)

    def residual(self, rng: Noise, y: Array, mu: Array, tau: Array) -> Array:
        """The asymmetric Laplace error, drawn if it is latent."""
        return y - mu


class Censored(Continuous):
    """Values beyond a limit are recorded at that limit.

    The likelihood uses Powell's loss ρ(y - clip(μ)), which is consistent whatever the errors'
    law. The latent-variable Tobit sampler is consistent only for asymmetric Laplace errors.
    """

    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.lower, self.upper) if limit is not None]
        if not limits:
            raise ValueError("Censored needs a lower limit, an upper limit or both")
        if any(isinstance(limit, jax.core.Tracer) for limit in limits):
            return
        if any(np.ndim(limit) or np.asarray(limit).dtype.kind not in "iuf" for limit in limits):
            raise TypeError(f"Censored: lower and upper must be single numbers, not {limits}")
        if not np.all(np.isfinite(limits)) or np.any(np.diff(limits) <= 0):
            raise ValueError(f"Censored: limits must be finite, with lower < upper, not {limits}")

    @property
    def limits(self) -> tuple[Any, Any]:
        """Both limits, infinite where there is none."""
        return -np.inf if self.lower is None else self.lower, np.inf if self.upper is None else self.upper

    def quantile(self, mu: Any) -> Any:
        return mu.clip(*self.limits)

    def informative(self, value: Any) -> Any:
        return (value > self.limits[0]) & (value < self.limits[1])

    def slope(self, y: Any, mu: Any, tau: Any) -> Any:
        return super().slope(y, mu, tau) * self.informative(mu)

    def smoothed(self, y: Any, mu: Any, tau: Any, width: Any) -> tuple[Any, Any]:
        slope, curvature = super().smoothed(y, mu, tau, width)
        seen, inside = self.informative(y), self.informative(mu)
        slope = mu.__array_namespace__().where(seen, slope, super().slope(y, mu, tau))
        return slope * inside, curvature * (inside & seen)

    def margin(self, y: Any, mu: Any) -> Any:
        least = mu.__array_namespace__().minimum
        return least(abs(y - mu), least(abs(mu - self.limits[0]), abs(mu - self.limits[1])))


class Binary(Continuous):
    """y = 1 if a latent response, asymmetric Laplace about μ with σ = 1, is positive."""

    def probability(self, mu: Any, tau: Any) -> Any:
        """P(y = 1)."""
        return mu.__array_namespace__().exp(-self.loss(1, mu, tau))

    def quantile(self, mu: Any) -> Any:
        return (mu > 0).astype(mu.dtype)

    def loss(self, y: Any, mu: Any, tau: Any) -> Any:
        xp, (u, t) = mu.__array_namespace__(), _mirror(y, mu, tau)
        return -xp.where(u < 0, xp.log(t) + (1 - t) * u, xp.log1p((t - 1) * xp.exp(-t * abs(u))))

    def slope(self, y: Any, mu: Any, tau: Any) -> Any:
        xp, (u, t) = mu.__array_namespace__(), _mirror(y, mu, tau)
        miss = (1 - t) * xp.exp(-t * abs(u))
        return (1 - 2 * y) * xp.where(u < 0, 1 - t, t * miss / (1 - miss))

    def smoothed(self, y: Any, mu: Any, tau: Any, width: Any) -> tuple[Any, Any]:
        return self.slope(y, mu, tau), -self.slope(0, mu, tau) * self.slope(1, mu, tau)  # Fisher information

    def margin(self, y: Any, mu: Any) -> Any:
        return 0 * mu

    def residual(self, rng: Noise, y: Array, mu: Array, tau: Array) -> Array:
        # Invert the CDF on the side that y gives, with the latent weights integrated out.
        t = _mirror(y, mu, tau)[1]
        log_q = -self.loss(y, mu, tau) - rng.exponential(mu.shape)
        left = (log_q - jnp.log(t)) / (1 - t)
        return (1 - 2 * y) * jnp.where(left < 0, left, -jnp.log(-jnp.expm1(log_q) / (1 - t)) / t)


def _mirror(y: Any, mu: Any, tau: Any) -> tuple[Any, Any]:
    """(u, t) such that P(y) is the CDF at u of the asymmetric Laplace law with level t."""
    return (2 * y - 1) * mu, y + (1 - 2 * y) * tau
