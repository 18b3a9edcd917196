"""Chains whose proposals do not depend on their state (Tierney 1994). They serve a nearly normal posterior."""

import numpy as np

from jaxqr.core.axes import Draws
from jaxqr.diagnostics import TAILS
from jaxqr.plan import trial
from jaxqr.plan.build import Plan, Restore
from jaxqr.plan.points import LARGEST_BATCH, Supply
from jaxqr.plan.proposals import Points
from jaxqr.plan.sparse import Finder

MOST_VALUES = 2**21  # of proposals that are weighed at once
STEP_WORK = 600  # a step's fixed cost, in the units of `Chains.work`
STUCK = 25  # a correlation time from which Hamiltonian moves do better


def tried(plan: Plan, factors_of: Finder, supply: Supply, copies: int, rng: np.random.Generator) -> "Metropolis | None":
    """So many chains for the plan, if its proposals pass their trial."""
    if not trial.is_worth_trying(plan):
        return None
    found = trial.best(plan, factors_of(plan.basis, plan.model.X), supply, rng)
    return None if found is None else Metropolis(found, plan.restore, supply, copies, rng)


class Metropolis:
    """One plan's chains. They start from the trial's proposals, chosen by weight, and so need no warm-up."""

    def __init__(
        self, passed: trial.Trial, restore: Restore, supply: Supply, copies: int, rng: np.random.Generator
    ) -> None:
        self._proposals, self._steps, self._restore, self._rng = passed.proposals, int(passed.steps), restore, rng
        self._at, self._supply, self._batches_used = passed.starts(rng, copies), supply, trial.MOST_TRIALS
        self.correlation_time = np.inf  # the most that any diagnostic can find in the last run's draws

    @property
    def is_stuck(self) -> bool:
        """Whether the last run belied the trial."""
        return self.correlation_time >= STUCK

    @property
    def work(self) -> float:
        """Of a sweep, in the units of `Chains.work`."""
        return self._steps * len(self._at.z) * (STEP_WORK + self._proposals.rise.work)

    def run(self, draws: int, thin: int) -> Draws:
        """The last of every `thin` sweeps, `draws` times, in the data's units."""
        steps = self._steps * thin
        at_once = max(1, MOST_VALUES // (self._at.z.size * steps))
        parts = [self._advance(min(at_once, draws - done), steps) for done in range(0, draws, at_once)]
        z, log_weights, rise = (np.concatenate(part, 1) for part in zip(*parts, strict=True))
        self.correlation_time = _worst_correlation_time(log_weights)
        beta = self._restore.around(self._proposals.centre, self._proposals.root, z)
        return {"beta": beta, "sigma": self._restore.size * self._proposals.sigmas(self._rng, rise)}

    def _advance(self, draws: int, steps: int) -> Points:
        copies, count = len(self._at.z), len(self._at.z) * draws * steps
        points = Points(*map(np.concatenate, zip(self._at, *self._offers(count), strict=True)))
        # Each chain has a row of places among the points: the one that it holds, and then those that it is offered.
        offered = copies + self._rng.permutation(len(points.z) - copies)[:count].reshape(copies, -1)
        places = np.hstack([np.arange(copies)[:, None], offered])
        weights = points.log_weight[places]
        bars = weights + self._rng.standard_exponential(places.shape)
        bars[:, 0] = np.inf
        held = np.maximum.accumulate(np.arange(places.size) * _accepted(weights.ravel(), bars.ravel()))
        places = places.take(held.reshape(places.shape)[:, steps::steps])
        kept = Points(*(part.take(places, 0) for part in points))
        self._at = Points(*(part[:, -1].copy() for part in kept))
        return kept

    def _offers(self, count: int) -> list[Points]:
        """At least so many new points, in batches of one size."""
        batches = -(-count // LARGEST_BATCH)
        numbers = range(self._batches_used, self._batches_used + batches)
        self._batches_used += batches
        return [self._proposals.weighed(self._supply.batch(number, -(-count // batches))) for number in numbers]


def _accepted(weights: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """A step is refused if its bar is not above the log weight of the point that is held.

    Each point is followed for as long as it would refuse the next ones. It does no harm to follow one that was itself
    refused, since the heavier point that refused it refuses those too. So all are followed at once.
    """
    accepted, bars = np.ones(len(weights), bool), np.append(bars, np.inf)
    steps = np.flatnonzero(bars[1:] <= weights) + 1
    held = weights[steps - 1]
    while len(steps):
        accepted[steps] = False
        going_on = np.flatnonzero(bars[steps + 1] <= held)
        steps, held = steps[going_on] + 1, held[going_on]
    return accepted


def _worst_correlation_time(log_weights: np.ndarray) -> float:
    """Of a tail that held all the draws which were repeated most. Each new point starts the chain afresh."""
    flat = log_weights.ravel()
    runs = np.bincount(np.bincount(np.append(0, flat[1:] != flat[:-1]).cumsum()))  # how many there are of each length
    lengths = np.arange(len(runs))
    return float(lengths.repeat(lengths * runs)[int(TAILS[1] * flat.size) :].mean())
