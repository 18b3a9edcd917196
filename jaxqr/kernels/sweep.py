"""One sweep of the sampler, shared by single fits and studies, and the choice between its two routes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxqr.core.noise import Noise
from jaxqr.core.products import inner, times, total
from jaxqr.core.pytree import lane_count
from jaxqr.kernels import augmented, groups, marginal, pilot
from jaxqr.kernels.model import Model, State
from jaxqr.outcomes import Censored
from jaxqr.priors import Bridge, Normal, Prior, ScaleMixture

MOVES = ("auto", "gibbs", "marginal")
BEFORE_FIRST = np.uint32(2**32 - 1)  # the sweep number whose noise disperses the starts


def moves_jointly(prior: Prior) -> bool:
    """Whether the prior is normal given its own variables, so that all slopes move at once."""
    return isinstance(prior, Normal | ScaleMixture) or (isinstance(prior, Bridge) and prior.mixture)


def uses_pilot(model: Model, moves: str = "auto", few_lanes: bool = False) -> bool:
    """Whether β takes marginal moves. "auto" picks the route with more effective draws a second.

    Gibbs steps are vectorised over lanes, so a single fit's few lanes leave them sooner.
    """
    if moves not in MOVES:
        raise ValueError(f"moves must be one of {', '.join(MOVES)}, not {moves!r}")
    if moves == "marginal" and model.groups is not None:
        raise ValueError("marginal moves cannot be combined with group")
    if isinstance(model.outcome, Censored):  # Powell's loss has no mixture form
        return True
    if moves != "auto":
        return moves == "marginal"
    rows, columns = model.X.shape[:2]
    if isinstance(model.prior, Normal):
        least = max(20, 4 * columns) if few_lanes else max(50, 8 * columns)
    else:
        least = max(40 if few_lanes else 300, 8 * columns)
    return model.groups is None and rows >= least


def with_pilot(model: Model) -> Model:
    """The model with a pilot fitted in each lane."""
    axes = jax.tree.map(lambda leaf: None if leaf.shape[-1] == 1 else -1, model)
    squeezed = jax.tree.map(lambda leaf: jnp.asarray(leaf[..., 0] if leaf.shape[-1] == 1 else leaf), model)
    with jax.default_matmul_precision("highest"):
        fitted = jax.vmap(lambda one: pilot.approximate(one).pilot, (axes,), -1, axis_size=lane_count(model))(squeezed)
    return model.replace(pilot=fitted)


def init(model: Model, seed: Array, beta: Array | None = None) -> State:
    """The state at `beta`, or at a start that is dispersed in size and sign. `seed` is (2, lanes)."""
    X, y = model.X, model.y
    if beta is None:
        noise = Noise(seed, jnp.asarray(BEFORE_FIRST), y.dtype).normal((X.shape[1], seed.shape[-1]))
        if model.pilot is None:
            squares = inner(X, X)
            beta = noise * jnp.sqrt((inner(y, y) + 1e-12) / (jnp.where(squares > 0, squares, 1) * X.shape[1]))
        else:
            beta = model.pilot.centre + times(model.pilot.root, noise)
    extra: object = None
    if model.pilot is None:
        loss = total(model.weigh(model.outcome.loss(y, times(X, beta), model.tau)))
        extra = model.groups and groups.init(model.groups, loss)
    else:
        extra = tuning = marginal.init(model, beta)
        loss = tuning.loss
    sigma, hyper = model.scale.typical(model.rows, loss), model.prior.init(beta[model.free :])
    return State(beta, sigma, hyper, extra, jnp.zeros(sigma.shape, jnp.int32), jnp.uint32(0))


def sweep(model: Model, seed: Array, state: State) -> State:
    """Advance every lane by one sweep."""
    route = augmented if model.pilot is None else marginal
    return route.sweep(Noise(seed, state.sweep, state.beta.dtype), model, state)


def blank(model: Model, state: State, length: int) -> dict[str, Array]:
    """Room for `length` draws."""
    return jax.tree.map(lambda value: jnp.zeros((length, *value.shape), value.dtype), visible(model, state))


def record(model: Model, state: State, draws: dict[str, Array], slot: Array) -> dict[str, Array]:
    """The draws, with the state written at `slot`."""
    values = visible(model, state)
    return {name: lax.dynamic_update_index_in_dim(draws[name], values[name], slot, 0) for name in draws}


def visible(model: Model, state: State) -> dict[str, Array]:
    """The variables that users see."""
    values = {"beta": state.beta, "sigma": state.sigma}
    if model.groups is not None:
        values |= {"group_effect": state.extra.values, "group_sd": state.extra.precision**-0.5}
    return values
