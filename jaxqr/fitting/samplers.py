"""What draws a fit's coefficients: each plan gets the quickest sampler that suits it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.fitting import metropolis
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.settings import Settings
from jaxqr.plan import lanes, sparse
from jaxqr.plan.build import Plan
from jaxqr.plan.calibrate import THREADED
from jaxqr.plan.offload import on_device


class Direct:
    """Independent draws for a plan that `is_normal`."""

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
        streams, normal = np.random.default_rng(settings.seed).spawn(len(plans)), all(p.is_normal for p in plans)

        factors_of = sparse.remembered()

        def alone(index: int) -> Direct | metropolis.Metropolis | None:
            if normal:
                return Direct(plans[index], settings.chains, streams[index])
            if settings.moves != "auto" or not metropolis.suits(plan := plans[index]):
                return None
            return metropolis.tried(plan, factors_of(plan.basis, plan.model.X), settings.chains, streams[index])

        self._threaded, self._count = plans[0].model.X.size >= THREADED, count
        with on_device(plans[0].model.X):
            found = self._each(alone, range(len(plans)))
        self._alone = {index: one for index, one in enumerate(found) if one is not None}
        self._chained = [index for index, one in enumerate(found) if one is None]
        rest = [plans[index] for index in self._chained]
        self._chains = Chains(rest, settings.chains, lanes.fit_width(rest), settings, count) if rest else None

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
        """For each plan, a bound on its last run's draws for each effective one. Hamiltonian chains give none."""
        times = np.full(len(self._alone) + len(self._chained), np.inf)
        times[list(self._alone)] = [one.correlation_time for one in self._alone.values()]
        return times

    def warm_up(self, sweeps: int) -> None:
        """The other samplers start from the posterior."""
        if self._chains and sweeps:
            self._chains.run(1, sweeps)
        else:
            self._count(sweeps)

    def run(self, draws: int, thin: int) -> Draws:
        """The last of every `thin` sweeps, `draws` times, in the data's units. Plans take the place of levels."""
        if self._chains and not self._alone:
            return self._chains.run(draws, thin)

        def of(place: int) -> Draws:
            found = alone[place].run(draws, thin)
            if not self._chains:
                self._count(draws * thin * (place + 1) // len(alone) - draws * thin * place // len(alone))
            return found

        alone = list(self._alone.values())
        parts = dict(zip(self._alone, self._each(of, range(len(alone))), strict=True))
        chained = self._chains.run(draws, thin) if self._chains else {}
        for place, index in enumerate(self._chained):
            parts[index] = {name: values[:, :, place] for name, values in chained.items()}
        return {name: np.stack([parts[index][name] for index in range(len(parts))], 2) for name in parts[0]}

    def _each[T](self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return runner.each_in_numpy(function, items) if self._threaded else [function(item) for item in items]
