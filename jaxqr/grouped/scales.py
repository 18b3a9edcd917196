"""The errors' scale in each row: a linear function of x, times a factor for each of the row's labels."""

from collections.abc import Sequence

import numpy as np

from jaxqr.core.axes import Designs, PerColumn, PerProblem, PerRow
from jaxqr.grouped.mixed import shared_precision
from jaxqr.grouped.nesting import normal_draw
from jaxqr.grouped.streams import GRAIN, Streams
from jaxqr.terms.base import Columns

CLIP, MEAN_SIZE = 2.5, 0.794  # for errors' sizes, and their mean after it, if they are standard normal
LEAST_NOISE = 0.3  # of a size's squared mean, as its variance: uniform errors have a third
LOWEST_SHARE = 0.2  # of the typical scale, for a row
LEAST_SCALE, LEAST_BESIDE_EFFECTS = 1e-10, 1e-6  # for data without noise: in working units, and in the effects' sds
UNEVEN, UNEVEN_CURVES = 0.7, 0.2  # prior sds of the scale's variation over x and along a curve, over its mean
UNEVEN_LABELS = 0.1  # the scale of the half-Cauchy prior on the sd of the factors' logarithms
LOG_FACTORS = -2.3, 20.0  # a group of equal responses would have a factor of zero
LOGISTIC_SCALE, WALK = 0.6, 2.0  # of the two proposals, in conditional sds
TREND_RIDGE = 1e-9  # of a coefficient's information, for columns that repeat each other
TINY = 1e-200


class Trend:
    """x'γ, from a regression of the residuals' clipped sizes, which needs no law for the errors."""

    def __init__(self, X: Designs, constant: int, blocks: Sequence[slice], weights: PerRow, start: PerProblem) -> None:
        self._X, self._blocks, self._present = np.ascontiguousarray(X.mT), blocks, 1.0 * (weights > 0)
        self._shares, self._block_precisions = weights / weights.sum(1, keepdims=True), [start**-2 for _ in blocks]
        self._prior = (X.shape[-1] - sum(block.stop - block.start for block in blocks)) / UNEVEN**2
        self._prior *= np.arange(X.shape[-1]) != constant
        self.coefficients, self.values = np.zeros((len(X), X.shape[-1])), start * np.ones_like(weights)

    def step(self, rng: Streams, errors: PerRow, least: PerProblem) -> None:
        """`errors` are the residuals over their present scales."""
        sizes, inverse = np.minimum(np.abs(errors), CLIP), 1 / self.values
        mean, first, second, harmonic = (
            np.vecdot(self._shares, values)[:, None] for values in (self.values, sizes, sizes * sizes, inverse)
        )
        noise, prior = np.maximum(second / (first**2 + LEAST_SCALE) - 1, LEAST_NOISE), self._prior / mean**2
        for block, precision in zip(self._blocks, self._block_precisions, strict=True):
            prior[:, block] = precision
        rows = self._X * (inverse * self._present)[:, None]
        gram, pull = rows @ rows.mT / noise[..., None], rows @ sizes[..., None] / (MEAN_SIZE * noise[..., None])
        self.coefficients = normal_draw(rng, gram, prior + TREND_RIDGE * np.diagonal(gram, 0, 1, 2), pull)
        for k, block in enumerate(self._blocks):
            old = self._block_precisions[k]
            self._block_precisions[k] = shared_precision(rng, self.coefficients[:, block], UNEVEN_CURVES * mean, old)
        self.values = np.maximum((self.coefficients[:, None] @ self._X)[:, 0], LOWEST_SHARE / harmonic + least)


class Factors:
    """One term's factors, whose logarithms are normal. The steps are exact, or a short group's law would be bent."""

    def __init__(self, term: Columns, weights: PerRow) -> None:
        lanes, self._index = len(weights), term.index
        self._places = (term.index + term.count * np.arange(lanes)[:, None]).ravel()
        self.logs, self._precision = np.zeros((lanes, term.count)), np.full((lanes, 1), UNEVEN_LABELS**-2)
        self._rows = self._sums(1.0 * (weights > 0))

    @property
    def values(self) -> PerRow:
        """Each row's factor."""
        return np.asarray(np.exp(self.logs).take(self._index, -1))

    def step(self, rng: Streams, errors: PerRow, mean: PerRow, precision: PerRow) -> None:
        """Given the normal component of each row's error."""
        weighted, factors, rows = errors * precision, np.exp(self.logs), self._rows
        squares, cross = self._sums(weighted * errors) * factors**2 + TINY, self._sums(weighted * mean) * factors

        def likelihood(logs: PerColumn) -> PerColumn:
            inverse = np.exp(-logs.clip(*LOG_FACTORS))
            return np.where(logs < LOG_FACTORS[0], -1 / TINY, inverse * (cross - squares * inverse / 2) - rows * logs)

        def accepted(logs: PerColumn, new: PerColumn, gain: PerColumn | float) -> PerColumn:
            gain = gain + likelihood(new) - likelihood(logs) - self._precision * (new * new - logs * logs) / 2
            return np.where(gain > np.log(rng.uniform(logs.shape) + GRAIN), new, logs)

        # One proposal is centred on the mode, and the other on the present value.
        best = ((cross + np.sqrt(cross**2 + 4 * squares * rows)) / (2 * squares)).clip(*np.exp(-np.flip(LOG_FACTORS)))
        curvature = rows + squares * best**2
        sd = (curvature + self._precision) ** -0.5
        centre, uniform = -np.log(best) * curvature * sd**2, rng.uniform(sd.shape) + np.float64(GRAIN)
        old, new = np.abs(self.logs - centre) / (LOGISTIC_SCALE * sd), np.log(uniform / (1 - uniform))
        gain = -old - 2 * np.log1p(np.exp(-old)) - np.log(uniform * (1 - uniform))
        logs = accepted(self.logs, centre + LOGISTIC_SCALE * sd * new, gain)
        logs = accepted(logs, logs + WALK * sd * rng.normal(sd.shape), 0.0)

        # A stretch of the logarithms and their sd together, without which a small sd would hardly move.
        precision = shared_precision(rng, logs, np.array(UNEVEN_LABELS), self._precision)
        size = np.sqrt(2 * np.vecdot(rows, logs * logs)[:, None] + 1 / (precision * UNEVEN_LABELS**2) + TINY)
        stretch = 1 + rng.normal(size.shape) / size
        gain = (likelihood(logs * stretch) - likelihood(logs)).sum(1, keepdims=True)
        gain += np.log((precision + UNEVEN_LABELS**-2) / (precision + (stretch / UNEVEN_LABELS) ** 2))
        stretch = np.where(gain > np.log(rng.uniform(gain.shape) + GRAIN), stretch, 1)
        self.logs, self._precision = logs * stretch, precision / stretch**2

    def recentre(self, rng: Streams) -> PerProblem:
        """Draw the level that the factors share, take it out of them, and return it."""
        noise = rng.normal(self._precision.shape) / np.sqrt(self._precision * self.logs.shape[1])
        level = np.minimum(self.logs.mean(1, keepdims=True) + noise, self.logs.min(1, keepdims=True) - LOG_FACTORS[0])
        self.logs = self.logs - level
        return np.asarray(np.exp(level))

    def _sums(self, values: PerRow) -> PerColumn:
        return np.bincount(self._places, values.ravel(), self.logs.size).reshape(self.logs.shape)
