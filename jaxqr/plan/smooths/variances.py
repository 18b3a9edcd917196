"""A normal posterior whose prior has a variance for each block of columns, which is learnt too."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

FLAT, ABSENT = -1, -2  # in place of a block's number: a column with no penalty, and one that is held at zero
FLAT_SIZE = 1e9  # a flat column's prior variance, over what its estimate's would be without the others
LOG_SIZES = np.arange(-7, 25, 0.3)  # the grid for a block's variance, over that of its best-seen direction
FIRST_SIZE = 1e4  # of a block's variance, in the manner of `FLAT_SIZE`: from a stiff start, a block can hide another
RIDGE = 1e-10  # of each diagonal element: smooths may overlap, or have more columns than there are rows
LEAST_LEFT = 1e-20  # of a direction's prior variance: less is rounding error
TINY = 1e-200


class Normal(NamedTuple):
    """The posterior at the prior `variances`."""

    mean: np.ndarray
    covariance: np.ndarray
    variances: np.ndarray

    @property
    def freedom(self) -> np.ndarray:
        """How far the data decide each coefficient, rather than its prior."""
        return np.asarray((self.variances - np.diag(self.covariance)) / (self.variances + TINY))


def ridged(matrix: np.ndarray) -> np.ndarray:
    """A sum of squares that can be inverted."""
    diagonal = np.diag(matrix)
    return np.asarray(matrix + RIDGE * np.diag(np.where(diagonal > 0, diagonal, diagonal.max() + TINY)))


def whitener(matrix: np.ndarray) -> np.ndarray:
    """W, with W'W the inverse. Products that are formed from it stay positive, however ill-conditioned they are."""
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0])


def root(covariance: np.ndarray) -> np.ndarray:
    """A square root that changes little when the matrix does, so that two levels can share their normals."""
    sds = np.sqrt(np.diag(covariance).clip(0))
    unit = np.where(sds > 0, sds, 1)
    values, axes = np.linalg.eigh(covariance / np.outer(unit, unit))
    return np.asarray((sds[:, None] * axes * np.sqrt(values.clip(0))) @ axes.T)


def given(precision: np.ndarray, pull: np.ndarray, variances: np.ndarray) -> Normal:
    """For the log likelihood pull'θ - θ'·precision·θ/2."""
    sds = np.sqrt(variances)
    scaled = ridged(precision) * np.outer(sds, sds) + np.eye(len(sds))
    factor = whitener(scaled) * sds
    return Normal(factor.T @ (factor @ pull), factor.T @ factor, variances)


def learn(precision: np.ndarray, pull: np.ndarray, blocks: np.ndarray, old: np.ndarray | None, tilt: float) -> Normal:
    """The same, after one update of each block's variance from its `old` one.

    A variance v has the prior v^tilt on the log scale. Its posterior given the others is found on a grid, and it is
    set to give the posterior mean of the block's degrees of freedom. Unlike the mode, that is never zero.
    """
    information = np.diag(ridged(precision))
    variances = np.where(blocks == FLAT, FLAT_SIZE / information, 0.0)
    members = [np.flatnonzero(blocks == number) for number in np.unique(blocks[blocks >= 0])]
    for some in members:
        most = np.exp(LOG_SIZES[-1]) / information[some].sum()
        variances[some] = FIRST_SIZE / information[some].sum() if old is None else min(old[some[0]], most)
    mean, covariance, _ = given(precision, pull, variances)
    for some in members:
        variance = variances[some[0]]
        left, axes = np.linalg.eigh(covariance[np.ix_(some, some)] / variance)
        left, along = left.clip(LEAST_LEFT, 1), mean[some] @ axes
        new = _variance(1 / left - 1, along**2 / (left * variance), tilt) * variance
        across = covariance[:, some] @ axes
        gains = (variance / new - 1) / (variance * (1 + left * (variance / new - 1)))
        mean, covariance = mean - across @ (gains * along), covariance - (across * gains) @ across.T
        variances[some] = new
    return given(precision, pull, variances)


def _variance(seen: np.ndarray, squares: np.ndarray, tilt: float) -> float:
    """Relative to the present one. Along each direction, `seen` is the data's information over the prior's."""
    if seen.max() < np.exp(2 * LOG_SIZES[0]):  # other columns explain all that the block could
        return 1.0
    ratios = np.exp(LOG_SIZES)[:, None] / seen.max()
    odds = ratios * seen
    log_density = (squares * (ratios - 1) / (1 + odds) - np.log1p(odds)).sum(1) / 2 + tilt * LOG_SIZES
    masses, freedom = np.exp(log_density - log_density.max()), (odds / (1 + odds)).sum(1)
    return float(np.exp(np.interp(masses @ freedom / masses.sum(), freedom, LOG_SIZES)) / seen.max())
