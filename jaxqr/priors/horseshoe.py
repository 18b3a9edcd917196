"""The horseshoe."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxqr.core.block import Block
from jaxqr.core.noise import Noise
from jaxqr.core.products import once, total
from jaxqr.core.pytree import select
from jaxqr.core.variates import half_cauchy_precision
from jaxqr.priors.base import Number, ScaleMixture, require
from jaxqr.priors.hyperpriors import log_integral

Hyper = tuple[Array, Array]
MANY_SLOPES = 100  # from which Gibbs steps alone leave g creeping, and slopes slow to leave zero or return
STRETCH, LEAST_STIFFNESS = 3.5, 2  # log g's step is STRETCH/√(LEAST_STIFFNESS + the slopes that the data govern)
MOST_SHARE = 0.9  # of proposals for l that have the likelihood's scale rather than the prior's
MOST_LOG_ODDS = 40  # keeps them finite in float32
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

    def update(self, rng: Noise, hyper: Hyper, block: Block) -> Hyper:
        return (super().update if len(block.slopes) < MANY_SLOPES else self.update_many)(rng, hyper, block)

    def update_many(self, rng: Noise, hyper: Hyper, block: Block) -> Hyper:
        """With the moves that pay for themselves when the slopes are many."""
        hyper = self.stretch_step(rng, self.precision(rng, hyper, block.slopes)[0], block)
        if block.scans_quickly:
            hyper = self.scan_step(rng, hyper, block)
            block.draw_freest(hyper[0] * hyper[1])
        else:
            block.draw(hyper[0] * hyper[1])
        return hyper

    def stretch_step(self, rng: Noise, hyper: Hyper, block: Block) -> Hyper:
        """Multiply g by a random c, and carry each slope and its l along, since they would pin g down.

        Let s be a slope's prior sd over its likelihood's, and v = s(s + √(1 + s²)). The move multiplies v
        by c and keeps β's ratio to its conditional sd, which about keeps a zero effect's quantile in its posterior.
        So a small slope grows with g, and a large one stays.
        """
        (local, overall), beta = hyper, block.slopes
        s2 = once(block.information() / (local * overall))
        v = once(s2 + jnp.sqrt(s2) * jnp.sqrt(1 + s2))

        def step_precision(v: Array) -> Array:
            return (LEAST_STIFFNESS + total(once((v / (1 + v)) ** 2))) / STRETCH**2

        here = step_precision(v)
        log_c = once(rng.normal(overall.shape) / jnp.sqrt(here))
        c = jnp.exp(log_c)
        there = step_precision(c * v)
        tighter, lag = once((1 + 2 * c * v) / (1 + 2 * v)), once((1 + v) / (1 + c * v))  # factors of 1/l² and β/g

        # The Hastings ratio: each slope's priors with the Jacobian, then g's prior, then the step's own law.
        each = jnp.log((1 + local) / (1 + local * tighter)) + local * overall * beta**2 * (1 - tighter * lag**2) / 2
        gain = total(once(each)) + log_c + jnp.log((1 + self.scale**2 * overall) / (c**2 + self.scale**2 * overall))
        gain += (jnp.log(there / here) - (there - here) * log_c**2) / 2
        return select(block.jump(beta * c * lag, gain), (local * tighter, overall / c**2), hyper)

    def scan_step(self, rng: Noise, hyper: Hyper, block: Block) -> Hyper:
        """Move each l with its slope integrated out, and then draw the slope, which can so leave zero in one step.

        l is proposed as u/(1 - u), on the prior's scale or the likelihood's, at about their posterior odds.
        """
        local, overall = hyper

        def move(inputs: tuple[Array, ...], _: Array, mean: Array, precision: Array) -> tuple[Array, Array]:
            old, size, coin, slack, normal = inputs
            a, z2 = jnp.sqrt(precision / overall), mean**2 * precision  # g and the estimate, in standard errors
            odds = a / (1 + z2) * jnp.exp(jnp.minimum(z2 / 2, MOST_LOG_ODDS))
            share, far = MOST_SHARE * odds / (1 + odds), jnp.sqrt(1 + z2) / a
            new = size * jnp.where(coin < share, far, 1)

            def shrinkage(scale: Array) -> Array:
                return 1 / (1 + (a * scale) ** 2)

            def weight(scale: Array) -> Array:
                """Its conditional density over its proposal's, but for the factor exp(-z²·shrinkage/2)."""
                proposal = (1 - share) / (1 + scale) ** 2 + share * far / (far + scale) ** 2
                return jnp.sqrt(shrinkage(scale)) / ((1 + scale**2) * proposal)

            accept = slack * weight(old) < weight(new) * jnp.exp(z2 / 2 * (shrinkage(old) - shrinkage(new)))
            scale = once(jnp.where(accept, new, old))
            kept = (a * scale) ** 2 * shrinkage(scale)
            return kept * mean + normal * jnp.sqrt(kept / precision), scale

        u, coins, slack = (rng.uniform(local.shape) for _ in range(3))
        inputs = 1 / jnp.sqrt(local), u / (1 - u), coins, slack, rng.normal(local.shape)
        return block.scan_with_latent(move, inputs) ** -2, overall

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
