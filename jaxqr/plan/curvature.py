"""H and J for independent rows. Each is first what σ* assumes, a multiple of X'X.

It departs from that only in the directions where the data show more than noise, so an ordinary design pays nothing.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Designs, PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan import rate
from jaxqr.plan.algebra import (
    beyond_noise,
    compare,
    covariance_root,
    fourth_powers,
    gram,
    row_variances,
    total,
    typical_size,
)
from jaxqr.plan.problems import Problems

WIDE_BAND = 1.2  # times the share beyond the quantile: rows' densities are compared over a wider band than σ*'s
KERNEL_AREA = 2.35  # a blur of width h is a kernel that holds as many rows as a band of 2.35·h
HALF_WIDTH = 0.8  # times the residuals' median size: the blur whose kernel holds half of the rows
KERNEL_NOISE = 2 / 3  # over the band's share: a row's mean square in that kernel, relative to its squared mean
EVIDENCE = 2.0  # squared standard errors below which a departure is taken for noise. J's, which is rarer, needs twice
STUDENT = 4.0  # times a log sd's variance: 2.4 gives Student's 95% quantile, and the rest repays the garrote's pull
MOST_PASSES, SETTLED = 8, 0.25  # each row's bandwidth follows its density until that changes by less, as a log
RIDGE = 1e-7  # rows, for a column of zeros
TINY = 1e-21  # keeps a ratio of nothing to nothing finite


class Curvature(NamedTuple):
    """H over the mean density."""

    matrix: Squares
    cautious: Squares  # less an allowance for its own noise
    relative: PerRow  # each row's density over the mean


class Moments:
    """The sums over rows that H and J share. X has any terms absorbed."""

    def __init__(self, problems: Problems, X: Designs) -> None:
        self.problems, self.X, self.ridge = problems, X, RIDGE * np.eye(X.shape[-1])
        self.unweighted = (problems.weights == 1).all()
        self.even = gram(X, problems.weights) + self.ridge
        self.root = covariance_root(self.even)
        self.leverage = row_variances(X, self.root) + TINY
        self.fourth = gram(X, problems.weights**2 * self.leverage)  # it sets the noise of a weighted X'X

    def curvature(self, mu: PerRow, drawn: PerRow, density: PerProblem) -> Curvature:
        """Half of the rows show how the spread varies, with little noise. The nearest then show how the tail differs.

        `drawn` is how far the fit has drawn each row to itself, and `density` is the mean one.
        """
        tau = self.problems.tau
        found = Curvature(self.even, self.even, np.ones_like(mu))
        found = self._refined(found, mu, drawn, 0 * tau + rate.WIDEST_BAND, None)
        share = np.maximum(rate.band(self.problems), np.minimum(rate.WIDEST_BAND, WIDE_BAND * np.minimum(tau, 1 - tau)))
        if (share == rate.WIDEST_BAND).all():
            return found
        return self._refined(found, mu, drawn, share, share / (KERNEL_AREA * density))

    def gradient_variance(self, slopes: PerRow) -> Squares:
        """τ(1 - τ)X'X, or more where the share of rows below the fit is plainly not τ."""
        X, weights, tau = self.X, self.problems.weights, self.problems.tau
        squares = self.even if self.unweighted else gram(X, weights**2) + self.ridge
        expected, usual = (tau * (1 - tau))[..., None] * squares, np.minimum(tau, 1 - tau) ** 2
        if (tau == 0.5).all():
            return expected
        beyond = gram(X, weights**2 * (slopes**2 > 0.25) * abs(1 - 2 * tau))
        versus = compare(usual[..., None] * squares + beyond, expected)
        fourth = self.fourth if self.unweighted else gram(X, weights**4 * self.leverage / self.problems.mean_weight)
        noise = (1 - 2 * tau) ** 2 * _along(fourth, versus.duals)
        return versus.matrix(np.maximum(versus.ratios, 1) ** beyond_noise(versus.ratios, 2 * EVIDENCE * noise))

    def _refined(
        self, start: Curvature, mu: PerRow, drawn: PerRow, share: PerProblem, width: PerProblem | None
    ) -> Curvature:
        problems, X, weights, relative = self.problems, self.X, self.problems.weights, start.relative
        y, noise = problems.y + problems.jitter, KERNEL_NOISE / share - 1
        fourth = self.fourth if (relative == 1).all() else gram(X, weights**2 * self.leverage * relative)
        padding = KERNEL_NOISE * weights * self.leverage / share  # a row more in each direction, so none looks empty
        for number in range(MOST_PASSES):
            size = HALF_WIDTH * typical_size((y - mu) * relative, weights) if width is None else width
            kernel = problems.outcome.smoothed(y, mu, problems.tau, (size + TINY) / relative)[1] * (1 - drawn)
            kernel /= total(weights * kernel / relative) / total(weights) + TINY
            kernel = weights * (kernel + padding * relative) / (1 + padding)
            versus = compare(gram(X, kernel * (total(weights) / total(kernel))) + self.ridge, start.matrix)
            trusted = beyond_noise(versus.ratios, EVIDENCE * noise * _along(fourth, versus.duals))
            matrix = versus.matrix(ratios := versus.ratios**trusted)
            if not number and abs(np.log(ratios)).max() < SETTLED / 2:
                return Curvature(matrix, start.cautious + matrix - start.matrix, relative)
            found = np.sqrt(self.leverage / (row_variances(X, np.linalg.solve(matrix, self.even @ self.root)) + TINY))
            if not (moving := (abs(np.log(found / relative)) > SETTLED).any(-1, keepdims=True)).any():
                break
            relative = np.where(moving, found, relative)
        own = fourth_powers(X, versus.duals, (weights * start.relative) ** 2)
        return Curvature(matrix, versus.matrix(ratios / (1 + trusted * np.minimum(STUDENT * noise * own, 1))), found)


def leverages(X: Designs, weights: PerRow) -> PerRow:
    """Each row's x'(X'WX)⁻¹x, which is huge where the weighted rows say nothing."""
    return row_variances(X, covariance_root(gram(X, weights) + RIDGE * np.eye(X.shape[-1])))


def _along(matrix: Squares, directions: Squares) -> PerColumn:
    return (directions * (matrix @ directions)).sum(-2)
