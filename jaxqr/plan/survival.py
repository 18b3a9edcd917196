"""Plain problems in place of ones with randomly censored times.

A walk up through the levels finds the centile at which each row was censored, and hands the rest of that row's
probability to later times (Portnoy 2003). It needs no model of the censoring. Each censored time is then filled in
from the row's own fitted quantiles.

In the levels' cumulative hazard -log(1 - τ), the estimate's error is that of an additive hazards model, so its variance
is a matrix form of Greenwood's sum. That takes in the whole walk, and needs no further density.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from jaxqr.core.axes import Designs, Numeric, PerColumn, PerRow, Squares
from jaxqr.outcomes import Continuous
from jaxqr.plan import rate
from jaxqr.plan.algebra import compare, gram, times, total, transposed
from jaxqr.plan.completion import Completion, empty_directions, evenly
from jaxqr.plan.curvature import RIDGE
from jaxqr.plan.locate import locate
from jaxqr.plan.pilot import Estimate, moved_on
from jaxqr.plan.problems import Problems

STEP, FURTHEST = 0.35, 4.0  # of the walk, in the log odds of the level. Its error is of the order of the step's square
ROWS_BEYOND = 2.0  # for each column, beyond the walk's first and last levels
ROUNDS, SLACK = 8, 10.0  # of the pilot at each level of the walk, whose errors average out
FAR = 2.0  # working units beyond every time and the last fit, where the probability that is handed on waits
LAST_STEPS = 3  # whose mean carries the quantiles on beyond the last event
COPIES = 8  # fillings, spread evenly over each censored row's remaining centiles
BINS = 10  # of the cumulative hazard, in Greenwood's sum
SPARE_ROWS = 0.5  # at risk in every direction, which keeps that sum finite
TINY = 1e-12


class History(NamedTuple):
    """What the walk found, with the rows as the last axis."""

    event: Numeric
    centile: Numeric  # of the observed time
    filled_centile: Numeric  # of the first filling
    fillings: Numeric  # (copies, rows)


class _HandedOn(Continuous):
    """A `share` of each row lies at its observed time, and the rest at `far`."""

    share: Numeric
    far: Numeric
    counted: Numeric  # towards the density: rows that were censored earlier say nothing about it

    def informative(self, value: Numeric) -> Numeric:
        return self.counted

    def smoothed(self, y: Numeric, mu: Numeric, tau: Numeric, width: Numeric) -> tuple[Numeric, Numeric]:
        (slope, bend), (far_slope, far_bend) = (Continuous().smoothed(at, mu, tau, width) for at in (y, self.far))
        return far_slope + self.share * (slope - far_slope), far_bend + self.share * (bend - far_bend)


def histories(problems: Problems) -> list[History]:
    """For problems whose outcome is a `Survival` with its events."""
    event = np.broadcast_to(vars(problems.outcome)["event"] == 1, problems.y.shape)
    rows, columns = problems.X.shape[-2:]
    reach = np.clip(-logit(min(ROWS_BEYOND * columns / rows, 0.5)), FURTHEST / 2, FURTHEST)
    odds = np.linspace(-reach, reach, 2 * round(reach / STEP) + 1)
    curves, centile = _walk(problems._replace(outcome=Continuous()), event, expit(odds))
    curves.sort(0)

    luck, fillings, filled = evenly([event, centile, curves[len(odds) // 2]]), [], []
    for copy in range(COPIES):
        filled.append(np.where(event, centile, centile + (1 - centile) * ((luck + copy / COPIES) % 1)))
        later = _interpolated(curves, (logit(filled[-1].clip(TINY, 1 - TINY)) - odds[0]) / (odds[1] - odds[0]))
        fillings.append(np.where(event, problems.y, np.maximum(later, problems.y)))
    return [History(*parts) for parts in zip(event, centile, filled[0], np.stack(fillings, 1), strict=True)]


def completed(problems: Problems, found: Sequence[History]) -> tuple[Problems, Completion]:
    """The plain problems, at their own levels."""
    completion = _Greenwood(History(*map(np.array, zip(*found, strict=True))), problems.tau)
    scarcity = completion.scarcity(problems.weights)
    effect = total(scarcity * completion.bin_growth) / total(completion.bin_growth)
    filled = problems._replace(y=completion.history.fillings[:, 0], outcome=Continuous(), design_effect=effect)
    return filled, completion


def _walk(problems: Problems, event: PerRow, levels: np.ndarray) -> tuple[np.ndarray, PerRow]:
    """The fitted quantiles as (levels, problems, rows), and each observed time's centile among them."""
    y, weights = problems.y, problems.weights
    first = problems._replace(tau=0 * problems.tau + levels[0])
    at = locate(first._replace(weights=np.where(event, weights, weights * levels[0])), SLACK)
    at = _stepped(first, at, event, np.full(y.shape, levels[0] / 2))
    curves, ended = [at.fitted(problems)], np.zeros(problems.tau.shape, bool)
    centile = levels[0] * np.exp(np.minimum(y - curves[0], 0) * rate.temperature(first) / at.sigma)  # an even tail
    for before, tau in itertools.pairwise(levels):
        last, earlier = curves[-1], curves[-1 - LAST_STEPS :]
        crossed = centile + (tau - before) / 2 * (y > last)  # if it is crossed in this step, then about halfway
        ended |= total(weights * _share(event, crossed, tau)) <= tau * total(weights)
        if not ended.all():
            at = _stepped(problems._replace(tau=np.where(ended, at.tau, tau)), at, event, crossed)
            ended |= ~(event & (y > at.fitted(problems)) & (weights > 0)).any(-1, keepdims=True)
        pace = (last - earlier[0]).mean(-1, keepdims=True) / max(len(earlier) - 1, 1)
        curves.append(np.where(ended, last + np.maximum(pace, STEP * at.sigma), at.fitted(problems)))
        passed = (y - np.minimum(last, curves[-1])) / (abs(curves[-1] - last) + TINY)
        centile = centile + (tau - before) * passed.clip(0, 1)
    return np.array(curves), centile + (1 - levels[-1]) / 2 * (y > curves[-1])


