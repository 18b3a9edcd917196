"""A normal posterior whose prior has a variance for each block of columns, which is learnt too."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

FLAT, ABSENT = -1, -2  # in place of a block's number: a column with no penalty, and one that is held at zero
FLAT_SIZE = 1e9  # a flat column's prior variance, over what its estimate's would be without the others
LOG_SIZES = np.arange(-7, 25, 0.3)  # the grid for a block's variance, over that of its best-seen direction
FIRST_SIZE = 1e4  # of a block's variance, in the manner of `FLAT_SIZE`: from a stiff start, a block can hide another
RIDGE = 1e-10  # of each diagonal element: smooths may overlap, or have more columns than there are rows
LEAST_LEFT = 1e-20  # of a direction's prior variance: less is rounding error
TINY = 1e-200


class Blocks(NamedTuple):
    """A prior. A coefficient is the sum of those that copy its column, and so may belong to several blocks."""

    columns: np.ndarray
    numbers: np.ndarray
    tilts: np.ndarray  # the log of a block's variance v has the prior density v^tilt, on the grid

    @classmethod
    def of(cls, numbers: np.ndarray, tilt: float = 0.0) -> "Blocks":
        """With each column in one block."""
        return cls(np.arange(len(numbers)), numbers, np.full(len(numbers), tilt))

    def overlaid(self, numbers: np.ndarray, tilt: float) -> "Blocks":
        """With further blocks, for the columns whose number is not negative."""
        some = np.flatnonzero(numbers >= 0)
        more = some, numbers[some] + max(self.numbers.max(), 0) + 1, np.full(len(some), tilt)
        return Blocks(*map(np.append, self, more))


class Normal(NamedTuple):
    """The posterior at the prior `variances`."""

    mean: np.ndarray
    covariance: np.ndarray
    variances: np.ndarray
    doubt: np.ndarray | float = 0.0  # the mean's covariance over the other variances that are plausible
    parts: np.ndarray | None = None  # of the variances, before those of overlapping blocks are added together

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


def learn(precision: np.ndarray, pull: np.ndarray, blocks: Blocks, old: Normal | None) -> Normal:
    """The same, after one update of each block's variance from its `old` one.

    A variance's posterior given the others is found on a grid, and it is set to give the posterior mean of the block's
    degrees of freedom. Unlike the mode, that is never zero.
    """
    copied, numbers, tilts = blocks
    information, variances = np.diag(ridged(precision))[copied], np.zeros(len(copied))
    variances[numbers == FLAT] = FLAT_SIZE / information[numbers == FLAT]
    members = [np.flatnonzero(numbers == number) for number in np.unique(numbers[numbers >= 0])]
    for some in members:
        size = FIRST_SIZE ** np.sign(tilts[some[0]] + TINY) / information[some].sum()
        most = np.exp(LOG_SIZES[-1]) / information[some].sum()
        variances[some] = size if old is None or old.parts is None else min(old.parts[some[0]], most)
    mean, covariance, *_ = given(precision[np.ix_(copied, copied)], pull[copied], variances)
    doubt = np.zeros_like(covariance)
    for some in members:
        variance = variances[some[0]]
        left, axes = np.linalg.eigh(covariance[np.ix_(some, some)] / variance)
        left, along = left.clip(LEAST_LEFT, 1), mean[some] @ axes
        ratio, gains = _variance(1 / left - 1, along**2 / (left * variance), tilts[some[0]])
        new, across = ratio * variance, covariance[:, some] @ axes
        moves = across * (along / (left * variance))
        doubt += moves @ gains @ moves.T
        gains = (variance / new - 1) / (variance * (1 + left * (variance / new - 1)))
        mean, covariance = mean - across @ (gains * along), covariance - (across * gains) @ across.T
        variances[some] = new
    summing = np.eye(len(pull))[:, copied]
    return given(precision, pull, summing @ variances)._replace(doubt=summing @ doubt @ summing.T, parts=variances)


def _variance(seen: np.ndarray, squares: np.ndarray, tilt: float) -> tuple[float, np.ndarray]:
    """Relative to the present one, with the covariance of the factors by which the block's mean might change.

    Along each direction, `seen` is the data's information over the prior's.
    """
    if seen.max() < np.exp(2 * LOG_SIZES[0]):  # other columns explain all that the block could
        return 1.0, 0 * np.diag(seen)
    ratios = np.exp(LOG_SIZES)[:, None] / seen.max()
    odds = ratios * seen
    log_density = (squares * (ratios - 1) / (1 + odds) - np.log1p(odds)).sum(1) / 2 + tilt * LOG_SIZES
    masses, freedom = softmax(log_density), (odds / (1 + odds)).sum(1)
    factors = ratios * (1 + seen) / (1 + odds)
    factors -= masses @ factors
    return np.exp(np.interp(masses @ freedom, freedom, LOG_SIZES)) / seen.max(), (factors.T * masses) @ factors
