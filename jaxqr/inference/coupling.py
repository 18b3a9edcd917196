"""Pairing the draws of different levels, so that a contrast across levels has the right spread.

Each level is sampled on its own, but their estimates come from the same rows. The draws are mixed linearly to get
that correlation, and each coefficient's own values are then put back in the new order (Iman and Conover 1982).
"""

import numpy as np

from jaxqr.core.axes import Squares

CHANCE = 1.3  # a variance must be off by this factor before a prior, or the reordering, is blamed
TINY = 1e-13  # relative to the largest variance: a direction in which the draws do not move


def bridge(levels: np.ndarray) -> np.ndarray:
    """The correlation of the gradients of independent rows, between levels."""
    sd = np.sqrt(levels * (1 - levels))
    return (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / np.outer(sd, sd)


def correlation(units: np.ndarray) -> np.ndarray:
    """Between levels, of independent units' parts in the gradient, which are (levels, units)."""
    units = units / (np.linalg.norm(units, axis=1, keepdims=True) + np.finfo(float).tiny)
    return np.asarray(units @ units.T)


def mixed(
    draws: np.ndarray, of_rows: np.ndarray, covariance: Squares, independent: Squares, shared: np.ndarray, weak: bool
) -> np.ndarray:
    """Centred draws (levels, draws, columns), correlated across levels, with each level's covariance kept.

    Of a level's sampling `covariance`, the `independent` part has the correlation `of_rows`, and the rest
    `shared`. Unless the prior is `weak`, what it adds is independent between levels.
    """
    _, directions = np.linalg.eigh((covariance / np.trace(covariance, 0, 1, 2)[:, None, None]).sum(0))
    axes, sds = _principal(draws)
    own = axes.mT @ directions
    white = draws @ (axes / sds) @ own

    def along(matrices: Squares) -> np.ndarray:
        return np.einsum("tpj,pj->jt", matrices @ directions, directions)

    total = along(covariance)
    from_data = 1.0 if weak else np.minimum(CHANCE * ((sds.mT * own) ** 2).sum(1).T / total, 1)
    from_rows = np.minimum(along(independent) / total, 1)
    parts = (np.sqrt(from_data * from_rows), of_rows), (np.sqrt(from_data * (1 - from_rows)), shared)
    for j in range(len(directions)):
        correlation = np.sum([np.outer(share[j], share[j]) * between for share, between in parts], 0)
        np.fill_diagonal(correlation, 1 + 1e3 * TINY)
        white[..., j] = np.linalg.cholesky(correlation) @ white[..., j]
    return white @ own.mT @ (axes * sds).mT


def reordered(draws: np.ndarray, targets: np.ndarray, into_white: np.ndarray) -> np.ndarray | None:
    """One level's own values of each coefficient, in the order of the targets'. Both are (draws, columns).

    It is None if that would spoil the covariance, as it does among nearly collinear coefficients.
    """
    result = np.empty(draws.shape[::-1])
    np.put_along_axis(result, np.ascontiguousarray(targets.T).argsort(), np.sort(np.ascontiguousarray(draws.T)), 1)
    before, after = ((values - draws.mean(0)) @ into_white.T for values in (draws, result.T))
    axes, sds = _principal(before)
    return result.T if ((after @ axes / sds) ** 2).mean(0).max() < CHANCE else None


def _principal(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes of the draws' covariance, and a row of their sds."""
    values, axes = np.linalg.eigh(centred.mT @ centred / centred.shape[-2])
    return axes, np.sqrt(np.maximum(values, TINY * values[..., -1:]) + np.finfo(float).tiny)[..., None, :]
