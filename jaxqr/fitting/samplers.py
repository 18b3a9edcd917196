"""What draws a fit's coefficients: each plan gets the quickest sampler that suits it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.metropolis import Metropolis
from jaxqr.fitting.settings import Settings
from jaxqr.plan import lanes, screen, sparse, trial
from jaxqr.plan.build import Plan
from jaxqr.plan.calibrate import THREADED
from jaxqr.plan.offload import on_device

PILOT_SECONDS, SWEEP_SECONDS = 1e-7, 5e-10  # on a core, for each value of X, and of the rows that a trajectory reads
STUCK = 25  # a correlation time from which Hamiltonian moves do better
LAUNCH_STEPS = 3  # a trajectory launches as many kernels as so many Gibbs sweeps


def cost(rows: int, columns: int, settings: Settings) -> runner.Cost:
    """Of a fit, roughly. Independent proposals add little to the pilots."""
    levels, seconds = settings.levels, columns * rows * PILOT_SECONDS
    plain = not settings.shrinks and settings.moves == "auto" and settings.outcome.corners is not None
    if plain and all(trial.is_nearly_normal(rows, columns, tau) for tau in levels[[0, -1]]):
        return runner.Cost(len(levels) * seconds, parts=len(levels))
    near = min(rows, (columns**0.5 + screen.SAFE_SDS) * (rows * columns) ** 0.5)
    seconds += columns * settings.sweeps * settings.chains * near * SWEEP_SECONDS
    return runner.Cost(len(levels) * seconds, settings.sweeps * LAUNCH_STEPS, parts=len(levels))


class Direct:
    """Independent draws for a plan that `is_normal` or `fits_exactly`."""

    work, correlation_time = 0.0, 1.0

    def __init__(self, plan: Plan, copies: int, rng: np.random.Generator) -> None:
        self._plan, self._copies, self._rng = plan, copies, rng

    def run(self, draws: int, thin: int) -> Draws:
        """So many draws for each copy."""
        plan, shape = self._plan, (self._copies, draws)
        assert plan.calibrated is not None
        sigma = np.full(shape, plan.calibrated.sigma * plan.restore.size)
        return {"beta": plan.normal_draws(self._rng, shape), "sigma": sigma}


class Sampler:
    """Draws for all the plans. Only those that need `Chains` compile anything. `count` hears of finished sweeps."""

    def __init__(self, plans: Sequence[Plan], settings: Settings, count: Callable[[int], object]) -> None:
        self._plans, self._settings, self._count = plans, settings, count
        streams, normal = np.random.default_rng(settings.seed).spawn(len(plans)), all(p.is_normal for p in plans)
        factors_of = sparse.remembered()

        def alone(index: int) -> Direct | Metropolis | None:
            plan, rng = plans[index], streams[index]
            if normal or plan.fits_exactly:
                return Direct(plan, settings.chains, rng)
            if settings.moves != "auto" or not trial.is_worth_trying(plan):
                return None
            found = trial.best(plan, factors_of(plan.basis, plan.model.X), rng)
            return None if found is None else Metropolis(found, plan.restore, settings.chains, rng)

        with on_device(plans[0].model.X):
            self._alone = {k: one for k, one in enumerate(self._each(alone, range(len(plans)))) if one is not None}
        self._active = list(range(len(plans)))
        self._chained: list[int] = []  # the other plans, once they run
        self._chains: Chains | None = None

    @property
    def work(self) -> float:
        """Of a sweep, as in `Chains`."""
        return sum(one.work for one in self._alone.values()) + (self._chains.work if self._chains else 0)

    @property
    def skipped(self) -> float:
        """As in `Chains`."""
        return self._chains.skipped if self._chains else 0.0

    @property
    def correlation_times(self) -> np.ndarray:
        """For each plan, a bound on its last run's draws for each effective one. `Chains` give none."""
        times = np.full(len(self._plans), np.inf)
        times[list(self._alone)] = [one.correlation_time for one in self._alone.values()]
        return times

    def run(self, draws: int, thin: int) -> Draws:
        """The last of every `thin` sweeps, `draws` times, in the data's units. Plans take the place of levels."""
        parts = self._run_alone(draws, thin)
        if (rest := [index for index in self._active if index not in parts]) != self._chained:
            self._start_chains(rest)
        if self._chains:
            found = self._chains.run(draws, thin)
            if not parts:
                return found
            parts |= {index: {name: found[name][:, :, k] for name in found} for k, index in enumerate(rest)}
        return {name: np.stack([parts[index][name] for index in self._active], 2) for name in parts[self._active[0]]}

    def retire(self, finished: np.ndarray) -> None:
        """Later runs leave out these plans, which must have a finite correlation time."""
        self._active = [index for index in self._active if not finished[index]]
        self._alone = {index: one for index, one in self._alone.items() if not finished[index]}

    def _run_alone(self, draws: int, thin: int) -> dict[int, Draws]:
        """A plan whose chains got stuck, in spite of their trial, is given up."""
        alone = list(self._alone.items())
        sweeps = draws * thin * (len(alone) == len(self._active))  # or else `Chains` report

        def of(place: int) -> Draws:
            found = alone[place][1].run(draws, thin)
            self._count(sweeps * (place + 1) // len(alone) - sweeps * place // len(alone))
            return found

        found = dict(zip(self._alone, self._each(of, range(len(alone))), strict=True))
        self._alone = {index: one for index, one in alone if one.correlation_time < STUCK}
        return {index: found[index] for index in self._alone}

    def _start_chains(self, indices: list[int]) -> None:
        # Chains that start again, since a plan has joined them, must not repeat their draws.
        settings = dataclasses.replace(self._settings, seed=self._settings.seed + len(self._chained))
        plans, self._chained = [self._plans[index] for index in indices], indices
        self._chains = Chains(plans, settings.chains, lanes.fit_width(plans), settings, self._count)
        if settings.warmup:
            runner.expect(settings.warmup)
            self._chains.run(1, settings.warmup)

    def _each[T](self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        if items and self._plans[0].model.X.size >= THREADED:
            return runner.each_in_numpy(function, items)
        return [function(item) for item in items]
