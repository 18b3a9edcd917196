"""The asymmetric Laplace scale σ: estimated under an inverse gamma prior, or fixed."""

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

    def typical(self, rows: Number, loss: Number) -> Number:
        """A central value of σ given the summed check loss."""
        return (self.b + loss) / (self.a + rows)

    def update(self, rng: Noise, sigma: Array, rows: Number, loss: Array) -> Array:
        """σ | β ~ InvGamma(a + n, b + L), with the latent weights integrated out."""
        precision = gamma(rng, self.a + rows, self.b + loss, jnp.zeros_like(sigma))
        return jnp.where(precision > 0, 1 / precision, sigma)

    def in_units(self, size: float) -> "InverseGamma":
        """The law of σ / size."""
        return self.replace(b=self.b / size)


class Fixed(Pytree):
    """σ is known."""

    scale: Number

    def __post_init__(self) -> None:
        require(self, "scale")

    def typical(self, rows: Number, loss: Number) -> Number:
        """The known value."""
        return self.scale + 0 * loss

    def update(self, rng: Noise, sigma: Array, rows: Number, loss: Array) -> Array:
        """Nothing to draw."""
        return sigma

    def in_units(self, size: float) -> "Fixed":
        """σ / size."""
        return self.replace(scale=self.scale / size)


Scale = InverseGamma | Fixed


def as_scale(scale: Scale | Number) -> Scale:
    """Read a `scale=` argument: an `InverseGamma`, or a number that fixes σ."""
    return scale if isinstance(scale, Scale) else Fixed(scale)
