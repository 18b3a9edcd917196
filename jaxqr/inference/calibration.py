"""Standard errors for a textbook posterior, which hold when the errors are not asymmetric Laplace.

The posterior covariance S and scale σ estimate the inverse curvature of the loss, S/σ. With the
variance of the loss's gradient between them, they give a sandwich (Yang, Wang and He 2016).
"""

import functools
from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from jaxqr.inference.coupling import bridge
from jaxqr.plan.absorb import Latent, absorb
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.problems import Problems

FEWEST_FREEDOM = 4  # fewer would widen intervals that are already as wide as the posterior's


class Calibration:
    """One level of one fit. `draws` are those of the coefficients of `X`, and `means` those of every variable."""

    def __init__(
        self, dataset: Dataset, X: np.ndarray, tau: float, draws: np.ndarray, means: Mapping[str, np.ndarray]
    ) -> None:
        self.dataset, self.tau, self.sigma = dataset, tau, float(means["sigma"])
        centred = draws - draws.mean(0)
        self.posterior = centred.T @ centred / (len(draws) - 1)
        mu = dataset.fitted(means)
        weights = np.ones(len(mu)) if dataset.weights is None else dataset.weights
        self.weights, self.slopes = weights * dataset.outcome.informative(mu), dataset.outcome.slope(dataset.y, mu, tau)

        # Each term absorbs a share of its labels' mean x, and its prior adds that share's variance.
        problems = Problems(X[None], dataset.y, weights, tau, dataset.outcome, terms=tuple(dataset.terms))
        names = [term.name for term in dataset.terms]
        latent = [Latent(means[f"{name}_effect"][None], np.full((1, 1), means[f"{name}_sd"] ** 2)) for name in names]
        rest = absorb(problems, latent, weights[None] * tau * (1 - tau) / self.sigma**2, 0 * mu[None])
        self.X = rest.X[0]
        pooled = [term.response[0] / one.variance**0.5 for term, one in zip(rest.terms, latent, strict=True)]
        self.pooled = np.vstack([self.X[:0], *pooled])

    @functools.cached_property
    def covariances(self) -> list[np.ndarray]:
        """The posterior's, and the sandwiches for observed and for expected gradients."""
        gradients = self.X * self.weights[:, None]
        meats = [(gradients.T * self.slopes**2) @ gradients]
        if dependence := self.dataset.dependence:
            meats = list(dependence.variance(self.X[None], self.weights[None], self.slopes[None], meats[0][None]))
        if self.dataset.outcome.known_scale is None:
            meats.append(self.tau * (1 - self.tau) * (gradients.T @ gradients))
        meats = [meat / self.sigma**2 + self.pooled.T @ self.pooled for meat in meats]
        return [self.posterior, *(self.posterior @ meat @ self.posterior for meat in meats)]

    def se(self, rows: np.ndarray) -> np.ndarray:
        """Standard errors of rows @ β: the largest that any of the covariances gives."""
        return np.sqrt(np.max([np.einsum("ip,ip->i", rows @ matrix, rows) for matrix in self.covariances], 0).clip(0))

    @functools.cached_property
    def freedom(self) -> float:
        """Degrees of freedom: the curvature is learnt from the rows near and beyond the quantile."""
        rows = self.weights.sum() ** 2 / max((self.weights**2).sum(), np.finfo(float).tiny)
        labels = [term.count - 1 for term in self.dataset.terms if term.count > 1]
        return float(min([max(rows * self.tau * (1 - self.tau), FEWEST_FREEDOM), *labels]))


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


def credible(draws: np.ndarray, level: float) -> np.ndarray:
    """The equal-tailed limits of the draws, which are the first axis."""
    ordered = np.sort(np.ascontiguousarray(draws.T))
    place = (1 + np.array([-level, level])) / 2 * (len(draws) - 1)
    below = np.minimum(place.astype(int), len(draws) - 2)
    return (ordered[..., below] + (place - below) * (ordered[..., below + 1] - ordered[..., below])).T


def hull(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The shortest interval that holds both."""
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])
