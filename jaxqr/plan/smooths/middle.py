"""The location m(x) and the scale s(x) of the response, from which every level borrows.

They solve the equations of bounded `scores`, so a wild response has no pull. No law is assumed for the errors:
the fits' variances come from the scores' own moments, and each level is free to depart from them.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.plan.algebra import row_variances, typical_size
from jaxqr.plan.smooths import variances
from jaxqr.plan.smooths.rows import Rows
from jaxqr.plan.smooths.scores import MEDIAN_SIZE, Scores, adapted
from jaxqr.plan.smooths.variances import FLAT, Blocks, Normal, ridged

LOCATION_TILT, STRETCH_TILT, SCALE_TILT = 0.1, -0.5, 0.05  # of the priors on variances: see `Blocks`
START_ROUNDS, START_CUT = 2, 6.0  # of least squares, on responses cut at so many typical distances from the fit
MOST_ROUNDS = 40
GROWTH = 1.2  # of the share of a step that is taken, which is halved when two steps in a row disagree
SETTLED = 0.05  # the squared step, in standard errors, for each degree of freedom
LEVERAGE_ROUNDS = 3  # between updates of the leverages, which cost as much as all the rest
LARGEST_LEVERAGE = 0.8  # a row that alone decides its fit has no residual left to scale up
LOOSE = 100.0  # times the variance that the scale's own coefficients need: a ridge that only bridges gaps
LOG_RANGE, LUMPED_RANGE = 6.0, 1.5  # of the scale about its typical value: where all rows are equal it would vanish
STEP, LOG_STEP = 2.0, 1.5  # the most that a round moves the location, in scales, and the log scale
DEPENDENT_ROUNDS = 8  # at least, since dependence comes to light only as the fit stops following it
ROWS_TO_ADAPT = 15  # for each degree of freedom: fewer residuals show the fit's marks more than the errors' law
ASTRAY = 0.5  # a change in the log scale, by which a second fit has lost its way
LEAST_SCALE = 1e-7  # in working units, for data without noise


class Middle(NamedTuple):
    """The fit. The errors of its two sets of coefficients are `root` times independent normals."""

    location: Normal
    log_scale: Normal
    scale: np.ndarray  # of each row
    scores: np.ndarray  # (2, rows): each row's influence on its location, in scales, and on its log scale
    drawn: np.ndarray  # how far each row has drawn the location towards itself
    scale_coefficients: np.ndarray  # of the curve in the model that is nearest to s(x)
    scale_response: np.ndarray  # and their derivatives in those of log s(x)
    smoother: np.ndarray  # from a change in the true location's coefficients to the change in the fitted ones
    root: np.ndarray


def fit(rows: Rows, adapt: bool = True) -> Middle:
    """With Student's scores, and again with better ones if the errors' law calls for them."""
    first, errors, _ = _fitted(rows, Scores(coupling=0.0), _start(rows), None)
    enough = rows.count > ROWS_TO_ADAPT * first.location.freedom.sum() and not np.any(rows.lumped)
    if not (adapt and enough) or (better := adapted(rows, errors)) is None:
        return first
    location = first.location._replace(mean=first.location.mean - better.median * first.scale_coefficients)
    second, _, settled = _fitted(rows, better, location, first.log_scale)
    return second if settled and abs(rows.mean(np.log(second.scale / first.scale))) < ASTRAY else first


def _fitted(rows: Rows, kind: Scores, location: Normal, log_scale: Normal | None) -> tuple[Middle, np.ndarray, bool]:
    """By Fisher scoring, with both curves' smoothness learnt in each round. With the errors, and whether it settled."""
    X, blocks, leverage = rows.X, scale_blocks(rows), np.zeros(len(rows.y))
    beta, gamma = location.mean, log_scale.mean if log_scale else 0 * location.mean
    step, share = 0 * beta, 1.0
    for number in range(MOST_ROUNDS):
        scale = relative(rows, gamma)
        errors = (rows.y - X @ beta) / scale
        errors = (errors - (median := rows.quantiles(errors, 0.5))) / np.sqrt(1 - leverage)
        size = max(typical_size(errors, rows.weights * np.logical_not(rows.lumped)).item() / MEDIAN_SIZE, LEAST_SCALE)
        scale, errors = size * scale, errors / size
        scores, products = kind.influences(rows, errors), rows.gram(scale**-2)
        precision, pull = rows.evidence(scores[0] + median / size - kind.median, scale, products, beta, location)
        location = variances.learn(precision, pull, location_blocks(rows), location)
        of_scale, pull = rows.evidence(scores[1], np.ones(len(X)), rows.even, gamma, log_scale)
        log_scale = variances.learn(of_scale, pull, blocks, log_scale)

        share = share / 2 if (location.mean - beta) @ precision @ step < 0 and number > 2 else min(GROWTH * share, 1)
        step, scale_step = share * (location.mean - beta), share * (log_scale.mean - gamma)
        scale_step /= max(1, np.abs(X @ scale_step).max() / LOG_STEP)
        step /= max(1, np.abs(X @ step / scale).max() / STEP)
        beta, gamma = beta + step, gamma + scale_step
        moved = step @ precision @ step + scale_step @ of_scale @ scale_step
        settled = moved < SETTLED * share**2 * (location.freedom.sum() + log_scale.freedom.sum())
        if settled and number >= (DEPENDENT_ROUNDS if rows.dependence else 1):
            break
        if number % LEVERAGE_ROUNDS == 0:
            weights = np.trace(precision) / np.trace(products) * rows.weights / scale**2
            leverage = (weights * row_variances(X, variances.root(location.covariance))).clip(0, LARGEST_LEVERAGE)

    assert log_scale is not None
    scores -= np.array([X @ step / scale, X @ scale_step])
    scale, fits = size * relative(rows, gamma), [location._replace(mean=beta), log_scale._replace(mean=gamma)]
    return _described(rows, scale, scores, leverage, fits, [precision, of_scale]), errors, settled


