"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many sets of ratios at once.

The results are ArviZ's, which takes one set at a time and is ten times slower.
"""

import numpy as np

LEAST_TAIL = 5  # ratios, below which no Pareto law is fitted
PRIOR_SHAPE, PRIOR_COUNT = 0.5, 10  # the paper's prior for the shape is worth so many ratios
FIRST_NODES, PRIOR_WIDTH = 30, 3  # Zhang and Stephens's (2009) grid
FACTORS, LARGEST_FACTOR = 16, 1e18  # so many, of at most this size, have a product that a float can hold


def tail_length(draws: int, efficiency: float) -> int:
    """How many of the largest ratios are smoothed, if each draw is worth `efficiency` independent ones."""
    return min(int(3 * (draws / efficiency) ** 0.5), draws - 1) if draws * efficiency > 225 else draws // 5


def smoothed_weights(log_ratios: np.ndarray, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """Log weights for each row of (sets, draws), whose largest is at most zero, and each row's Pareto shape.

    A row whose tail is too short or too tied to fit keeps its ratios, and its shape is NaN.
    """
    logs = log_ratios - log_ratios.max(1, keepdims=True)
    if tail < LEAST_TAIL:
        return logs, np.full(len(logs), np.nan)
    rows, places = np.arange(len(logs))[:, None], np.argpartition(logs, -tail - 1)[:, -tail - 1 :]
    places = places[rows, logs[rows, places].argsort()]
    largest = logs[rows, places]
    cutoff, places = np.exp(largest[:, :1]), places[:, 1:]
    with np.errstate(all="ignore"):
        shape, scale = _pareto_fit(np.exp(largest[:, 1:]) - cutoff)
        quantiles = cutoff + scale * np.expm1(-shape * np.log1p(-np.arange(0.5, tail) / tail)) / shape
        logs[rows, places] = np.where(np.isfinite(shape), np.log(quantiles).clip(max=0), largest[:, 1:])
    # A tail that has underflowed belongs to one draw with all the weight.
    return logs, np.where(np.isnan(shape) & (cutoff < np.finfo(float).tiny), np.inf, shape)[:, 0]


def _pareto_fit(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale, as columns, of a generalised Pareto law for each sorted row."""
    count = excesses.shape[1]
    nodes = FIRST_NODES + int(count**0.5)
    quartile = excesses[:, int(count / 4 + 0.5) - 1, None]
    rates = (1 - np.sqrt(nodes / np.arange(0.5, nodes))) / (PRIOR_WIDTH * quartile) + 1 / excesses[:, -1:]
    shapes = _mean_logs(rates, excesses)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    rate = (weights * rates).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    shape = np.log1p(-rate * excesses).mean(1, keepdims=True)
    return (count * shape + PRIOR_COUNT * PRIOR_SHAPE) / (count + PRIOR_COUNT), -shape / rate


def _mean_logs(rates: np.ndarray, excesses: np.ndarray) -> np.ndarray:
    """The mean of log(1 - rate·excess), for each row and each of its rates.

    Logarithms would be most of the work, so each is taken of a product of several factors, unless those are huge.
    """
    count = excesses.shape[1]
    share = 1 if (np.abs(rates[:, 0]) * excesses[:, -1] > LARGEST_FACTOR).any() else FACTORS
    products = np.ones((-(-count // share), *rates.shape))
    for part in np.array_split(excesses.T, share):
        products[: len(part)] *= 1 - rates * part[..., None]
    return np.asarray(np.log(products).sum(0) / count)
