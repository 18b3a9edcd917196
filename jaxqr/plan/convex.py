"""Plain problems in place of censored ones, in the manner of Chernozhukov and Hong (2002).

Powell's loss is flat wherever the fit lies beyond a limit, so its posterior has far modes in which few rows
are informative. Once those rows are fixed at Powell's estimate, the loss is convex and its large-sample law the same.
"""

import numpy as np

from jaxqr.outcomes import Continuous
from jaxqr.plan import rate
from jaxqr.plan.completion import GOLDEN
from jaxqr.plan.curvature import leverages
from jaxqr.plan.pilot import approximate
from jaxqr.plan.problems import Problems

SLACK = 30.0  # the slope of Powell's loss jumps as rows cross a limit, so its pilot only comes near a minimum
ANCHOR = 0.02  # rows' worth of weight, which holds the fit where it is wherever no row is informative


def made_convex(problems: Problems) -> Problems:
    """Rows whose quantile is hidden lose their weight, and censored responses are spread out beyond their limit."""
    pilot, y, tau = approximate(problems, slack=SLACK), problems.y, problems.tau
    mu, sigma = pilot.fitted(problems), pilot.sigma / rate.temperature(problems)
    inside, rows = problems.outcome.informative(mu), y.shape[-1]
    # Any depth leaves the quantile alone. This one continues the density that the errors have there.
    depth = np.where(y < mu, -sigma / (1 - tau), sigma / tau) * (np.arange(1, rows + 1) * GOLDEN % 1)
    y = np.where(inside, np.where(problems.outcome.informative(y), y, y + depth), mu)
    adrift = leverages(problems.X, problems.weights * inside) > 1  # the informative rows say less than one would
    weights = problems.weights * np.where(inside, 1, adrift * ANCHOR / rows)
    return problems._replace(y=y, weights=weights, outcome=Continuous(), jitter=problems.jitter * inside)
