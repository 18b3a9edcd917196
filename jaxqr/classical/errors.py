"""Asymptotic covariances of a classical fit, which all need the errors' density at the quantile."""

import numpy as np
from scipy.special import ndtri

from jaxqr.classical import batch
from jaxqr.classical.wild import Ordinary

EPSILON = np.finfo(float).eps ** 0.5  # for y in units of its spread


def bandwidth(tau: float, rows: int) -> float:
    """Hall and Sheather's bandwidth in τ."""
    z = ndtri(tau)
    return float((ndtri(0.975) ** 2 * 1.5 * _normal(z) ** 2 / (2 * z**2 + 1) / rows) ** (1 / 3))


def inner_bandwidth(tau: float, rows: int) -> float:
    """The bandwidth, halved until τ ± h lies inside (0, 1)."""
    h = bandwidth(tau, rows)
    while h >= min(tau, 1 - tau):
        h /= 2
    return h


def iid_density(residuals: np.ndarray, tau: float, columns: int) -> np.ndarray:
    """One density for all rows, from the median slope of the ordered residuals next to zero."""
    rows, zeros = len(residuals), int((np.abs(residuals) < EPSILON * np.abs(residuals).mean()).sum())
    count = max(columns + 1, int(np.ceil(rows * bandwidth(tau, rows)))) + 1
    near = np.sort(residuals[np.argsort(np.abs(residuals))][zeros : zeros + count])
    if len(near) < 2:
        return np.zeros(rows)
    line = np.column_stack([np.ones(len(near)), (zeros + 1 + np.arange(len(near))) / (rows - columns)])
    # This median is often not unique. Starting from zero, as Barrodale and Roberts do, settles which is taken.
    problem = line[..., None], near[:, None], np.array([0.5]), None, None, np.zeros((2, 1))
    slope = batch.exact(*problem)[1, 0]
    return np.full(rows, 1 / slope if slope > 0 else 0.0)


def nid_density(gaps: np.ndarray, h: float, ordinary: Ordinary) -> np.ndarray:
    """A density for each row, from the gap between its fitted quantiles at τ + h and τ - h."""
    gaps = gaps - EPSILON * np.abs(ordinary.cut(gaps)).mean()
    return np.divide(2 * h, gaps, out=np.zeros_like(gaps), where=gaps > 0)


def kernel_density(residuals: np.ndarray, tau: float) -> np.ndarray:
    """Powell's normal kernel. Rows are the last axis."""
    h = inner_bandwidth(tau, residuals.shape[-1])
    lower, upper = np.quantile(residuals, [0.25, 0.75], -1, keepdims=True)
    spread = residuals.std(-1, ddof=1, keepdims=True)
    untied = upper - lower > EPSILON * np.abs(residuals).mean(-1, keepdims=True)
    width = (ndtri(tau + h) - ndtri(tau - h)) * np.where(untied, np.minimum(spread, (upper - lower) / 1.34), spread)
    width = np.where(width > 0, width, np.inf)
    return _normal(residuals / width) / width


def sandwich(
    X: np.ndarray, weights: np.ndarray, density: np.ndarray, tau: float, matrix: np.ndarray | None = None
) -> np.ndarray:
    """Standard errors from τ(1-τ)·H⁻¹JH⁻¹, for θ or matrix·θ, in one problem or a batch.

    They are NaN if too few rows have a density for H to be inverted.
    """
    values, vectors = np.linalg.eigh(X.mT @ (X * (weights * density)[..., None]))
    values = np.where(values[..., :1] > 1e-13 * values[..., -1:], values, np.nan)
    inverse = vectors / values[..., None, :] @ vectors.mT
    half = (X * weights[..., None]) @ (inverse if matrix is None else inverse @ matrix.T)
    return np.sqrt(tau * (1 - tau) * np.einsum("...np,...np->...p", half, half))


def _normal(z: np.ndarray) -> np.ndarray:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
