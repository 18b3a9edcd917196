"""Pairing the draws of different levels, so that a contrast across levels has the right spread.

Each level is sampled on its own, but their estimates come from the same rows. The draws are mixed linearly to get
that correlation, and each coefficient's own values are then put back in the new order (Iman and Conover 1982).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxqr.core.axes import Numeric, Squares
from jaxqr.plan.dependence import between_levels
from jaxqr.plan.rate import normal_density

CHANCE = 1.3  # a variance must be off by this factor before a prior, or the reordering, is blamed
TINY = 1e-13  # relative to the largest variance: a direction in which the draws do not move
BLUR, MOST_BLUR = 0.65, 0.25  # times √crowding, is the share of a gradient's variance that a posterior smooths away
OWN_NOISE = 0.01  # of a smoothed level's variance is its alone: that of its learning rate and of its chains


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
        between = own[..., None] * own[:, None] * self.of_rows + rest[..., None] * rest[:, None] * self.shared
        return np.linalg.cholesky(np.where(np.eye(len(self.of_rows), dtype=bool), 1 + 1e3 * TINY, between))

    def roots(self, covariance: Squares) -> Squares:
        """Roots of each level's covariance, whose columns lie as near the directions as they can."""
        values, axes = np.linalg.eigh(covariance)
        return (axes * np.sqrt(values.clip(0))[:, None]) @ axes.mT @ self.directions

    def mixed(self, draws: np.ndarray, weak: bool) -> np.ndarray:
        """Centred draws (levels, columns, draws), correlated across levels, with each level's covariance kept.

        Unless the prior is `weak`, what it adds is independent between levels.
        """
        axes, sds = _principal(draws)
        own = axes.mT @ self.directions
        white = (own.mT @ (axes / sds).mT @ draws).swapaxes(0, 1)
        from_data = 1.0 if weak else np.minimum(CHANCE * ((sds.mT * own) ** 2).sum(1).T / self.variance, 1)
        return np.asarray((axes * sds) @ own @ (self.factors(from_data) @ white).swapaxes(0, 1))


def reordered(draws: np.ndarray, targets: np.ndarray, into_white: np.ndarray) -> np.ndarray | None:
    """One level's own values of each coefficient, in the order of the centred targets'. Both are (columns, draws).

    It is None if that would spoil the covariance, as it does among nearly collinear coefficients.
    """
    result, mean = np.empty(draws.shape), draws.mean(1, keepdims=True)
    for row, order, values in zip(result, _order(targets), np.sort(draws), strict=True):
        row[order] = values
    axes, sds = _principal(into_white @ (draws - mean))
    return result if (((axes / sds).T @ into_white @ (result - mean)) ** 2).mean(1).max() < CHANCE else None


def _order(values: np.ndarray) -> np.ndarray:
    """As `argsort`, in a third of the time: each value carries its place in its last bits, through a plain sort."""
    last_bits = 2 ** values.shape[-1].bit_length() - 1
    marked = values.view(np.int64) & ~last_bits | np.arange(values.shape[-1])
    return np.sort(marked.view(float)).view(np.int64) & last_bits


def _principal(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes of the draws' covariance, and a row of their sds."""
    values, axes = np.linalg.eigh(centred @ centred.mT / centred.shape[-1])
    return axes, np.sqrt(np.maximum(values, TINY * values[..., -1:]) + np.finfo(float).tiny)[..., None, :]
