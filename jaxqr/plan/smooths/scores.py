"""Bounded functions of the errors, whose means a location and a log scale set to zero.

At first they are the scores of Student's law. Where the errors are plainly skewed or lumpy, steps at some of their
quantiles are mixed in, with the weights that make the fit most precise.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.plan.smooths.rows import Rows
from jaxqr.plan.smooths.variances import whitener

FREEDOM, MEDIAN_SIZE = 9.0, 0.68  # of Student's law, which loses little to normal errors; errors' median size
FARTHEST = 1e8  # scales: a wild code's square must not overflow
LEAST_RESPONSE, MOST_MIXING = 0.02, 0.95  # limits on the scores' mean slopes, which matter only far from the solution
STEP_LEVELS = np.array([0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99])  # a step stands at each but the outermost
NARROWEST = 0.15  # of a step, in scales: a sharper one would let the fit cling to single rows
EVIDENCE = 2.0  # times what chance alone would seem to gain: less is not believed
WORTHWHILE = 0.9  # of the location's variance: a smaller gain does not repay a second fit
TINY = 1e-9  # keeps ratios finite if the errors are tied


class Scores(NamedTuple):
    """The errors that they read are standardised, with median zero."""

    places: np.ndarray = np.empty(0)
    widths: np.ndarray = np.empty(0)
    mix: np.ndarray = np.eye(2)  # from Student's two scores and the steps
    coupling: float = MOST_MIXING  # a limit on how far each is corrected for its response to the other curve
    median: float = 0.0  # how many scales above the location it lies

    def parts(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each function's values, and its derivatives, before they are mixed."""
        errors = errors.clip(-FARTHEST, FARTHEST)
        weights = 1 / (FREEDOM + errors**2)
        pull, bend = errors * weights, (FREEDOM - errors**2) * weights**2
        steps = np.tanh((errors - self.places[:, None]) / self.widths[:, None])
        slopes = [bend, pull + errors * bend, (1 - steps**2) / self.widths[:, None]]
        return np.vstack([pull, errors * pull, steps]), np.vstack(slopes)

    def influences(self, rows: Rows, errors: np.ndarray) -> np.ndarray:
        """Each row's, on the location in scales and on the log scale. Neither responds to a change in the other."""
        values, slopes = (self.mix @ part for part in self.parts(errors))
        responses = np.column_stack([rows.mean(slopes), rows.mean(slopes * errors.clip(-FARTHEST, FARTHEST))])
        own = np.maximum(np.diag(responses), LEAST_RESPONSE)
        limit = self.coupling * np.sqrt(own.prod())
        undo = np.linalg.inv(np.where(np.eye(2), own, responses.clip(-limit, limit)))
        return np.asarray(np.array([[1, -self.median], [0, 1]]) @ undo @ (values - rows.mean(values)[:, None]))


def adapted(rows: Rows, errors: np.ndarray) -> Scores | None:
    """Better scores for these errors, if there are any. The location moves to where it is best determined."""
    errors, quantiles = errors.clip(-FARTHEST, FARTHEST), rows.quantiles(errors, STEP_LEVELS)
    gaps = np.diff(quantiles) + TINY
    steps = Scores(quantiles[1:-1], np.maximum(1 / (1 / gaps[:-1] + 1 / gaps[1:]), NARROWEST))
    values, slopes = steps.parts(errors)
    white = whitener(np.cov(values, aweights=rows.weights) + TINY * np.eye(len(values)))
    mix = []
    for responses in white @ slopes, white @ slopes * errors:  # after the first two, what the steps add to Student's
        mean = rows.mean(responses)
        chance = (rows.mean(responses[2:] ** 2) - mean[2:] ** 2).sum() / rows.count
        mean[2:] *= max(0, 1 - EVIDENCE * chance / (mean[2:] @ mean[2:] + TINY))
        mix.append(mean @ white)
    found = steps._replace(mix=np.array(mix))
    before, after = (np.cov(one.influences(rows, errors), aweights=rows.weights) for one in (Scores(), found))
    median = after[0, 1] / (after[1, 1] + TINY)
    return found._replace(median=median) if after[0, 0] - median * after[0, 1] < WORTHWHILE * before[0, 0] else None
