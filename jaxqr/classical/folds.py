"""Cross-validation as more lanes: one copy of each problem for each fold, and a last one with all rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

FOLDS = 5
PENALTIES = 25


def repeat(values: Array) -> Array:
    """The values in every copy."""
    return values if values.shape[-1] == 1 else jnp.tile(values, FOLDS + 1)


def split(weights: Array, lanes: int, fold: Array | None = None) -> tuple[Array, Array, Array]:
    """Training and test weights, and each copy's share of the rows. Row i is in fold `fold[i]` mod 5."""
    fold = jnp.arange(len(weights)) if fold is None else fold
    held = jnp.repeat(fold[:, None] % FOLDS == np.arange(FOLDS + 1), lanes, axis=1)
    weights = repeat(weights)
    return weights * ~held, weights * held, 1 - held.mean(0, weights.dtype)


def choose(betas: Array, optimal: Array, losses: Array) -> tuple[Array, Array, Array]:
    """From a path of fits: the full fit with the least held-out loss, whether all were optimal, and its index."""
    steps, lanes = len(losses), losses.shape[-1] // (FOLDS + 1)
    best = losses.reshape(steps, -1, lanes).sum(1).argmin(0)
    beta = jnp.take_along_axis(betas[..., -lanes:], best[None, None], 0)[0]
    return beta, optimal.reshape(-1, lanes).all(0), best
