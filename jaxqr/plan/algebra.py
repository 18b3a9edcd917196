"""Small linear algebra on a batch of problems."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.classical.wild import BULK
from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan.offload import offloaded

BLOCK, FEWEST_IN_BLOCK = 2**17, 1024  # values that stay in cache, and rows that a matrix product needs for its speed
FLOAT32_COLUMNS, FLOAT32_RATIO = 32, 100  # float32 is quicker with more, and below this ratio right to 1e-5
MANY_ROWS = 4000  # from which it pays to skip those of no weight
BULK_TO_MEDIAN = 3.0  # the most that the bulk of sizes can reach unless half are tied: it is 2 for Cauchy's law
LEAST_RATIO = 1e-14  # below it an eigenvalue is rounding error


@offloaded
def times(X: Designs, beta: PerColumn) -> PerRow:
    """Xβ."""
    return (X @ beta[..., None])[..., 0]


@offloaded
def transposed(X: Designs, values: PerRow) -> PerColumn:
    """X'v."""
    return (values[..., None, :] @ X)[..., 0, :]


@offloaded
def gram(X: Designs, weights: PerRow) -> Squares:
    """X' diag(weights) X."""
    blocks: Sequence[slice | np.ndarray] = _blocks(X) if weights.shape[-1] > 1 else [slice(None)]
    if isinstance(weights, np.ndarray) and weights.shape[-1] > MANY_ROWS:
        some = np.flatnonzero((weights > 0).reshape(-1, weights.shape[-1]).any(0))
        if 2 * len(some) < weights.shape[-1]:
            blocks = np.array_split(some, 1 + len(blocks) * len(some) // weights.shape[-1])
    scaled = (X[..., rows, :] * weights[..., rows, None] ** 0.5 for rows in blocks)
    return functools.reduce(operator.add, (block.mT @ block for block in scaled))


@offloaded
def row_variances(X: Designs, root: Squares) -> PerRow:
    """Each row's x'RR'x."""
    if len(blocks := _blocks(X)) == 1:
        return squared_lengths(X @ root)
    size, square = abs(root).max((-2, -1), keepdims=True), root.shape[-1] == root.shape[-2] > FLOAT32_COLUMNS
    dtype = np.float32 if square and np.isfinite(size).all() and np.linalg.cond(root).max() < FLOAT32_RATIO else float
    scaled = (root / np.where(size > 0, size, 1)).astype(dtype)
    parts = [squared_lengths(X[..., rows, :].astype(dtype, copy=False) @ scaled) for rows in blocks]
    return np.concatenate(parts, -1) * size[..., 0] ** 2


@offloaded
def fourth_powers(X: Designs, directions: Squares, weights: PerRow) -> PerColumn:
    """Σ weight·(x'd)⁴ for each direction d."""
    return sum(transposed(((X[..., rows, :] @ directions) ** 2) ** 2, weights[..., rows]) for rows in _blocks(X))


@offloaded
def column_squares(X: Designs) -> PerColumn:
    """Each column's sum of squares."""
    return X.__array_namespace__().einsum("...np,...np->...p", X, X)


def _blocks(X: Designs) -> list[slice]:
    """Rows that the host takes together, so that no copy of a large X is made. A compiled program takes them all."""
    if not isinstance(X, np.ndarray) or X.size <= BLOCK:
        return [slice(None)]
    size = max(FEWEST_IN_BLOCK, BLOCK * X.shape[-2] // X.size)
    return [slice(first, first + size) for first in range(0, X.shape[-2], size)]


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
