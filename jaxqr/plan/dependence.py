"""The variance of the loss's gradient when rows depend on each other: in clusters, or in time.

It is never below that of independent rows. What is estimated from few units is widened as Student's t would be.
"""

import dataclasses

import numpy as np
from scipy import fft
from scipy.special import ndtri, stdtrit

from jaxqr.core.axes import Designs, Numeric, PerProblem, PerRow, Squares
from jaxqr.plan.absorb import sums_by
from jaxqr.plan.algebra import beyond_noise, compare, covariance_root, gram, squared_lengths, total

FEWEST_FREEDOM = 2.0  # Student's quantile is 4.3 there, and 12.7 at one
HALF_WEIGHT_SIZE = 10  # in the mean correlation, a cluster of this size counts half as much as a very large one
LARGEST_LEVERAGE = 0.8  # a cluster that alone decides a coefficient has no gradient left to scale up
COSINES = 0.4  # times periods^(2/3), after Lazarus, Lewis, Stock and Watson (2018)
FEWEST_COSINES = 4
PERIODS_A_MEMORY = 4  # a cosine's half wave is at least this many times the gradients' correlation time
RIDGE = 1e-9  # for columns without an informative row


def between_levels(levels: np.ndarray) -> np.ndarray:
    """The covariance of one row's gradients at these levels, which is a Brownian bridge's."""
    return np.asarray(np.minimum.outer(levels, levels) - np.outer(levels, levels))


@dataclasses.dataclass(frozen=True)
class Dependence:
    """Each row's number in up to two clusterings, and its period in time order."""

    clusters: tuple[np.ndarray, ...] = ()
    periods: np.ndarray | None = None

    def __bool__(self) -> bool:
        return bool(self.clusters) or self.periods is not None

    def variance(self, X: Designs, weights: PerRow, slopes: PerRow, independent: Squares) -> Squares:
        """Of Σ weight·slope·x, given what it would be for `independent` rows. Each dependence adds its excess."""
        found = independent
        for index in self.clusters:
            found = found + _clustered(index, X, weights, slopes, independent) - independent
        if self.periods is not None:
            cosines = _cosines(sums_by(self.periods, X * (weights * slopes)[..., None]))
            versus = compare(cosines.mT @ cosines, independent)
            found = found + versus.matrix(np.maximum(versus.ratios * _student(cosines.shape[1]) - 1, 0))
        return found

    def units(self, values: PerRow) -> Numeric:
        """Sums of the rows' values that are nearly independent of each other."""
        parts = [sums_by(index, values) for index in self.clusters]
        if self.periods is not None:
            parts.append(_cosines(sums_by(self.periods, values[..., None]))[..., 0])
        return np.hstack(parts)


def _clustered(index: np.ndarray, X: Designs, weights: PerRow, slopes: PerRow, independent: Squares) -> Squares:
    """The larger, in each direction, of a model with one correlation within clusters and of the clusters' own sums.

    The model learns from every cluster, so it holds when a few are very large. The sums need no model.
    """
    present = 1.0 * (weights > 0)
    slopes, sizes = slopes * present, sums_by(index, present)
    white = X @ covariance_root(gram(X, weights) + RIDGE * np.eye(X.shape[-1]))

    shared = np.maximum(total(sizes > 1), 1)
    leverage = squared_lengths(sums_by(index, white * weights[..., None])) / (sums_by(index, weights) + RIDGE)
    fitted_away = (total(leverage * (sizes > 1)) / shared).clip(0, 0.5)
    importance = (sizes > 1) / (sizes + HALF_WEIGHT_SIZE) / np.maximum(sizes, 1)
    products = sums_by(index, slopes) ** 2 / (1 - fitted_away) - sums_by(index, slopes**2)
    covariance = total(importance * products) / (total(importance * sizes * (sizes - 1)) + RIDGE)
    sums = sums_by(index, X * weights[..., None])
    pairs = sums.mT @ sums - gram(X, weights**2)
    square = total(slopes**2) / np.maximum(total(present), 1)  # τ(1 - τ): at an outer level, fewer clusters have a say
    excess = compare(independent + covariance.clip(0, LARGEST_LEVERAGE * square)[..., None] * pairs, independent)
    model = excess.matrix(1 + (excess.ratios - 1).clip(0) * _student(shared * (1 - fitted_away) * 4 * square))

    # A fit shrinks a cluster's gradient by the cluster's leverage along it, which the jackknife undoes.
    direction = sums_by(index, white * (weights * slopes)[..., None])
    along = sums_by(index, weights * np.einsum("...np,...np->...n", white, direction[:, index]) ** 2)
    kept = 1 - (along / (squared_lengths(direction) + RIDGE)).clip(0, LARGEST_LEVERAGE)
    gradients = sums_by(index, X * (weights * slopes)[..., None]) / kept[..., None]
    versus = compare(gradients.mT @ gradients, model)
    squares = (gradients @ versus.duals) ** 2
    freedom = np.minimum(3 * squares.sum(1) ** 2 / ((squares**2).sum(1) + RIDGE**2), total(sizes > 0) - 1)
    ratios = np.maximum(versus.ratios, 1)
    return versus.matrix((ratios * _student(freedom)) ** beyond_noise(ratios, 2 / np.maximum(freedom, FEWEST_FREEDOM)))


def _cosines(gradients: Designs) -> Designs:
    """The slowest cosine components of the periods' gradients, scaled so that their squares sum to the variance."""
    periods = gradients.shape[1]
    lagged = (gradients[:, 1:] * gradients[:, :-1]).sum(1) / ((gradients**2).sum(1) + RIDGE)
    memory = np.median(lagged.max(-1)).clip(0, 0.99)
    most = min(COSINES * periods ** (2 / 3), periods * (1 - memory) / (1 + memory) / PERIODS_A_MEMORY / 2)
    count = min(max(int(most), FEWEST_COSINES), periods - 1)
    return fft.dct(gradients, axis=1, norm="ortho")[:, 1 : count + 1] * np.sqrt(periods / count)


def _student(freedom: PerProblem) -> PerProblem:
    """The factor on a variance that turns a normal 95% interval into Student's."""
    return (stdtrit(np.maximum(freedom, FEWEST_FREEDOM), 0.975) / ndtri(0.975)) ** 2
