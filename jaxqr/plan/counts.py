"""Plain problems in place of ones whose responses are counts.

A first pilot solves Machado and Santos Silva's (2005) equation with the jitter averaged out. The plain problem has one
even jitter, and the log link linearised about that solution, as in iteratively reweighted least squares.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow, Squares
from jaxqr.outcomes import Continuous, Count
from jaxqr.outcomes.continuous import LOGISTIC
from jaxqr.plan import rate
from jaxqr.plan.algebra import compare, gram, total
from jaxqr.plan.completion import Completion, empty_directions, evenly
from jaxqr.plan.curvature import RIDGE
from jaxqr.plan.dataset import Units
from jaxqr.plan.pilot import Estimate, approximate, moved_on
from jaxqr.plan.problems import Problems
from jaxqr.priors.scale import Fixed

FIRST_SIGMA, FIRST_SLACK = 0.2, 10.0  # in working units, for a rough pilot whose curvature gives a better σ
ROUNDS = 60  # from that pilot
LOG_RANGE = -20.0, 60.0  # of a fitted quantile, while the pilot is far from it
SPARE_ROWS = 5.0  # that count with the plain problem's density, where few rows show their own
TINY = 1e-12


class _Averaged(Continuous):
    """The check loss's slope, averaged over the jitter. y only places the pilot's start."""

    counts: Numeric
    centre: Numeric
    size: Numeric

    def excess(self, mu: PerRow) -> PerRow:
        """The quantile of the jittered count, less τ."""
        return np.exp((self.centre + self.size * mu).clip(*LOG_RANGE))

    def slope(self, y: Numeric, mu: Numeric, tau: Numeric) -> Numeric:
        return (tau + self.excess(mu) - self.counts).clip(0, 1) - tau

    def smoothed(self, y: Numeric, mu: Numeric, tau: Numeric, width: Numeric) -> tuple[Numeric, Numeric]:
        pace = self.size * self.excess(mu)
        blur = pace * width / (2 * LOGISTIC)
        ends = [(tau + pace / self.size - self.counts - end) / blur for end in (0, 1)]
        below = (blur * (np.logaddexp(0, ends[0]) - np.logaddexp(0, ends[1]))).clip(0, 1)
        return below - tau, pace * (expit(ends[0]) - expit(ends[1]))


def completed(problems: Problems, units: Sequence[Units]) -> tuple[Problems, Completion]:
    """For problems whose outcome is a `Count`, in these units."""
    (centre, size), tau = np.array(units).T[..., None], problems.tau
    averaged = _Averaged(np.rint(Count().quantile(centre + size * problems.y)), centre, size)
    first = problems._replace(outcome=averaged, scale=Fixed(1.0).replace(scale=FIRST_SIGMA + 0 * tau))
    pilot = approximate(first, slack=FIRST_SLACK)
    density = (total(pilot.bend) + 1) / total(problems.weights)
    variance = _mean_square(problems, averaged.slope(problems.y, pilot.fitted(first), tau))
    sigma = variance / density * problems.mean_weight * rate.temperature(problems)
    pilot = moved_on(first._replace(scale=Fixed(1.0).replace(scale=sigma)), pilot, ROUNDS, 1.0)

    mu = pilot.fitted(first)
    excess, slopes = averaged.excess(mu), averaged.slope(problems.y, mu, tau)
    jittered = averaged.counts + evenly([averaged.counts, mu])
    y = mu + (jittered - tau - excess) / (excess * size)
    left = _mean_square(problems, slopes) / _mean_square(problems, Continuous().slope(y, mu, tau))
    completion = _Jitter(averaged.counts, pilot.centre, slopes, pilot.bend, left.clip(max=1))
    return problems._replace(y=y, outcome=Continuous(), jitter=0.0), completion


def _mean_square(problems: Problems, slopes: PerRow) -> PerProblem:
    return total(problems.weights * slopes**2) / total(problems.weights) + TINY


@dataclasses.dataclass
class _Jitter(Completion):
    counts: PerRow
    centre: PerColumn
    slopes: PerRow
    bend: PerRow
    roughness: PerProblem  # the share of the gradient's variance that is not the jitter's

    def gradient(self, problems: Problems, X: Designs, density: PerRow, plain: Squares) -> tuple[PerRow, Squares]:
        """The rows' own squares, which are trusted less where they are below the common share of `plain`."""
        versus = compare(gram(X, (problems.weights * self.slopes) ** 2), plain * self.roughness[..., None])
        variance = versus.matrix(np.maximum(versus.ratios, np.sqrt(versus.ratios)))

        # The density of a small count drops in steps, which the plain problem's wide band smooths over.
        band, ridge = problems.weights * density, RIDGE * np.eye(X.shape[-1])
        versus = compare(
            gram(X, band) + ridge, gram(X, self.bend + band * SPARE_ROWS / total(problems.weights)) + ridge
        )
        gains = np.maximum(versus.ratios, 1) ** np.minimum(2 * (1 - self.roughness), 1)
        stretch = (versus.axes * gains[:, None]) @ versus.duals.mT
        return self.slopes, stretch @ variance @ stretch.mT

    def shift(self, problems: Problems, pilot: Estimate, X: Designs, inverse_curvature: Squares) -> PerColumn:
        return self.centre - pilot.centre

    def unseen(self, problems: Problems) -> Squares:
        counted = 1.0 * (problems.weights > 0)
        return empty_directions(gram(problems.X, counted * (self.counts > 0)), gram(problems.X, counted))
