"""Standard errors that hold when the errors are not asymmetric Laplace.

The posterior covariance S and scale σ estimate the inverse curvature of the loss, S/σ. With the
variance of the loss's gradient between them, they give a sandwich (Yang, Wang and He 2016).
"""

import dataclasses
import functools

import numpy as np
from scipy.special import stdtrit

from jaxqr.outcomes import Binary, Continuous


def by_group(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Sums of the rows with each index."""
    return np.column_stack([np.bincount(index, column) for column in values.reshape(len(index), -1).T])


@dataclasses.dataclass
class Calibration:
    """One level of one fit. `mu` holds the fitted values, and `beta` the draws."""

    X: np.ndarray
    y: np.ndarray
    mu: np.ndarray
    tau: float
    beta: np.ndarray
    sigma: float
    outcome: Continuous
    weights: np.ndarray | None = None
    cluster: np.ndarray | None = None
    group: np.ndarray | None = None
    group_sd: float = 0.0

    @functools.cached_property
    def posterior(self) -> np.ndarray:
        """S."""
        centred = self.beta - self.beta.mean(0)
        return centred.T @ centred / (len(centred) - 1)

    @functools.cached_property
    def pooling(self) -> np.ndarray:
        """For each group, the share of its mean x that its intercept absorbs, times that mean."""
        assert self.group is not None
        mass = np.bincount(self.group, self._weights)
        prior_rows = self.sigma**2 / (self.tau * (1 - self.tau) * self.group_sd**2)
        return by_group(self.X * self._weights[:, None], self.group) / (mass + prior_rows)[:, None]

    def gradients(self) -> np.ndarray:
        """Each row's gradient of the log likelihood, for a unit slope of its loss."""
        X = self.X if self.group is None else self.X - self.pooling[self.group]
        return X * (self._weights * self.outcome.informative(self.mu) / self.sigma)[:, None]

    def scores(self, gradients: np.ndarray) -> np.ndarray:
        """The observed gradients of the independent units: rows or clusters."""
        scores = gradients * self.outcome.slope(self.y, self.mu, self.tau)[:, None]
        if self.cluster is None:
            return scores
        scores = by_group(scores, self.cluster)
        return scores * np.sqrt(len(scores) / (len(scores) - 1))

    @functools.cached_property
    def covariances(self) -> list[np.ndarray]:
        """The posterior's, and the sandwiches for observed and for expected gradients."""
        gradients = self.gradients()
        scores = self.scores(gradients)
        meats = [scores.T @ scores]
        if not isinstance(self.outcome, Binary):
            meats.append(self.tau * (1 - self.tau) * (gradients.T @ gradients))
        between = 0 if self.group is None else self.pooling.T @ self.pooling / self.group_sd**2
        return [self.posterior, *(self.posterior @ (meat + between) @ self.posterior for meat in meats)]

    def se(self, rows: np.ndarray, raw: bool = False) -> np.ndarray:
        """Standard errors of rows @ β: the largest that any of the covariances gives."""
        matrices = [self.posterior] if raw else self.covariances
        return np.sqrt(np.max([np.einsum("ip,ip->i", rows @ matrix, rows) for matrix in matrices], 0).clip(0))

    @functools.cached_property
    def freedom(self) -> float:
        """Degrees of freedom: the curvature is learnt from the rows or clusters near and beyond the quantile."""
        weights = self._weights * self.outcome.informative(self.mu)
        rows = weights.sum() ** 2 / max((weights**2).sum(), 1e-300)
        units = rows if self.cluster is None else min(rows, self.cluster.max() + 1)
        most = [index.max() for index in (self.cluster, self.group) if index is not None]
        return float(min([max(units * self.tau * (1 - self.tau), 4), *most]))

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights


def correlation(first: Calibration, second: Calibration, row: np.ndarray, other: np.ndarray) -> float:
    """The correlation of row @ β at one level with other @ β at another."""
    vectors, factor = [], (min(first.tau, second.tau) - first.tau * second.tau)
    for level, weights in (first, row), (second, other):
        direction = level.posterior @ weights
        vector = level.gradients() @ direction[:, None]
        observed = level.cluster is not None or isinstance(level.outcome, Binary)
        within = level.scores(vector) if observed else vector * np.sqrt(level.tau * (1 - level.tau))
        between = np.zeros(0) if level.group is None else level.pooling @ direction / level.group_sd
        length = np.sqrt((within**2).sum() + (between**2).sum()) or 1.0
        vectors.append((within.ravel() / length, between / length))
    factor = 1 if observed else factor / np.sqrt(first.tau * (1 - first.tau) * second.tau * (1 - second.tau))
    return float(factor * vectors[0][0] @ vectors[1][0] + vectors[0][1] @ vectors[1][1])


def interval(estimate: np.ndarray, se: np.ndarray, freedom: float | np.ndarray, level: float) -> np.ndarray:
    """Student's lower and upper limits."""
    return estimate + np.multiply.outer([-1, 1], stdtrit(freedom, (1 + level) / 2) * se)


def credible(draws: np.ndarray, level: float) -> np.ndarray:
    """The equal-tailed limits of the raw posterior."""
    ordered = np.sort(np.ascontiguousarray(draws.T))
    place = (1 + np.array([-level, level])) / 2 * (len(draws) - 1)
    below = np.minimum(place.astype(int), len(draws) - 2)
    return (ordered[..., below] + (place - below) * (ordered[..., below + 1] - ordered[..., below])).T


def hull(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shortest interval that holds both."""
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
