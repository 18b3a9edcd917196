"""What draws a fit's coefficients: each plan gets the quickest sampler that suits it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.fitting import metropolis
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.settings import Settings
from jaxqr.plan import lanes, screen, sparse, trial
from jaxqr.plan.build import Plan
from jaxqr.plan.calibrate import THREADED
from jaxqr.plan.offload import on_device
from jaxqr.plan.points import Supply

PILOT_SECONDS, SWEEP_SECONDS = 1e-7, 5e-10  # on a core, for each value of X, and of the rows that a trajectory reads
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

    work, correlation_time, is_stuck = 0.0, 1.0, False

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
        root, normal = np.random.default_rng(settings.seed), all(plan.is_normal for plan in plans)
        streams, supply = root.spawn(len(plans)), Supply(plans[0].model.X.shape[1], root)
        factors_of = sparse.remembered()

        def alone(index: int) -> Direct | metropolis.Metropolis | None:
            plan, rng = plans[index], streams[index]
            if normal or plan.fits_exactly:
                return Direct(plan, settings.chains, rng)
            if settings.moves != "auto":
                return None
            return metropolis.tried(plan, factors_of, supply, settings.chains, rng)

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
        found = self._room(draws)
        self._run_alone(found, draws, thin)
        if (rest := [index for index in self._active if index not in self._alone]) != self._chained:
            self._start_chains(rest)
        if self._chains:
            chained = self._chains.run(draws, thin)
            if not self._alone:
                return chained
            for name, values in found.items():
                values[:, :, np.searchsorted(self._active, rest)] = chained[name]
        return found

    def retire(self, finished: np.ndarray) -> None:
        """Later runs leave out these plans, which must have a finite correlation time."""
        self._active = [index for index in self._active if not finished[index]]
        self._alone = {index: one for index, one in self._alone.items() if not finished[index]}

    def _room(self, draws: int) -> Draws:
        """β is laid out `by_variable`."""
        plans, chains, columns = len(self._active), self._settings.chains, len(self._plans[0].restore.origin)
        beta = np.moveaxis(np.empty((plans, columns, chains, draws)), (-2, -1), (0, 1))
        return {"beta": beta, "sigma": np.empty((chains, draws, plans))}

    def _run_alone(self, room: Draws, draws: int, thin: int) -> None:
        """A plan whose chains got stuck, in spite of their trial, is given up."""
        alone, places = list(self._alone.items()), np.searchsorted(self._active, list(self._alone))
        sweeps = draws * thin * (len(alone) == len(self._active))  # or else `Chains` report

        def fill(k: int) -> None:
            for name, values in alone[k][1].run(draws, thin).items():
                room[name][:, :, places[k]] = values
            self._count(sweeps * (k + 1) // len(alone) - sweeps * k // len(alone))

        self._each(fill, range(len(alone)))
        self._alone = {index: one for index, one in alone if not one.is_stuck}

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
