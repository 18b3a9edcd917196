"""Draws of the groups' effects from y = x'β + z'u + x'γ·m·e, where e has one law in every row.

A group's own rows cannot tell its effect from their errors. But if u is drawn from its law given the data, y - z'u
has the law that it would have with the true u, however short the group. That needs the law of e, which is learnt.

Each sweep draws the location (β, u) given the errors' components, then the scale (each group's m, and γ), and then
the components. All steps but γ's are those of one joint posterior.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from jaxqr import runner
from jaxqr.core.axes import Designs, PerProblem, PerRow
from jaxqr.grouped.mixed import Draw, Mixed
from jaxqr.grouped.mixture import Mixture
from jaxqr.grouped.scales import CLIP, LEAST_BESIDE_EFFECTS, LEAST_SCALE, Factors, Trend
from jaxqr.grouped.streams import Streams
from jaxqr.terms.base import Columns

SCORES = np.linspace(-3.6, 3.6, 145)  # the normal scores at which the errors' quantiles are recorded
# A mixture would take a far group's rows for outliers, so the first sweeps have normal errors, and then Huber's.
NORMAL_SWEEPS, HUBER_SWEEPS, HUBER = 2, 10, 1.5
GLANCE = 7  # rows for each one that is read, where a rough figure will do
WEAK_SD = 20.0  # of a coefficient, over the root mean square of y


class Grouped(NamedTuple):
    """The model's data, in working units. Each term's values and scale have a lane axis."""

    X: Designs  # orthonormal columns first
    constant: int  # the column that is one
    blocks: list[slice]  # of X's columns, whose coefficients share a learnt variance
    terms: list[Columns]
    scale_X: Designs  # X, and more columns
    scaled: list[int]  # the terms whose labels have scales of their own
    low: PerRow  # each response is known to lie between these
    high: PerRow
    weights: PerRow
    spread: PerProblem  # of y


class State(NamedTuple):
    """One imputation."""

    location: Draw
    trend: np.ndarray  # γ
    log_factors: list[np.ndarray]  # of m, for each scaled term
    quantiles: np.ndarray  # of e, at `SCORES`
    hidden: np.ndarray  # the responses of the chain's `hidden` rows


class Chain:
    """One chain in each lane."""

    def __init__(self, data: Grouped, rng: Streams) -> None:
        self.data, self.rng, self.sweeps = data, rng, 0
        self.present = 1.0 * (data.weights > 0)
        self.hidden = np.flatnonzero((data.low < data.high).any(0))
        self.y = np.where(np.isfinite(data.low), data.low, data.high)
        self._weak = WEAK_SD**-2 / np.maximum((self.y**2 * self.present).mean(1, keepdims=True), 1)
        self._shares = data.weights / data.weights.sum(1, keepdims=True)
        self._location = Mixed(data.X, data.blocks, data.terms, data.weights, data.spread)
        self._trend = Trend(data.scale_X, data.constant, data.blocks, data.weights, data.spread)
        self._factors = [Factors(data.terms[k], data.weights) for k in data.scaled]
        self._mixture = Mixture(self._shares / (self._shares**2).sum(1, keepdims=True))
        self.s = self._trend.values
        self._errors, self._mean, self._precision = 0 * self.y, 0 * self.y, 1 + 0 * self.y

    def run(self, count: int, thin: int) -> list[State]:
        """The last of every `thin` sweeps."""
        states = []
        for _ in range(count):
            for _ in range(thin):
                runner.check_in()
                self._sweep()
            scale = self._trend.coefficients, [factors.logs for factors in self._factors]
            states.append(State(self._location.state, *scale, self._quantiles(), self.y[:, self.hidden]))
        return states

    def _sweep(self) -> None:
        data, rng, s = self.data, self.rng, self.s
        scales = [*(term.scale for term in data.terms), *[data.spread] * len(data.blocks)]
        o = self.present * self._precision / (s * s)
        linear, effects = self._location.step(rng, self.y - s * self._mean, o, self._weak, scales)
        fitted = linear + effects
        if len(self.hidden):
            self._draw_hidden(fitted)
        residuals = self.y - fitted
        if self.sweeps < 2 * HUBER_SWEEPS or self.sweeps % 2:  # once it has settled, the scale can wait a sweep
            self._draw_scale(residuals, LEAST_SCALE + LEAST_BESIDE_EFFECTS * effects[:, ::GLANCE].std(1, keepdims=True))
        self._errors = residuals / self.s
        self.sweeps += 1
        if NORMAL_SWEEPS <= self.sweeps < HUBER_SWEEPS:
            self._precision = HUBER / np.maximum(np.abs(self._errors), HUBER)
        elif self.sweeps >= HUBER_SWEEPS:
            # The intercept could drift against the mixture's means, so the errors are held near their clipped mean.
            centre = np.vecdot(self._shares, self._errors.clip(-CLIP, CLIP))[:, None]
            self._mean, self._precision = self._mixture.step(rng, self._errors)
            self._mean -= centre
            self._mixture.means -= centre

    def _draw_scale(self, residuals: PerRow, least: PerProblem) -> None:
        errors = residuals / self.s
        for factors in self._factors if self.sweeps > NORMAL_SWEEPS else ():
            old = factors.values
            factors.step(self.rng, errors, self._mean, self.present * self._precision)
            change = factors.values / old
            errors, self.s = errors / change, self.s * change
            self._trend.values = self._trend.values * factors.recentre(self.rng)
        trend = self._trend.values
        self._trend.step(self.rng, errors, least)
        self.s = self.s * (self._trend.values / trend)

    def _draw_hidden(self, fitted: PerRow) -> None:
        """From each row's normal component, between its bounds. A right tail is mirrored, which keeps its digits."""
        rows = (slice(None), self.hidden)
        mean, sd = fitted[rows] + self.s[rows] * self._mean[rows], self.s[rows] / np.sqrt(self._precision[rows])
        low, high = ((bound[rows] - mean) / sd for bound in (self.data.low, self.data.high))
        sign = np.where(low > -high, -1, 1)
        low, high = log_ndtr(np.minimum(sign * low, sign * high)), log_ndtr(np.maximum(sign * low, sign * high))
        drawn = ndtri_exp(high + np.log1p(self.rng.uniform(self.y.shape)[rows] * np.expm1(low - high)))
        self.y[rows] = (mean + sd * sign * drawn).clip(self.data.low[rows], self.data.high[rows])

    def _quantiles(self) -> np.ndarray:
        ordered = np.sort(np.where(self.present, self._errors, np.inf).astype(np.float32))
        ranks = ndtr(SCORES) * self.present.sum(1, keepdims=True)
        return np.take_along_axis(ordered, ranks.astype(int), 1)
