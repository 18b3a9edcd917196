"""Running the chains for some data sets of one shape, and what their states say about each quantile level."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from jaxqr import runner
from jaxqr.grouped.chain import SCORES, Chain, Grouped, State
from jaxqr.grouped.nesting import Summing
from jaxqr.grouped.scales import LEAST_BESIDE_EFFECTS, LEAST_SCALE, LOWEST_SHARE
from jaxqr.grouped.streams import Streams
from jaxqr.terms.base import Columns

CHAINS = 2
WARMUP, SHORT_WARMUP = 30, 300  # sweeps; and more for each effect a row, since short groups hide the errors' law
WORK, FEWEST_KEPT, MOST_KEPT = 1.2e6, 60, 250  # a chain keeps as many states as fit in so many rows, within limits
TILE = 2**14  # rows in all lanes at once, which stay in cache


@dataclasses.dataclass(eq=False)
class Sample:
    """One data set in working units."""

    X: np.ndarray  # orthonormal
    intercept: bool
    curves: list[np.ndarray]  # the columns of each term that has no labels
    terms: list[Columns]
    low: np.ndarray  # each response is known to lie between these
    high: np.ndarray
    weights: np.ndarray
    spread: float
    seed: list[int]

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """X, then a constant if it lacks one, then the curves."""
        return np.hstack([self.X, np.ones((len(self.X), 1 - self.intercept)), *self.curves])

    @property
    def constant(self) -> int:
        """The place of the constant among the `columns`."""
        return 0 if self.intercept else self.X.shape[1]

    @property
    def effects_a_row(self) -> float:
        """How short the groups are. It is at most one."""
        return min(sum(term.count * term.values.shape[1] for term in self.terms) / len(self.X), 1.0)

    @functools.cached_property
    def scaled(self) -> list[int]:
        """The terms whose labels have an intercept each, and so may have a scale each."""
        return [k for k, term in enumerate(self.terms) if (term.values[:, 0] == 1).all()]

    @functools.cached_property
    def label_means(self) -> dict[int, np.ndarray]:
        """The mean of the `columns` in each label of those terms."""
        found = {}
        for k in self.scaled:
            index, count = self.terms[k].index, self.terms[k].count
            sums = Summing(index, count, 1)(self.columns[None])[0].T
            found[k] = sums / np.bincount(index, minlength=count).clip(1)[:, None]
        return found

    @functools.cached_property
    def related(self) -> dict[int, np.ndarray]:
        """A fixed effect may be related to x, and so may its scale: through its label's mean of x (Mundlak 1978)."""
        slopes = slice(int(self.intercept), self.X.shape[1])
        fixed = {k: means[:, slopes] for k, means in self.label_means.items() if self.terms[k].law == "fixed"}
        return {k: means - means.mean(0) for k, means in fixed.items()}


class Level(NamedTuple):
    """The model's quantile in each imputation, along the first axis."""

    coefficients: np.ndarray  # of the sample's `columns`
    effects: list[np.ndarray]  # (imputations, effects of a label, labels)


class Noise(NamedTuple):
    """A row's error is its scale times e."""

    coefficients: np.ndarray  # of the scale, on the sample's `columns`
    added: list[np.ndarray]  # what each term's labels add to that
    factors: list[np.ndarray]  # and what they multiply it by
    least: float
    quantiles: np.ndarray  # of e, at `SCORES`

    @property
    def sd(self) -> float:
        """Of e, from its quantiles at scores of -1 and 1."""
        return float(np.ptp(np.interp([-1, 1], SCORES, self.quantiles)) / 2)

    def scales(self, columns: np.ndarray, terms: Sequence[Columns]) -> np.ndarray:
        """For some rows, whose labels may be new."""
        trend, factor = columns @ np.asarray(self.coefficients), 1.0
        for term, added, factors in zip(terms, self.added, self.factors, strict=True):
            trend, factor = trend + np.append(added, 0)[term.index], factor * np.append(factors, 1)[term.index]
        return np.asarray(np.maximum(trend, self.least) * factor)


