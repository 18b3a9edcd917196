"""One estimate and one covariance for each level, from the quantile fits of all the imputed data sets.

With ψ the imputation model's own quantile and θ a fit of the imputed data, the estimate is the mean of θ. Its
covariance is W + Var(ψ) - Var(θ - ψ), where W is that of one fit. Rubin's W + Var(θ) would count the imputations'
noise twice over, because a quantile fit is not efficient under the model that imputes.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.grouped.chain import SCORES
from jaxqr.grouped.impute import CHAINS, Imputations, Level, Noise, effects_on_rows, impute
from jaxqr.outcomes import Continuous, Count
from jaxqr.outcomes.continuous import LOGISTIC
from jaxqr.plan.algebra import compare, squared_lengths
from jaxqr.plan.calibrate import Calibrated, calibrate
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups import counts
from jaxqr.plan.groups.linear import Linear, larger
from jaxqr.plan.groups.sample import sample

BLOCK = 2**18  # imputations × rows at a time, which stay in cache
STEPS = 3  # of Newton's method, from one imputation's fit to another's
BATCHES = 5  # of each chain, whose means show the Monte Carlo error
DRAWS_A_COLUMN = 10  # with so many imputations, their correlations count as much as the formula's
LEAST_SHARE = 0.4  # of the linear model's variance, which is the least that the imputations are believed to show
UNLEARNT, MIDDLE = 0.15, 2.0  # of the quantiles' departure from normal ones within these scores, for one effect a row
FAR = 1e30  # blurring widths, which float32 still holds


class Pooled(NamedTuple):
    """One level, in the grouped data set's working units and orthonormal coordinates."""

    grouped: Dataset
    plain: Dataset  # without the groups. Its estimate is the pooled one, and its `extra` gives it this covariance
    tau: float
    linear: Linear
    model: np.ndarray  # ψ, as (imputations, columns)
    fits: np.ndarray  # θ
    within: np.ndarray  # W
    excess: np.ndarray  # what dependence adds
    error: np.ndarray  # each batch of imputations' part in the estimate's Monte Carlo error
    covariance: np.ndarray
    above: np.ndarray  # which rows lie above the fit, in one imputation
    settled: bool
    link: counts.Link | None

    @property
    def level(self) -> Level:
        """ψ with its effects. It is large, and so is not kept."""
        return _level(self.linear.found, self.tau, self.link)

    @property
    def relative_error(self) -> float:
        """The Monte Carlo error over the standard error, at most, along the columns."""
        return float(np.sqrt(((self.error**2).sum(0) / np.diag(self.covariance)).max()))

    @property
    def noise(self) -> Noise:
        """In the data's units, on a constant, then the columns of X as they were given, and then the curves."""
        found, size, matrix = self.linear.found, self.grouped.units.size, self.grouped.basis.white.matrix
        size *= self.link.gain**2 if self.link else 1
        own, constant, curves = np.split(
            size * found.noise.coefficients, len(matrix) + np.array([0, 1 - found.sample.intercept])
        )
        return found.noise._replace(
            coefficients=np.concatenate([[constant.sum()], matrix @ own, curves]),
            added=[size * values for values in found.noise.added],
            least=size * found.noise.least,
        )


def pool(datasets: Sequence[Dataset], levels: Sequence[float], seed: int, thin: int) -> list[Pooled]:
    """A data set that is listed at several levels is imputed once."""
    distinct = list(dict.fromkeys(datasets))
    imputed = impute([sample(dataset, seed) for dataset in distinct], thin)
    linear = {
        dataset: Linear(found, dataset.units.into(dataset.net), dataset.dependence)
        for dataset, found in zip(distinct, imputed, strict=True)
    }
    links: Sequence[counts.Link | None] = [None] * len(levels)
    if isinstance(datasets[0].outcome, Count):
        links = counts.links(datasets, [linear[dataset].found for dataset in datasets], levels)
    problems = [_Problem(one, linear[one], tau, link) for one, tau, link in zip(datasets, levels, links, strict=True)]
    pilots = calibrate([problem.reference for problem in problems], levels)
    return [problem.pooled(pilot) for problem, pilot in zip(problems, pilots, strict=True)]


