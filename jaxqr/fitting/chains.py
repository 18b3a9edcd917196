"""Running a fit's chains: a host loop around one compiled loop, so that it can report and be stopped."""

import functools
import threading
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from jaxqr import runner
from jaxqr.core.axes import Draws, Seeds
from jaxqr.fitting.settings import Settings
from jaxqr.kernels import marginal, sweep
from jaxqr.kernels.model import Model, State
from jaxqr.plan import lanes, padding
from jaxqr.plan.build import Plan

SECONDS = 0.25  # in one compiled call: Ctrl-C waits no longer
FIRST_WORK = 1e8  # in the first call, before the pace is known
BUFFER, MOST_SLOTS = 2**21, 1024  # values and draws that one call may return
CALL_WORK, ROW_WORK, FACTOR_SPEED, SCAN_PASSES = 2000, 20, 8, 4  # a rough cost in multiplications: see `Chains.work`
USUAL_STEPS = 8  # of a trajectory, which that cost allows for
LARGE = 2**13  # values, from which an array is placed on the device once rather than sent with each call


def _slots(model: Model, state: State) -> int:
    values = len(state.beta) + sum(term.count * term.values.shape[1] for term in model.terms)
    return int(np.clip(BUFFER // (values * len(state.sigma)), 2, MOST_SLOTS))


@runner.program
def _advance(model: Model, seed: Seeds, state: State, first: Array, last: Array, thin: Array) -> object:
    room = sweep.blank(model, state, _slots(model, state))
    return sweep.run(model, seed, state, (first, last), lambda i, *rest: sweep.record(i // thin, *rest), room)


_init = runner.program(sweep.init)


class Chains:
    """`copies` chains for each plan. The draws do not depend on how the sweeps are split into calls."""

    def __init__(
        self, plans: Sequence[Plan], copies: int, width: int, settings: Settings, count: Callable[[int], object]
    ) -> None:
        plans = padding.to_shared_shape(plans)
        rows, columns = plans[0].model.X.shape
        normals = np.random.default_rng(settings.seed).normal(size=(len(plans), columns, copies))
        batches = lanes.batches(plans, copies, width, settings.warmup, normals)
        model, total = batches[0].model, len(plans) * copies
        rows = rows if model.screen is None else model.screen.near.y.shape[-1]
        self._screened_by = len(model.X) / rows
        factoring = min(rows, columns) / FACTOR_SPEED if model.pilot is None and model.prior.moves_jointly else 0
        self._pass_work, self._factoring, self._count = total * rows * (columns + ROW_WORK), factoring, count
        self._taken, self._counting = 0, threading.Lock()  # sweeps, summed over the batches
        self._restore = [np.array(part) for part in zip(*(plan.restore for plan in plans), strict=True)]
        seeds = np.random.default_rng([settings.seed, 1]).integers(2**32, size=(2, total), dtype=np.uint32)
        self._inputs = list(zip(_placed([one.model for one in batches]), np.hsplit(seeds, len(batches)), strict=True))
        self._states = [runner.call(_init, *given, one.start) for given, one in zip(self._inputs, batches, strict=True)]
        self._slots, self._pace = _slots(model, self._states[0]), FIRST_WORK * len(batches) / self.work

    def run(self, draws: int, thin: int) -> Draws:
        """The last of every `thin` sweeps, `draws` times, in the data's units. Plans take the place of levels."""
        parts = runner.each(functools.partial(self._run_batch, draws, thin), range(len(self._states)))
        return {name: self._restored(name, np.concatenate([part[name] for part in parts], -1)) for name in parts[0]}

    @property
    def work(self) -> float:
        """Of a sweep of all the chains, so far: a pass over X, and a factorisation or else a scan."""
        spared = np.mean([np.max(state.spared) / max(state.sweep, 1) for state in self._states])
        passes = 1 + (1 - spared) * self._factoring + spared * SCAN_PASSES
        return float(CALL_WORK + self._pass_work * passes * np.mean([self._detour(state) for state in self._states]))

    def _detour(self, state: State) -> float:
        """The cost of its trajectories over the usual. Those with the most steps have mostly left their screen."""
        steps = 0 if state.tuning is None else np.ceil(marginal.LENGTH / np.exp(state.tuning.log_step)).max()
        return float(max(1, steps / USUAL_STEPS) * (self._screened_by if steps >= marginal.MOST_STEPS else 1))

    @property
    def skipped(self) -> float:
        """The largest share of a lane's sweeps that left β alone for numerical reasons."""
        return max(float(state.skipped.max() / max(state.sweep, 1)) for state in self._states)

    def _run_batch(self, draws: int, thin: int, batch: int) -> dict[str, np.ndarray]:
        kept: dict[str, np.ndarray] = {}
        done = 0
        while done < draws * thin:
            slot, first = divmod(done, thin)
            count = int(min(max(self._pace, 1), draws * thin - done, self._slots * thin - first))
            began, given = time.perf_counter(), (*self._inputs[batch], self._states[batch])
            self._states[batch], found = runner.call(_advance, *given, first, first + count, thin)
            self._pace = max(self._pace / 2, count * SECONDS / (time.perf_counter() - began))
            for name, values in found.items():
                if name not in kept:
                    kept[name] = np.empty((draws, *values.shape[1:]))
                filled = -(-(first + count) // thin)
                kept[name][slot : slot + filled] = values[:filled]
            done += count
            self._report(count)
        return kept

    def _report(self, sweeps: int) -> None:
        """Progress is the batches' mean."""
        with self._counting:
            before, self._taken = self._taken, self._taken + sweeps
            self._count(self._taken // len(self._states) - before // len(self._states))

    def _restored(self, name: str, working: np.ndarray) -> np.ndarray:
        origin, matrix, size = self._restore
        values = np.moveaxis(working.reshape(*working.shape[:-1], len(size), -1), (-2, -1), (0, 1))  # plan, copy, draw
        if name == "beta":
            values = np.ascontiguousarray(values) @ matrix.mT[:, None] + origin[:, None, None]
        else:
            values = (values.T * size).T
        return np.ascontiguousarray(np.moveaxis(values, 0, 2))


def _placed(models: list[Model]) -> list[Model]:
    """Large arrays go to the device once, however many models share them."""
    large = {id(leaf): leaf for leaf in jax.tree.leaves(models) if leaf.size > LARGE}
    placed = runner.placed(large)
    return list(jax.tree.map(lambda leaf: placed.get(id(leaf), leaf), models))
