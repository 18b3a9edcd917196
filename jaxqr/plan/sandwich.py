"""The sampling covariance H⁻¹JH⁻¹, and the linear map that gives it to the posterior where one σ cannot.

H and J are first what σ* assumes: one density for all rows, and independent rows. Each departs from
that only in the directions where the data show more than noise, so an ordinary design pays nothing.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Designs, PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan import rate
from jaxqr.plan.absorb import absorb
from jaxqr.plan.algebra import (
    beyond_noise,
    compare,
    covariance_root,
    gram,
    squared_lengths,
    total,
    transposed,
    typical_size,
)
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.pilot import Estimate
from jaxqr.plan.problems import Problems

WIDE_BAND = 1.2  # times the share beyond the quantile: rows' densities are compared over a wider band than σ*'s
KERNEL_AREA = 2.35  # a blur of width h is a kernel that holds as many rows as a band of 2.35·h
HALF_WIDTH = 0.8  # times the residuals' median size: the blur whose kernel holds half of the rows
KERNEL_NOISE = 2 / 3  # over the band's share: a row's mean square in that kernel, relative to its squared mean
EVIDENCE = 2.0  # squared standard errors below which a departure is taken for noise. J's, which is rarer, needs twice
STUDENT = 4.0  # times a log sd's variance: 2.4 gives Student's 95% quantile, and the rest repays the garrote's pull
MOST_PASSES, SETTLED = 8, 0.25  # each row's bandwidth follows its density until that changes by less, as a log
LOCAL = 0.7  # at most this power of the posterior's own chance departure from H is undone, where H is uneven
UNDONE = 0.8  # of the smoothing bias: the rest is cancelled by the fit's pull on its own rows
SMOOTHING_GAIN, MOST_GAIN = 0.7, 2.5  # blurring cuts J. Only this power of the cut is real: a fit flatters itself
SIGMA_NOISE = 1.5  # over the rows near the quantile: what the noise in σ* adds to a variance
RIDGE = 1e-7  # rows, for a column of zeros


class Sandwich(NamedTuple):
    """θ̂ + shift + stretch·(θ - θ̂) is calibrated, for θ from the posterior whose pilot is centred on θ̂."""

    shift: PerColumn
    stretch: Squares
    covariance: Squares
    independent: Squares  # the part of it that independent rows would have
    inflation: PerProblem  # J over that of independent rows, averaged over directions
    efficiency: PerProblem  # the classical estimate's variance over the posterior mean's
    density: PerRow  # each row's, relative to the mean


def sandwich(problems: Problems, pilot: Estimate, dependence: Dependence) -> Sandwich:
    """From a pilot of a convex loss that ran at the calibrated rate."""
    outcome, tau, sigma = problems.outcome, problems.tau, pilot.sigma[..., None]
    mu = pilot.fitted(problems)
    weights = problems.weights
    density = tau * (1 - tau) * problems.mean_weight * rate.temperature(problems) / pilot.sigma
    rest = absorb(problems, pilot.latent, weights * density / pilot.sigma, 0 * mu)
    X = rest.X

    # Blurring biases an outer quantile outwards. Blurring twice as much shows by how far.
    once, bend = outcome.smoothed(problems.y, mu, tau, np.sqrt(pilot.variance))
    twice, wider = outcome.smoothed(problems.y, mu, tau, np.sqrt(2 * pilot.variance))
    bias = UNDONE * total(weights * (twice - once)) / (total(weights * wider) + density)
    leverage = np.minimum(pilot.variance * weights * bend / pilot.sigma, rate.LARGEST_LEVERAGE)

    curvature, cautious, relative = _curvature(problems, X, weights, mu + bias, leverage, density)
    curvature, cautious = density[..., None] * curvature, density[..., None] * cautious
    slopes = outcome.slope(problems.y, mu + bias, tau)
    independent = _gradient_variance(X, weights, slopes, tau)
    variance = dependence.variance(X, weights, slopes, independent)

    blurred = (total(weights * once**2) + RIDGE) / (tau * (1 - tau) * total(weights) + RIDGE)
    efficiency = (blurred**-SMOOTHING_GAIN).clip(1, MOST_GAIN) / (1 + SIGMA_NOISE / rate.near_rows(problems))
    saved = independent * (1 - 1 / efficiency[..., None])
    bread = np.linalg.inv(cautious / sigma + rest.between)
    covariance = bread @ ((variance - saved) / sigma**2 + rest.between) @ bread
    local = compare(pilot.root @ pilot.root.mT, np.linalg.inv(curvature / sigma + rest.between))
    unevenness = 1 - relative.min(-1, keepdims=True) / relative.max(-1, keepdims=True)
    versus = compare(covariance, local.matrix(local.ratios ** (LOCAL * unevenness**2)))
    used = total(X.any(-2))
    return Sandwich(
        shift=bias * problems.X.mean(-2),
        stretch=(versus.axes * np.sqrt(versus.ratios)[:, None]) @ versus.duals.mT,
        covariance=covariance,
        independent=bread @ ((independent - saved) / sigma**2) @ bread,
        inflation=1 + np.trace(np.linalg.solve(independent, variance - independent), 0, -2, -1)[:, None] / used,
        efficiency=efficiency,
        density=relative,
    )


class _Curvature(NamedTuple):
    """H over the mean density."""

    matrix: Squares
    cautious: Squares  # less an allowance for its own noise
    relative: PerRow  # each row's density over the mean


def _curvature(
    problems: Problems, X: Designs, weights: PerRow, mu: PerRow, leverage: PerRow, mean: PerProblem
) -> _Curvature:
    """Half of the rows show how the spread varies, with little noise. The nearest then show how the tail differs."""
    y, tau, ridge = problems.y + problems.jitter, problems.tau, RIDGE * np.eye(X.shape[-1])
    even = gram(X, weights) + ridge
    root = covariance_root(even)
    lengths = squared_lengths(X @ root) + RIDGE**3

    def refined(start: _Curvature, share: PerProblem, width: PerProblem | None) -> _Curvature:
        padding = KERNEL_NOISE * weights * lengths / share  # one more row in each direction, so that none looks empty
        noise, relative = KERNEL_NOISE / share - 1, start.relative
        for _ in range(MOST_PASSES):
            size = HALF_WIDTH * typical_size((y - mu) * relative, weights) if width is None else width
            kernel = problems.outcome.smoothed(y, mu, tau, (size + RIDGE**3) / relative)[1] * (1 - leverage)
            kernel /= total(weights * kernel / relative) / (total(weights) + RIDGE) + RIDGE**3
            kernel = weights * (kernel + padding * relative) / (1 + padding)
            kernel *= (total(weights) + RIDGE) / (total(kernel) + RIDGE)
            versus = compare(gram(X, kernel) + ridge, start.matrix)
            squares = (X @ versus.duals) ** 2 * (weights * start.relative)[..., None]
            trusted = beyond_noise(versus.ratios, EVIDENCE * noise * transposed(squares, weights * lengths))
            matrix = versus.matrix(versus.ratios**trusted)
            if not trusted.any():
                return start
            found = np.sqrt(lengths / (squared_lengths(X @ np.linalg.solve(matrix, even @ root)) + RIDGE**3))
            moving = (abs(np.log(found / relative)) > SETTLED).any(-1, keepdims=True)
            if not moving.any():
                break
            relative = np.where(moving, found, relative)
        allowance = 1 + trusted * np.minimum(STUDENT * noise * (squares**2).sum(-2), 1)
        return _Curvature(matrix, versus.matrix(versus.ratios**trusted / allowance), found)

    found = refined(_Curvature(even, even, np.ones_like(mu)), 0 * tau + rate.WIDEST_BAND, None)
    share = np.maximum(rate.band(problems), np.minimum(rate.WIDEST_BAND, WIDE_BAND * np.minimum(tau, 1 - tau)))
    if (share == rate.WIDEST_BAND).all():
        return found
    return refined(found, share, share / (KERNEL_AREA * mean))


def _gradient_variance(X: Designs, weights: PerRow, slopes: PerRow, tau: PerProblem) -> Squares:
    """J for independent rows: τ(1 - τ)X'X, or more where the share of rows below the fit is plainly not τ."""
    expected = gram(X, tau * (1 - tau) * weights**2) + RIDGE / 4 * np.eye(X.shape[-1])
    if (tau == 0.5).all():
        return expected
    versus = compare(gram(X, (weights * slopes) ** 2), expected)
    squares = (X @ versus.duals) ** 2
    noise = (1 - 2 * tau) ** 2 * tau * (1 - tau) * transposed(squares, weights**4 * squares.sum(-1))
    return versus.matrix(np.maximum(versus.ratios, 1) ** beyond_noise(versus.ratios, 2 * EVIDENCE * noise))
