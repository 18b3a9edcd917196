"""A normal approximation to each posterior in a batch, which wild responses cannot lead astray.

Newton's method minimises the loss with each row blurred by the uncertainty of its own fitted value. The fixed point
is the variational normal fit. Only the loss's slopes enter, so a far row counts by its side alone.
A pilot has settled when its gradient shows that the minimum is within a fraction of a standard deviation.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from jaxqr.core.axes import PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan import rate
from jaxqr.plan.absorb import Latent, absorb
from jaxqr.plan.algebra import (
    column_squares,
    covariance_root,
    gram,
    row_variances,
    times,
    total,
    transposed,
    typical_size,
)
from jaxqr.plan.problems import Problems

MOST_ROUNDS = 400  # crossing fifteen orders of magnitude and back takes about 150
START_CUT = 6  # the starting fit cuts y at this many typical distances from its median: four sds of normal data
TRUST = 3.0  # blurring widths that a fitted value may move in a round, and by which its blur may grow
FADE = 0.3  # what is left of a blur after a round in which the row stayed put
STRIDE = 0.2  # times τ(1 - τ): the change of level in a round, on a walk to a censored level
SIGMA_STEP = 0.1, 4.0  # the factors by which σ may change in a round
PATIENCE = 4  # rounds near the end before the steps begin to shorten, which ends any oscillation
WEAK_SD = 20.0  # times the size of the fit or the noise: the weak prior has a four-hundredth of a row's information
NO_BEND = 1e-4  # curvature, in a row's own widths, that is not worth a place in the sum
STRAIN = 3.0  # weak-prior sds. Only rows that pull can take a fit so far, and the prior then gives way
# Settled means: the squared step in sds, for each coefficient; the blur's share of the variance; changes of logs.
STEP_TOLERANCE, BLUR_TOLERANCE, SIGMA_TOLERANCE, VARIANCE_TOLERANCE = 0.05, 0.3, 0.03, 0.3


class Estimate(NamedTuple):
    """The state of the iteration."""

    centre: PerColumn
    hessian: Squares  # of minus the log likelihood, with any terms integrated out
    root: Squares  # of the covariance
    sigma: PerProblem
    latent: tuple[Latent, ...]
    variance: PerRow  # of each fitted value
    bend: PerRow  # each row's weighted curvature, averaged over rounds since few rows may bend in one
    blur: PerRow  # extra smoothing, which follows the distance that a row has yet to move
    tau: PerProblem  # the level reached so far
    weak_sd: PerProblem
    near_end: PerProblem  # rounds since the last long step
    settled: PerProblem

    def fitted(self, problems: Problems) -> PerRow:
        """μ at the centre."""
        return problems.fitted(self.centre, tuple(one.effects for one in self.latent))


class Guess(NamedTuple):
    """Where to start, if an earlier pilot is known."""

    centre: PerColumn
    root: Squares
    sigma: PerProblem
    blur: float = 0.0  # how wrong the centre may be, in its own sds


def approximate(problems: Problems, guess: Guess | None = None, slack: float = 1.0) -> Estimate:
    """Iterate until every problem has settled, with the tolerances times `slack`. A settled one stays as it is."""
    newton = _Newton(problems, slack)
    at, xp = newton.start(guess), newton.xp

    def improved(at: Estimate) -> Estimate:
        new = newton.improve(at)
        if xp is np and not at.settled.any():
            return new
        kept: Estimate = jax.tree.map(lambda a, b: xp.where(at.settled[(..., *[None] * (b.ndim - 2))], a, b), at, new)
        return kept

    if xp is not np:
        return lax.while_loop(
            lambda carry: (carry[0] < MOST_ROUNDS) & ~carry[1].settled.all(),
            lambda carry: (carry[0] + 1, improved(carry[1])),
            (0, at),
        )[1]
    for _ in range(MOST_ROUNDS):
        if (at := improved(at)).settled.all():
            break
    return at


def moved_on(problems: Problems, at: Estimate, rounds: int, slack: float) -> Estimate:
    """At most so many rounds from the pilot of nearly the same problems, at nearby levels."""
    newton, step = _Newton(problems, slack), abs(problems.tau - at.tau) * at.sigma / (at.tau * (1 - at.tau))
    at = at._replace(tau=problems.tau, blur=np.maximum(at.blur, step / TRUST), near_end=0 * at.near_end)
    for _ in range(rounds):
        if (at := newton.improve(at)).settled.all():
            break
    return at


class _Newton:
    """What stays the same in every round."""

    def __init__(self, problems: Problems, slack: float) -> None:
        X, self.problems, self.slack = problems.X, problems, slack
        self.xp = xp = X.__array_namespace__()
        self.limits, self.identity = np.finfo(X.dtype), xp.eye(X.shape[-1], dtype=X.dtype)
        self.rows = total(problems.weights > 0).astype(X.dtype)
        squares = column_squares(X) / self.rows
        self.squares = xp.where(squares > 0, squares, 1)
        if problems.scale is None:
            self.band, self.temperature = rate.band(problems), rate.temperature(problems)

    def start(self, guess: Guess | None) -> Estimate:
        """From the guess, or from least squares on a response without its extremes."""
        problems, xp = self.problems, self.xp
        tau = problems.outcome.first_level(problems.y, problems.tau) if guess is None else problems.tau
        centre, root, sigma, blur = guess or self._least_squares(tau)
        variance = row_variances(problems.X, root) + self._rounding(centre) ** 2
        blur = blur * xp.sqrt(variance) if guess else xp.maximum(blur, 0 * variance)
        bend = problems.outcome.smoothed(problems.y, problems.fitted(centre), tau, xp.sqrt(variance + blur**2))[1]
        noise = self._noise(sigma, tau)
        latent = (Latent(np.zeros((len(tau), t.count * t.values.shape[-1])), noise**2) for t in problems.terms)
        weak_sd = WEAK_SD * xp.maximum(self._size(centre), noise)
        bend, zero = problems.weights * bend, 0 * sigma
        return Estimate(
            centre, 0 * root, root, sigma, tuple(latent), variance, bend, blur, tau, weak_sd, zero, zero > 0
        )

    def improve(self, at: Estimate) -> Estimate:
        """One round."""
        problems, xp = self.problems, self.xp
        mu, rounding = at.fitted(problems), self._rounding(at.centre)
        width = xp.sqrt(at.variance + at.blur**2)
        slope, bend = problems.outcome.smoothed(problems.y, mu, at.tau, width)
        bend = problems.weights * bend
        damping = 1 / xp.maximum(at.near_end / PATIENCE, 1)

        factor = self._sigma(mu, at.tau, slope + at.tau, at.variance * bend / at.sigma, at.sigma, rounding) / at.sigma
        sigma = at.sigma * factor.clip(*SIGMA_STEP) ** damping
        bend = at.bend + (bend - at.bend) * damping**0.5 / 2
        bend *= bend * width > NO_BEND * problems.weights
        rest = absorb(problems, at.latent, bend / sigma, problems.weights * slope / sigma)
        hessian = gram(rest.X, bend / sigma) + rest.between
        mean, precision = self._prior(at.weak_sd)
        root = covariance_root(self._ridged(hessian, precision))
        variance = row_variances(rest.X, root) + rest.variance + rounding**2

        whitened = transposed(root, transposed(problems.X, rest.slopes) + precision * (at.centre - mean))
        step = times(root, whitened)
        steps = tuple(term.step - times(term.response, step) for term in rest.terms)
        moves = abs(problems._replace(offset=0.0).fitted(step, steps))
        reach = (moves / width * (problems.weights > 0)).max(-1, keepdims=True) / TRUST
        share = 1 / xp.maximum(reach, damping**-0.5)
        centre, blur = at.centre - share * step, xp.clip(moves / 2, FADE * at.blur, TRUST * width)
        latent = []
        for old, change, term in zip(at.latent, steps, rest.terms, strict=True):
            effects = old.effects - share * change  # Fellner and Schall's update, with one effect of σ's size added
            target = (total(effects**2) + sigma**2) / (term.freedom + 1)
            latent.append(Latent(effects, old.variance * (target / old.variance) ** damping))

        size, noise = self._size(centre), self._noise(sigma, at.tau)
        strained = (size > STRAIN * at.weak_sd) | (2 * WEAK_SD * noise > STRAIN * at.weak_sd)
        weak_sd = xp.where(strained, WEAK_SD * xp.maximum(size, noise), at.weak_sd)
        stride = xp.where(reach < 1, STRIDE * at.tau * (1 - at.tau), 0)
        tau = xp.clip(problems.tau, at.tau - stride, at.tau + stride)
        blur = xp.where(tau == at.tau, blur, xp.maximum(blur, STRIDE * sigma))

        blurred = (blur**2 / variance).max(-1, keepdims=True) / BLUR_TOLERANCE
        gaps = [
            blurred,
            total(whitened**2) / (STEP_TOLERANCE * (1 + whitened.shape[-1] / 2)),
            abs(xp.log(sigma / at.sigma)) / SIGMA_TOLERANCE,
            abs(xp.log(variance / at.variance)).max(-1, keepdims=True) / VARIANCE_TOLERANCE,
            *(abs(xp.log(a.variance / b.variance)) / SIGMA_TOLERANCE for a, b in zip(latent, at.latent, strict=True)),
        ]
        arrived = (at.tau == problems.tau) & ~strained
        near_end = xp.where(arrived & (reach < 1), at.near_end + 1, at.near_end / 2)
        settled = arrived & (xp.stack(gaps).max(0) * damping**0.5 <= self.slack)
        return Estimate(
            centre, hessian, root, sigma, tuple(latent), variance, bend, blur, tau, weak_sd, near_end, settled
        )

    def _least_squares(self, tau: PerProblem) -> tuple[PerColumn, Squares, PerProblem, PerProblem]:
        problems, xp = self.problems, self.xp
        X, weights, y = problems.X, problems.weights, problems.y - problems.offset
        seen = weights * problems.outcome.informative(problems.y)
        root = covariance_root(self._ridged(gram(X, seen), self.squares * self.limits.eps**0.5))
        median = self._quantile(y, 0 * self.rows + 0.5)
        cut = START_CUT * typical_size(y - median, weights)
        centre, constant = (
            times(root, transposed(root, transposed(X, seen * v))) for v in (y.clip(median - cut, median + cut), 1)
        )
        if problems.outcome.convex and problems.outcome.known_scale is None:  # an outer level is far from the mean
            centre = centre + constant * self._quantile(y - times(X, centre), tau)
        centre = centre + 0 * tau
        mu, rounding = problems.fitted(centre), self._rounding(centre)
        spread = typical_size(problems.y - mu, weights) + rounding
        leverage = xp.minimum(X.shape[-1] / self.rows, 1) / 2
        sigma = self._sigma(mu, tau, tau, leverage, spread, rounding)
        noise = self._noise(sigma, tau)
        return centre, root * noise[..., None], sigma, noise * xp.sqrt(tau * (1 - tau))

    def _sigma(
        self, mu: PerRow, tau: PerProblem, below: PerRow, leverage: PerRow, old: PerProblem, least: PerProblem
    ) -> PerProblem:
        problems = self.problems
        if problems.scale is not None:
            return problems.scale.typical(
                self.rows, total(problems.weights * problems.outcome.loss(problems.y, mu, tau))
            )
        found = self.temperature * rate.learning_rate(problems, mu, below, leverage, self.band)
        return np.where(np.isfinite(found), np.maximum(found, least), old)

    def _noise(self, sigma: PerProblem, tau: PerProblem) -> PerProblem:
        """The posterior sd that one row would give."""
        return sigma / self.xp.sqrt(tau * (1 - tau) * (self.temperature if self.problems.scale is None else 1))

    def _prior(self, weak_sd: PerProblem) -> tuple[PerColumn, PerColumn]:
        """Its mean and precision."""
        prior = self.problems.prior
        return (0.0, self.squares / weak_sd**2) if prior is None else (prior.mean, prior.sd**-2 + 0 * self.squares)

    def _ridged(self, matrix: Squares, precision: PerColumn) -> Squares:
        least = self.xp.trace(matrix, axis1=-2, axis2=-1)[..., None] / total(self.squares) * self.limits.eps**0.8
        return matrix + self.identity * (precision + least * self.squares)[..., None]

    def _size(self, centre: PerColumn) -> PerProblem:
        return self.xp.sqrt(total(self.squares * centre**2))

    def _rounding(self, centre: PerColumn) -> PerProblem:
        """A change in the fitted values that still has a few digits."""
        return self._size(centre) * self.limits.eps**0.75 + self.limits.tiny**0.1

    def _quantile(self, values: PerRow, level: PerProblem) -> PerProblem:
        ordered = self.xp.sort(self.xp.where(self.problems.weights > 0, values, np.inf), axis=-1)
        return self.xp.take_along_axis(ordered, (level * (self.rows - 1) + 0.5).astype(int), -1)
