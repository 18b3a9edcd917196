"""Keeping wild responses from deciding anything but their own side of the fit."""

import numpy as np

from jaxqr.classical.wild import ordinary_range
from jaxqr.core.axes import PerRow
from jaxqr.plan import rate
from jaxqr.plan.curvature import leverages
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.locate import locate
from jaxqr.plan.pilot import Estimate, Guess
from jaxqr.plan.problems import Problems
from jaxqr.plan.sandwich import sandwich

GAP = 2.5  # responses beyond a gap of this ratio are tried at the gap's far side. A real tail has no such gap
CARRIED = 0.8  # of the way to them: a fit that is merely free to lie anywhere in the gap stops short of this
FEW_OTHERS, POPULATION = 0.25, 5  # the ordinary rows' share of a noisy subgroup, at most, and its different values
GROUP_FENCE = 5.0  # noise sds around a fit with terms
OUT_OF_REACH = 1e7  # posterior sds. No draw goes so far, and a sum of losses that holds such a value keeps its digits


def fenced_pilot(problems: Problems, guess: Guess | None = None) -> tuple[Problems, Estimate]:
    """The pilot, and the problems with wild responses brought nearer wherever the classical fit stays the same.

    If such rows almost balance the others in a subgroup, the loss is nearly flat all the way to them,
    and the posterior mean would depend on how far that is.
    """
    if problems.terms:
        problems = problems._replace(y=_within_groups(problems))
        return problems, locate(problems)
    net = problems.y - problems.offset
    centre, reach = np.array([ordinary_range(y, GAP) for y in net]).T[..., None]
    far = abs(net - centre) > GAP * reach
    if not far.any() or not (far := far & ~_own_population(problems, far)).any():
        return problems, locate(problems, guess=guess)
    nearer = np.where(far, problems.offset + centre + np.sign(net - centre) * GAP * reach, problems.y)
    tried = problems._replace(y=nearer)
    pilot = locate(tried, guess=guess)
    way = np.sign(net - centre) * (pilot.fitted(tried) - problems.offset - centre) / (GAP * reach)
    if not (carried := (far & (way > CARRIED) & (problems.weights > 0)).any(-1, keepdims=True)).any():
        return tried, pilot
    problems = problems._replace(y=np.where(carried, problems.y, nearer))
    return problems, locate(problems)


def within_reach(problems: Problems, pilot: Estimate) -> list[np.ndarray]:
    """Each problem's y. Under a fixed σ, a row that no draw can reach may be anywhere on its side."""
    mu, limit = pilot.fitted(problems), OUT_OF_REACH * (pilot.sigma + np.sqrt(pilot.variance))
    far = (abs(problems.y - mu) > limit) & problems.outcome.informative(problems.y)
    if not far.any():
        return list(problems.y) * (len(mu) // len(problems.y))
    return list(np.where(far, mu + np.sign(problems.y - mu) * limit, problems.y))


def _own_population(problems: Problems, far: PerRow) -> PerRow:
    """Far rows of many values that all but fill a corner of the design: a noisy subgroup, and no codes."""
    X, weights = problems.X, problems.weights
    among_all, among_others = leverages(X, weights), leverages(X, weights * ~far)
    alone = far & (weights > 0) & (among_all < FEW_OTHERS * among_others)
    values = [len(np.unique(y[some])) for y, some in zip(*np.broadcast_arrays(problems.y, alone), strict=True)]
    return alone & (np.array(values)[:, None] >= POPULATION)


def _within_groups(problems: Problems) -> PerRow:
    """y, with its rows kept within a fence around a fit whose effects are those of the median.

    A far row gains in proportion to its distance when its group's effect follows it, and the effects' variance
    can grow to allow that. So without a fence, one wild value in a short group would carry off an outer level.
    """
    at_median = problems._replace(y=np.array([_without_codes(y) for y in problems.y]), tau=0 * problems.tau + 0.5)
    middle = locate(at_median)
    effects = middle.fitted(at_median) - at_median.fitted(middle.centre)
    plain, pilot = fenced_pilot(problems._replace(terms=(), offset=problems.offset + effects))
    sds = [rate.noise_sd(at.sigma / rate.temperature(of), of.tau) for at, of in ((middle, at_median), (pilot, plain))]
    width = GROUP_FENCE * np.maximum(*sds) / np.minimum(sandwich(plain, pilot, Dependence()).density, 1)
    return plain.y.clip(pilot.fitted(plain) - width, pilot.fitted(plain) + width)


def _without_codes(y: np.ndarray) -> np.ndarray:
    """Wild values with no neighbour, unlike the rows of an unusual group, are moved to the edge of the others."""
    centre, reach = ordinary_range(y, GAP)
    values, index = np.unique(y, return_inverse=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    alone = (np.minimum(gaps[:-1], gaps[1:]) > reach)[index]
    return np.where(alone, y.clip(centre - reach, centre + reach), y)
