"""The exact classical fit of a design: in working units, by the route that suits its size, and despite wild values."""

import copy
import functools
from typing import Any

import numpy as np

from jaxqr import runner
from jaxqr.classical import batch, single, wild
from jaxqr.data.design import Design
from jaxqr.fitting import tall
from jaxqr.plan.dataset import Units

# Each is a multiple of the ordinary responses' reach.
MILD = 2  # an outlier that is still beyond all of them
HUGE = 1e6  # a value beside which the solver begins to lose the ordinary ones' digits
NOISE = 1e-9  # a rounding error

MANY_LEVELS, IN_TURN = 8, 50  # so many lie close enough to start from each other, in runs that keep rounding small
THREADED = 2**18  # values of X, from which the solver spends most of its time where other threads can run


def solve(design: Design, levels: np.ndarray, penalties: np.ndarray | None = None, on_bar: bool = True) -> np.ndarray:
    """β as (levels, terms). Plain fits count on the current progress bar only if they are `on_bar`.

    Wild values are first brought nearer. A fit that stays clear of them there is the fit of the data as they are.
    """
    centre, reach = wild.ordinary_range(design.y)
    if np.abs(design.y - centre).max() <= reach:
        return _at_levels(design, levels, penalties, centre, on_bar, tame=True)
    beta, todo = np.empty((len(levels), len(design.terms))), np.arange(len(levels))
    for most in MILD * reach, HUGE * reach, np.inf:
        y = design.y.clip(centre - most, centre + most)
        some = None if penalties is None else penalties[todo]
        beta[todo] = _at_levels(_with_response(design, y), levels[todo], some, centre, on_bar)
        moved = y != design.y
        clearance = np.sign(y[moved] - centre) * (y[moved] - beta[todo] @ design.X[moved].T)
        if most < np.inf:
            todo = todo[(clearance <= NOISE * most).any(1)]
        if not len(todo):
            return beta
        runner.expect(len(todo) * on_bar)
    for k in todo if penalties is None else ():  # huge coefficients have blurred the others: take them out of y
        sizes = np.abs(beta[k]) * design.basis.spread
        huge = np.where(sizes > NOISE * sizes.max(), beta[k], 0)
        rest = design.y - design.X @ huge
        small = _at_levels(_with_response(design, rest), levels[k : k + 1], None, wild.median(rest).item(), on_bar)
        beta[k] = huge + small[0]
    return beta


def _at_levels(
    design: Design, levels: np.ndarray, penalties: np.ndarray | None, median: float, on_bar: bool, tame: bool = False
) -> np.ndarray:
    """β for the responses as they are. Plain fits are solved one by one in NumPy, and compile nothing.

    Many levels start from each other if the data are `tame`. Else a level might keep the wild fit of its neighbour.
    """
    if penalties is not None or not (batch.suits_numpy(1) or single.is_tall(*design.X.shape)):
        return in_lanes(design, levels, penalties)
    (X, matrix, _), centre = design.basis.white, median if design.basis.intercept else 0.0
    y, weights = design.y - centre, np.ones(len(X)) if design.weights is None else design.weights

    def at(lanes: np.ndarray) -> np.ndarray:
        tau, *later = levels[lanes].tolist()
        if later:
            found = single.solve_in_turn(X, y, weights, [tau, *later])
        else:
            found = [single.solve(X, y, tau * weights, (1 - tau) * weights, white=True)]
        return np.array([batch.proved(*solution) for solution in found])

    width = IN_TURN if tame and len(levels) >= MANY_LEVELS and not single.is_tall(*X.shape) else 1
    runs = [np.arange(first, min(first + width, len(levels))) for first in range(0, len(levels), width)]
    job = functools.partial(runner.counted, at) if on_bar else at
    beta = np.concatenate(runner.each_in_numpy(job, runs) if X.size > THREADED else list(map(job, runs))).dot(matrix.T)
    beta[:, 0] += centre
    return np.asarray(beta)


def tamed(design: Design, beta: np.ndarray, ordinary: wild.Ordinary) -> Design:
    """One level's problem with mild outliers in place of wild values.

    Its solution is `beta` still. But resamples, which might be carried off by the wild values, now stay within reach.
    """
    fitted, far = design.X @ beta, np.abs(design.y - ordinary.centre) > ordinary.reach
    most = MILD * ordinary.reach
    return _with_response(design, np.where(far, design.y.clip(fitted - most, fitted + most), design.y))


def in_lanes(
    design: Design,
    levels: np.ndarray,
    penalties: Any = None,
    weights: Any = None,
    start: Any = None,
) -> np.ndarray:
    """β as (lanes, terms), for a level, a row of `penalties` and a call of `weights(lanes)` in each lane.

    Resamples are screened by the `start`.
    """
    scaling = Units.of(design.y, design.intercept)
    X, matrix, inverse = design.basis.white if penalties is None else design.basis.standard
    y = scaling.into(design.y)
    if start is not None:
        start = inverse @ (start - scaling.centre * (np.arange(len(start)) == 0))[:, None] / scaling.size

    base = np.ones((len(y), 1)) if design.weights is None else design.weights[:, None]

    def costs(lanes: np.ndarray) -> np.ndarray:
        return base if weights is None else weights(lanes) if design.weights is None else weights(lanes) * base

    cluster = None if start is None else design.index("cluster")
    kept = int(4 * (X.size * (1 if cluster is None else len(y) / (cluster.max() + 1))) ** 0.5)
    if penalties is None and start is not None and len(y) > 1.5 * kept:  # resamples stay near the fit
        margins = np.abs(y - X @ start[:, 0]) / (np.linalg.norm(X, axis=1) + 1e-150)

        def resampled(lanes: np.ndarray) -> np.ndarray:
            return tall.near(X, y, levels[lanes], costs(lanes), start[:, 0], margins, kept)

        theta = runner.in_tiles(resampled, len(levels), 4 * len(y) + 3 * X.shape[1] ** 2).T
    else:

        def whole(lanes: np.ndarray) -> np.ndarray:
            penalty = None if penalties is None else penalties[lanes].T
            return batch.on_shared_rows(X, y[:, None], levels[lanes], costs(lanes), penalty, start)

        theta = runner.in_tiles(whole, len(levels), 10 * len(y) + 3 * X.shape[1] ** 2).T
    return scaling.coefficients(theta, matrix)


def cross_validate(design: Design, levels: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """The penalty with the least held-out loss, at each level."""
    cluster = design.index("cluster")
    members = np.arange(len(design.y)) if cluster is None else cluster
    if members.max() < 4 or not shares.any():
        raise ValueError("penalty='cv' needs a slope, and at least 5 rows or clusters")
    fold = np.random.default_rng(seed).permutation(members.max() + 1)[members]
    X, y = design.basis.standard.X, Units.of(design.y, design.intercept).into(design.y)
    weights = np.ones(len(y)) if design.weights is None else design.weights

    def tile(lanes: np.ndarray) -> np.ndarray:
        problem = X[..., None], y[:, None], levels[lanes], weights[:, None], shares[:, None], fold
        return batch.best_penalties(*problem)

    return runner.in_tiles(tile, len(levels), 60 * len(y) + 20 * X.shape[1] ** 2)


def _with_response(design: Design, y: np.ndarray) -> Design:
    other = copy.copy(design)  # it shares the basis
    other.y = y
    return other
