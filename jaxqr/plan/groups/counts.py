"""Counts in groups. The chains impute log(y + U), which is known to lie between log y and log(y + 1).

Its law has one shape in the chains' model, but a count's narrows as its mean grows. So the effects move a low quantile
further than a high one, and each level learns by how much from a count regression on one imputation of them.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.data.basis import Basis
from jaxqr.grouped.impute import Imputations, Level, effects_on_rows
from jaxqr.outcomes import Count
from jaxqr.plan.calibrate import Calibrated, calibrate
from jaxqr.plan.counts import LOG_RANGE
from jaxqr.plan.dataset import Dataset

GAIN_SD, GAIN_RANGE = 0.5, (0.3, 3.0)  # of the prior around one. Poisson counts with a mean of one have 0.8 to 1.6
MISFIT = 0.3  # times the sds of the effects and of the errors, for one effect a row: the bias seen in an intercept


class Link(NamedTuple):
    """A level's quantile is `gain` times that of the chains' model, with `added` to the coefficients of X."""

    gain: float
    added: np.ndarray
    pilot: Calibrated  # of the count regression

    def applied(self, level: Level) -> Level:
        """From the chains' quantile to that of the counts."""
        coefficients = self.gain * level.coefficients
        coefficients[:, : len(self.added)] += self.added
        return Level(coefficients, [self.gain * values for values in level.effects])

    def limited(self, changes: np.ndarray) -> np.ndarray:
        """Changes of coefficients, less those of a subgroup with no count above 0, whose link is not near linear."""
        unseen = self.pilot.unseen
        assert unseen is not None
        return np.asarray(changes - changes @ unseen @ unseen.T)


def observed(dataset: Dataset) -> np.ndarray:
    """The counts themselves."""
    return np.rint(Count().quantile(dataset.y))


def bounds(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Of log(y + U), less the data set's response."""
    counts = observed(dataset)
    with np.errstate(divide="ignore"):
        return np.log(counts) - dataset.y, np.log1p(counts) - dataset.y


def links(datasets: Sequence[Dataset], imputed: Sequence[Imputations], levels: Sequence[float]) -> list[Link]:
    """For each data set at its level."""
    models, rests = [], []  # the last imputation's coefficients of X, and the rest of its fit on the log scale
    for dataset, found, tau in zip(datasets, imputed, levels, strict=True):
        level = found.at(tau)
        models.append(found.on_columns(level)[-1])
        rests.append(dataset.units.size * (found.fitted(level, slice(-1, None))[0] - found.sample.X @ models[-1]))
    gains = _gains(datasets, rests, levels)
    given = [_given(dataset, gain * rest) for dataset, gain, rest in zip(datasets, gains, rests, strict=True)]
    made = []
    for dataset, one, pilot, gain, model in zip(datasets, given, calibrate(given, levels), gains, models, strict=True):
        theta = one.units.coefficients(pilot.centre + pilot.shift, np.eye(len(model)))
        theta[0] -= dataset.units.centre
        made.append(Link(gain, theta / dataset.units.size - gain * model, pilot))
    return made


def errors(dataset: Dataset, fitted: np.ndarray, tau: float, rng: np.random.Generator) -> np.ndarray:
    """In working units, with the log link linearised. Each imputation has its own jitter, which so averages out."""
    centre, size = dataset.units
    mu = centre + size * fitted + (dataset.y - dataset.net)
    jittered = observed(dataset) + rng.random(fitted.shape)
    return np.asarray(((jittered - tau) * np.exp(-mu.clip(*LOG_RANGE)) - 1) / size)


def doubt(dataset: Dataset, found: Imputations) -> np.ndarray:
    """A covariance for what one shape of errors gets wrong, in groups too short to show their own scales."""
    sample, last = found.sample, [values[-1] for values in found.states.location.effects]
    noise = np.median(found.noise.scales(sample.columns, sample.terms)) * found.noise.sd
    bias = MISFIT * sample.effects_a_row * effects_on_rows(sample.terms, last).std() * noise * dataset.units.size
    return np.asarray(bias**2 * np.outer(*[sample.X.mean(0)] * 2))


def _gains(datasets: Sequence[Dataset], rests: Sequence[np.ndarray], levels: Sequence[float]) -> list[float]:
    wider = []
    for dataset, rest in zip(datasets, rests, strict=True):
        basis = dataset.basis
        basis = Basis(np.column_stack([basis.X, rest]), [*basis.terms, "effects"], basis.intercept)
        wider.append(dataclasses.replace(_given(dataset, rest), basis=basis))
    found = []
    for one, pilot in zip(wider, calibrate(wider, levels), strict=True):
        excess = one.units.coefficients(pilot.centre + pilot.shift, one.basis.white.matrix)[-1]
        found.append(float(np.clip(1 + excess / (1 + (pilot.errors(one)[-1] / GAIN_SD) ** 2), *GAIN_RANGE)))
    return found


def _given(dataset: Dataset, rest: np.ndarray) -> Dataset:
    """Without its terms, whose part is known."""
    return dataclasses.replace(dataset, terms=(), offset=dataset.y - dataset.net + rest)
