"""Chains whose proposals do not depend on their state (Tierney 1994). They serve a nearly normal posterior.

A trial shows how many proposals a sweep needs to give a nearly independent draw. If it is too many, `Chains` serve.
"""

import itertools

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.diagnostics import TAILS
from jaxqr.plan.algebra import transposed
from jaxqr.plan.build import Plan
from jaxqr.plan.proposals import Points, Proposals, can_weigh
from jaxqr.plan.sparse import Factors

TRIAL = 1024  # proposals
STEPS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24])  # that a sweep may take. More would cost as much as a trajectory
MOST_CORRELATION_TIME = 1.4  # draws for each effective one
# The variance of a log weight is about ROUGHNESS·p^1.5/√(nτ(1 - τ)): the loss's Hermite terms beyond the quadratic.
ROUGHNESS, MOST_VARIANCE = 0.047, 2.0  # beyond which no trial is needed
# A fit's proposals seldom go beyond 4.3 sds in any one direction, so a trial would not notice a heavy tail there.
# With at most this weight for each step, there and in the trial, the mass beyond is a thousandth or two at most.
TAIL_SDS, TAIL_WEIGHT = 4.3, 3.0
TAIL_COPIES = 4  # probes of each tail
NEVER = 1e-9  # stands for a chance of zero under a logarithm
MOST_VALUES = 2**21  # of proposals that are drawn at once
STEP_WORK = 600  # a step's fixed cost, in the units of `Chains.work`


def is_nearly_normal(rows: float, columns: int, tau: float) -> bool:
    """Whether a posterior of this size may be."""
    return bool(ROUGHNESS * columns**1.5 < MOST_VARIANCE * (rows * tau * (1 - tau)) ** 0.5)


def suits(plan: Plan) -> bool:
    """Whether a trial is possible, and may succeed."""
    model = plan.model
    return can_weigh(model) and is_nearly_normal(model.rows, model.X.shape[1], model.tau)


def tried(plan: Plan, factors: Factors | None, copies: int, rng: np.random.Generator) -> "Metropolis | None":
    """Chains for one plan, if they would mix well."""
    proposals = Proposals(plan.model, factors)
    trial = proposals.draw(rng, TRIAL)
    if not np.isfinite(trial.log_weight).all():
        return None
    weights = np.exp(trial.log_weight - trial.log_weight.max())
    heaviest = max(_heaviest_tail(plan, proposals, rng), -np.log(weights.mean()))
    enough = (_correlation_times(weights) <= MOST_CORRELATION_TIME) & (heaviest <= np.log(TAIL_WEIGHT * STEPS))
    if not enough.any():
        return None
    starts = rng.choice(TRIAL, copies, p=weights / weights.sum())
    return Metropolis(plan, proposals, int(STEPS[enough][0]), Points(*(part[starts] for part in trial)), rng)


def _correlation_times(weights: np.ndarray) -> np.ndarray:
    """For each number of steps in a sweep. A heavy point is seldom left for a lighter one."""
    weights = np.sort(weights).clip(np.finfo(float).tiny)
    stays = (np.arange(1, len(weights) + 1) - weights.cumsum() / weights) / len(weights)
    stays = np.exp(np.log(stays.clip(NEVER)) * STEPS[:, None])
    return np.asarray((1 + stays) / (1 - stays) @ weights / weights.sum())


def _heaviest_tail(plan: Plan, proposals: Proposals, rng: np.random.Generator) -> float:
    """The most that a log weight gains in a tail of a coefficient, or of the mean row or a row of high leverage."""
    X, (_, _, root) = plan.model.X, plan.model.pilot or ()
    directions = np.vstack([plan.restore.matrix, proposals.exposed_rows, transposed(X, np.ones(len(X)))]) @ root
    directions = directions[directions.any(1)]
    directions = directions[:, None] / np.linalg.norm(directions, axis=1)[:, None, None]
    usual = rng.normal(size=(TAIL_COPIES, len(root)))
    beside = usual - (directions * usual).sum(-1, keepdims=True) * directions
    probes = np.concatenate([usual[None], beside + TAIL_SDS * directions, beside - TAIL_SDS * directions])
    found = proposals.weighed(probes.reshape(-1, len(root)).astype(np.float32)).log_weight.reshape(-1, TAIL_COPIES)
    return float((found[1:] - found[0]).mean(1).max())


class Metropolis:
    """One plan's chains. They start from the trial's proposals, chosen by weight, and so need no warm-up."""

    def __init__(self, plan: Plan, proposals: Proposals, steps: int, at: Points, rng: np.random.Generator) -> None:
        self._plan, self._proposals, self.steps, self._at, self._rng = plan, proposals, steps, at, rng
        self.correlation_time = np.inf  # the most that any diagnostic can find in the last run's draws

    @property
    def work(self) -> float:
        """Of a sweep, in the units of `Chains.work`."""
        return self.steps * len(self._at.z) * (STEP_WORK + self._proposals.rise.work)

    def run(self, draws: int, thin: int) -> Draws:
        """The last of every `thin` sweeps, `draws` times, in the data's units."""
        (origin, matrix, size), (centre, _, root) = self._plan.restore, self._plan.model.pilot or ()
        steps = self.steps * thin
        at_once = max(1, MOST_VALUES // (self._at.z.size * steps))
        parts = [self._advance(min(at_once, draws - done), steps) for done in range(0, draws, at_once)]
        z, log_weights, rise = (np.concatenate(part, 1) for part in zip(*parts, strict=True))
        self.correlation_time = _worst_correlation_time(log_weights)
        beta = z.astype(float) @ (matrix @ root).T + (origin + matrix @ centre)
        return {"beta": beta, "sigma": size * self._proposals.sigmas(self._rng, rise)}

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
