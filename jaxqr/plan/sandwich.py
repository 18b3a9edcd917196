"""The sampling covariance H⁻¹JH⁻¹, and the linear map that gives it to the posterior where one σ cannot."""

from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan import rate
from jaxqr.plan.absorb import absorb
from jaxqr.plan.algebra import compare, total, transposed
from jaxqr.plan.completion import Completion
from jaxqr.plan.curvature import RIDGE, Moments
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.pilot import Estimate
from jaxqr.plan.problems import Problems

LOCAL = 0.7  # at most this power of the posterior's own chance departure from H is undone, where H is uneven
CHANCE = 0.55, 2.0  # the least and the most by which that departure may change a variance
UNDONE = 0.8  # of the smoothing bias: the rest is cancelled by the fit's pull on its own rows
BIAS_ERROR = 0.5  # of that correction: it is right for normal errors, and too small for heavy tails
SMOOTHING_GAIN, MOST_GAIN = 0.7, 2.5  # blurring cuts J. Only this power of the cut is real: a fit flatters itself
GAIN_WITH_TERMS = 0.85  # the chains do average over a term's effects, so more of that cut is real
SIGMA_NOISE = 1.5  # over the rows near the quantile: what the noise in σ* adds to a variance


class Sandwich(NamedTuple):
    """θ̂ + shift + stretch·(θ - θ̂) is calibrated, for θ from the posterior whose pilot is centred on θ̂."""

    shift: PerColumn
    stretch: Squares
    covariance: Squares
    independent: Squares  # the part of it that independent rows would have
    inflation: PerProblem  # J over that of independent rows, averaged over directions
    efficiency: PerProblem  # the classical estimate's variance over the posterior mean's
    density: PerRow  # each row's, relative to the mean
    slopes: PerRow  # each row's part in the gradient


def sandwich(
    problems: Problems, pilot: Estimate, dependence: Dependence, completion: Completion | None = None
) -> Sandwich:
    """From a pilot of a convex loss that ran at the calibrated rate. A `completion` tells how its responses arose."""
    outcome, tau, sigma = problems.outcome, problems.tau, pilot.sigma[..., None]
    mu = pilot.fitted(problems)
    weights = problems.weights
    density = tau * (1 - tau) * problems.mean_weight * rate.temperature(problems) / pilot.sigma
    rest = absorb(problems, pilot.latent, weights * density / pilot.sigma, 0 * mu)
    X, moments = rest.X, Moments(problems, rest.X)

    # Blurring biases an outer quantile outwards. Blurring twice as much shows by how far.
    once, bend = outcome.smoothed(problems.y, mu, tau, np.sqrt(pilot.variance))
    twice, wider = outcome.smoothed(problems.y, mu, tau, np.sqrt(2 * pilot.variance))
    bias = UNDONE * total(weights * (twice - once)) / (total(weights * wider) + density)
    leverage = np.minimum(pilot.variance * weights * bend / pilot.sigma, rate.LARGEST_LEVERAGE)

    curvature, cautious, relative = moments.curvature(mu + bias, leverage, density)
    curvature, cautious = density[..., None] * curvature, density[..., None] * cautious
    slopes = outcome.slope(problems.y, mu + bias, tau)
    independent = moments.gradient_variance(slopes)
    if completion:
        slopes, independent = completion.gradient(problems, X, density * relative, independent)
    variance = dependence.variance(X, weights, slopes, independent)

    blurred = (total(weights * once**2) + RIDGE) / (tau * (1 - tau) * total(weights) + RIDGE)
    gain = GAIN_WITH_TERMS if problems.terms else SMOOTHING_GAIN
    efficiency = (blurred**-gain).clip(1, MOST_GAIN) / (1 + SIGMA_NOISE / rate.near_rows(problems))
    if completion:
        efficiency = efficiency**completion.roughness
    saved = independent * (1 - 1 / efficiency[..., None])
    bread = np.linalg.inv(cautious / sigma + rest.between)
    shift = bias * transposed(problems.X, np.full((1, mu.shape[-1]), 1 / mu.shape[-1]))
    covariance = bread @ ((variance - saved) / sigma**2 + rest.between) @ bread
    covariance += BIAS_ERROR**2 * shift[..., None] * shift[:, None]
    if completion:
        shift = shift + completion.shift(problems, pilot, X, bread / sigma)
    local = compare(pilot.root @ pilot.root.mT, np.linalg.inv(curvature / sigma + rest.between))
    unevenness = 1 - relative.min(-1, keepdims=True) / relative.max(-1, keepdims=True)
    left = (local.ratios ** (1 - LOCAL * unevenness**2)).clip(*CHANCE)
    versus = compare(covariance, local.matrix(local.ratios / left))
    excess = np.trace(np.linalg.solve(independent, variance - independent), 0, -2, -1)[:, None]
    return Sandwich(
        shift=shift,
        stretch=(versus.axes * np.sqrt(versus.ratios)[:, None]) @ versus.duals.mT,
        covariance=covariance,
        independent=bread @ ((independent - saved) / sigma**2) @ bread,
        inflation=1 + excess / problems.columns,
        efficiency=efficiency,
        density=relative,
        slopes=slopes,
    )
