"""One level's quantile, m(x) + q·s(x) + d(x), where the departure d is as smooth and as small as the data allow.

The level's scores are those of a blurred check loss, less the part that the middle's own scores predict. What is left
is fresh evidence, about d and about the middle's errors alike, and the normal posterior weighs it as such.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxqr.outcomes import Continuous
from jaxqr.plan import rate
from jaxqr.plan.dependence import between_levels
from jaxqr.plan.smooths import middle as middles
from jaxqr.plan.smooths import variances
from jaxqr.plan.smooths.middle import Middle
from jaxqr.plan.smooths.rows import Rows
from jaxqr.plan.smooths.variances import ABSENT, FLAT, TINY, Blocks, Normal, ridged

BLUR = 1.2  # of the loss, in local sds, times the cube root of the degrees of freedom for each row
QUANTILE_BLUR, BAND = 1.3, 3.0  # in normal scores, over the cube root of the rows: for q, and for the density there
NODES = ndtri((np.arange(15) + 0.5) / 15)  # of a normal kernel
Q_EFFICIENCY, FEW_BEYOND = 0.9, 5.0  # q's variance over a sample quantile's; more by so many over the rows beyond
LEAST_SD, LEAST_DENSITY = 1e-3, 1e-20  # of the errors near the quantile, in scales: they may be tied, or absent
PASSES, MOST_ROUNDS = 6, 12  # the rows' densities are updated between passes, and the quantile in each round
SETTLED, DENSITY_SETTLED = 0.03, 1.0  # squared steps in standard errors: for each degree of freedom, and in all
DEPARTURE_TILT = 0.1  # of the prior on its variances: see `Blocks`
UNDERSTATED = 3.5  # the bias of a departure, over what its shrunken estimate implies: chosen for bands to cover
TRUST = 1.0  # local sds that a fitted value may move in a round
GROWTH, LONGEST = 1.2, 1.5  # of the share of a scoring step that is taken, until two steps in a row disagree


class Level(NamedTuple):
    """The coefficients' errors are `shared` times the middle's normals, plus `own` times the level's."""

    mean: np.ndarray
    shared: np.ndarray
    own: np.ndarray
    freedom: np.ndarray  # how far each coefficient follows the data


def fit(rows: Rows, middle: Middle, tau: float) -> Level:
    """Where the errors' shape changes, so does their density at the quantile, and rows count accordingly."""
    X, blocks = rows.X, middles.scale_blocks(rows)
    q = _near(rows, (rows.y - X @ middle.location.mean) / middle.scale, tau)[0]
    centre = middle.location.mean + q * middle.scale_coefficients
    change, sparsity, departure, of_sparsity = 0 * centre, 0 * centre, None, None
    for _ in range(PASSES):
        spread = middle.scale * middles.relative(rows, sparsity)
        weighed = _Weighed(rows, middle, tau, q, rows.y - X @ centre, spread, change)
        change, departure, kernel = weighed.solve(change, departure)
        precision, pull = rows.evidence(
            1 - kernel / (rows.mean(kernel) + TINY), np.ones(len(X)), rows.even, sparsity, of_sparsity
        )
        of_sparsity = variances.learn(precision, pull, blocks, of_sparsity)
        step = np.append(0, (of_sparsity.mean - sparsity)[1:])
        if step @ precision @ step < DENSITY_SETTLED:
            break
        sparsity = sparsity + step / max(1, np.abs(X @ step).max())
    assert departure is not None
    return Level(centre + change, *weighed.errors(departure))


def correlation_root(levels: np.ndarray) -> np.ndarray:
    """Of the levels' own normals: the correlation of their scores, less what normal errors' mean and sd predict."""
    z = ndtri(levels)
    predicted = rate.normal_density(z) * np.array([np.ones_like(z), z / np.sqrt(2)])
    root = variances.root(between_levels(levels) - predicted.T @ predicted)
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))


