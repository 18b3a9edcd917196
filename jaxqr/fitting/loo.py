"""Each row's density had it been left out, by importance sampling, a block of rows at a time.

In a large data set most rows hardly move the posterior. Their results depend only on its mean and covariance,
so a few points with those two moments stand in for the draws. The other rows take every draw.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.diagnostics import effective_size
from jaxqr.inference.importance import smoothed_weights, tail_length
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset

BLOCK = 2**18  # values of rows × draws at once: 2 MB
ALWAYS_SAMPLED = 2000  # rows, the most influential, that take every draw in any case
QUIET_SD = 0.1  # of a row's log density. Below it, two moments give the row's penalty to about a hundredth of itself
CLEAR_SDS = 4  # of a fitted value, between it and a corner of the loss
LEAST_SAVING = 4  # draws for each point, or the points are not worth trying


class LeftOut(NamedTuple):
    """One level's results."""

    log_density: np.ndarray  # of each row
    penalty: float  # the effective number of parameters
    pareto_k: float  # the largest among the rows that took every draw


class _Part(NamedTuple):
    """Some rows at some values of the variables. The last two are (values, rows)."""

    outcome: Continuous
    y: np.ndarray
    mu: np.ndarray
    log_density: np.ndarray


def log_likelihood(dataset: Dataset, tau: float, mu: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """Each row's working log density, along the last axis."""
    return _log_density(dataset.outcome, dataset.y, 1.0 if dataset.weights is None else dataset.weights, tau, mu, sigma)


def left_out(dataset: Dataset, tau: float, draws: Draws, rate: float | None) -> LeftOut:
    """From one level's draws. A calibrated level, which has a `rate`, is scored at a fitted Laplace scale."""
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}
    count, rows = len(flat["beta"]), np.arange(len(dataset.y))
    if rate is not None:
        flat["sigma"] = np.full(count, rate)
    efficiency = effective_size(draws["beta"]).mean() / count if len(draws["beta"]) > 1 else 1.0
    found = np.empty((4, len(rows)))
    if len(rows) > ALWAYS_SAMPLED and (points := _points(dataset, flat)) is not None:
        found = _in_blocks(_by_moments, dataset, tau, points, rows)
        rows = rows[~(found[3] < min(QUIET_SD, np.partition(found[3], -ALWAYS_SAMPLED)[-ALWAYS_SAMPLED]))]
    by_draws = functools.partial(_by_draws, tail=tail_length(count, efficiency))
    found[:, rows] = _in_blocks(by_draws, dataset, tau, flat, rows)
    (values, fitted, mu, _), pareto_k = found, float(np.fmax.reduce(found[3, rows]))
    if rate is not None:  # 1/σ is then no parameter of the errors, and would not compare between models
        scale = np.average(dataset.outcome.loss(dataset.y, mu, tau), weights=dataset.weights)
        centre = dataset.fitted({name: values.mean(0) for name, values in flat.items()})
        values, fitted = (log_likelihood(dataset, tau, at, scale) for at in (mu, centre))
    return LeftOut(values, float(np.sum(fitted - values)), pareto_k)


def _points(dataset: Dataset, flat: Draws) -> Draws | None:
    """Two along each axis of the draws' covariance, which together have the draws' mean and covariance."""
    names, count = ["beta", *(f"{term.name}_effect" for term in dataset.terms)], len(flat["beta"])
    ends = np.cumsum([flat[name].shape[1] for name in names])
    corners_known = dataset.outcome.corners is not None or dataset.outcome.known_scale is not None
    if 2 * LEAST_SAVING * ends[-1] > count or not corners_known:
        return None
    values = np.column_stack([*(flat[name] for name in names), np.log(flat["sigma"])])
    steps = np.linalg.qr(values - values.mean(0), "r") * np.sqrt(values.shape[1] / count)
    *parts, log_sigma = np.hsplit(values.mean(0) + np.vstack([steps, -steps]), ends)
    return dict(zip(names, parts, strict=True)) | {"sigma": np.exp(log_sigma[:, 0])}


def _in_blocks(
    function: Callable[[_Part], list[np.ndarray]], dataset: Dataset, tau: float, values: Draws, rows: np.ndarray
) -> np.ndarray:
    def block(some: np.ndarray) -> list[np.ndarray]:
        runner.check_in()
        return function(_evaluated(dataset, tau, values, some))

    size = max(1, BLOCK // len(values["beta"]))
    return np.hstack(runner.each_in_numpy(block, np.split(rows, range(size, len(rows), size))))


def _evaluated(dataset: Dataset, tau: float, values: Draws, rows: np.ndarray) -> _Part:
    outcome = jax.tree.map(lambda field: field[rows] if np.ndim(field) else field, dataset.outcome)
    y, mu = dataset.y[rows], dataset.fitted(values, rows)
    weights = 1.0 if dataset.weights is None else dataset.weights[rows]
    return _Part(outcome, y, mu, _log_density(outcome, y, weights, tau, mu, values["sigma"][:, None]))


def _by_moments(part: _Part) -> list[np.ndarray]:
    """What `_reweighted` gives, and the sd of each row's log density, which is infinite near a corner."""
    spread = part.log_density.std(0)
    if part.outcome.corners is not None:
        spread[part.outcome.margin(part.y, part.mu.mean(0)) < CLEAR_SDS * part.mu.std(0)] = np.inf
    return [*_reweighted(part, part.log_density.min(0) - part.log_density), spread]


def _by_draws(part: _Part, tail: int) -> list[np.ndarray]:
    """What `_reweighted` gives, and each row's Pareto shape."""
    log_weights, shapes = smoothed_weights(np.negative(part.log_density.T, order="C"), tail)
    return [*_reweighted(part, np.ascontiguousarray(log_weights.T)), shapes]


def _reweighted(part: _Part, log_weights: np.ndarray) -> list[np.ndarray]:
    """Each row's log density without it and with it, and its fitted value without it."""
    weights = np.exp(log_weights)
    mean = weights.mean(0)
    without = _log_mean(log_weights + part.log_density) - np.log(mean)
    return [without, _log_mean(part.log_density), np.einsum("sn,sn->n", weights, part.mu) / (len(weights) * mean)]


def _log_mean(logs: np.ndarray) -> np.ndarray:
    top = logs.max(0)
    return np.asarray(top + np.log(np.exp(logs - top).mean(0)))


def _log_density(
    outcome: Continuous,
    y: np.ndarray,
    weights: np.ndarray | float,
    tau: float,
    mu: np.ndarray,
    sigma: np.ndarray | float,
) -> np.ndarray:
    constant = np.log(tau * (1 - tau) * weights) - np.log(sigma) if outcome.known_scale is None else 0
    return np.asarray(constant - outcome.loss(y, mu, tau) * (weights / sigma))
