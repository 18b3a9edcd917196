"""Standard errors for a textbook posterior, which hold when the errors are not asymmetric Laplace.

The posterior covariance S and scale σ estimate the inverse curvature of the loss, S/σ. With the
variance of the loss's gradient between them, they give a sandwich (Yang, Wang and He 2016).
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from jaxqr.core.axes import Numeric, PerColumn, PerProblem, PerRow, Squares
from jaxqr.inference.coupling import bridge
from jaxqr.plan.absorb import Latent, absorb
from jaxqr.plan.algebra import gram, total
from jaxqr.plan.dataset import Dataset, stacked
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.problems import Problems

FEWEST_FREEDOM = 4  # fewer would widen intervals that are already as wide as the posterior's


class Calibrations:
    """A batch of problems, in the data's units, each with its posterior covariance, fitted values and other `means`."""

    def __init__(
        self, problems: Problems, dependence: Dependence, posterior: Squares, mu: PerRow, means: Mapping[str, PerColumn]
    ) -> None:
        self.problems, self.dependence, self.posterior = problems, dependence, posterior
        outcome, tau, self.sigma = problems.outcome, problems.tau, means["sigma"][:, None]
        self.weights, self.slopes = problems.weights * outcome.informative(mu), outcome.slope(problems.y, mu, tau)

        # Each term absorbs a share of its labels' mean x, and its prior adds that share's variance.
        names = [term.name for term in problems.terms]
        latent = [Latent(means[f"{name}_effect"], means[f"{name}_sd"][:, None] ** 2) for name in names]
        rest = absorb(problems, latent, problems.weights * tau * (1 - tau) / self.sigma**2, 0 * mu)
        pooled = [term.response / one.variance[..., None] ** 0.5 for term, one in zip(rest.terms, latent, strict=True)]
        self.X, self.pooled = rest.X, np.hstack([posterior[:, :0], *pooled])

    @functools.cached_property
    def covariances(self) -> list[Squares]:
        """The posterior's, and the sandwiches for observed and for expected gradients."""
        X, tau, observed = self.X, self.problems.tau, gram(self.X, (self.weights * self.slopes) ** 2)
        meats = [self.dependence.variance(X, self.weights, self.slopes, observed)]
        if self.problems.outcome.known_scale is None:
            meats.append((tau * (1 - tau))[..., None] * gram(X, self.weights**2))
        meats = [meat / self.sigma[..., None] ** 2 + self.pooled.mT @ self.pooled for meat in meats]
        return [self.posterior, *(self.posterior @ meat @ self.posterior for meat in meats)]

    def se(self, rows: np.ndarray) -> PerColumn:
        """Standard errors of rows @ β: the largest that any of the covariances gives."""
        variances = [np.einsum("kip,ip->ki", rows @ matrix, rows) for matrix in self.covariances]
        return np.sqrt(np.max(variances, 0).clip(0))

    @property
    def freedom(self) -> PerProblem:
        """Degrees of freedom: the curvature is learnt from the rows near and beyond the quantile."""
        rows, tau = total(self.weights) ** 2 / total(self.weights**2).clip(np.finfo(float).tiny), self.problems.tau
        labels = min((term.count - 1 for term in self.problems.terms if term.count > 1), default=np.inf)
        return np.minimum(np.maximum(rows * tau * (1 - tau), FEWEST_FREEDOM), labels)


class Calibration:
    """One level of one fit. `draws` are those of the coefficients of `X`, and `means` those of every variable."""

    def __init__(
        self, dataset: Dataset, X: np.ndarray, tau: float, draws: np.ndarray, means: Mapping[str, np.ndarray]
    ) -> None:
        self.dataset, self.tau, self.sigma = dataset, tau, float(means["sigma"])
        centred = draws - draws.mean(0)
        self.posterior = centred.T @ centred / (len(draws) - 1)
        problems, alone = as_posed([dataset], [tau])._replace(X=X[None]), {k: np.array([v]) for k, v in means.items()}
        self._batch = batch = Calibrations(
            problems, dataset.dependence, self.posterior[None], dataset.fitted(means)[None], alone
        )
        self.X, self.weights, self.slopes, self.pooled = batch.X[0], batch.weights[0], batch.slopes[0], batch.pooled[0]
        self.freedom = float(batch.freedom.item())

    @property
    def covariances(self) -> list[np.ndarray]:
        """As in `Calibrations`."""
        return [matrix[0] for matrix in self._batch.covariances]

    def se(self, rows: np.ndarray) -> np.ndarray:
        """As in `Calibrations`."""
        return np.asarray(self._batch.se(rows)[0])


def as_posed(datasets: Sequence[Dataset], levels: Sequence[float]) -> Problems:
    """Each data set at its level, in the data's own units."""
    ones = np.ones(len(datasets[0].y))
    return stacked(
        [
            Problems(
                one.basis.X, one.y, ones if one.weights is None else one.weights, tau, one.outcome, one.offset
            )._replace(terms=tuple(term.replace(scale=None) for term in one.terms), jitter=None)
            for one, tau in zip(datasets, levels, strict=True)
        ]
    )


def correlation(first: Calibration, second: Calibration, row: np.ndarray, other: np.ndarray) -> float:
    """The correlation of row @ β at one level with other @ β at another."""
    dependence, vectors = first.dataset.dependence, []
    observed = bool(dependence) or first.dataset.outcome.known_scale is not None
    for level, weights in (first, row), (second, other):
        direction = level.posterior @ weights
        within = level.X @ direction * level.weights / level.sigma
        within *= level.slopes if observed else np.sqrt(level.tau * (1 - level.tau))
        within, between = dependence.units(within[None])[0] if dependence else within, level.pooled @ direction
        length = np.sqrt(within @ within + between @ between) or 1.0
        vectors.append((within / length, between / length))
    factor = 1 if observed else bridge(np.array([first.tau, second.tau]))[0, 1]
    return float(factor * vectors[0][0] @ vectors[1][0] + vectors[0][1] @ vectors[1][1])


def interval(estimate: np.ndarray, se: np.ndarray, freedom: float | np.ndarray, level: float) -> np.ndarray:
    """Student's lower and upper limits."""
    return estimate + np.multiply.outer([-1, 1], stdtrit(freedom, (1 + level) / 2) * se)


def credible(draws: Numeric, level: float) -> Numeric:
    """The equal-tailed limits of the draws, which are the first axis."""
    place = (1 + np.array([-level, level])) / 2 * (len(draws) - 1)
    below = np.minimum(place.astype(int), len(draws) - 2)
    ordered = _with_sorted_tails(draws.T.copy(), below[0] + 2, below[1])  # along rows in memory, which is quickest
    return (ordered[..., below] + (place - below) * (ordered[..., below + 1] - ordered[..., below])).T


def _with_sorted_tails(values: Numeric, end: int, start: int) -> Numeric:
    """The last axis in order before `end` and from `start` on. NumPy is spared sorting the middle."""
    if not isinstance(values, np.ndarray) or end >= start:
        return values.__array_namespace__().sort(values, stable=False)
    values.partition(end)
    values[..., end:].partition(start - end)
    values[..., :end].sort()
    values[..., start:].sort()
    return values


def hull(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shortest interval that holds both."""
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
