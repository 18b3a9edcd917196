"""The sampler as pure JAX functions on arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxqr import checks
from jaxqr.core.pytree import lane_count, one_lane
from jaxqr.kernels import sweep as kernel
from jaxqr.kernels.model import Groups, Model, State
from jaxqr.outcomes import Binary, Continuous
from jaxqr.priors import InverseGamma, Normal, Prior
from jaxqr.priors.scale import as_scale


class Draws(NamedTuple):
    """One chain. The first axis counts draws, and the last two fields are None without groups."""

    beta: Array
    sigma: Array
    group_effect: Array | None = None
    group_sd: Array | None = None


class ChainState(NamedTuple):
    """The state of `gibbs`, with the coefficients as BlackJAX's `position`."""

    position: Array
    sigma: Array
    latent: State


def sample(
    key: Array,
    X: Any,
    y: Any,
    tau: Any,
    prior: Prior | None = None,
    *,
    draws: int = 1000,
    warmup: int = 500,
    moves: str = "auto",
    **options: Any,
) -> Draws:
    """Run one chain on the textbook posterior, in the precision of `X` and `y`.

    `options` are `scale`, `outcome`, `weights`, `unshrunk`, `group`, `groups` and `group_scale`.
    `moves` is "gibbs", "marginal" or "auto". Axes that `vmap` adds run as one batched chain.
    """
    draws, warmup = checks.count("draws", draws), checks.count("warmup", warmup, least=0)
    model = build_model(X, y, tau, prior, **options)
    model = model.replace(adapt=model.adapt + warmup)
    piloted = kernel.uses_pilot(model, moves)

    def run(model: Model, seed: Array) -> dict[str, Array]:
        model = kernel.with_pilot(model) if piloted else model
        seed = jnp.broadcast_to(seed, (2, lane_count((model, seed))))

        def advance(i: Array, carry: Any) -> Any:
            state = kernel.sweep(model, seed, carry[0])
            return state, kernel.record(model, state, carry[1], jnp.maximum(i - warmup, 0))

        state = kernel.init(model, seed)
        return lax.fori_loop(0, warmup + draws, advance, (state, kernel.blank(model, state, draws)))[1]

    return Draws(**{name: value[..., 0] for name, value in _over_lanes(run)(model, _seed(key)).items()})


def gibbs(X: Any, y: Any, tau: Any, prior: Prior | None = None, **options: Any) -> Any:
    """The kernel as a BlackJAX algorithm: `state = init(beta)`, then `state, info = step(key, state)`."""
    from blackjax.base import SamplingAlgorithm

    model = jax.tree.map(jnp.asarray, build_model(X, y, tau, prior, **options))
    model = kernel.with_pilot(model) if kernel.uses_pilot(model, "gibbs") else model

    def wrap(state: State) -> ChainState:
        return ChainState(state.beta[:, 0], state.sigma[0], state)

    def init(position: Any, rng_key: Any = None) -> Any:
        beta = jnp.asarray(position, model.y.dtype)[:, None]
        return wrap(kernel.init(model, jnp.zeros((2, 1), jnp.uint32), beta))

    def step(rng_key: Any, state: Any) -> Any:
        new = kernel.sweep(model, _seed(rng_key), state.latent)
        return wrap(new), {"skipped": (new.skipped > state.latent.skipped)[0]}

    return SamplingAlgorithm(init, step)


def build_model(
    X: Any,
    y: Any,
    tau: Any,
    prior: Prior | None = None,
    *,
    scale: Any = None,
    outcome: Continuous | None = None,
    weights: Any = None,
    unshrunk: int = 0,
    group: Any = None,
    groups: int | None = None,
    group_scale: Any = 1.0,
) -> Model:
    """A model with one lane, from arrays without a lane axis."""
    prior, outcome = checks.parts(prior, outcome, scale, weighted=weights is not None, grouped=group is not None)
    prior, X, y = prior or Normal(), jnp.asarray(X), jnp.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise ValueError(f"X must be (rows, columns) and y (rows,), not {X.shape} and {y.shape}")
    if jnp.asarray(tau).ndim:
        raise ValueError("tau must be one level here: use vmap for several")
    if not isinstance(tau, jax.core.Tracer):
        checks.levels(tau)
    if checks.count("unshrunk", unshrunk, least=0) >= X.shape[1]:
        raise ValueError(f"unshrunk must be less than the {X.shape[1]} columns of X")
    if scale is None:
        scale = 1.0 if isinstance(outcome, Binary) else InverseGamma()
    free = 0 if isinstance(prior, Normal) else unshrunk
    model = Model(X, y, tau, prior, as_scale(scale), outcome, weights, free=free, joint=len(X) >= 4 * X.shape[1])
    dtype = jnp.result_type(X, y, float)
    model = one_lane(model, dtype)
    if group is None:
        return model
    count = checks.count("groups", groups, least=2)
    return model.replace(groups=Groups(one_lane(group, jnp.int32), one_lane(group_scale, dtype), count))


def _seed(key: Array) -> Array:
    return jax.random.bits(key, (2, 1), jnp.uint32)


def _over_lanes(function: Callable[[Model, Array], Any]) -> Callable[[Model, Array], Any]:
    """Make `vmap` fold its axis into the lanes, where the kernels are fastest."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: Any, *arguments: Any) -> Any:
        if batched[0].groups is not None and batched[0].groups.index:
            raise ValueError("vmap cannot map over group: all chains must share it")
        lanes = lane_count(arguments)

        def fold(leaf: Array, mapped: bool) -> Array:
            if not mapped and leaf.shape[-1] == 1:
                return leaf
            leaf = jnp.moveaxis(leaf, 0, -2) if mapped else leaf[..., None, :]
            return jnp.broadcast_to(leaf, (*leaf.shape[:-2], size, lanes)).reshape(*leaf.shape[:-2], -1)

        def unfold(leaf: Array) -> Array:
            leaf = jnp.broadcast_to(leaf, (*leaf.shape[:-1], size * lanes))
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, lanes), -2, 0)

        result = jax.tree.map(unfold, wrapped(*jax.tree.map(fold, arguments, tuple(batched))))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped
