"""Running a fit's chains: a host loop around one compiled loop, so that it can report and be stopped."""

import functools
import time
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxqr import runner
from jaxqr.fitting.lanes import Batch
from jaxqr.kernels import sweep as kernel
from jaxqr.kernels.model import Model, State

SECONDS = 0.25  # in one compiled call


def _room(state: State, model: Model) -> int:
    values = len(state.beta) + (model.groups.count if model.groups else 0)
    return int(np.clip(2**21 // (values * len(state.sigma)), 2, 1024))


@runner.program
def _advance(model: Model, seed: Array, state: State, first: Array, last: Array, thin: Array) -> Any:
    def step(i: Array, carry: Any) -> Any:
        state = kernel.sweep(model, seed, carry[0])
        return state, kernel.record(model, state, carry[1], i // thin)

    return lax.fori_loop(first, last, step, (state, kernel.blank(model, state, _room(state, model))))


_init = runner.program(kernel.init)


class Chains:
    """All lanes of some batches. The draws do not depend on how the sweeps are split into calls."""

    def __init__(self, batches: list[Batch], seed: int, bar: Any) -> None:
        model = batches[0].model
        rows, columns, _ = model.X.shape
        lanes = len(batches) * model.tau.shape[-1]
        rows = rows if model.screen is None else model.screen.near.y.shape[-1]
        factorises = model.pilot is None and kernel.moves_jointly(model.prior)
        self.work = 2000 + lanes * rows * (columns + 20) * (1 + factorises * min(rows, columns) / 8)  # of a sweep
        self._pace, self._bar = 1e8 / self.work, bar
        seeds = np.random.default_rng([seed, 1]).integers(2**32, size=(2, lanes), dtype=np.uint32)
        self._inputs = list(zip(_placed([one.model for one in batches]), np.hsplit(seeds, len(batches)), strict=True))
        self._states = [runner.call(_init, *given, one.start) for given, one in zip(self._inputs, batches, strict=True)]
        self._room = _room(self._states[0], model)

    def run(self, draws: int, thin: int) -> dict[str, np.ndarray]:
        """The last of every `thin` sweeps, `draws` times."""
        kept: dict[str, np.ndarray] = {}
        done = 0
        while done < draws * thin:
            slot, first = divmod(done, thin)
            count = int(min(max(self._pace, 1), draws * thin - done, self._room * thin - first))
            began = time.perf_counter()
            parts = runner.each(functools.partial(self._step, first, first + count, thin), range(len(self._states)))
            for name in parts[0]:
                values = np.concatenate([part[name] for part in parts], -1)
                if name not in kept:
                    kept[name] = np.empty((draws, *values.shape[1:]))
                kept[name][slot : slot + len(values)] = values
            self._pace = max(self._pace / 2, count * SECONDS / (time.perf_counter() - began))
            done += count
            self._bar.update(count)
        return kept

    @property
    def skipped(self) -> float:
        """The largest share of a lane's sweeps that left β alone for numerical reasons."""
        return max(float(state.skipped.max() / max(state.sweep, 1)) for state in self._states)

    def _step(self, first: int, last: int, thin: int, batch: int) -> dict[str, np.ndarray]:
        self._states[batch], values = runner.call(
            _advance, *self._inputs[batch], self._states[batch], first, last, thin
        )
        return {name: value[: -(-last // thin)].copy() for name, value in values.items()}


def _placed(models: list[Model]) -> list[Model]:
    """Large arrays go to the device once, however many models share them. Small ones travel faster with each call."""
    large = {id(leaf): leaf for leaf in jax.tree.leaves(models) if leaf.size > 2**13}
    with jax.enable_x64(True):
        placed = jax.device_put(large)
    return list(jax.tree.map(lambda leaf: placed.get(id(leaf), leaf), models))
