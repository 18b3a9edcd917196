"""Rank-normalised R-hat, ESS and MCSE (Vehtari et al. 2021), for many variables at once.

The results are ArviZ's. Every fit needs them, and importing ArviZ takes longer than most fits.
"""

import functools

import numpy as np
from scipy import fft
from scipy.special import ndtri

BLOCK = 8  # variables at a time, which stay in cache
TAILS = 0.05, 0.95  # the paper's. Give them to ArviZ as `prob`: its default varies with its version and settings


def diagnose(draws: np.ndarray) -> dict[str, np.ndarray]:
    """`ess_bulk`, `ess_tail`, `r_hat` and `mcse` for draws of shape (chain, draw, ...)."""
    chains, length = draws.shape[:2]
    flat = draws.reshape(chains, length, -1)
    parts = [_diagnose(np.moveaxis(flat[..., i : i + BLOCK], -1, 0)) for i in range(0, flat.shape[-1], BLOCK)]
    values = np.concatenate(parts, axis=1).reshape(4, *draws.shape[2:])
    return dict(zip(("ess_bulk", "ess_tail", "r_hat", "mcse"), values, strict=True))


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """The classic split R-hat, which needs no sorting, for draws of shape (chain, draw, ...)."""
    half = draws.shape[1] // 2
    return _r_hat(np.moveaxis(draws[:, : 2 * half].reshape(-1, half, *draws.shape[2:]), (0, 1), (-2, -1)))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """The ESS of each variable's mean, for draws of shape (chain, draw, variable)."""
    return _ess(_halves(np.moveaxis(draws, -1, 0)))


def _halves(x: np.ndarray) -> np.ndarray:
    half = x.shape[-1] // 2
    return np.ascontiguousarray(np.concatenate([x[..., :half], x[..., -half:]], axis=1))


def _diagnose(x: np.ndarray) -> np.ndarray:
    split = _halves(x)
    ranks, ordered = _normal_scores(split)
    median = ordered[:, ordered.shape[1] // 2 + np.array([-1, 0])].mean(1)
    if x.shape[-1] % 2:  # the halves lack each chain's middle draw, which the quantiles and the spread count
        ordered = np.sort(x.reshape(len(x), -1))
    # No draw lies between a quantile and the order statistic below it.
    low, high = ordered.T[[int(tail * (ordered.shape[1] - 1)) for tail in TAILS], :, None, None]
    centred, sd = split - median[:, None, None], ordered.std(1, ddof=1)
    series = [ranks, centred / np.where(sd > 0, sd, 1)[:, None, None], split <= low, split <= high]
    bulk, mean, *tails = _ess(np.array(series, np.float32))
    r_hat = np.fmax(_r_hat(ranks), _r_hat(_normal_scores(np.abs(centred))[0]))
    r_hat = np.where(np.isnan(r_hat), np.where(split.any((1, 2)), np.inf, 1.0), r_hat)  # stuck, or always zero
    return np.array([bulk, np.minimum(*tails), r_hat, sd / np.sqrt(mean)])


@functools.lru_cache(4)
def _scores(count: int) -> np.ndarray:
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))  # for ranks 1, 1.5, 2, ...


def _normal_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's scores, with ties sharing their mean rank, and its sorted draws."""
    count = x[0].size
    order = (x.reshape(-1, count).argsort(1) + count * np.arange(len(x))[:, None]).ravel()
    ordered, new = x.take(order), np.ones(x.size + 1, bool)
    new[1:-1] = ordered[1:] != ordered[:-1]
    new[::count] = True
    edges = np.flatnonzero(new)
    scores = np.empty(x.size)
    scores[order] = _scores(count).take((edges[:-1] + edges[1:] - 1) % (2 * count)).repeat(np.diff(edges))
    return scores.reshape(x.shape), ordered.reshape(-1, count)


def _r_hat(x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 - 1 / x.shape[-1] + x.mean(-1).var(-1, ddof=1) / x.var(-1, ddof=1).mean(-1))


def _ess(x: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence, over the last two axes: chains and draws."""
    chains, length = x.shape[-2:]
    means, size = x.mean(-1, keepdims=True), chains * length
    spectrum = fft.rfft(x - means, 2 * length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(-2))[..., :length] / length
    pooled = covariance[..., :1] + means.var(-2, ddof=1)
    rho = 1 - (covariance[..., :1] * length / (length - 1) - covariance) / np.where(pooled > 0, pooled, 1)
    rho[..., 0] = 1
    count = (length - 1) // 2
    even = rho[..., 0 : 2 * count : 2]
    pairs = even + rho[..., 1 : 2 * count : 2]
    used = np.logical_and.accumulate(pairs > 0, -1)
    used[..., -1] = False
    ending = np.where(pairs >= 0, even, np.maximum(even, 0))  # a short chain can end before a pair is negative
    following = np.take_along_axis(ending, used.sum(-1, keepdims=True), -1)[..., 0]
    time = 2 * (np.minimum.accumulate(pairs, -1) * used).sum(-1) - 1 + following
    return np.where(pooled[..., 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)
