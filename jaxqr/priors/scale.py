"""The asymmetric Laplace scale σ: estimated under an inverse gamma prior, or fixed."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.pytree import Pytree
from jaxqr.core.variates import gamma
from jaxqr.priors.base import Number, require


class InverseGamma(Pytree):
    """Density ∝ σ^(-a-1)·exp(-b/σ), in the units of y."""

    a: Number = 0.1
    b: Number = 0.1

    def __post_init__(self) -> None:
        require(self, "a", "b")

    def typical(self, rows: Any, loss: Any) -> Any:
        """A central value of σ given the summed check loss."""
        return (self.b + loss) / (self.a + rows)

    def update(self, rng: Noise, sigma: Array, rows: Any, loss: Array) -> Array:
        """σ | β ~ InvGamma(a + n, b + L), with the latent weights integrated out."""
        precision = gamma(rng, self.a + rows, self.b + loss, jnp.zeros_like(sigma))
        return jnp.where(precision > 0, 1 / precision, sigma)


class Fixed(Pytree):
    """σ is known."""

    scale: Number

    def __post_init__(self) -> None:
        require(self, "scale")

    def typical(self, rows: Any, loss: Any) -> Any:
        """The known value."""
        return self.scale + 0 * loss

    def update(self, rng: Noise, sigma: Array, rows: Any, loss: Array) -> Array:
        """Nothing to draw."""
        return sigma


Scale = InverseGamma | Fixed


def as_scale(scale: Any) -> Scale:
    """Read a `scale=` argument: an `InverseGamma`, or a number that fixes σ."""
    return scale if isinstance(scale, Scale) else Fixed(scale)