@dataclasses.dataclass(eq=False)
class Imputations:
    """One data set's states, chain after chain."""

    sample: Sample
    states: State

    @functools.cached_property
    def noise(self) -> Noise:
        """The posterior mean of the errors' scale and law."""
        sample, (trend, added) = self.sample, self._trend(self.states.trend.mean(0))
        logs = {k: values.mean(0) for k, values in zip(sample.scaled, self.states.log_factors, strict=True)}
        each = [[some.get(k, np.zeros(t.count)) for k, t in enumerate(sample.terms)] for some in (added, logs)]
        least = LOWEST_SHARE * np.median(np.abs(sample.columns @ trend)) + LEAST_SCALE
        return Noise(trend, each[0], list(map(np.exp, each[1])), least, self.states.quantiles.mean(0, dtype=float))

    @property
    def is_perfect(self) -> bool:
        """Whether the errors are so small beside the effects that the floor under their scale matters."""
        effects = max(values[-1].std() for values in self.states.location.effects)
        scale = np.median(self.noise.scales(self.sample.columns, self.sample.terms))
        return bool(scale * self.noise.quantiles.std() < 3 * LEAST_BESIDE_EFFECTS * effects)

    def at(self, tau: float | None) -> Level:
        """The τ quantile, or without τ the centre. Effects have a mean of zero, as nearly as that is known."""
        sample, states = self.sample, self.states
        q = 0 * states.quantiles[:, :1] if tau is None else _interpolated(states.quantiles, ndtri(tau))
        mean, departures = self._factors
        trend, added = self._trend(states.trend * q * mean)
        coefficients, effects = states.location.coefficients + trend, list(states.location.effects)
        for k, label_means in sample.label_means.items():
            effects[k], own = effects[k].copy(), trend @ label_means.T
            if k in added:
                effects[k][:, 0] += added[k]
                own += added[k]
            effects[k][:, 0] += np.multiply(own, departures[k], out=own)
        for k in sample.related:
            values = effects[k][:, 0]
            scores = np.random.default_rng([*sample.seed, k]).permutation(ndtri((np.arange(len(q)) + 0.5) / len(q)))
            moved = values.mean(1) + scores * values.std(1, ddof=1) / values.shape[1] ** 0.5
            moved = moved if sample.intercept else -coefficients[:, sample.constant]
            values -= moved[:, None]
            coefficients[:, sample.constant] += moved
        return Level(coefficients, effects)

    def on_columns(self, level: Level) -> np.ndarray:
        """The coefficients of X. If it lacks the constant that the chains have, it stands in as well as it can."""
        X = self.sample.X
        constant = 0 if self.sample.intercept else level.coefficients[:, X.shape[1], None] * X.mean(0)
        return np.asarray(level.coefficients[:, : X.shape[1]] + constant)

    def fitted(self, level: Level, some: slice) -> np.ndarray:
        """For some imputations, as (imputations, rows), with the coefficients that are `on_columns`."""
        sample = self.sample
        found = effects_on_rows(sample.terms, [values[some] for values in level.effects])
        found += level.coefficients[some] @ sample.columns.T
        if not sample.intercept:
            found -= level.coefficients[some, sample.constant, None] * (1 - sample.X @ sample.X.mean(0))
        return found

    def residuals(self, level: Level, y: np.ndarray, some: slice) -> np.ndarray:
        """Of the `fitted` values. Hidden values of y are filled in."""
        hidden, found = np.flatnonzero(self.sample.low < self.sample.high), y - self.fitted(level, some)
        found[:, hidden] += self.states.hidden[some] - y[hidden]
        return np.asarray(found)

    @functools.cached_property
    def _factors(self) -> tuple[np.ndarray | float, dict[int, np.ndarray]]:
        """The population's mean of a row's factors, and how far each label's departs from its term's, as a share."""
        product, departures = 1.0, {}
        for k, logs in zip(self.sample.scaled, self.states.log_factors, strict=True):
            departures[k] = factors = np.exp(logs)
            mean = factors.mean(1, keepdims=True) * np.exp(logs.mean() - logs.mean(1, keepdims=True))
            factors /= mean
            factors -= 1
            product = product * mean
        return product, departures

    def _trend(self, values: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """γ along the last axis, as coefficients of the `columns` and as what each fixed label adds."""
        related = self.sample.related
        ends = np.cumsum([self.sample.columns.shape[1], *(means.shape[1] for means in related.values())])
        own, *parts, _ = np.split(values, ends, -1)
        return own, {k: part @ means.T for (k, means), part in zip(related.items(), parts, strict=True)}


def effects_on_rows(terms: Sequence[Columns], effects: Sequence[np.ndarray]) -> np.ndarray:
    """Σ z'u, from each term's (..., effects of a label, labels) to (..., rows)."""
    pairs = zip(terms, effects, strict=True)
    return np.asarray(sum(u[..., j, :].take(t.index, -1) * z for t, u in pairs for j, z in enumerate(t.values.T)))


def impute(samples: Sequence[Sample], thin: int = 1) -> list[Imputations]:
    """Each data set's imputations depend on its own seed alone."""
    rows = len(samples[0].X)
    kept, width = int(np.clip(WORK / rows, FEWEST_KEPT, MOST_KEPT)), max(1, TILE // rows)
    warmup = WARMUP + int(SHORT_WARMUP * samples[0].effects_a_row)
    lanes = [(sample, chain) for sample in samples for chain in range(CHAINS)]

    def run(some: list[tuple[Sample, int]]) -> list[State]:
        chain = Chain(_batch([sample for sample, _ in some]), Streams([[*one.seed, number] for one, number in some]))
        chain.run(1, warmup * thin)
        states = jax.tree.map(lambda *values: np.stack(values, 1), *chain.run(kept, thin))
        own = [jax.tree.map(lambda values, k=k: values[k], states) for k in range(len(some))]
        hidden = [(sample.low < sample.high)[chain.hidden] for sample, _ in some]
        return [one._replace(hidden=one.hidden[:, mask]) for one, mask in zip(own, hidden, strict=True)]

    found = [
        one
        for tile in runner.each_in_numpy(run, [lanes[k : k + width] for k in range(0, len(lanes), width)])
        for one in tile
    ]
    joined = (
        jax.tree.map(lambda *parts: np.concatenate(parts), *found[k : k + CHAINS]) for k in range(0, len(found), CHAINS)
    )
    return [Imputations(sample, states) for sample, states in zip(samples, joined, strict=True)]


def _batch(samples: list[Sample]) -> Grouped:
    first, X = samples[0], np.array([sample.columns for sample in samples])
    means = [[values[one.terms[k].index] for k, values in one.related.items()] for one in samples]
    ends = np.cumsum([first.X.shape[1] + 1 - first.intercept, *(curve.shape[1] for curve in first.curves)])
    terms = [
        same[0].replace(values=np.array([t.values for t in same]), scale=np.array([[t.scale] for t in same]))
        for same in zip(*(sample.terms for sample in samples), strict=True)
    ]
    low, high, weights = (np.array([getattr(one, name) for one in samples]) for name in ("low", "high", "weights"))
    return Grouped(
        X,
        first.constant,
        list(map(slice, ends[:-1], ends[1:])),
        terms,
        np.array([np.hstack([columns, *more]) for columns, more in zip(X, means, strict=True)]),
        first.scaled,
        low,
        high,
        weights,
        np.array([[sample.spread] for sample in samples]),
    )


def _interpolated(quantiles: np.ndarray, score: float) -> np.ndarray:
    """Each imputation's quantile at a normal score, as a column."""
    place = np.interp(score, SCORES, np.arange(len(SCORES)))
    return np.asarray(quantiles @ np.maximum(1 - np.abs(np.arange(len(SCORES)) - place), 0))[:, None]
