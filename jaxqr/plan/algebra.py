"""Small linear algebra on a batch of problems."""

from typing import NamedTuple

import numpy as np

from jaxqr.classical.wild import BULK
from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow, Squares

MANY_ROWS = 4000  # from which it pays to skip those of no weight
BULK_TO_MEDIAN = 3.0  # the most that the bulk of sizes can reach unless half are tied: it is 2 for Cauchy's law
LEAST_RATIO = 1e-14  # below it an eigenvalue is rounding error


def times(X: Designs, beta: PerColumn) -> PerRow:
    """Xβ."""
    return (X @ beta[..., None])[..., 0]


def transposed(X: Designs, values: PerRow) -> PerColumn:
    """X'v."""
    return (values[..., None, :] @ X)[..., 0, :]


def gram(X: Designs, weights: PerRow) -> Squares:
    """X' diag(weights) X."""
    if isinstance(weights, np.ndarray) and weights.shape[-1] > MANY_ROWS and X.ndim == weights.ndim + 1 == 3:
        some = np.flatnonzero((weights > 0).any(0))
        X, weights = (X.take(some, 1), weights[:, some]) if 2 * len(some) < weights.shape[-1] else (X, weights)
    scaled = X * weights[..., None] ** 0.5
    return scaled.mT @ scaled


def squared_lengths(X: Designs) -> PerRow:
    """Each row's sum of squares."""
    return X.__array_namespace__().einsum("...p,...p->...", X, X)


def total(values: Numeric) -> PerProblem:
    """The sum over the last axis, which is kept."""
    return values.sum(-1, keepdims=True)


def covariance_root(precision: Squares) -> Squares:
    """R, with RR' the inverse of the precision."""
    linalg = precision.__array_namespace__().linalg
    return linalg.inv(linalg.cholesky(precision)).mT


def typical_size(values: PerRow, weights: PerRow) -> PerProblem:
    """The median size of the values that are not zero. Neither ties at or near zero nor wild values move it."""
    xp, rows = values.__array_namespace__(), values.shape[-1]
    sizes = xp.sort(abs(values) * (weights > 0), axis=-1)
    median = xp.take_along_axis(sizes, xp.minimum((total(sizes == 0) + rows) // 2, rows - 1), -1)
    return xp.maximum(median, sizes[..., int(BULK * (rows - 1)), None] / BULK_TO_MEDIAN)


class Comparison(NamedTuple):
    """One matrix relative to another, along the directions in which both are diagonal."""

    ratios: PerColumn
    axes: Squares  # the reference is axes·axes'
    duals: Squares  # duals'·axes is the identity, so X·duals are the rows' coordinates along the directions

    def matrix(self, ratios: PerColumn) -> Squares:
        """The matrix with these ratios to the reference."""
        return (self.axes * ratios[:, None]) @ self.axes.mT


def compare(matrix: Squares, reference: Squares) -> Comparison:
    """The generalised eigenproblem of two symmetric matrices."""
    values, vectors = np.linalg.eigh(reference)
    lengths = np.sqrt(np.maximum(values, LEAST_RATIO * values[:, -1:]))[:, None]
    whiten = vectors / lengths
    ratios, rotation = np.linalg.eigh(whiten.mT @ matrix @ whiten)
    return Comparison(np.maximum(ratios, LEAST_RATIO), (vectors * lengths) @ rotation, whiten @ rotation)


def beyond_noise(ratios: PerColumn, threshold: PerColumn) -> PerColumn:
    """The share of each log ratio to keep: Breiman's garrote, which leaves a large one almost whole."""
    return (1 - threshold / (np.log(ratios) ** 2 + LEAST_RATIO)).clip(0, 1)
