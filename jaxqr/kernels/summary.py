"""A whole chain reduced inside its scan, so that memory does not grow with the sweeps."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.kernels.model import Model
from jaxqr.kernels.sweep import init, sweep, visible

BATCHES = 40  # for batch means; each quarter of them is a piece for split R-hat
KEPT = 1000  # evenly spaced draws, for intervals and plots


class Summary(NamedTuple):
    """The first five fields describe β."""

    mean: Array
    sd: Array
    mcse: Array
    r_hat: Array
    kept: Array  # (at most KEPT, p)
    skipped: Array
    others: dict[str, Array]  # posterior means of σ and of the groups' variables


def summarise(model: Model, seed: Array, warmup: int, draws: int) -> Summary:
    """Run `warmup + draws` sweeps as one loop of fixed length. `draws` is at least `BATCHES`."""
    state = init(model, seed)
    batch, kept = draws // BATCHES, min(draws, KEPT)

    def advance(i: Array, carry: Any) -> Any:
        state, origin, sums, trace, others = carry
        state = sweep(model, seed, state)
        count = i - warmup
        origin = jnp.where(count <= 0, state.beta, origin)  # sums about a typical draw keep their digits
        offset = state.beta - origin
        slot = jnp.clip(count // batch, 0, BATCHES)  # the last slot takes the remainder
        sums = lax.dynamic_update_index_in_dim(sums, sums[slot] + jnp.stack([offset, offset**2]), slot, 0)
        trace = lax.dynamic_update_index_in_dim(trace, state.beta, jnp.clip(count // (draws // kept), 0, kept), 0)
        others = {name: jnp.where(count > 0, others[name], 0) + visible(model, state)[name] for name in others}
        return state, origin, sums, trace, others

    def zeros(*shape: int) -> Array:
        return jnp.zeros((*shape, *state.beta.shape), state.beta.dtype)

    others = {name: value for name, value in visible(model, state).items() if name != "beta"}
    start = state, state.beta, zeros(BATCHES + 1, 2), zeros(kept + 1), others
    state, origin, sums, trace, others = lax.fori_loop(0, warmup + draws, advance, start)

    first, second = sums.sum(0) / draws
    means = sums[:BATCHES] / batch
    pieces = means.reshape(4, -1, *means.shape[1:]).mean(1)
    within = (pieces[:, 1] - pieces[:, 0] ** 2).mean(0)
    return Summary(
        mean=origin + first,
        sd=jnp.sqrt((second - first**2) * (draws / (draws - 1))),
        mcse=means[:, 0].std(0, ddof=1) / BATCHES**0.5,
        r_hat=jnp.sqrt(1 + pieces[:, 0].var(0, ddof=1) / within),
        kept=trace[:kept],
        skipped=state.skipped,
        others={name: value / draws for name, value in others.items()},
    )
