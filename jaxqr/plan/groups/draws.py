"""Draws for a model whose groups were imputed: of β if no prior calls for a chain, and of the effects to go with it."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxqr.core.axes import Draws, aligned
from jaxqr.grouped.impute import Level
from jaxqr.plan.groups.pool import BLOCK, Pooled, curve_noise

MOST_VALUES, FEWER_DRAWS = 2**25, 240  # effects are kept at every draw, or at these few if they would be more values


def of_beta(pooled: Pooled, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Under the weak prior. Their mean is exact."""
    normals = rng.normal(size=(math.prod(shape), len(pooled.covariance)))
    normals = (normals - normals.mean(0)).reshape(*shape, -1)
    theta = pooled.fits.mean(0) + normals @ np.linalg.cholesky(pooled.covariance).T
    return pooled.grouped.units.coefficients(theta, pooled.grouped.basis.white.matrix)


def monte_carlo_error(pooled: Pooled) -> np.ndarray:
    """Of each coefficient's estimate, in the data's units."""
    dataset = pooled.grouped
    return np.asarray(dataset.units.size * np.linalg.norm(pooled.error @ dataset.basis.white.matrix.T, axis=0))


def completed(draws: Draws, pooled: Sequence[Pooled]) -> Draws:
    """With the groups' variables. Each draw of β takes an imputation, whose effects then make up for the difference."""
    (chains, length, levels, _), found = draws["beta"].shape, dict(draws)
    count = len(pooled[0].fits)
    width = levels * sum(part[..., 0].size for part in pooled[0].linear.responses)
    kept = length if chains * length * width <= MOST_VALUES else min(length, -(-FEWER_DRAWS // chains))
    taken = np.resize(np.random.default_rng(0).permutation(count), (chains, length))
    some = np.resize(taken, (chains, kept))
    # The effects' mean is to be that of all the imputations and all the draws, although only some may be here.
    shares = 1 / count - np.bincount(some.ravel(), minlength=count) / some.size

    def room(name: str, draws: int, *shape: int) -> np.ndarray:
        return found.setdefault(name, np.empty((chains, draws, levels, *shape)))

    for t, one in enumerate(pooled):
        imputations, (origin, size), basis = one.linear.found, one.grouped.units, one.grouped.basis
        level = one.level
        theta = (draws["beta"][:, :, t] - origin * (np.arange(len(basis.terms)) == 0)) @ basis.white.inverse.T / size
        gaps = one.fits[some] - aligned({"all": theta, "kept": some})["all"]
        gaps += one.fits.mean(0) - theta.mean((0, 1)) - gaps.mean((0, 1))
        gaps = one.link.limited(gaps) if one.link else gaps
        for k, term in enumerate(imputations.sample.terms):
            own = room(f"{term.name}_effect", kept, level.effects[k][0].size)[:, :, t]
            effects, response = (
                level.effects[k].mT.reshape(count, -1),
                one.linear.responses[k].reshape(-1, gaps.shape[-1]),
            )
            effects = size * (effects + shares @ effects)
            block = BLOCK // own.shape[-1] + 1
            for chain, draw in itertools.product(range(chains), range(0, kept, block)):
                part = chain, slice(draw, draw + block)
                np.add(effects[some[part]], size * gaps[part] @ response.T, out=own[part])
            for name, values in _spreads(one, level, k).items():
                room(f"{term.name}_{name}", length, *values.shape[1:])[:, :, t] = size * values[taken]
        if curves := one.plain.terms:
            noise = size * curve_noise(one.linear, level)[:, -sum(term.values.shape[1] for term in curves) :]
            parts = np.split(noise, np.cumsum([term.values.shape[1] for term in curves[:-1]], dtype=int), 1)
            for term, part in zip(curves, parts, strict=True):
                found[f"{term.name}_effect"][:, :, t] += part[taken]
    return found


def across_imputations(pooled: Sequence[Pooled], of_rows: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The correlation of the levels' estimates along a direction, given that of their fits of one imputation."""
    model, fits = (np.array([getattr(one, name) @ direction for one in pooled]) for name in ("model", "fits"))
    within, excess = np.sqrt(np.abs([direction @ np.array([one.within, one.excess]) @ direction for one in pooled])).T
    values, axes = np.linalg.eigh(np.outer(within, within) * of_rows - np.cov(fits - model))
    covariance = np.cov(model) + (axes * values.clip(0)) @ axes.T + np.outer(excess, excess)
    sds = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / np.outer(sds, sds))


def _spreads(pooled: Pooled, level: Level, k: int) -> dict[str, np.ndarray]:
    """A term's sd and covariance root in each imputation. Groups whose scales differ vary more at outer levels."""
    found, effects = pooled.linear.found, level.effects[k]
    location, law = found.states.location, found.sample.terms[k].law
    if (precisions := location.precisions[k]) is None:
        return {"sd": effects.std(2, ddof=1)[:, 0]}
    ratios = np.linalg.norm(effects, axis=2) / np.linalg.norm(location.effects[k], axis=2)
    roots = ratios[..., None] * np.linalg.cholesky(np.linalg.inv(precisions))
    spreads = {"sd": np.sqrt((roots**2).sum((1, 2)) / roots.shape[1])}
    return spreads if law == "shared" else spreads | {"root": roots.reshape(len(roots), -1)}
