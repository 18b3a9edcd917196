"""Running a fit's chains: a host loop around one compiled loop, so that it can report and be stopped."""

import time
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxqr import runner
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
    """All lanes of one model. The draws do not depend on how the sweeps are split into calls."""

    def __init__(self, model: Model, start: np.ndarray | None, seed: int, bar: Any) -> None:
        rows, columns, _ = model.X.shape
        lanes = model.tau.shape[-1]
        rows = rows if model.screen is None else model.screen.near.y.shape[-1]
        factorises = model.pilot is None and kernel.moves_jointly(model.prior)
        self.work = 2000 + lanes * rows * (columns + 20) * (1 + factorises * min(rows, columns) / 8)  # of a sweep
        self._pace, self._bar = 1e8 / self.work, bar
        seeds = np.random.default_rng([seed, 1]).integers(2**32, size=(2, lanes), dtype=np.uint32)
        with jax.enable_x64(True):
            self._model, self._seed = jax.device_put((model, seeds))
            self._state = _init(self._model, self._seed, start)

    def run(self, draws: int, thin: int) -> dict[str, np.ndarray]:
        """The last of every `thin` sweeps, `draws` times."""
        kept: dict[str, np.ndarray] = {}
        done, room = 0, _room(self._state, self._model)
        while done < draws * thin:
            slot, first = divmod(done, thin)
            count = int(min(max(self._pace, 1), draws * thin - done, room * thin - first))
            began = time.perf_counter()
            with jax.enable_x64(True):
                self._state, values = _advance(self._model, self._seed, self._state, first, first + count, thin)
            filled = -(-(first + count) // thin)
            for name, value in values.items():
                if name not in kept:
                    kept[name] = np.empty((draws, *value.shape[1:]))
                kept[name][slot : slot + filled] = np.asarray(value)[:filled]
            self._pace = max(self._pace / 2, count * SECONDS / (time.perf_counter() - began))
            done += count
            self._bar.update(count)
        return kept

    @property
    def skipped(self) -> float:
        """The largest share of a lane's sweeps that left β alone for numerical reasons."""
        return float(np.asarray(self._state.skipped).max() / max(int(np.asarray(self._state.sweep)), 1))
