"""Intervals for linear functions of the coefficients: the draws' own, or a sandwich's around a textbook posterior."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from jaxqr.core.axes import Draws, Numeric
from jaxqr.fitting import pairing
from jaxqr.inference import calibration, coupling
from jaxqr.inference.calibration import Calibration
from jaxqr.inference.joint import Normal, roots_of, student_tails, tail_share
from jaxqr.plan.algebra import compare
from jaxqr.plan.dataset import Dataset
from jaxqr.terms.base import Columns

BLOCK = 2**18  # draws × rows at a time, which stay in cache


class Interval(NamedTuple):
    """Arrays of one shape."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def described(draws: np.ndarray, level: float) -> Interval:
    """From the draws along the first axis."""
    return Interval(draws.mean(0), draws.std(0, ddof=1), *calibration.credible(draws, level))


class OfDraws:
    """Equal-tailed intervals of the draws."""

    def __init__(self, draws: Draws) -> None:
        self._draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}

    def coefficients(self, level: float) -> Interval:
        """Every coefficient, as (levels, terms)."""
        return described(self._draws["beta"], level)

    def p_values(self) -> np.ndarray:
        """For each coefficient, one minus the level of the interval that just reaches zero."""
        return tail_share(self._draws["beta"])

    def contrast(self, weights: np.ndarray, level: float) -> tuple[Interval, float]:
        """Σ weights·β, for weights of shape (levels, terms), with its p-value."""
        draws = np.einsum("dtp,tp->d", self._draws["beta"], weights)
        return described(draws, level), float(tail_share(draws))

    def margins(self, t: int, X: np.ndarray, terms: Sequence[Columns], level: float) -> np.ndarray:
        """How far below and above its estimate each row's interval ends, at level number t."""
        centred = {
            name: np.subtract(values[:, t], values[:, t].mean(0), order="F") for name, values in self._draws.items()
        }
        found, size = np.empty((2, len(X))), max(1, BLOCK // len(centred["beta"]))
        for rows in (slice(first, first + size) for first in range(0, len(X), size)):
            draws = X[rows] @ centred["beta"].T
            for term in terms:
                draws += term.at_rows(rows).times(centred[f"{term.name}_effect"]).T
            found[:, rows] = calibration.credible(draws.T, level)
        return found


class OfSandwich(OfDraws):
    """Student's intervals, widened to hold the draws'. Covariances keep their digits in orthonormal coordinates."""

    def __init__(self, draws: Draws, dataset: Dataset, levels: np.ndarray) -> None:
        super().__init__(draws)
        (X, self._matrix, inverse), self._levels = dataset.basis.white, []
        for t, tau in enumerate(levels):
            means = {name: values[:, t].mean(0) for name, values in self._draws.items()}
            white = (self._draws["beta"][:, t] - means["beta"]) @ inverse.T
            self._levels.append(Calibration(dataset, X, tau, white, means))

    def coefficients(self, level: float) -> Interval:
        se, freedom = self._each(lambda one: one.se(self._matrix)), self._each(lambda one: [one.freedom])
        return _widened(super().coefficients(level), se, freedom, level)

    def p_values(self) -> np.ndarray:
        se, freedom = self._each(lambda one: one.se(self._matrix)), self._each(lambda one: [one.freedom])
        return np.maximum(super().p_values(), student_tails(self._draws["beta"].mean(0), se, freedom))

    def contrast(self, weights: np.ndarray, level: float) -> tuple[Interval, float]:
        raw, rows = super().contrast(weights, level)[0], weights @ self._matrix
        errors = {t: self._levels[t].se(rows[t, None])[0] for t in np.flatnonzero(weights.any(1))}
        variance = sum(error**2 for error in errors.values())
        for t, u in itertools.combinations(errors, 2):
            variance += (
                2 * errors[t] * errors[u] * calibration.correlation(self._levels[t], self._levels[u], *rows[[t, u]])
            )
        se, freedom = np.sqrt(max(variance, 0)), min(self._levels[t].freedom for t in errors)
        if len(errors) > 1:  # the levels' chains are independent, so their draws say nothing about such a contrast
            raw = raw._replace(lower=raw.estimate, upper=raw.estimate)
        return _widened(raw, se, freedom, level), float(student_tails(raw.estimate, se, freedom))

    def joint(self, effects: np.ndarray, means: Draws) -> Normal:
        """Of the coefficients and these draws of terms' effects, which stay as they are, apart from the coefficients.

        In each direction it is as wide as the widest of the covariances that `se` chooses among.
        """
        dataset, levels = self._levels[0].dataset, self._each(lambda one: one.tau)
        kinds, slopes = self._each(lambda one: one.covariances).swapaxes(0, 1), self._each(lambda one: one.slopes)
        covariance = functools.reduce(_widest, kinds)
        of_rows = coupling.bridge(levels) if dataset.outcome.known_scale is None else coupling.correlation(slopes)
        coupled = coupling.Coupling.of(covariance, kinds[-1] if dataset.dependence else covariance, of_rows)
        coupled = pairing.with_dependence(coupled, dataset, means, slopes)
        own = roots_of((effects - effects.mean(0)).swapaxes(0, 1))
        roots = [block_diag(*pair) for pair in zip(self._matrix @ coupled.roots(covariance), own, strict=True)]
        factors = [*coupled.factors(), *[np.linalg.cholesky(of_rows)] * own.shape[-1]]
        estimate, freedom = np.hstack([means["beta"], effects.mean(0)]), self._each(lambda one: one.freedom)
        return Normal(levels, estimate, np.array(roots), np.array(factors), freedom)

    def margins(self, t: int, X: np.ndarray, terms: Sequence[Columns], level: float) -> np.ndarray:
        se = self._levels[t].se(X @ self._matrix)
        if terms:
            se = np.hypot(se, np.diff(super().margins(t, 0 * X, terms, 2 * ndtr(1) - 1), axis=0)[0] / 2)
        return calibration.interval(0 * se, se, self._levels[t].freedom, level)

    def _each(self, get: Callable[[Calibration], object]) -> np.ndarray:
        return np.array([get(one) for one in self._levels])


def _widest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    versus = compare(second, first)
    return np.asarray(versus.matrix(np.maximum(versus.ratios, 1)))


def _widened(raw: Interval, se: Numeric, freedom: np.ndarray | float, level: float) -> Interval:
    student = calibration.interval(raw.estimate, se, freedom, level)
    return Interval(raw.estimate, se, *calibration.hull(np.array(raw[2:]), student))
