"""A whole chain reduced inside its scan, so that memory does not grow with the sweeps."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxqr.core.axes import ColumnLanes, Lanes, Numeric, Seeds
from jaxqr.kernels import sweep
from jaxqr.kernels.model import Model
from jaxqr.kernels.sweep import Variables

BATCHES = 40  # for batch means; each quarter of them is a piece for split R-hat
KEPT = 1000  # evenly spaced draws, for intervals and plots


class Summary(NamedTuple):
    """The first four fields describe β."""

    mean: ColumnLanes
    sd: ColumnLanes
    mcse: ColumnLanes
    kept: Numeric  # (at most KEPT, columns, lanes)
    r_hat: Lanes  # the largest among the coefficients and the logs of σ and the terms' sds
    skipped: Lanes
    others: Variables  # posterior means of σ and of the terms' variables


class _Sums(NamedTuple):
    origin: Array  # a typical draw: sums about it keep their digits. Shaped as `running`, so one kernel makes both
    running: Array  # the sums of the batch at hand
    batches: Array  # (BATCHES + 1, first and second powers, variables, lanes); the last takes the remainder
    kept: Array
    others: Variables


def summarise(
    model: Model,
    seed: Seeds,
    warmup: int,
    draws: int,
    start: ColumnLanes | None = None,
    view: Callable[[ColumnLanes], ColumnLanes] = lambda beta: beta,
) -> Summary:
    """Run `warmup + draws` sweeps as one loop, and describe `view(β)`. `draws` is at least `BATCHES`."""
    state = sweep.init(model, seed, start)
    batch, kept, columns = draws // BATCHES, min(draws, KEPT), len(state.beta)

    def watched(values: Variables) -> ColumnLanes:
        scales = [jnp.log(value) for value in values.values() if value.ndim == 1]
        rows = jnp.pad(view(values["beta"]), ((0, len(scales)), (0, 0)))
        for k, scale in enumerate(scales):  # selects, unlike joins, need no launch of their own on a GPU
            rows = jnp.where(jnp.arange(len(rows))[:, None] == columns + k, scale, rows)
        return rows

    def add(number: Array, values: Variables, sums: _Sums) -> _Sums:
        count, now = number - warmup, watched(values)
        origin, slot = jnp.where(count <= 0, now, sums.origin), jnp.clip(count // batch, 0, BATCHES)
        powers = (now - origin) * jnp.where(jnp.arange(2)[:, None, None] == 1, now - origin, 1)
        running = jnp.where(count > slot * batch, sums.running, 0) + powers
        return _Sums(
            origin,
            running,
            lax.dynamic_update_index_in_dim(sums.batches, running, slot, 0),
            lax.dynamic_update_index_in_dim(sums.kept, now[:columns], jnp.clip(count // (draws // kept), 0, kept), 0),
            {name: jnp.where(count > 0, value, 0) + values[name] for name, value in sums.others.items()},
        )

    others = sweep.visible(model, state)
    origin, beta = watched(others), others.pop("beta")
    batches, trace = (
        jnp.zeros((BATCHES + 1, 2, *origin.shape), beta.dtype),
        jnp.zeros((kept + 1, *beta.shape), beta.dtype),
    )
    sums = _Sums(batches[0], batches[0], batches, trace, others)
    state, sums = sweep.run(model, seed, state, (0, warmup + draws), add, sums)

    first, second = sums.batches.sum(0)[:, :columns] / draws
    means = sums.batches[:BATCHES] / batch
    pieces = means.reshape(4, -1, *means.shape[1:]).mean(1)
    within, between = (pieces[:, 1] - pieces[:, 0] ** 2).mean(0), pieces[:, 0].var(0, ddof=1)
    return Summary(
        mean=sums.origin[0, :columns] + first,
        sd=jnp.sqrt((second - first**2) * (draws / (draws - 1))),
        mcse=means[:, 0, :columns].std(0, ddof=1) / BATCHES**0.5,
        kept=sums.kept[:kept],
        r_hat=jnp.sqrt(1 + jnp.where(between > 0, between / within, 0).max(0)),  # a constant has none
        skipped=state.skipped,
        others={name: value / draws for name, value in sums.others.items()},
    )
