"""The horseshoe."""

import jax.numpy as jnp
from jax import Array

from jaxqr.core.noise import Noise
from jaxqr.core.products import total
from jaxqr.core.variates import half_cauchy_precision
from jaxqr.priors.base import Number, ScaleMixture, require

Hyper = tuple[Array, Array]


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
