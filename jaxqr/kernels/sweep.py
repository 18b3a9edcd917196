"""One sweep of the sampler, and the one loop over sweeps that fits, `sample` and studies share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.axes import ColumnLanes, Seeds
from jaxqr.core.noise import Noise
from jaxqr.core.products import inner, times, total
from jaxqr.kernels import augmented, effects, marginal
from jaxqr.kernels.model import Model, State

Variables = dict[str, Array]
BEFORE_FIRST = np.uint32(2**32 - 1)  # the sweep number whose noise disperses the starts


def init(model: Model, seed: Seeds, beta: ColumnLanes | None = None) -> State:
    """The state at `beta`, or at a start that is dispersed in size and sign."""
    X, y = model.X, model.y
    if beta is None:
        noise = Noise(seed, jnp.asarray(BEFORE_FIRST), y.dtype).normal((X.shape[1], seed.shape[-1]))
        if model.pilot is None:
            squares = inner(X, X)
            beta = noise * jnp.sqrt((inner(y, y) + 1e-12) / (jnp.where(squares > 0, squares, 1) * X.shape[1]))
        else:
            beta = model.pilot.centre + times(model.pilot.root, noise)
    tuning = None if model.pilot is None else marginal.init(model, beta)
    loss = total(model.weigh(model.outcome.loss(y, model.linear(beta), model.tau))) if tuning is None else tuning.loss
    sigma, hyper = model.scale.typical(model.rows, loss), model.prior.init(beta[model.flat_columns :])
    latent = tuple(effects.init(term, loss) for term in model.terms)
    none = jnp.zeros(sigma.shape, jnp.int32)
    return State(beta, sigma, hyper, latent, tuning, none, jnp.uint32(0), none)


def sweep(model: Model, seed: Seeds, state: State) -> State:
    """Advance every lane by one sweep."""
    route = augmented if model.pilot is None else marginal
    return route.sweep(Noise(seed, state.sweep, state.beta.dtype), model, state)


def run[Kept](
    model: Model,
    seed: Seeds,
    state: State,
    sweeps: tuple[Array | int, Array | int],
    keep: Callable[[Array, Variables, Kept], Kept],
    kept: Kept,
) -> tuple[State, Kept]:
    """Take the sweeps numbered from `sweeps[0]` up to `sweeps[1]`, and fold each one's variables into `kept`."""

    def numbered(state: State, number: Array | int) -> State:  # from the loop's counter, since a second costs a launch
        return state._replace(sweep=before + jnp.asarray(number - sweeps[0]).astype(before.dtype))

    def step(number: Array, carry: tuple[State, Kept]) -> tuple[State, Kept]:
        state = sweep(model, seed, numbered(carry[0], number))
        return state._replace(sweep=before), keep(number, visible(model, state), carry[1])

    before = state.sweep
    state, kept = lax.fori_loop(*sweeps, step, (state, kept))
    return numbered(state, sweeps[1]), kept


def visible(model: Model, state: State) -> Variables:
    """The variables that users see."""
    values = {"beta": state.beta, "sigma": state.sigma}
    for term, latent in zip(model.terms, state.effects, strict=True):
        values |= effects.visible(term, latent)
    return values


def blank(model: Model, state: State, length: int) -> Variables:
    """Room for `length` draws."""
    return jax.tree.map(lambda value: jnp.zeros((length, *value.shape), value.dtype), visible(model, state))


def record(slot: Array, values: Variables, draws: Variables) -> Variables:
    """The draws, with these values written at `slot`."""
    return {name: lax.dynamic_update_index_in_dim(draws[name], values[name], slot, 0) for name in draws}
