"""The Gibbs step. Given latent weights w, the model is a weighted normal regression:

r = ξw + √(2σw)·z,    ξ = 1 - 2τ,    w ~ Exp(rate τ(1-τ)/σ),    z ~ N(0, 1).
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxqr.core.axes import ColumnLanes, DesignLanes, Lanes, RowLanes
from jaxqr.core.block import Block
from jaxqr.core.conditionals import coordinate_step
from jaxqr.core.gaussian import add_diagonal, solve
from jaxqr.core.noise import Noise
from jaxqr.core.products import gram, inner, once, outer_gram, times, total, transposed
from jaxqr.core.variates import gig
from jaxqr.kernels import effects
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
        return State(block.beta, sigma, hyper, (), None, state.skipped + block.skipped, state.sweep + 1)

    # β moves together with each term in turn, since any of them may be able to stand in for a column of X.
    beta, hyper, latent, skipped = state.beta, state.hyper, [], 0 * state.skipped
    for term, old in terms:
        given = effects.Conditional(term, old, model.X, o, errors)
        block = Regression(rng, model, beta, *given.integrated_out())
        hyper = model.prior.update(rng, hyper, block)
        latent.append(given.draw(rng, block.beta - beta))
        errors = given.errors - effects.fitted(term, latent[-1]) - times(model.X, block.beta - beta)
        beta, skipped = block.beta, jnp.maximum(skipped, block.skipped)
    return State(beta, sigma, hyper, tuple(latent), None, state.skipped + skipped, state.sweep + 1)


class Regression(Block):
    """Errors e = t - Xβ with precisions o. Steps are taken from the current β, which keeps float32 accurate."""

    def __init__(
        self, rng: Noise, model: Model, beta: ColumnLanes, X: DesignLanes, o: RowLanes, errors: RowLanes
    ) -> None:
        super().__init__(rng, beta, errors, model.flat_columns, model.joint)
        self.X, self.o = X, o
        self.skipped: Lanes = 0

    def _draw(self, precision: ColumnLanes, mean: ColumnLanes, constant: bool) -> None:
        rows, columns, _ = self.X.shape
        step, sound = (self._wide_step if columns > rows > self.flat_columns else self._step)(precision, mean)
        # Soundness does not depend on β, so staying put when it fails is exact.
        step = jnp.where(sound, step, 0)
        self.beta, self.cache = self.beta + step, self.cache - times(self.X, step)
        self.skipped += ~sound

    def _compare(self, beta: ColumnLanes) -> tuple[Array, Array]:
        rise = once(times(self.X, once(beta - self.beta)))
        return inner(self.o * rise, self.cache - rise / 2), self.cache - rise

    def _step(self, precision: ColumnLanes, mean: ColumnLanes) -> tuple[Array, Array]:
        """Factorise the p × p precision X'oX + diag(precision)."""
        gradient = transposed(self.X, self.o * self.cache) - precision * (self.beta - mean)
        matrix = add_diagonal(gram(self.X, self.o), precision)
        return solve(matrix, PULL * gradient, JITTER * self.rng.normal(self.beta.shape))

    def _wide_step(self, precision: ColumnLanes, mean: ColumnLanes) -> tuple[Array, Array]:
        """The same law through an n × n system (Bhattacharya, Chakraborty and Mallick 2016)."""
        root, X, variance = jnp.sqrt(self.o), self.X[:, self.flat_columns :], 1 / precision[self.flat_columns :]
        noise = JITTER * jnp.sqrt(variance) * self.rng.normal(variance.shape)
        step = PULL * (mean - self.beta)[self.flat_columns :] + noise
        target = root * (PULL * self.cache - times(X, step)) + JITTER * self.rng.normal(root.shape)
        flat = self.X[:, : self.flat_columns] * root[:, None]
        kernel = add_diagonal(root[:, None] * outer_gram(X, variance) * root, jnp.ones_like(root))
        sides = jnp.concatenate([target[:, None], flat], axis=1)
        duals, sound = jax.vmap(lambda side: solve(kernel, side, 0 * root), 1, (1, None))(sides)
        dual, levels = duals[:, 0], step[:0]
        if self.flat_columns:  # a flat prior has no variance to draw from: fit its columns by generalised least squares
            cross = inner(flat[:, :, None], duals[:, None])
            levels, also = solve(cross[:, 1:], cross[:, 0], 0 * cross[:, 0])
            dual, sound = dual - times(duals[:, 1:], levels), sound & also
        return jnp.concatenate([levels, step + variance * transposed(X, root * dual)]), sound

    def _coordinate_step(self) -> Callable[..., tuple[Array, Array]]:
        return coordinate_step(self.X, self.o, self.beta, self.cache)
