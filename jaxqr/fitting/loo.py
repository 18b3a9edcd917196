"""Each row's density had it been left out, by importance sampling, a block of rows at a time.

In a large data set most rows hardly move the posterior. Their results depend only on its mean and covariance,
so a few points with those two moments stand in for the draws. The other rows take every draw.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxqr import checks, runner
from jaxqr.core.axes import Draws
from jaxqr.diagnostics import effective_size
from jaxqr.inference.importance import smoothed_weights, tail_length
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset

BLOCK = 2**17  # values of rows × draws at once: 1 MB
ALWAYS_SAMPLED = 300  # rows, the most influential, that take every draw beside those near a corner of the loss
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


_Estimates = Callable[[_Part, np.ndarray], list[np.ndarray]]  # for each row, from the log weights that leave it out


def log_likelihood(dataset: Dataset, tau: float, draws: Draws, rate: float | None) -> np.ndarray:
    """Each row's working log density at each of one level's draws, as (chains, draws, rows)."""
    flat, rows = _flat(draws, rate), np.arange(len(dataset.y))
    count = len(flat["beta"])
    checks.memory(count * len(rows), f"the log likelihood of {len(rows):,} rows at {count:,} draws")
    found = _in_blocks(lambda part: part.log_density, count, dataset, tau, flat, rows)
    return found.reshape(*draws["sigma"].shape, len(rows))


def left_out(dataset: Dataset, tau: float, draws: Draws, rate: float | None) -> LeftOut:
    """From one level's draws. A calibrated level, which has a `rate`, is scored at a fitted Laplace scale."""
    flat, rows = _flat(draws, rate), np.arange(len(dataset.y))
    count, estimates = len(flat["beta"]), _densities if rate is None else _fitted_values
    efficiency = effective_size(draws["beta"]).mean() / count if len(draws["beta"]) > 1 else 1.0
    found = np.empty((3, len(rows)))
    if len(rows) > ALWAYS_SAMPLED and (points := _points(dataset, flat)) is not None:
        found = _in_blocks(functools.partial(_by_moments, estimates), 3, dataset, tau, points, rows)
        influential = np.partition(np.nan_to_num(found[2], posinf=0), -ALWAYS_SAMPLED)[-ALWAYS_SAMPLED]
        rows = rows[~(found[2] < min(QUIET_SD, influential))]
    by_draws = functools.partial(_by_draws, estimates, tail_length(count, efficiency))
    found[:, rows] = _in_blocks(by_draws, 3, dataset, tau, flat, rows)
    (without, within, _), pareto_k = found, float(np.fmax.reduce(found[2, rows]))
    if rate is not None:  # 1/σ is then no parameter of the errors, and would not compare between models
        outcome, y, weights = dataset.outcome, dataset.y, dataset.row_weights
        scale = np.average(outcome.loss(y, without, tau), weights=weights)
        without, within = (_log_density(outcome, y, weights, tau, mu, scale) for mu in (without, within))
    return LeftOut(without, float(np.sum(within - without)), pareto_k)


def _flat(draws: Draws, rate: float | None) -> Draws:
    """The chains end to end, in the order that suits `Columns.times`. A learning rate takes σ's place."""
    flat = {name: np.asfortranarray(values.reshape(-1, *values.shape[2:])) for name, values in draws.items()}
    return flat if rate is None else flat | {"sigma": np.full(len(flat["beta"]), rate)}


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
    function: Callable[[_Part], ArrayLike], count: int, dataset: Dataset, tau: float, values: Draws, rows: np.ndarray
) -> np.ndarray:
    """The `count` results that the function gives for each row, as (count, rows)."""
    found, size = np.empty((count, len(rows))), max(1, BLOCK // len(values["beta"]))

    def fill(block: slice) -> None:
        runner.check_in()
        found[:, block] = function(_evaluated(dataset, tau, values, rows[block]))

    runner.each_in_numpy(fill, [slice(first, first + size) for first in range(0, len(rows), size)])
    return found


def _evaluated(dataset: Dataset, tau: float, values: Draws, rows: np.ndarray) -> _Part:
    outcome = jax.tree.map(lambda field: field[rows] if np.ndim(field) else field, dataset.outcome)
    y, mu, weights = dataset.y[rows], dataset.fitted(values, rows), dataset.row_weights[rows]
    return _Part(outcome, y, mu, _log_density(outcome, y, weights, tau, mu, values["sigma"][:, None]))


def _by_moments(estimates: _Estimates, part: _Part) -> list[np.ndarray]:
    """The estimates, and the sd of each row's log density, which is infinite near a corner."""
    spread = part.log_density.std(0)
    if part.outcome.corners is not None:
        spread[part.outcome.margin(part.y, part.mu.mean(0)) < CLEAR_SDS * part.mu.std(0)] = np.inf
    return [*estimates(part, part.log_density.min(0) - part.log_density), spread]


def _by_draws(estimates: _Estimates, tail: int, part: _Part) -> list[np.ndarray]:
    """The estimates, and each row's Pareto shape."""
    log_weights, shapes = smoothed_weights(np.negative(part.log_density.T, order="C"), tail)
    return [*estimates(part, log_weights.T), shapes]


def _densities(part: _Part, log_weights: np.ndarray) -> list[np.ndarray]:
    """Each row's log density without it and with it."""
    without = _log_mean(log_weights + part.log_density) - np.log(np.exp(log_weights).mean(0))
    return [without, _log_mean(part.log_density)]


def _log_mean(logs: np.ndarray) -> np.ndarray:
    """SciPy's `logsumexp` guards against much that cannot happen here, and takes twice as long."""
    top = logs.max(0)
    return np.asarray(top + np.log(np.exp(logs - top).mean(0)))


def _fitted_values(part: _Part, log_weights: np.ndarray) -> list[np.ndarray]:
    """Each row's fitted value without it and with it."""
    weights = np.exp(log_weights)
    return [np.einsum("sn,sn->n", weights, part.mu) / weights.sum(0), part.mu.mean(0)]


def _log_density(
    outcome: Continuous, y: np.ndarray, weights: np.ndarray, tau: float, mu: np.ndarray, sigma: np.ndarray | float
) -> np.ndarray:
    found = outcome.loss(y, mu, tau) * -weights
    found /= sigma
    if outcome.known_scale is None:
        found += np.log(tau * (1 - tau) * weights)
        found -= np.log(sigma)
    return np.asarray(found)
