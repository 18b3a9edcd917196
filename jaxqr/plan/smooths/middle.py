"""The location m(x) and the scale s(x) of the response, from which every level borrows.

They solve the equations of Student's likelihood, in which a wild response has no pull. Nothing assumes that law:
their variances come from the scores' own moments, and each level is free to depart from them.
"""

from typing import NamedTuple

import numpy as np

from jaxqr.plan.algebra import typical_size
from jaxqr.plan.smooths import variances
from jaxqr.plan.smooths.rows import Rows
from jaxqr.plan.smooths.variances import FLAT, Normal, ridged

FREEDOM, MEDIAN_SIZE = 6.0, 0.68  # of Student's law, which loses little to normal errors; errors' median size
LOCATION_TILT, SCALE_TILT = 0.2, 0.15  # of the prior on each variance: see `variances.learn`
START_ROUNDS, START_CUT = 2, 6.0  # of least squares, on responses cut at so many typical distances from the fit
MOST_ROUNDS, PATIENCE = 60, 12  # after the second, steps shorten, which ends any oscillation
SETTLED = 0.05  # the squared step, in standard errors, for each degree of freedom
LARGEST_LEVERAGE = 0.8  # a row that alone decides its fit has no residual left to scale up
LEAST_RESPONSE, MOST_MIXING = 0.03, 0.7  # limits on the scores' mean slopes, which matter only far from the solution
LOOSE = 100.0  # times the variance that the scale's own coefficients need: a ridge that only bridges gaps
LOG_RANGE = 4.0  # of the scale about its typical value: responses that are all equal somewhere must not take over
LOG_STEP = 1.5  # of the scale in a round
LEAST_SCALE, FARTHEST = 1e-7, 1e8  # in working units and in scales, for data without noise and for wild codes


class Middle(NamedTuple):
    """The fit. The errors of its two sets of coefficients are `root` times independent normals."""

    location: Normal
    log_scale: Normal
    scale: np.ndarray  # of each row
    scores: np.ndarray  # (2, rows): each row's influence on its location, in scales, and on its log scale
    scale_coefficients: np.ndarray  # of the curve in the model that is nearest to s(x)
    scale_response: np.ndarray  # and their derivatives in those of log s(x)
    smoother: np.ndarray  # from a change in the true location's coefficients to the change in the fitted ones
    root: np.ndarray


def fit(rows: Rows) -> Middle:
    """By Fisher scoring, with the smoothness of both curves learnt in each round."""
    X, blocks = rows.X, scale_blocks(rows)
    location, log_scale = _start(rows), None
    beta, gamma, leverage = location.mean, np.zeros(X.shape[1]), np.zeros(len(X))
    for number in range(MOST_ROUNDS):
        residuals, scale = (rows.y - X @ beta) / np.sqrt(1 - leverage), relative(rows, gamma)
        scale = scale * max(typical_size(residuals / scale, rows.weights).item() / MEDIAN_SIZE, LEAST_SCALE)
        scores, products = _scores(rows, residuals / scale), rows.gram(scale**-2)
        precision, pull = rows.evidence(scores[0], scale, products, beta)
        location = variances.learn(precision, pull, rows.blocks, location.variances, LOCATION_TILT)
        of_scale, pull = rows.evidence(scores[1], 1.0, rows.even, gamma)
        log_scale = variances.learn(of_scale, pull, blocks, log_scale and log_scale.variances, SCALE_TILT)

        share = min(1.0, PATIENCE / (number + 1))
        step, scale_step = share * (location.mean - beta), share * (log_scale.mean - gamma)
        beta, gamma = beta + step, gamma + scale_step / max(1, np.abs(X @ scale_step).max() / LOG_STEP)
        moved = step @ precision @ step + scale_step @ of_scale @ scale_step
        if number and moved < SETTLED * (location.freedom.sum() + log_scale.freedom.sum()):
            break
        trust = np.trace(precision) / np.trace(products)
        leverage = trust * rows.weights * np.vecdot(X @ location.covariance, X) / scale**2
        leverage = leverage.clip(0, LARGEST_LEVERAGE)

    assert log_scale is not None
    scores -= np.array([X @ step / scale, X @ scale_step])
    scale = scale * relative(rows, gamma) / relative(rows, gamma - scale_step)
    mixed = rows.gram(1 / scale)
    typical = np.exp(rows.mean(np.log(scale)))
    loose = np.where(rows.blocks >= 0, LOOSE * typical**2 * (1 + log_scale.variances), location.variances)
    nearest = variances.given(products, mixed[0], loose)
    location, log_scale = location._replace(mean=beta), log_scale._replace(mean=gamma)
    root = _joint_root(rows, scores, [location, log_scale], [precision, of_scale])
    response, smoother = nearest.covariance @ mixed, location.covariance @ precision
    return Middle(location, log_scale, scale, scores, nearest.mean, response, smoother, root)


def scale_blocks(rows: Rows) -> np.ndarray:
    """For a curve of log spreads, in which even a straight line or an ordinary column must earn its place."""
    blocks = rows.by_smooth(rows.owners.max() + 1)
    blocks[0] = FLAT
    return blocks


def relative(rows: Rows, coefficients: np.ndarray) -> np.ndarray:
    """Each row's spread over the typical one, from the coefficients of its logarithm."""
    logs = rows.X @ coefficients
    return np.asarray(np.exp((logs - rows.mean(logs)).clip(-LOG_RANGE, LOG_RANGE)))


def _start(rows: Rows) -> Normal:
    beta, found = np.zeros(rows.X.shape[1]), None
    for _ in range(START_ROUNDS):
        residuals = rows.y - rows.X @ beta
        cut = START_CUT * max(typical_size(residuals, rows.weights).item(), LEAST_SCALE)
        residuals = residuals.clip(-cut, cut)
        noise = max(rows.mean(residuals**2), LEAST_SCALE**2)
        precision, pull = rows.even / noise, (rows.even @ beta + rows.total(residuals)) / noise
        found = variances.learn(precision, pull, rows.blocks, found and found.variances, LOCATION_TILT)
        beta = found.mean
    assert found is not None
    return found


def _scores(rows: Rows, errors: np.ndarray) -> np.ndarray:
    """Student's scores, mixed so that each responds with slope one to its own curve and not at all to the other."""
    errors = errors.clip(-FARTHEST, FARTHEST)
    weights = 1 / (FREEDOM + errors**2)
    pull, bend = errors * weights, (FREEDOM - errors**2) * weights**2
    slopes = np.array([bend, pull + errors * bend])
    responses = np.column_stack([rows.mean(slopes), rows.mean(slopes * errors)])
    own = np.maximum(np.diag(responses), LEAST_RESPONSE)
    limit = MOST_MIXING * np.sqrt(own.prod())
    responses = np.where(np.eye(2), own, responses.clip(-limit, limit))
    return np.asarray(np.linalg.inv(responses) @ [pull, errors * pull - rows.mean(errors * pull)])


def _joint_root(rows: Rows, scores: np.ndarray, fits: list[Normal], precisions: list[np.ndarray]) -> np.ndarray:
    """Skewed errors make the two fits err together, in so far as the data decide them."""
    moments = ridged((scores * rows.weights) @ scores.T)
    first, second = (one.covariance @ np.linalg.cholesky(ridged(p)) for one, p in zip(fits, precisions, strict=True))
    across = moments[0, 1] / np.sqrt(moments[0, 0]) / np.sqrt(moments[1, 1]) * first @ second.T
    return variances.root(np.block([[fits[0].covariance, across], [across.T, fits[1].covariance]]))
