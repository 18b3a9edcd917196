"""The whole conditional distribution, drawn through a grid of fitted quantiles.

Between levels a row's quantile is first taken as linear in the level's normal score, which is exact for normal errors.
The fitted rows, where they are enough, then bend that line to the errors' own shape between and beyond the levels.
"""

import itertools
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from jaxqr import checks
from jaxqr.data import inverse
from jaxqr.fitting import inputs
from jaxqr.fitting.surface import Surface

FEWEST_LEVELS, WIDEST_TAIL = 3, 0.25  # fewer levels, or so much probability beyond the last, leave too much to guess
TAIL_REACH = 1.0  # in normal scores: a tail goes on at the slope over this range, since neighbours nearly cross
ROWS_A_KNOT, MOST_KNOTS = 20, 8  # between two levels. In a tail, each knot has half as many rows beyond it as the last
SHAPE_ROWS = 20_000  # at most, evenly spaced, give the shape
LARGEST_SCORE = 8.0  # beyond it a probability would round to 0 or 1
TINY = np.finfo(float).tiny


class Distribution:
    """Centiles and values of the variable that underlies a fit's response."""

    def __init__(self, fit: Surface) -> None:
        fit.outcome.underlying(0.0, 0.5)  # it refuses, if there is none
        if len(fit.levels) < FEWEST_LEVELS:
            raise ValueError(
                f"a distribution needs at least {FEWEST_LEVELS} levels, and this fit has {len(fit.levels)}: "
                "fit a grid, such as tau=[0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]"
            )
        self.fit, self.scores = fit, ndtri(fit.levels)
        self.plain_knots = self.true_knots = self.scores
        if fit._dataset.outcome.exact(fit._dataset.y).all():
            self._learn_shape()

    def quantiles(self, new: Any) -> np.ndarray:
        """(rows, levels), which never cross."""
        return np.asarray(self.fit.outcome.underlying(np.sort(self.fit._mu(new)), self.fit.levels))

    def centiles(self, quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The probability below each row's value."""
        return ndtr(self.normal_scores(quantiles, values))

    def normal_scores(self, quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The same, as a standard normal quantile."""
        scores = self._carried(self._carried(values, quantiles, self.scores), self.plain_knots, self.true_knots)
        return scores.clip(-LARGEST_SCORE, LARGEST_SCORE)

    def values(self, quantiles: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The inverse of `normal_scores`."""
        return self._carried(self._carried(scores, self.true_knots, self.plain_knots), self.scores, quantiles)

    def _carried(self, values: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Linear interpolation between knots, which are shared or are each row's own, continued beyond the ends."""
        scores = self.scores if source.shape[-1] == len(self.scores) else self.true_knots
        count, rows = len(scores), np.arange(len(values))
        passed = np.searchsorted(source, values, "right") if source.ndim == 1 else (source <= values[:, None]).sum(1)
        low_reach = min(np.searchsorted(scores, scores[0] + TAIL_REACH), count - 1)
        high_reach = max(np.searchsorted(scores, scores[-1] - TAIL_REACH, "right") - 1, 0)
        ends = np.r_[0, 0 : count - 1, high_reach][passed], np.r_[low_reach, 1:count, count - 1][passed]
        (x0, x1), (y0, y1) = ([k[end] if k.ndim == 1 else k[rows, end] for end in ends] for k in (source, target))
        with np.errstate(all="ignore"):
            return np.asarray(y0 + (values - x0) / np.maximum(x1 - x0, TINY) * (y1 - y0))

    def _learn_shape(self) -> None:
        """Further knots, where the fitted rows fall. The levels stay knots, so a fitted quantile keeps its centile."""
        fit, some = self.fit, slice(None, None, 1 + len(self.fit.design.y) // SHAPE_ROWS)
        weights, edges = fit._dataset.problem.weights[some], np.r_[-np.inf, self.scores, np.inf]
        plain = self._carried(fit._dataset.y[some], self.quantiles(fit.design.frame.iloc[some]), self.scores)
        knots = dict(zip(self.scores, self.scores, strict=True))
        for low, high in itertools.pairwise(edges):
            inside = (plain > low) & (plain < high)
            pieces = int(weights[inside].sum() ** 2 / ((weights[inside] ** 2).sum() + TINY)) // ROWS_A_KNOT
            if pieces < 2:
                continue
            halves = 0.5 ** np.arange(1, pieces.bit_length())
            even = np.linspace(0, 1, min(pieces, MOST_KNOTS) + 1)[1:-1]
            shares = halves if np.isinf(low) else 1 - halves if np.isinf(high) else even
            places = np.quantile(plain[inside], shares, weights=weights[inside], method="inverted_cdf")
            knots |= dict(zip(places, ndtri(ndtr(low) + shares * (ndtr(high) - ndtr(low))), strict=True))
        self.plain_knots, self.true_knots = np.array(sorted(knots.items())).T


def cdf(distribution: Distribution, new: Any) -> np.ndarray:
    """Each row's centile. A count or a censored value fills a range of centiles, and gets the middle one."""
    fit = _checked(distribution)
    y = fit.design.observed(new)
    quantiles, (low, high) = distribution.quantiles(new), inputs.on_rows(fit.design, fit.outcome, new).span(y)
    centiles = distribution.centiles(quantiles, low)
    return centiles if (low == high).all() else (centiles + distribution.centiles(quantiles, high)) / 2


def simulate(distribution: Distribution, new: Any, draws: int, seed: int, back_transform: bool) -> np.ndarray:
    """(rows, draws). A draw's rows share one error in the coefficients, so their totals vary as they should."""
    fit = _checked(distribution)
    link = inverse.of_response(fit.design, back_transform)
    mu, rows, rng = np.sort(fit._mu(new)), fit._coefficient_rows(new), np.random.default_rng(seed)
    checks.memory(3 * len(mu) * draws, f"{draws:,} draws for each of {len(mu):,} rows")
    errors, found = fit._joint.errors, np.empty((draws, len(mu)))
    for values in found:
        quantiles = fit.outcome.underlying(mu + rows @ errors[:, rng.integers(errors.shape[1])].T, fit.levels)
        values[:] = distribution.values(quantiles, rng.normal(size=len(mu)))
    return link(inputs.on_rows(fit.design, fit.outcome, new).recorded(found)).T


def _checked(distribution: Distribution) -> Surface:
    """Its fit, after a warning if its tails are a guess."""
    fit, (low, high) = distribution.fit, distribution.fit.levels[[0, -1]]
    if max(low, 1 - high) >= WIDEST_TAIL and len(distribution.true_knots) == len(fit.levels):
        checks.warn(f"the levels reach only from {low:g} to {high:g}: centiles beyond them assume a normal tail")
    return fit
