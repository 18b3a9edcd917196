"""The joint law of a fit's coefficients over all its levels, as draws or as a normal law.

Each question is about linear functions of the coefficients. Their `rows` are (levels or 1, functions, coefficients).
"""

import functools
import itertools
from abc import ABC, abstractmethod

import numpy as np
from scipy.special import fdtrc, ndtr, ndtri, stdtr

from jaxqr.core.axes import Numeric
from jaxqr.inference import calibration
from jaxqr.plan.rate import normal_density

NORMAL_DRAWS = 4000  # for a band's critical value, which they give to about 1%
MANY_FUNCTIONS, FEWER_DRAWS = 10_000, 1000  # a band over so many rows makes do with so many draws
TRIAL_ROWS, NEARLY_NORMAL = 100, 5.0  # Monte Carlo errors of a limit, which the worst of those rows stays within
BLOCK = 2**19  # errors at a time, which stay in cache
TINY = np.finfo(float).tiny


class Joint(ABC):
    """`estimate` is (levels, coefficients). Intervals overstate a variance by `caution`, since it is estimated."""

    def __init__(self, levels: np.ndarray, estimate: np.ndarray, caution: float) -> None:
        self.levels, self.estimate, self.caution = levels, estimate, caution

    @property
    @abstractmethod
    def errors(self) -> np.ndarray:
        """Draws less the estimate, as (levels, draws, coefficients)."""

    @property
    @abstractmethod
    def own_roots(self) -> np.ndarray:
        """For each level a matrix R, with RR' that level's covariance."""

    @abstractmethod
    def root(self, rows: np.ndarray, across: np.ndarray) -> np.ndarray:
        """(any, sums, functions), whose cross products are the covariance of the sums that `across` takes of levels."""

    @abstractmethod
    def limits(self, estimate: np.ndarray, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits about an estimate, and its p-value."""

    @abstractmethod
    def p_value(self, statistic: float, count: int, root: np.ndarray) -> float:
        """Of a Wald statistic for `count` functions, whose covariance has this root."""

    def se(self, rows: np.ndarray) -> np.ndarray:
        """Standard errors, as (levels, functions)."""
        rows = np.broadcast_to(rows, (len(self.levels), *rows.shape[1:]))
        return np.array([np.linalg.norm(some @ root, axis=1) for some, root in zip(rows, self.own_roots, strict=True)])

    def margins(self, rows: np.ndarray, level: float) -> np.ndarray:
        """How far below and above its estimate each of the `rows` (functions, coefficients) has its limits."""
        return self.limits(np.zeros((len(self.levels), len(rows))), rows[None], level)[0]

    def covariance(self, rows: np.ndarray) -> np.ndarray:
        """Of every function at every level, with the level varying slowest."""
        root = self.root(rows, np.eye(len(self.levels)))
        return np.asarray((root := root.reshape(len(root), -1)).T @ root)

    def widening(self, rows: np.ndarray, level: float, together: bool = False) -> np.ndarray:
        """By how much each function's intervals must widen to hold at all levels at once, or all `together`.

        It comes from the law of the largest standardised error: the sup-t band.
        """
        se = self.se(rows)
        step = max(self.errors.shape[1] // FEWER_DRAWS, 1) if se.size > MANY_FUNCTIONS else 1
        errors, rows = self.errors[:, ::step], np.broadcast_to(rows, (*se.shape, rows.shape[-1]))
        size, critical, overall = max(BLOCK // errors.shape[1], 1), [], np.zeros(errors.shape[1])
        for some in (slice(first, first + size) for first in range(0, se.shape[1], size)):
            scaled = rows[:, some] / np.where(se[:, some] > 0, se[:, some], np.inf)[..., None]
            largest = functools.reduce(np.maximum, (np.abs(a @ b.T) for a, b in zip(scaled, errors, strict=True)))
            if together:
                overall = np.maximum(overall, largest.max(0))
            else:
                critical.append(np.quantile(largest, level, axis=1))
        found = np.quantile(overall, [level]) if together else np.concatenate(critical)
        alone = (se.size if together else len(se)) == 1
        return np.ones(len(found)) if alone else np.maximum(found / ndtri((1 + level) / 2), 1)


class Sampled(Joint):
    """`draws` are (draws, levels, coefficients), in the order in which they were made."""

    def __init__(self, levels: np.ndarray, estimate: np.ndarray, draws: np.ndarray, caution: float = 1.0) -> None:
        super().__init__(levels, estimate, caution)
        self._errors = np.ascontiguousarray(draws.swapaxes(0, 1)) - draws.mean(0)[:, None]

    @property
    def errors(self) -> np.ndarray:
        return np.asarray(self._errors)

    @functools.cached_property
    def own_roots(self) -> np.ndarray:
        return roots_of(self.errors)

    def root(self, rows: np.ndarray, across: np.ndarray) -> np.ndarray:
        sums = np.tensordot(across, self.errors @ rows.mT, 1)
        return np.asarray(sums.swapaxes(0, 1) / np.sqrt(self.errors.shape[1] - 1))

    def limits(self, estimate: np.ndarray, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        draws = (self.errors @ rows.mT).swapaxes(0, 1) + estimate
        return calibration.credible(draws, level), tail_share(draws)

    def margins(self, rows: np.ndarray, level: float) -> np.ndarray:
        """Sorting every row's draws would cost more than the fit. So very many rows get normal limits, at those
        levels where a trial of typical and extreme rows cannot tell them from the draws' own.
        """
        found, slow = np.empty((2, len(self.levels), len(rows))), np.ones(len(self.levels), bool)
        if len(rows) > MANY_FUNCTIONS:
            found[:] = np.multiply.outer([-1, 1], ndtri((1 + level) / 2) * (se := self.se(rows[None])))
            known = np.nan_to_num(rows)
            trial = np.r_[0 : len(rows) : len(rows) // TRIAL_ROWS, known.argmin(0), known.argmax(0)]
            misses = np.abs(super().margins(rows[trial], level) - found[..., trial])
            chance = np.sqrt((1 - level) / 2 / self.errors.shape[1]) / normal_density(ndtri((1 + level) / 2))
            slow = (misses > NEARLY_NORMAL * chance * se[:, trial]).any((0, 2))
        size = max(BLOCK // self.errors.shape[1], 1)
        for t, first in itertools.product(np.flatnonzero(slow), range(0, len(rows), size)):
            found[:, t, first : first + size] = calibration.credible((rows[first:][:size] @ self.errors[t].T).T, level)
        return found

    def p_value(self, statistic: float, count: int, root: np.ndarray) -> float:
        """By Hotelling's law, for a covariance from as many independent draws as the squares' memory leaves."""
        squares = root**2 - (root**2).mean(0)
        memory = max((squares[1:] * squares[:-1]).sum() / ((squares**2).sum() + TINY), 0)
        if (draws := len(root) * (1 - memory) / (1 + memory)) < 2 * count:
            raise ValueError(f"a joint test of {count:,} values needs more than {len(root):,} draws: raise draws")
        return float(fdtrc(count, draws - count, statistic * (draws - count) / (draws * count)))


class Normal(Joint):
    """Level t's error is `roots[t]` times standard normals, of which number j has `factors[j]`·`factors[j]`'
    as its correlation between levels. Intervals are Student's, with each level's `freedom`.
    """

    def __init__(
        self,
        levels: np.ndarray,
        estimate: np.ndarray,
        roots: np.ndarray,
        factors: np.ndarray,
        freedom: np.ndarray,
        caution: float = 1.0,
    ) -> None:
        super().__init__(levels, estimate, caution)
        self._roots, self._factors, self._freedom = roots, factors, np.reshape(freedom, (-1, 1))

    @functools.cached_property
    def errors(self) -> np.ndarray:
        normals = np.random.default_rng(0).normal(size=(*self._factors.shape[:2], NORMAL_DRAWS))
        return np.asarray((self._factors @ normals).transpose(1, 2, 0) @ self._roots.mT)

    @property
    def own_roots(self) -> np.ndarray:
        return self._roots

    def root(self, rows: np.ndarray, across: np.ndarray) -> np.ndarray:
        parts = (rows @ self._roots).transpose(2, 0, 1)
        sums = np.stack([(self._factors.mT * weights) @ parts for weights in across], 2)
        return sums.reshape(-1, *sums.shape[2:])

    def limits(self, estimate: np.ndarray, rows: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        se = self.se(rows)
        return calibration.interval(estimate, se, self._freedom, level), student_tails(estimate, se, self._freedom)

    def p_value(self, statistic: float, count: int, root: np.ndarray) -> float:
        """By Fisher's law. Each function's variance is learnt from other rows, so their degrees of freedom add."""
        return float(fdtrc(count, count * self._freedom.sum(), statistic / count))


def roots_of(errors: np.ndarray) -> np.ndarray:
    """A root of the covariance of each level's centred draws, which keeps its digits among collinear coefficients."""
    return np.asarray(np.asarray(np.linalg.qr(errors, mode="r")).mT / np.sqrt(errors.shape[1] - 1))


def tail_share(draws: np.ndarray) -> np.ndarray:
    """The two-sided p-value of zero among the draws. Beyond the last, a normal tail says more than zero does."""
    tails = 2 * np.minimum((draws >= 0).mean(0), (draws <= 0).mean(0))
    with np.errstate(all="ignore"):
        beyond = np.minimum(2 * ndtr(-abs(draws.mean(0)) / draws.std(0, ddof=1)), 2 / len(draws))
    return np.asarray(np.where(tails > 0, np.minimum(tails, 1), beyond))


def student_tails(estimate: Numeric, se: Numeric, freedom: Numeric) -> np.ndarray:
    """The two-sided p-value of zero."""
    with np.errstate(all="ignore"):
        return np.asarray(np.where(estimate == 0, 1.0, 2 * stdtr(freedom, -np.abs(estimate) / se)))


def at_once(columns: dict[str, np.ndarray], widening: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """A table's columns with wider limits, and with p-values for as many independent tries as the widening implies."""
    estimate, lower, upper = (columns[name] for name in ("estimate", "lower", "upper"))
    with np.errstate(divide="ignore"):
        p_value = -np.expm1(tries(widening, level) * np.log1p(-columns["p_value"]))
    return columns | {
        "lower": np.minimum(lower, estimate + widening * (lower - estimate)),
        "upper": np.maximum(upper, estimate + widening * (upper - estimate)),
        "p_value": p_value,
    }


def tries(widening: Numeric, level: float) -> Numeric:
    """How many independent intervals would need this widening to hold at once (Šidák)."""
    return np.log(level) / np.log1p(-2 * ndtr(-widening * ndtri((1 + level) / 2)) - TINY)


def widening_for(count: Numeric, level: float) -> Numeric:
    """The inverse of `tries`."""
    return ndtri(-np.expm1(np.log(level) / count) / 2) / ndtri((1 - level) / 2)
