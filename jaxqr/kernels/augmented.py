"""The Gibbs step. Given latent weights w, the model is a weighted normal regression:

r = ξw + √(2σw)·z,    ξ = 1 - 2τ,    w ~ Exp(rate τ(1-τ)/σ),    z ~ N(0, 1).
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core import target
from jaxqr.core.axes import ColumnLanes, DesignLanes, Lanes, RowLanes
from jaxqr.core.block import Block, Carry
from jaxqr.core.conditionals import coordinate_step
from jaxqr.core.gaussian import add_diagonal, solve
from jaxqr.core.noise import Noise
from jaxqr.core.products import gram, inner, once, times, total, transposed
from jaxqr.core.pytree import select
from jaxqr.core.variates import gig
from jaxqr.kernels import effects, wide
from jaxqr.kernels.model import Model, State
from jaxqr.outcomes import check_loss

# β' = m + α(β - m) + √(1 - α²)·noise is exact for a normal conditional, and α < 0 mixes faster.
OVERRELAX = -0.8
PULL, JITTER = 1 - OVERRELAX, math.sqrt(1 - OVERRELAX**2)


def sweep(rng: Noise, model: Model, state: State) -> State:
    """σ | β, then w | β, σ, then the prior's variables and β | w, σ."""
    terms = list(zip(model.terms, state.effects, strict=True))
    mu = sum((effects.fitted(*term) for term in terms), model.linear(state.beta))
    r = model.outcome.residual(rng, model.y, mu, model.tau)
    sigma = model.scale.update(rng, state.sigma, model.rows, total(model.weigh(check_loss(r, model.tau))))

    psi = model.weigh(1 / (2 * sigma))
    w = gig(rng, jnp.abs(r), jnp.where(psi > 0, psi, 1))
    o, errors = psi / w, r - (1 - 2 * model.tau) * w

    if not terms:
        block = Regression(rng, model, state.beta, model.X, o, errors)
        hyper = model.prior.update(rng, state.hyper, block)
        counts = state.skipped + block.skipped, state.sweep + 1, state.spared + block.spared
        return State(block.beta, sigma, hyper, (), None, *counts)

    # β moves together with each term in turn, since any of them may be able to stand in for a column of X.
    beta, hyper, latent, skipped = state.beta, state.hyper, [], 0 * state.skipped
    for term, old in terms:
        given = effects.Conditional(term, old, model.X, o, errors)
        block = Regression(rng, model, beta, *given.integrated_out())
        hyper = model.prior.update(rng, hyper, block)
        latent.append(given.draw(rng, block.beta - beta))
        errors = given.errors - effects.fitted(term, latent[-1]) - times(model.X, block.beta - beta)
        beta, skipped = block.beta, jnp.maximum(skipped, block.skipped)
    counts = state.skipped + skipped, state.sweep + 1, state.spared + block.spared
    return State(beta, sigma, hyper, tuple(latent), None, *counts)


class Regression(Block):
    """Errors e = t - Xβ with precisions o. Steps are taken from the current β, which keeps float32 accurate."""

    def __init__(
        self, rng: Noise, model: Model, beta: ColumnLanes, X: DesignLanes, o: RowLanes, errors: RowLanes
    ) -> None:
        super().__init__(rng, beta, errors, model.flat_columns, model.joint)
        self.X, self.o = X, o
        self.skipped: Lanes = 0
        self.spared: Lanes = 0
        self.scans_quickly = target.is_cpu()  # a GPU would launch several kernels for each slope

    def information(self) -> ColumnLanes:
        return inner(self.X, self.X)[self.flat_columns :] * (total(self.o) / len(self.o))

    def draw_freest(self, precision: ColumnLanes) -> None:
        """The choice of slopes reads only the precisions, so this is a Gibbs step like any other."""
        if not wide.is_worth_choosing(self.X):
            self.draw(precision)
            return
        places, crowded = wide.freest(self.information() / precision, self.flat_columns)
        at, X, precision = (places, jnp.arange(len(crowded))), wide.picked(self.X, places), self._pad(precision)
        few, sound = self._square_step(X, self.beta[at], precision[at])
        few = jnp.where(sound & ~crowded, few, 0)
        moved = self.beta.at[at].add(few), self.cache - times(X, few), sound

        def move_all() -> tuple[Array, Array, Array]:
            step, sound = self._step(precision, 0.0 * precision)
            return select(crowded, (*self._after(step, sound), sound), moved)

        self.beta, self.cache, sound = lax.cond(crowded.any(), move_all, lambda: moved)
        self.skipped, self.spared = self.skipped + ~sound, (~crowded.any()).astype(jnp.int32)

    def _draw(self, precision: ColumnLanes, mean: ColumnLanes, constant: bool) -> None:
        step, sound = self._step(precision, mean)
        self.beta, self.cache = self._after(step, sound)
        self.skipped += ~sound

    def _after(self, step: ColumnLanes, sound: Array) -> Carry:
        # Soundness does not depend on β, so staying put when it fails is exact.
        step = jnp.where(sound, step, 0)
        return self.beta + step, self.cache - times(self.X, step)

    def _compare(self, beta: ColumnLanes) -> tuple[Array, Array]:
        rise = once(times(self.X, once(beta - self.beta)))
        return inner(self.o * rise, self.cache - rise / 2), self.cache - rise

    def _step(self, precision: ColumnLanes, mean: ColumnLanes) -> tuple[Array, Array]:
        """To a new draw of all the coefficients, by the smaller of two systems, and where it was sound."""
        rows, columns, _ = self.X.shape
        if not columns > rows > self.flat_columns:
            return self._square_step(self.X, self.beta - mean, precision)
        variance = 1 / precision[self.flat_columns :]
        noise = JITTER * jnp.sqrt(variance) * self.rng.normal(variance.shape)
        prior_step = PULL * (mean - self.beta)[self.flat_columns :] + noise
        noise = JITTER * self.rng.normal(self.o.shape)
        return wide.dual_step(self.X, self.o, PULL * self.cache, variance, prior_step, noise)

    def _square_step(self, X: DesignLanes, from_mean: ColumnLanes, precision: ColumnLanes) -> tuple[Array, Array]:
        """Factorise the precision X'oX + diag(precision) of these columns."""
        gradient = transposed(X, self.o * self.cache) - precision * from_mean
        matrix = add_diagonal(gram(X, self.o), precision)
        return solve(matrix, PULL * gradient, JITTER * self.rng.normal(from_mean.shape))

    def _coordinate_step(self) -> Callable[..., tuple[Array, Array]]:
        return coordinate_step(self.X, self.o, self.beta, self.cache)
