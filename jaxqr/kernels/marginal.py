"""Metropolis moves for β with the latent weights integrated out.

Gibbs steps shrink as n grows and as τ nears 0 or 1. These moves are scaled by a pilot fit
and do not. They also serve losses that have no mixture form.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.axes import ColumnLanes, Lanes, Tree
from jaxqr.core.block import Block, Carry
from jaxqr.core.gaussian import add_diagonal, covariance_root
from jaxqr.core.noise import Noise
from jaxqr.core.products import inner, once, times
from jaxqr.core.pytree import select
from jaxqr.kernels.loss import gradient, loss
from jaxqr.kernels.model import Model, State, Tuning

LENGTH = 2.1  # of a trajectory in pilot standard deviations: a third of a turn, so draws are antithetic
FIRST_STEPS, MOST_STEPS = 4, 48  # of a trajectory: enough for a nearly normal posterior, and for one with sharp edges
ACCEPTANCE = 0.84  # the rate that warm-up aims at; a rejection loses the antithetic gain, so it is high
GAIN, DELAY, DECAY = 2, 10, 0.7  # the step size's Robbins-Monro gain at sweep t is GAIN·(t + DELAY)^-DECAY
SHORTEST, JITTER = 0.7, 0.6  # trajectories are 0.7 to 1.3 times LENGTH, so that no direction resonates
# The width, in steps, over which the force rounds each corner of the loss. A step that jumps a sharp corner misjudges
# the work done there; over a ramp its errors cancel with the next steps'. A rough posterior then needs a third as many.
BLUR = 1.5
CAREFUL_STEPS = 16  # a lane that seems to need more may be misled by its few steering rows, so it reads the rest


def init(model: Model, beta: ColumnLanes) -> Tuning:
    """Evaluate the start."""
    return Tuning(loss(model, beta), jnp.full_like(beta[0], jnp.log(LENGTH / FIRST_STEPS)))


def sweep(rng: Noise, model: Model, state: State) -> State:
    """σ | β, then the prior's variables and β | σ."""
    assert state.tuning is not None
    current, log_step = state.tuning
    sigma = model.scale.update(rng, state.sigma, model.rows, current)
    block = Hamiltonian(rng, model, state.beta, current, sigma, jnp.exp(log_step))
    hyper = model.prior.update(rng, state.hyper, block)
    sweeps = state.sweep.astype(sigma.dtype)
    gain = jnp.where(sweeps < model.adapt, GAIN * (sweeps + DELAY) ** -DECAY, 0)
    log_step = jnp.clip(log_step + gain * (block.acceptance - ACCEPTANCE), jnp.log(LENGTH / MOST_STEPS), 0.0)
    tuning = Tuning(block.cache, log_step)
    return state._replace(beta=block.beta, sigma=sigma, hyper=hyper, tuning=tuning, sweep=state.sweep + 1)


class Hamiltonian(Block):
    """Hamiltonian moves for all coefficients, and pilot proposals for single ones."""

    cheap_steps = False  # each evaluates the loss

    def __init__(self, rng: Noise, model: Model, beta: ColumnLanes, current: Lanes, sigma: Lanes, step: Lanes) -> None:
        super().__init__(rng, beta, current, model.flat_columns, model.joint)
        assert model.pilot is not None
        self.model, self.pilot, self.sigma, self.step = model, model.pilot, sigma, step
        self.acceptance: Lanes = ACCEPTANCE

    def information(self) -> ColumnLanes:
        return jnp.diagonal(self.pilot.hessian).T[self.flat_columns :]

    def _draw(self, precision: ColumnLanes, mean: ColumnLanes, constant: bool) -> None:
        from blackjax.mcmc import integrators  # slow to import, and the Gibbs step does not need it

        root = self.pilot.root if constant else covariance_root(add_diagonal(self.pilot.hessian, precision))

        def force(beta: ColumnLanes) -> Array:
            slope = once(gradient(self.model, beta, blur, careful) / self.sigma + precision * (beta - mean))
            return -times(root.swapaxes(0, 1), slope)

        def drift(
            beta: ColumnLanes, velocity: ColumnLanes, step: Lanes, share: float, _: Tree, is_last_call: bool
        ) -> Tree:
            beta = beta + share * step * velocity
            return beta, None if is_last_call else force(beta), None

        def kick(momentum: ColumnLanes, push: ColumnLanes, step: Lanes, share: float, _: Tree) -> Tree:
            momentum = once(momentum + share * step / (1 + step**2 / 4) * push)
            return momentum, None, times(root, momentum), None

        # Drift, kick, drift: it needs no gradient at either end, and no loss on the way.
        leapfrog = integrators.generalized_two_stage_integrator(
            drift,
            kick,
            integrators.velocity_verlet_coefficients,
            lambda momentum, beta, _, velocity, *rest: (momentum, beta, None, velocity),
        )
        steps = jnp.ceil(LENGTH / self.step)
        # Drifts of tan(a/2) around a kick of sin(a) turn a normal by exactly a, so only the rest adds error.
        step = 2 * jnp.tan(LENGTH / steps * (SHORTEST / 2 + JITTER / 2 * self.rng.uniform(steps.shape)))
        information = jnp.diagonal(self.pilot.hessian).T
        speed = 1 if constant else jnp.sqrt((information / (information + precision)).mean(0))  # in the pilot's sds
        blur, careful = BLUR * step * speed, step < LENGTH / CAREFUL_STEPS
        momentum = once(self.rng.normal(self.beta.shape))
        start: Tree = momentum, self.beta, None, times(root, momentum)
        final, beta, *_ = lax.fori_loop(  # a lane that has taken all its steps stands still
            0, steps.max().astype(jnp.int32), lambda k, at: leapfrog(at, jnp.where(k < steps, step, 0)), start
        )

        there = loss(self.model, beta)
        gain = (self.cache - there) / self.sigma
        gain += inner(precision * (self.beta - beta), self.beta + beta - 2 * mean) / 2
        gain += inner(momentum - final, momentum + final) / 2
        self.acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
        accept = self.rng.uniform(gain.shape) < self.acceptance
        self.beta, self.cache = select(accept, (beta, there), (self.beta, self.cache))

    def _compare(self, beta: ColumnLanes) -> tuple[Array, Array]:
        there = loss(self.model, beta)
        return (self.cache - there) / self.sigma, there

    def _coordinate_step(self) -> Callable[..., Carry]:
        slack = self.rng.exponential(self.beta.shape)
        centre, hessian, _ = self.pilot

        def step(j: Array, beta: ColumnLanes, here: Lanes, move: Callable[..., Array]) -> Carry:
            # Move under the pilot's normal likelihood, then correct for the true one.
            old, precision = beta[j], jnp.broadcast_to(hessian[j, j], beta[j].shape)
            mean = old - inner(hessian[j], beta - centre) / precision
            new = move(old, mean, precision)
            moved = lax.dynamic_update_index_in_dim(beta, new, j, 0)
            there = loss(self.model, moved)
            gain = (here - there) / self.sigma + precision * (new - old) * (new + old - 2 * mean) / 2
            return select(gain > -slack[j], (moved, there), (beta, here))

        return step
