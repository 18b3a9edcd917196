"""The learning rate: σ* = τ(1 - τ)/f, at which the posterior is as wide as the estimate's sampling law.

f is the errors' density at the quantile. It comes from the spacing of the residuals near zero, so far rows have no say.
"""

import numpy as np
from scipy.special import ndtri

from jaxqr.core.axes import Numeric, PerProblem, PerRow
from jaxqr.plan.algebra import total
from jaxqr.plan.problems import Problems

FEWEST_IN_BAND, WIDEST_BAND = 4, 0.5  # rows, and a share of them that 20% of wild values on one side cannot reach
LOPSIDED = 3.0  # the band's outer half counts for at most this many times the inner: beyond that lies a gap
OUTER = 0.1  # how far from the median a level must be for its band to have an outer half
COLDEST = 0.1  # a colder pilot interpolates its rows, and leaves no residual to measure
NEGLIGIBLE = 0.002  # of the mean weight: such a row says nothing about the density that matters
LARGEST_LEVERAGE = 0.9  # the pilot's estimate of one can pass 1 while it is unsettled


def normal_density(z: Numeric) -> Numeric:
    """φ."""
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def band(problems: Problems) -> PerProblem:
    """The share of the rows that counts as near the quantile, by Hall and Sheather's rule."""
    rows, z = problems.effective_rows, ndtri(problems.tau)
    half = (ndtri(0.975) ** 2 * 1.5 * normal_density(z) ** 2 / (2 * z * z + 1) / rows) ** (1 / 3)
    return np.minimum(np.maximum(2 * half, FEWEST_IN_BAND / rows), WIDEST_BAND)


def near_rows(problems: Problems) -> PerProblem:
    """How many rows the density is estimated from."""
    return band(problems) * problems.effective_rows


def crowding(problems: Problems) -> PerProblem:
    """Coefficients and effects for each row that lies beyond the quantile, roughly."""
    unknowns = problems.columns + sum(term.count * term.values.shape[-1] for term in problems.terms)
    return unknowns / (problems.effective_rows * problems.tau * (1 - problems.tau))


def temperature(problems: Problems) -> PerProblem:
    """The share of σ* at which the chains run, before they are widened again.

    The loss is nearly flat beyond an outer quantile, so a crowded posterior at σ* would float far outside the data.
    """
    return np.maximum(1 / (1 + crowding(problems) * (2 * problems.tau - 1) ** 2), COLDEST)


def noise_sd(sigma: Numeric, tau: Numeric) -> Numeric:
    """The standard deviation of the normal errors that have this σ*."""
    return sigma * normal_density(ndtri(tau)) / (tau * (1 - tau))


def learning_rate(problems: Problems, mu: PerRow, below: PerRow, leverage: PerRow, share: PerProblem) -> PerProblem:
    """σ*, or NaN if no row is informative. `below` says how surely each row lies below its fitted value.

    A fit draws rows towards itself, so the band is widened by their summed leverage, and that is not counted.
    """
    residuals, leverage = problems.y - mu + problems.jitter, np.minimum(leverage, LARGEST_LEVERAGE)
    counted = (problems.weights > NEGLIGIBLE) & problems.outcome.informative(mu)
    rows, drawn = np.maximum(total(counted), 2), total(leverage * counted)
    level = (total(below * counted) / rows).clip(0.5 / rows, 1 - 0.5 / rows)

    span = np.minimum(share * (rows - drawn) + drawn, rows - 1)
    first = (level * rows - (1 + span) / 2).clip(0, rows - 1 - span)
    ranks = np.hstack([first, (level * rows - 0.5).clip(first, first + span), first + span])
    with np.errstate(all="ignore"):
        edges = _order_statistics(np.where(counted, residuals, np.inf), ranks, rows)
        halves = np.diff(edges)
        outer = np.array([-1, 1]) * (level - 0.5) > OUTER
        width = total(np.where(outer, np.minimum(halves, LOPSIDED * halves[:, ::-1]), halves))

        inside = counted & (residuals >= edges[:, :1]) & (residuals <= edges[:, 2:])
        genuine = total(inside * problems.outcome.informative(problems.y) * (1 - leverage)) / total(inside)
        # The band is measured in normal scores, which allows for the usual bend of a quantile function across it.
        ends = level + (ranks[:, ::2] + 0.5 - level * rows) * genuine / (rows - drawn)
        sd = width / np.diff(ndtri(ends.clip(0.25 / rows, 1 - 0.25 / rows))) / np.sqrt(1 - drawn / rows)
    return sd / noise_sd(1.0, problems.tau) * problems.mean_weight


def _order_statistics(values: PerRow, ranks: Numeric, rows: PerProblem) -> Numeric:
    ordered, whole = np.sort(values), np.minimum(ranks.astype(int), rows - 2)
    lower, upper = (np.take_along_axis(ordered, whole + step, -1) for step in (0, 1))
    return lower + (ranks - whole) * (upper - lower)