def _described(
    rows: Rows,
    scale: np.ndarray,
    scores: np.ndarray,
    leverage: np.ndarray,
    fits: list[Normal],
    precisions: list[np.ndarray],
) -> Middle:
    """The lists are of the location and the log scale."""
    (location, log_scale), mixed = fits, rows.gram(1 / scale)
    loose = LOOSE * np.exp(2 * rows.mean(np.log(scale))) * (1 + log_scale.variances)
    nearest = variances.given(rows.gram(scale**-2), mixed[0], np.where(rows.blocks >= 0, loose, location.variances))

    # Skewed errors make the two fits err together, in so far as the data decide them.
    moments = ridged((scores * rows.weights) @ scores.T)
    first, second = (one.covariance @ np.linalg.cholesky(ridged(p)) for one, p in zip(fits, precisions, strict=True))
    across = moments[0, 1] / np.sqrt(moments[0, 0]) / np.sqrt(moments[1, 1]) * first @ second.T
    joint = np.block(
        [[location.covariance + location.doubt, across], [across.T, log_scale.covariance + log_scale.doubt]]
    )
    return Middle(
        location=location,
        log_scale=log_scale,
        scale=scale,
        scores=scores,
        drawn=leverage * scale * scores[0],
        scale_coefficients=nearest.mean,
        scale_response=nearest.covariance @ mixed,
        smoother=location.covariance @ precisions[0],
        root=variances.root(joint),
    )


def location_blocks(rows: Rows) -> Blocks:
    """A stretch of a curve may bend more than the rest, though the data must make a good case for that."""
    return Blocks.of(rows.blocks, LOCATION_TILT).overlaid(rows.stretches, STRETCH_TILT)


def scale_blocks(rows: Rows) -> Blocks:
    """For a curve of log spreads, in which the ordinary columns share a block."""
    blocks = np.where(rows.sparing() == FLAT, rows.spare_block, rows.sparing())
    blocks[0] = FLAT
    return Blocks.of(blocks, SCALE_TILT)


def relative(rows: Rows, coefficients: np.ndarray) -> np.ndarray:
    """Each row's spread over the typical one, from the coefficients of its logarithm."""
    logs, most = rows.X @ coefficients, LUMPED_RANGE if np.any(rows.lumped) else LOG_RANGE
    return np.asarray(np.exp((logs - rows.mean(logs)).clip(-most, most)))


def _start(rows: Rows) -> Normal:
    beta, found = np.zeros(rows.X.shape[1]), None
    for _ in range(START_ROUNDS):
        residuals = rows.y - rows.X @ beta
        cut = START_CUT * max(typical_size(residuals, rows.weights * np.logical_not(rows.lumped)).item(), LEAST_SCALE)
        residuals = residuals.clip(-cut, cut)
        noise = max(rows.mean(residuals**2), LEAST_SCALE**2)
        precision, pull = rows.even / noise, (rows.even @ beta + rows.total(residuals)) / noise
        found = variances.learn(precision, pull, location_blocks(rows), found)
        beta = found.mean
    assert found is not None
    return found
