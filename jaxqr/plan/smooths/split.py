"""Taking the smooths out of a data set for the builder, and putting them back beside the draws of the coefficients."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.outcomes import Continuous
from jaxqr.plan import subset
from jaxqr.plan.algebra import compare
from jaxqr.plan.calibrate import Calibrated, too_wide
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.smooths import filling, level, middle, variances
from jaxqr.plan.smooths.rows import ORDINARY, Rows, layout
from jaxqr.plan.smooths.variances import ABSENT
from jaxqr.terms.smooth import SmoothColumns

FARTHEST = 1e12  # working units: a wild code counts by its side alone, and its square must not overflow
MOST_COLUMNS = 2000  # of all the smooths: about a minute's work
GENTLE = 1e6  # a prior variance, over an estimate's: a ridge that only bridges gaps


class Learnt(NamedTuple):
    """The normal law of one problem's β, followed by its smooths' effects, in the data's units.

    Its errors are `shared` times normals that all levels share, plus `own` times the level's.
    """

    terms: Sequence[SmoothColumns]
    tau: float
    mean: np.ndarray
    shared: np.ndarray
    own: np.ndarray
    freedom: list[float]  # of each smooth
    whole: bool  # whether the law covers all of β. If that has too many elements, the effects do not follow it
    plain: bool  # whether it is of the responses themselves, and not of times or counts that were filled in

    @property
    def columns(self) -> int:
        """The length of β."""
        return len(self.mean) - sum(term.values.shape[1] for term in self.terms)

    def by_term(self, effects: np.ndarray) -> list[np.ndarray]:
        """Each smooth's part of the last axis."""
        return np.split(effects, np.cumsum([term.values.shape[1] for term in self.terms[:-1]], dtype=int), -1)

    def of_beta(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draws whose mean is exact."""
        errors = np.hstack([self.shared, self.own])[: self.columns]
        normals = rng.normal(size=(math.prod(shape), self.columns))
        beta = self.mean[: self.columns] + (normals - normals.mean(0)) @ np.linalg.qr(errors.T, "r")
        return np.asarray(beta.reshape(*shape, -1))

    def remainder(self, dataset: Dataset) -> Dataset:
        """The data set with the fitted smooths as an offset, in the same working units."""
        parts = zip(self.terms, self.by_term(self.mean[self.columns :]), strict=True)
        offset = np.sum([term.times(u) for term, u in parts], 0) + (0 if dataset.offset is None else dataset.offset)
        others = [term for term in dataset.terms if not isinstance(term, SmoothColumns)]
        remainder = dataclasses.replace(dataset, offset=offset, terms=others)
        remainder.units = dataset.units
        return remainder

    def reconciled(self, remainder: Dataset, found: Calibrated) -> tuple["Learnt", Calibrated]:
        """Both, with one law for β. The remainder's calibration takes the smooths as known, so it may be too narrow."""
        if not self.whole:
            return self, found
        (_, matrix, inverse), units, first = remainder.basis.white, remainder.units, slice(self.columns)
        errors = inverse @ np.hstack([self.shared[first], self.own[first]]) / units.size
        versus = compare((errors @ errors.T)[None], found.covariance[None])
        ratios, axes, duals = (part[0] for part in versus)
        widen = (axes * np.sqrt(np.maximum(ratios, 1))) @ duals.T
        found = found._replace(stretch=widen @ found.stretch, covariance=widen @ found.covariance @ widen.T)
        gap = self.mean[first] - units.coefficients(found.estimate, matrix)
        if self.plain:  # this estimate has borrowed from the middle
            found, gap = found._replace(shift=found.shift + inverse @ gap / units.size), 0 * gap
        more = units.size * matrix @ (axes * np.sqrt((1 - ratios).clip(0)))
        below = (0, len(self.mean) - self.columns)
        own = np.hstack([self.own, np.pad(more, (below, (0, 0)))])
        return self._replace(mean=self.mean - np.pad(gap, below), own=own), found


def learn(datasets: Sequence[Dataset], levels: Sequence[float]) -> list[Learnt | None]:
    """For each data set at its level, unless they have no smooths. Levels of one data set share its middle."""
    if not any(isinstance(term, SmoothColumns) for term in datasets[0].terms):
        return [None] * len(levels)
    model = functools.lru_cache(1)(_Model)
    order = sorted(range(len(levels)), key=lambda k: id(datasets[k]))
    found = {k: model(datasets[k]).at(levels[k]) for k in order}
    return [found[k] for k in range(len(levels))]


def draws(learnt: Sequence[Learnt], beta: np.ndarray, seed: Sequence[int]) -> dict[str, np.ndarray]:
    """The smooths' effects, given draws of β whose last axes are (problems, columns), by Matheron's rule."""
    rng, flat, levels = np.random.default_rng(seed), beta.reshape(-1, *beta.shape[-2:]), [one.tau for one in learnt]

    def normals(*shape: int) -> np.ndarray:
        values = rng.standard_normal((*shape, len(flat)), np.float32)
        return np.asarray(values - values.mean(-1, float, keepdims=True))

    shared = normals(max(one.shared.shape[1] for one in learnt))
    own = normals(len(levels), max(one.own.shape[1] for one in learnt))
    own = np.tensordot(level.correlation_root(np.array(levels)), own, 1)
    found = []
    for t, one in enumerate(learnt):
        roots, first = np.hstack([one.shared, one.own]), one.columns
        drawn = one.mean[:, None] + roots @ np.vstack([shared[: one.shared.shape[1]], own[t, : one.own.shape[1]]])
        effects = drawn[first:].T
        if one.whole:
            unit = np.linalg.norm(roots[:first], axis=1)
            response = roots[first:] @ np.linalg.pinv(roots[:first] / unit[:, None]) / unit
            effects = effects + (flat[:, t] - drawn[:first].T) @ response.T
        found.append(one.by_term(effects))
    return {
        f"{term.name}_effect": np.stack(parts, 1).reshape(*beta.shape[:-1], -1)
        for term, *parts in zip(learnt[0].terms, *found, strict=True)
    }


def _beside(dataset: Dataset) -> list[SmoothColumns]:
    """Other terms, which a smooth must not stand in for. The chains then draw their effects afresh."""
    found = []
    for term in dataset.terms:
        if not isinstance(term, SmoothColumns) and (size := term.count * term.values.shape[1]) <= MOST_COLUMNS:
            found.append(SmoothColumns(term.index, term.times(np.eye(size)).T, None, 1, term.kind, blocks=(0,) * size))
    return found


class _Model:
    """One data set's columns, and what its levels share."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, basis, problem = dataset, dataset.basis, dataset.problem
        self.terms = [term for term in dataset.terms if isinstance(term, SmoothColumns)]
        if (columns := sum(term.values.shape[1] for term in self.terms)) > MOST_COLUMNS:
            raise ValueError(
                f"the smooths have {columns:,} columns, and the limit is {MOST_COLUMNS:,}: lower k, or give a column "
                "with many categories random slopes, as in s(x) + (1 + x | g), and not a curve for each"
            )
        self.whole, (X, self.matrix, _) = not (basis.defect or too_wide(dataset)), basis.white
        self.offset = 0.0 if problem.offset is None else problem.offset
        y = (problem.y - self.offset + (0 if problem.jitter is None else problem.jitter)).clip(-FARTHEST, FARTHEST)
        if not self.whole and X.shape[1] > 1:
            likely = subset.likely_columns(basis.standard.X, y, problem.weights, basis.intercept) or [0]
            X, self.matrix = basis.standard.X[:, likely], basis.standard.matrix[:, likely]
        X, owners, blocks, stretches = layout(X, basis.intercept, [*self.terms, *_beside(dataset)])
        self.rows = Rows(
            X, y, problem.weights, dataset.dependence, owners, blocks, stretches, lumped := filling.lumps(problem)
        )
        for number, term in enumerate(self.terms):
            held = term.values_at_knots is not None and (blocks[owners == number] == ABSENT).any()
            if held and not term.line_in(basis.X).any():
                raise ValueError(f"{term.name} cannot be monotone beside other terms that hold its straight line")

        outcome, y = problem.outcome, problem.y
        if outcome.convex and type(outcome).smoothed is not Continuous.smoothed:
            raise ValueError(f"smooths are calibrated for the check loss only: give {type(outcome).__name__} a scale")
        self.plain = outcome.has_working_likelihood
        self.floor, self.ceiling = -np.inf, np.inf  # a lump at either end, such as days without rain, is like a limit
        if self.plain and outcome.convex and lumped.any():
            self.floor = y.min() if lumped[y.argmin()] else self.floor
            self.ceiling = y.max() if lumped[y.argmax()] else self.ceiling
        low, high = (
            (y <= self.floor) | (outcome.quantile(y - 1) >= y),
            (y >= self.ceiling) | (outcome.quantile(y + 1) <= y),
        )
        if self.plain and (sides := (1 * high - low) * (not outcome.convex or lumped.any())).any():
            self.rows = filling.beyond_limits(self.rows, sides)

    @functools.cached_property
    def middle(self) -> middle.Middle:
        return middle.fit(self.rows)

    def at(self, tau: float) -> Learnt:
        dataset, units, owners = self.dataset, self.dataset.units, self.rows.owners
        rows = self.rows if self.plain else filling.for_level(dataset, self.rows, tau)
        centre = self.middle if self.plain else middle.fit(rows)
        # Inside the limits, a level's own evidence is not filled in.
        found = level.fit(
            dataclasses.replace(rows, inflation=1.0) if self.plain and rows.inflation > 1 else rows, centre, tau
        )
        mu = rows.X @ found.mean + self.offset
        if (excess := mu.clip(self.floor, self.ceiling) - mu).any():  # the nearest curve that stops at the lump
            loose = GENTLE * (rows.blocks != ABSENT) / np.diag(variances.ridged(rows.even))
            found = found._replace(mean=found.mean + variances.given(rows.even, rows.total(excess), loose).mean)

        def restored(working: np.ndarray) -> np.ndarray:
            beta = self.matrix @ working[owners == ORDINARY][int(not dataset.basis.intercept) :]
            return np.asarray(
                units.size * np.concatenate([beta, working[(owners != ORDINARY) & (owners < len(self.terms))]])
            )

        mean, shared, own = map(restored, found[:3])
        mean[0] += units.centre
        parts = found.freedom, abs(2 * tau - 1) * centre.log_scale.freedom  # an outer level bends with the scale too
        freedom = [float(max(part[owners == number].sum() for part in parts)) for number in range(len(self.terms))]
        return Learnt(self.terms, tau, mean, shared, own, freedom, self.whole, self.plain)
