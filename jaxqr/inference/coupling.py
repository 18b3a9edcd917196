"""Pairing the draws of different levels, so that a contrast across levels has the right spread.

Each level is sampled on its own, but their estimates come from the same rows. The draws are mixed linearly to get
that correlation, and each coefficient's own values are then put back in the new order (Iman and Conover 1982).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxqr.core.axes import Numeric, Squares
from jaxqr.plan.algebra import squared_lengths
from jaxqr.plan.dependence import between_levels
from jaxqr.plan.rate import normal_density

CHANCE = 1.3  # a variance must be off by this factor before a prior, or the reordering, is blamed
TINY = 1e-13  # relative to the largest variance: a direction in which the draws do not move
BLUR, MOST_BLUR = 0.65, 0.25  # times √crowding, is the share of a gradient's variance that a posterior smooths away
OWN_NOISE = 0.01  # of a smoothed level's variance is its alone: that of its learning rate and of its chains
MIXED_AT_ONCE = 128  # levels, in one product with part of a triangular matrix
FEW_DRAWS = 2**14  # whose places leave room in 32 bits for their values


def bridge(levels: np.ndarray, crowding: Numeric = None) -> np.ndarray:
    """The correlation of the gradients of independent rows, between levels.

    With each level's `crowding` it is that of posterior means, which blur a level into its neighbours.
    """
    covariance = between_levels(levels)
    if crowding is None:
        return nearest_correlation(covariance)
    blur = np.sqrt(np.pi) * levels * (1 - levels) * np.minimum(BLUR * np.sqrt(crowding), MOST_BLUR)
    width = np.hypot.outer(blur, blur)
    apart = np.abs(levels[:, None] - levels) / width
    blurred = nearest_correlation(covariance - width * (normal_density(apart) - apart * ndtr(-apart)))
    return np.asarray((1 - OWN_NOISE) * blurred + OWN_NOISE * np.eye(len(levels)))


def correlation(units: np.ndarray) -> np.ndarray:
    """Between levels, of independent units' parts in the gradient, which are (levels, units)."""
    return nearest_correlation(units @ units.T)


def nearest_correlation(covariance: np.ndarray) -> np.ndarray:
    """The correlation of a symmetric matrix, without its negative part."""
    values, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(values, TINY * abs(values).max()) + np.finfo(float).tiny)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return np.asarray(root @ root.T)


class Coupling(NamedTuple):
    """Along each of some orthonormal directions, how the levels' errors are correlated."""

    directions: np.ndarray  # as columns
    variance: np.ndarray  # (directions, levels)
    from_rows: np.ndarray  # the share of it that independent rows would have
    of_rows: np.ndarray  # (levels, levels): the correlation of that share
    shared: np.ndarray  # and of the rest, which may differ between the directions

    @classmethod
    def of(cls, covariance: Squares, independent: Squares, of_rows: np.ndarray) -> "Coupling":
        """From each level's sampling covariance and its `independent` part, which are at first correlated alike."""
        _, directions = np.linalg.eigh((covariance / np.trace(covariance, 0, 1, 2)[:, None, None]).sum(0))
        total, part = (np.einsum("tpj,pj->jt", both @ directions, directions) for both in (covariance, independent))
        return cls(directions, total, np.minimum(part / total, 1), of_rows, of_rows)

    def factors(self, from_data: Numeric = 1.0) -> np.ndarray:
        """Each direction's Cholesky factor. The share of a variance that is not `from_data` is a level's own."""
        own, rest = np.sqrt(from_data * self.from_rows), np.sqrt(from_data * (1 - self.from_rows))
        factors = np.empty((len(own), *self.of_rows.shape))
        for j, shared in enumerate(np.broadcast_to(self.shared, factors.shape)):  # each may be large
            between = np.outer(own[j], own[j]) * self.of_rows + np.outer(rest[j], rest[j]) * shared
            np.fill_diagonal(between, 1 + 1e3 * TINY)
            factors[j] = np.linalg.cholesky(between)
        return factors

    def roots(self, covariance: Squares) -> Squares:
        """Roots of each level's covariance, whose columns lie as near the directions as they can."""
        values, axes = np.linalg.eigh(covariance)
        return (axes * np.sqrt(values.clip(0))[:, None]) @ axes.mT @ self.directions

    def mix(self, levels: Sequence["Principal"], scores: np.ndarray, weak: bool) -> None:
        """Correlate the levels' `scores` along the directions, in place. They are (directions, levels, draws).

        Unless the prior is `weak`, what it adds is independent between levels.
        """
        variances = np.transpose([((one.root.T @ self.directions) ** 2).sum(0) for one in levels])
        factors = self.factors(1.0 if weak else np.minimum(CHANCE * variances / self.variance, 1))
        for factor, along in zip(factors, scores, strict=True):
            for end in range(len(levels), 0, -MIXED_AT_ONCE):
                some = slice(max(0, end - MIXED_AT_ONCE), end)
                along[some] = factor[some, :end].astype(scores.dtype) @ along[:end]


class Principal(NamedTuple):
    """The axes of one level's covariance, as columns, and its sds along them."""

    axes: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, centred: np.ndarray) -> "Principal":
        """From its draws, as (columns, draws)."""
        values, axes = np.linalg.eigh(centred @ centred.T / centred.shape[-1])
        return cls(axes, np.sqrt(np.maximum(values, TINY * values[-1]) + np.finfo(float).tiny))

    @property
    def root(self) -> np.ndarray:
        """Of the covariance."""
        return np.asarray(self.axes * self.sds)

    @property
    def inverse(self) -> np.ndarray:
        """Of that root."""
        return np.asarray((self.axes / self.sds).T)


def reordered(draws: np.ndarray, root: np.ndarray, scores: np.ndarray, whiten: np.ndarray) -> np.ndarray | None:
    """One level's own values of each coefficient, as (columns, draws), in the order of root·scores.

    It is None if that would spoil the covariance, as it does among nearly collinear coefficients. `whiten` undoes it.
    """
    sizes = abs(root).max(1, keepdims=True) + np.finfo(float).tiny  # a constant column's row is zero
    result, targets = np.empty(draws.shape), (root / sizes).astype(scores.dtype) @ scores
    for row, order, values in zip(result, _order(targets), np.sort(draws), strict=True):
        row[order] = values
    white = whiten @ (result - draws.mean(1, keepdims=True))
    return result if squared_lengths(white).max() < CHANCE * draws.shape[1] else None


def _order(values: np.ndarray) -> np.ndarray:
    """As `argsort` of centred rows, but quicker: whole numbers carry their places through a plain sort."""
    count = values.shape[1]
    integers, bits = np.iinfo(np.int32 if count < FEW_DRAWS else np.int64), count.bit_length()
    largest = abs(values).max(1, keepdims=True) + np.finfo(values.dtype).eps
    marked = (values * (integers.max // 2 / largest)).astype(integers.dtype) >> bits << bits
    return (np.sort(marked | np.arange(count, dtype=integers.dtype)) & (2**bits - 1)).astype(np.intp)