def _stepped(problems: Problems, at: Estimate, event: PerRow, crossed: PerRow) -> Estimate:
    """The pilot at the next level, given the centiles at which the censored rows are crossed."""
    last, y = at.fitted(problems), problems.y
    far = np.maximum(y.max(-1, keepdims=True), last) + FAR
    outcome = _HandedOn(_share(event, crossed, problems.tau), far, event | (y > last))
    return moved_on(problems._replace(outcome=outcome), at, ROUNDS, SLACK)


def _share(event: PerRow, crossed: PerRow, tau: Numeric) -> PerRow:
    """The chance that a row's time is below the quantile, if its observed time is."""
    return np.where(event, 1, (tau - crossed).clip(0) / (1 - crossed))


def _interpolated(curves: np.ndarray, place: PerRow) -> PerRow:
    """Each row's curve at a fractional place, continued straight beyond the ends."""
    below = place.clip(0, len(curves) - 2).astype(int)
    lower, upper = (np.take_along_axis(curves, (below + step)[None], 0)[0] for step in (0, 1))
    return lower + (place - below) * (upper - lower)


@dataclasses.dataclass
class _Greenwood(Completion):
    history: History
    tau: np.ndarray

    @property
    def bin_width(self) -> np.ndarray:
        return np.asarray(-np.log1p(-self.tau) / BINS)

    @property
    def bin_growth(self) -> np.ndarray:
        """Each bin's part in Greenwood's sum, were nothing censored."""
        return np.diff(np.exp(self.bin_width * np.arange(BINS + 1)))

    def at_risk(self, centile: PerRow, number: int) -> PerRow:
        """The share of a bin that each row outlives."""
        return (-np.log1p(-centile) / self.bin_width - number).clip(0, 1)

    def scarcity(self, weights: PerRow) -> np.ndarray:
        """In each bin, the rows at risk without censoring over those with it."""
        _, seen, filled, _ = self.history
        counts = [[total(weights * self.at_risk(of, j)) + SPARE_ROWS for j in range(BINS)] for of in (filled, seen)]
        return np.asarray(np.hstack(counts[0]) / np.hstack(counts[1]))

    def gradient(self, problems: Problems, X: Designs, density: PerRow, plain: Squares) -> tuple[PerRow, Squares]:
        (event, seen, filled, _), weights = self.history, problems.weights
        whole = gram(X, weights * density) + RIDGE * np.eye(X.shape[-1])
        spare = SPARE_ROWS / total(weights > 0)

        def variance(centile: PerRow) -> Squares:
            found: Numeric = 0.0
            for number in range(BINS):
                at_risk = self.at_risk(centile, number) + spare
                carried = np.linalg.solve(gram(X, weights * density * at_risk) + RIDGE * np.eye(X.shape[-1]), whole)
                found = found + carried.mT @ gram(X, weights**2 * at_risk) @ carried
            return found * ((1 - self.tau) ** 2 * self.bin_width)[..., None]

        versus = compare(plain + variance(seen) - variance(filled), plain)

        # Each row's martingale, in which a bin counts by how few rows are left in it.
        scale = (1 - self.tau) * self.scarcity(weights) * self.bin_growth / self.bin_width
        place = -np.log1p(-seen) / self.bin_width
        slopes = (event & (place < BINS)) * np.take_along_axis(scale, place.clip(max=BINS - 1).astype(int), -1)
        slopes -= sum(scale[:, j, None] * self.bin_width * self.at_risk(seen, j) for j in range(BINS))
        return slopes, versus.matrix(np.maximum(versus.ratios, 1))

    def shift(self, problems: Problems, pilot: Estimate, X: Designs, inverse_curvature: Squares) -> PerColumn:
        mu, width = pilot.fitted(problems), np.sqrt(pilot.variance)
        slopes = [problems.outcome.smoothed(y, mu, self.tau, width)[0] for y in self.history.fillings.swapaxes(0, 1)]
        return times(inverse_curvature, transposed(X, problems.weights * (slopes[0] - np.mean(slopes, 0))))

    def unseen(self, problems: Problems) -> Squares:
        (event, seen, filled, _), counted = self.history, problems.weights > 0
        beyond = [gram(problems.X, 1.0 * (counted & rows)) for rows in (event & (seen > self.tau), filled > self.tau)]
        return empty_directions(*beyond)
