"""Chains whose proposals do not depend on their state (Tierney 1994). They serve a nearly normal posterior."""

import itertools

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.diagnostics import TAILS
from jaxqr.plan.build import Restore
from jaxqr.plan.proposals import Points
from jaxqr.plan.trial import Trial

MOST_VALUES = 2**21  # of proposals that are drawn at once
STEP_WORK = 600  # a step's fixed cost, in the units of `Chains.work`


class Metropolis:
    """One plan's chains. They start from the trial's proposals, chosen by weight, and so need no warm-up."""

    def __init__(self, trial: Trial, restore: Restore, copies: int, rng: np.random.Generator) -> None:
        self._proposals, self._steps, self._restore, self._rng = trial.proposals, int(trial.steps), restore, rng
        self._at = trial.starts(rng, copies)
        self.correlation_time = np.inf  # the most that any diagnostic can find in the last run's draws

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
        beta = self._restore.around(self._proposals.centre, self._proposals.root, z.astype(float))
        return {"beta": beta, "sigma": self._restore.size * self._proposals.sigmas(self._rng, rise)}

    def _advance(self, draws: int, steps: int) -> Points:
        runner.check_in()
        copies = len(self._at.z)
        new = self._proposals.draw(self._rng, copies * draws * steps)
        offered = new.log_weight.reshape(copies, -1)
        bars = offered + self._rng.standard_exponential(offered.shape)
        held = copies + np.arange(offered.size).reshape(offered.shape)  # places among the old points and then the new
        for chain, weight in enumerate(self._at.log_weight.tolist()):
            held[chain, _rejected(weight, offered[chain], bars[chain])] = chain
        held = np.maximum.accumulate(held, 1)[:, steps - 1 :: steps]
        kept = Points(*(np.concatenate(both).take(held, 0) for both in zip(self._at, new, strict=True)))
        self._at = Points(*(part[:, -1] for part in kept))
        return kept


def _rejected(weight: float, offered: np.ndarray, bars: np.ndarray) -> list[int]:
    """The steps at which a chain stays: those whose bar is below the log weight of the point that it holds."""
    stays = []
    for step, new, bar in zip(itertools.count(), offered.data, bars.data):
        if bar > weight:
            weight = new
        else:
            stays.append(step)
    return stays


def _worst_correlation_time(log_weights: np.ndarray) -> float:
    """Of a tail that held all the draws which were repeated most. Each new point starts the chain afresh."""
    repeats = np.diff(np.flatnonzero(np.diff(log_weights.ravel(), prepend=np.nan, append=np.nan)))
    return float(np.sort(repeats.repeat(repeats))[int(TAILS[1] * log_weights.size) :].mean())