class _Weighed:
    """The level's linear model, when each row's density at the quantile is in proportion to 1/spread.

    The coefficients change by C·ξ + T·d, for the middle's normals ξ and the departure d, whose last element changes q.
    The summed scores at no change are then S·ξ + H·T·d, plus noise with the variance J.
    """

    def __init__(
        self,
        rows: Rows,
        middle: Middle,
        tau: float,
        q: float,
        residuals: np.ndarray,
        spread: np.ndarray,
        change: np.ndarray,
    ) -> None:
        self.rows, self.middle, self.tau, self.residuals, self.spread = rows, middle, tau, residuals, spread
        self.freedom = middle.location.freedom.sum()
        self.sd = _near(rows, (residuals - rows.X @ change) / spread, tau)[1]
        scores, _, self.density = self._scores(change)
        self.square = float(rows.mean(scores**2))
        weighted = middle.scores * rows.weights
        shares = np.linalg.solve(ridged(weighted @ middle.scores.T), weighted @ scores)
        self.predicted, products = shares @ middle.scores, rows.gram(spread**-2)

        of_location, of_scale = np.split(middle.root, 2)
        self.C = of_location + q * middle.scale_response @ of_scale
        self.T = np.column_stack([np.eye(len(change)), middle.scale_coefficients])
        self.H = self.density * products
        self.to_location = self.H - shares[0] * rows.gram(1 / (spread * middle.scale))
        self.S = self.to_location @ of_location
        self.S += (q * self.H @ middle.scale_response - shares[1] * rows.gram(1 / spread)) @ of_scale
        self.J = rows.variance(scores - self.predicted, spread, products)

        white = variances.whitener(ridged(self.J + self.S @ self.S.T))
        seen = white @ self.H @ self.T
        self.precision, self.trust = seen.T @ seen, seen.T @ white
        self.through_middle = self.C @ (white @ self.S).T @ white
        self.through_departure = self.T - self.through_middle @ self.H @ self.T

    def solve(self, change: np.ndarray, departure: Normal | None) -> tuple[np.ndarray, Normal, np.ndarray]:
        """The change, the departure, and how near each row then lies to the quantile."""
        rows, share, last = self.rows, 1.0, 0 * change
        blocks = np.append(rows.sparing(), FLAT)
        blocks[0] = ABSENT if blocks[0] == ABSENT else rows.spare_block  # q stands in for most of the intercept
        scores, kernel, _ = self._scores(change)
        for _ in range(MOST_ROUNDS):
            seen = rows.total((scores - self.predicted) / self.spread) + self.H @ change
            departure = variances.learn(self.precision, self.trust @ seen, Blocks.of(blocks, DEPARTURE_TILT), departure)
            step = self.through_middle @ seen + self.through_departure @ departure.mean - change
            share = share / 2 if step @ self.H @ last < 0 else min(GROWTH * share, LONGEST)
            last = share * step / max(1, share * np.abs(rows.X @ step / self.spread).max() / (TRUST * self.sd))
            change = change + last
            scores, kernel, _ = self._scores(change)
            if last @ self.H @ last * self.density <= SETTLED * self.freedom * self.square:
                break
        assert departure is not None
        return change, departure, kernel

    def errors(self, departure: Normal) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last three fields of a `Level`. The errors include what the penalties may have smoothed away."""
        response, smoother = self.through_departure @ departure.covariance, self.middle.smoother
        gain, unseen = self.through_middle + response @ self.trust, response / np.sqrt(departure.variances + TINY)
        smoother = smoother + gain @ self.to_location @ (np.eye(len(smoother)) - smoother)
        own = gain @ self.J @ gain.T + unseen @ unseen.T + self._q_variance() * np.outer(self.T[:, -1], self.T[:, -1])
        bias = UNDERSTATED * response @ (departure.mean / (departure.variances + TINY))  # largest at its peaks
        own += self.through_departure @ departure.doubt @ self.through_departure.T + np.outer(bias, bias)
        return self.C - gain @ self.S, variances.root(own), np.diag(smoother)

    def _q_variance(self) -> float:
        """What the scores' variance leaves out: q comes from a narrower kernel, and its density is only an estimate."""
        tau, count = self.tau, self.rows.count
        sharp = tau * (1 - tau) * (Q_EFFICIENCY + FEW_BEYOND / (count * min(tau, 1 - tau)))
        density = rate.normal_density(ndtri(tau)) / self.sd
        return float(self.rows.inflation * max(sharp - self.square, 0) / (count * density**2))

    def _scores(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """With each row's kernel weight, and their mean. Blur would move the quantile, so they are centred there."""
        rows, errors = self.rows, (self.residuals - self.rows.X @ change) / self.spread
        width = BLUR * self.sd * (self.freedom / rows.count) ** (1 / 3)
        left_out = errors + self.middle.drawn / self.spread
        at = np.array([[0], [_near(rows, left_out, self.tau)[0]]])
        slopes, kernels = Continuous().smoothed(errors, at, self.tau, width)
        return rows.mean(slopes[1]) - slopes[0], kernels[0], float(rows.mean(kernels[1])) + LEAST_DENSITY


def _near(rows: Rows, errors: np.ndarray, tau: float) -> tuple[float, float]:
    """The errors' quantile, and the sd of the normal law that has their density there. Both ignore far rows."""
    narrow, wide = np.array([QUANTILE_BLUR, BAND]) * rows.count ** (-1 / 3)
    levels = ndtr(ndtri(tau) + np.r_[-wide, 0, wide, narrow * NODES]).clip(0.5 / rows.count, 1 - 0.5 / rows.count)
    values = rows.quantiles(errors, levels)
    halves, outer = np.diff(values[:3]), int(tau > 0.5)
    halves[outer] = min(halves[outer], rate.LOPSIDED * halves[1 - outer])
    sd = max(halves.sum() / (np.ptp(ndtri(levels[:3])) + TINY), LEAST_SD)
    reach = 2 * narrow * NODES[-1] * sd
    return values[1] + (values[3:] - values[1]).clip(-reach, reach).mean(), sd