def _level(found: Imputations, tau: float, link: counts.Link | None) -> Level:
    return link.applied(found.at(tau)) if link else found.at(tau)


class _Problem:
    """The last imputation is fitted like any data set. The others are a few steps away."""

    def __init__(self, dataset: Dataset, linear: Linear, tau: float, link: counts.Link | None) -> None:
        self.dataset, self.linear, self.tau, self.y = dataset, linear, tau, dataset.units.into(dataset.net)
        self.link, self._jitter = link, np.random.default_rng(linear.found.sample.seed)
        errors = self._errors(_level(linear.found, tau, link), slice(-1, None))[0]
        self.reference = dataclasses.replace(dataset, y=errors, outcome=Continuous(), offset=None, terms=())

    def pooled(self, pilot: Calibrated) -> Pooled:
        dataset, linear, found, X = self.dataset, self.linear, self.linear.found, self.linear.found.sample.X
        level, units = _level(found, self.tau, self.link), self.reference.units
        centre, model = units.coefficients(pilot.centre, np.eye(X.shape[1])), found.on_columns(level)
        within = units.size**2 * (pilot.independent if dataset.dependence else pilot.covariance)
        own = centre + units.size * pilot.shift
        changes = own + self._departures(level, centre, units.size * pilot.root, within)
        fits = model + (self.link.limited(changes) if self.link else changes)

        squared_gain = self.link.gain**2 if self.link else 1
        covariance = _combined(within, squared_gain * (linear.covariance - linear.complete), model, fits)
        signs = self.tau - (self.reference.y < X @ own)
        excess = linear.excess_of(signs, covariance, self.tau)
        excess = larger((covariance + excess)[None], (covariance + squared_gain * linear.excess)[None])[0] - covariance
        means = np.array([batch.mean(0) for batch in np.array_split(fits, CHAINS * BATCHES)])
        error = (means - means.mean(0)) / np.sqrt(len(means) * (len(means) - 1))
        covariance = covariance + excess + error.T @ error + _doubt(found)
        if self.link:
            covariance += counts.doubt(dataset, found)

        y = X @ (fits.mean(0) - own) + _curves(linear, level) + self.reference.y
        (origin, size), matrix = dataset.units, dataset.basis.white.matrix
        plain = dataclasses.replace(
            self.reference,
            y=origin + size * y,
            terms=[term for term in dataset.terms if term.count == 1],
            extra=size**2 * matrix @ (covariance - units.size**2 * pilot.covariance) @ matrix.T,
        )
        plain.units = dataset.units
        parts = model, fits, within, excess, error, covariance
        return Pooled(dataset, plain, self.tau, linear, *parts, signs > 0, pilot.settled, self.link)

    def _errors(self, level: Level, some: slice) -> np.ndarray:
        """The imputed responses less ψ's fit."""
        if self.link:
            return counts.errors(self.dataset, self.linear.found.fitted(level, some), self.tau, self._jitter)
        return self.linear.found.residuals(level, self.y, some)

    def _departures(self, level: Level, centre: np.ndarray, root: np.ndarray, within: np.ndarray) -> np.ndarray:
        """Each imputation's θ - ψ less the pilot's `centre`, under the loss as the pilot blurred it."""
        X, weights, tau = self.linear.found.sample.X, self.dataset.problem.weights, self.tau
        sharpness, start = LOGISTIC / np.sqrt(squared_lengths(X @ root) + FAR**-2), X @ centre
        pull, push = (X * weights[:, None] / 2).astype(np.float32), (X * sharpness[:, None]).T.astype(np.float32)
        balance, count, size = (1 - 2 * tau) * (weights @ X) / 2, len(level.coefficients), max(1, BLOCK // len(X))
        # Half of the curvature is the sandwich's and half the blurred loss's, so that no step overshoots.
        versus = compare(tau * (1 - tau) * ((X.T * weights**2) @ X)[None], np.linalg.inv(within)[None])
        smooth, inverse = versus.matrix(np.sqrt(versus.ratios))[0], None
        found = np.zeros((count, X.shape[1]))
        for some in (slice(first, first + size) for first in range(0, count, size)):
            gaps = ((start - self._errors(level, some)) * sharpness).clip(-FAR, FAR).astype(np.float32)
            for _ in range(STEPS):
                sides = np.tanh(gaps + found[some].astype(np.float32) @ push)
                if inverse is None:
                    bend = (1 - sides * sides).mean(0) * weights * sharpness / 2
                    inverse = 2 * np.linalg.inv(smooth + (X.T * bend) @ X)
                found[some] -= (sides @ pull + balance) @ inverse
        return found


def _curves(linear: Linear, level: Level) -> np.ndarray | float:
    """What to add to the last imputation's errors, for the curves to be fitted afresh.

    Those errors are about one draw of the curves, so adding the mean curves would leave that draw's noise in them.
    The part of the noise that lies along X is already taken out by the pooling.
    """
    sample = linear.found.sample
    if not sample.curves:
        return 0.0
    curves, X = np.hstack(sample.curves), sample.X
    drawn, moved = (values[:, -curves.shape[1] :] for values in (level.coefficients, curve_noise(linear, level)))
    noise = curves @ (drawn[-1] - drawn.mean(0) - moved[-1])
    return np.asarray(curves @ drawn.mean(0) + noise - X @ (noise @ X) / len(X))


def curve_noise(linear: Linear, level: Level) -> np.ndarray:
    """How each imputation's effects move the coefficients of the sample's `columns`, as (imputations, columns)."""
    found, columns = linear.found, linear.found.sample.columns
    weighted = columns * (linear.curvature * found.sample.weights)[:, None]
    centred = [values - values.mean(0) for values in level.effects]
    pulls = [effects_on_rows(found.sample.terms, one) @ weighted for one in zip(*centred, strict=True)]
    matrix = weighted.T @ columns + np.diag(1 / (1 / found.states.location.prior).mean(0))
    return -np.linalg.lstsq(matrix, np.transpose(pulls))[0].T


def _doubt(found: Imputations) -> np.ndarray:
    """However many the short groups, the finer shape of errors that are far from normal is not learnt exactly."""
    sample, middle = found.sample, np.abs(SCORES) <= MIDDLE
    squares = np.polyfit(SCORES[middle], found.noise.quantiles[middle], 1, full=True)[1][0]
    trend = (sample.columns @ found.noise.coefficients) @ sample.X / len(sample.X)
    return np.asarray((UNLEARNT * sample.effects_a_row) ** 2 * squares / middle.sum() * np.outer(trend, trend))


def _combined(within: np.ndarray, added: np.ndarray, model: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """The imputations are too few for a whole matrix, so they only correct the linear model's, which is `added`."""
    root = np.linalg.cholesky(larger((within + added)[None], within[None])[0])
    undo = np.linalg.inv(root)
    of_model, of_gaps = (np.atleast_2d(np.cov(undo @ values.T)) for values in (model, fits - model))
    found = undo @ within @ undo.T + of_model - of_gaps
    variances = np.maximum(np.maximum(np.diag(found), np.diag(of_model)), LEAST_SHARE)
    found *= len(model) / (len(model) + DRAWS_A_COLUMN * len(found))
    np.fill_diagonal(found, variances)
    values, axes = np.linalg.eigh(found)
    return np.asarray((root @ axes * np.maximum(values, LEAST_SHARE)) @ (root @ axes).T)
