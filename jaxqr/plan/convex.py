"""Plain problems in place of censored ones, in the manner of Chernozhukov and Hong (2002).

Powell's loss is flat wherever the fit lies beyond a limit, so its posterior has far modes in which few rows
are informative. Once those rows are fixed at Powell's estimate, the loss is convex and its large-sample law the same.
"""

import numpy as np

from jaxqr.core.axes import PerColumn, PerProblem, PerRow, Squares
from jaxqr.outcomes import Continuous
from jaxqr.plan import rate
from jaxqr.plan.algebra import gram, times, total
from jaxqr.plan.completion import GOLDEN, empty_directions
from jaxqr.plan.curvature import leverages
from jaxqr.plan.pilot import approximate
from jaxqr.plan.problems import Problems

SLACK = 30.0  # the slope of Powell's loss jumps as rows cross a limit, so its pilot only comes near a minimum
ANCHOR = 0.02  # rows' worth of weight, which holds the fit where it is wherever no row is informative
CONTRADICTED = 2.0  # plus the columns, is a rise in the loss over σ that under 5% of a posterior's draws reach


class Powell:
    """The fit of censored problems under their own loss."""

    def __init__(self, problems: Problems) -> None:
        self._problems, self._pilot = problems, approximate(problems, slack=SLACK)
        self._mu, self._sigma = self._pilot.fitted(problems), self._pilot.sigma / rate.temperature(problems)
        self.hidden: PerRow = ~problems.outcome.informative(self._mu)  # rows whose quantile it puts beyond a limit

    def made_convex(self) -> Problems:
        """Rows whose quantile is hidden lose their weight, and censored responses are spread out beyond their limit."""
        problems, mu, sigma = self._problems, self._mu, self._sigma
        y, tau = problems.y, problems.tau
        inside, rows = ~self.hidden, y.shape[-1]
        # Any depth leaves the quantile alone. This one continues the density that the errors have there.
        depth = np.where(y < mu, -sigma / (1 - tau), sigma / tau) * (np.arange(1, rows + 1) * GOLDEN % 1)
        y = np.where(inside, np.where(problems.outcome.informative(y), y, y + depth), mu)
        adrift = leverages(problems.X, problems.weights * inside) > 1  # the informative rows say less than one would
        weights = problems.weights * np.where(inside, 1, adrift * ANCHOR / rows)
        return problems._replace(y=y, weights=weights, outcome=Continuous(), jitter=problems.jitter * inside)

    def unseen(self) -> Squares:
        """As `Completion.unseen`: where no row has both its response and its quantile inside the limits."""
        X, counted = self._problems.X, 1.0 * (self._problems.weights > 0)
        seen = counted * ~self.hidden * self._problems.outcome.informative(self._problems.y)
        return empty_directions(gram(X, seen), gram(X, counted))

    def correction(self, centre: PerColumn) -> PerColumn:
        """The way back to this fit from a convex one that the hidden rows contradict, and zero from any other."""
        return (self._pilot.centre - centre) * self.contradicts(centre)

    def contradicts(self, centre: PerColumn) -> PerProblem:
        """A few informative rows may tilt a fit until the hidden ones come into view, far from their responses."""
        problems, mu = self._problems, self._mu
        there = problems.outcome.loss(problems.y, mu + times(problems.X, centre - self._pilot.centre), problems.tau)
        rise = total(problems.weights * (there - problems.outcome.loss(problems.y, mu, problems.tau)))
        too_far = rise / self._sigma > problems.columns + CONTRADICTED
        return too_far & (not problems.terms)  # whose effects would move with the coefficients
