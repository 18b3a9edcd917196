"""The sampler as pure JAX functions on arrays."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import checks
from jaxqr.core.axes import Numeric, Seeds, Tree
from jaxqr.core.pytree import lane_count, one_lane
from jaxqr.kernels import sweep
from jaxqr.kernels.model import Model, State
from jaxqr.kernels.sweep import Variables
from jaxqr.outcomes import Continuous
from jaxqr.plan.build import as_given
from jaxqr.plan.route import routed
from jaxqr.priors import InverseGamma, Prior
from jaxqr.spec import Spec
from jaxqr.terms import RandomIntercept
from jaxqr.terms.base import Columns

if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm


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
    X: Numeric,
    y: Numeric,
    tau: Numeric,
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
    model = _model(X, y, tau, prior, moves, **options)

    def keep(number: Array, values: Variables, kept: Variables) -> Variables:
        return sweep.record(jnp.maximum(number - warmup, 0), values, kept)

    def run(model: Model, seed: Seeds) -> Variables:
        model, seed = routed(model, moves), jnp.broadcast_to(seed, (2, lane_count((model, seed))))
        state = sweep.init(model, seed)
        return sweep.run(model, seed, state, (0, warmup + draws), keep, sweep.blank(model, state, draws))[1]

    found = _over_lanes(run)(model.replace(adapt=model.adapt + warmup), _seed(key))
    return Draws(**{name: value[..., 0] for name, value in found.items()})


def gibbs(X: Numeric, y: Numeric, tau: Numeric, prior: Prior | None = None, **options: Any) -> "SamplingAlgorithm":
    """The kernel as a BlackJAX algorithm: `state = init(beta)`, then `state, info = step(key, state)`."""
    from blackjax.base import SamplingAlgorithm

    model = jax.tree.map(jnp.asarray, _model(X, y, tau, prior, "auto", **options))
    model = routed(model, "gibbs" if model.outcome.has_gibbs_step else "marginal")

    def wrap(state: State) -> ChainState:
        return ChainState(state.beta[:, 0], state.sigma[0], state)

    def init(position: Tree, rng_key: Array | None = None) -> Tree:
        beta = jnp.asarray(position, model.y.dtype)[:, None]
        return wrap(sweep.init(model, jnp.zeros((2, 1), jnp.uint32), beta))

    def step(rng_key: Array, state: Tree) -> Tree:
        new = sweep.sweep(model, _seed(rng_key), state.latent)
        return wrap(new), {"skipped": (new.skipped > state.latent.skipped)[0]}

    return SamplingAlgorithm(init, step)


def _model(
    X: Numeric,
    y: Numeric,
    tau: Numeric,
    prior: Prior | None,
    moves: str,
    *,
    scale: InverseGamma | Numeric = None,
    outcome: Continuous | None = None,
    weights: Numeric = None,
    unshrunk: int = 0,
    group: Numeric = None,
    groups: int | None = None,
    group_scale: Numeric = 1.0,
) -> Model:
    """The checked arguments, as a model with one lane."""
    terms = [] if group is None else [RandomIntercept(by="group")]
    spec = Spec(prior, scale, Continuous() if outcome is None else outcome, terms, moves=moves)
    spec, X, y = spec.textbook().checked(weights is not None), jnp.asarray(X), jnp.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise ValueError(f"X must be (rows, columns) and y (rows,), not {X.shape} and {y.shape}")
    if jnp.asarray(tau).ndim:
        raise ValueError("tau must be one level here: use vmap for several")
    if not isinstance(tau, jax.core.Tracer):
        checks.levels(tau)
    if checks.count("unshrunk", unshrunk, least=0) >= X.shape[1]:
        raise ValueError(f"unshrunk must be less than the {X.shape[1]} columns of X")
    dtype = jnp.result_type(X, y, float)
    given = as_given(spec, X, spec.outcome.linearised(y), tau, weights=weights, flat_columns=unshrunk)
    model: Model = one_lane(given, dtype)
    if group is None:
        return model
    term = Columns(None, np.ones((len(y), 1)), group_scale, checks.count("groups", groups, least=2), RandomIntercept)
    return model.replace(terms=(one_lane(term, dtype).replace(index=one_lane(group, jnp.int32)),))


def _seed(key: Array) -> Seeds:
    return jax.random.bits(key, (2, 1), jnp.uint32)


def _over_lanes(function: Callable[[Model, Seeds], Variables]) -> Callable[[Model, Seeds], Variables]:
    """Make `vmap` fold its axis into the lanes, where the kernels are fastest."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: tuple[Model, bool], *arguments: Tree) -> tuple[Variables, Tree]:
        if any(term.index for term in batched[0].terms):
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
