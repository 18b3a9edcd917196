"""The quantile of a fresh row in a fit whose groups were imputed.

Its group's effect is not known exactly, or not at all. That spreads the row's law, and so moves an outer quantile out.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from jaxqr.core.axes import Draws, aligned
from jaxqr.grouped.chain import SCORES
from jaxqr.grouped.impute import Noise
from jaxqr.terms.base import Columns

DRAWS = 200  # from which each row's variance is taken: about as many as there are imputations
BLOCK = 2**18  # draws × rows at a time, which stay in cache
NODES = (np.arange(200) + 0.5) / 200  # the levels at which the law of the unknown part is summed
RATIOS = np.tan(np.linspace(0, np.pi / 2, 50)[:-1])  # of its sd to the errors' scale, at which the shift is solved for
HALVINGS = 24


def shifts(
    X: np.ndarray, terms: Sequence[Columns], fitted: Sequence[Columns], draws: Draws, noise: Noise, tau: float
) -> np.ndarray:
    """What to add to each row's x'β + z'u. `draws` are those of one level, and `noise` is in the data's units."""
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in aligned(draws).items()}
    flat = {name: values[:DRAWS] for name, values in flat.items()}
    effects = [flat[f"{term.name}_effect"] for term in terms]
    variance, size = np.empty(len(X)), BLOCK // len(flat["beta"])
    for rows in (slice(first, first + size) for first in range(0, len(X), size)):
        some = (term.replace(index=term.index[rows], values=term.values[rows]) for term in terms)
        mu = sum((term.times(values) for term, values in zip(some, effects, strict=True)), flat["beta"] @ X[rows].T)
        variance[rows] = mu.var(0)

    curves, groups = ([term for term in terms if (term.count > 1) == labelled] for labelled in (False, True))
    scales = noise.scales(np.hstack([np.ones((len(X), 1)), X, *(term.values for term in curves)]), groups)
    # A coefficient that the data do not limit must not carry a prediction off.
    spread = sum(old.times(values[0]).var() for old, values in zip(fitted, effects, strict=True))
    variance = np.minimum(variance, spread + (noise.sd * scales) ** 2)

    new, (among, among_variance) = np.zeros(len(X), bool), np.zeros((2, len(fitted[0].index)))
    for term, old, values in zip(terms, fitted, effects, strict=True):
        if (unseen := term.index < 0).any():
            each = values.reshape(-1, term.values.shape[1])
            covariance = each.T @ each / len(each)
            variance += unseen * np.einsum("nq,nq->n", term.values @ covariance, term.values)
            among_variance += np.einsum("nq,nq->n", old.values @ covariance, old.values)
            new, among = new | unseen, among + old.times(values[0])

    ratios = np.sqrt(variance) / scales
    found = _widening(ratios, ndtri(NODES), noise.quantiles, tau)
    if new.any():  # the effects of new groups may be skewed, as the fitted ones show
        among = among[among_variance > 0] / np.sqrt(among_variance[among_variance > 0])  # slopes give each row its sd
        nodes = np.quantile(among - among.mean(), NODES)
        found[new] = _widening(ratios[new], nodes / (nodes.std() or 1), noise.quantiles, tau)
    return np.asarray(scales * found)


def _widening(ratios: np.ndarray, nodes: np.ndarray, quantiles: np.ndarray, tau: float) -> np.ndarray:
    """The τ quantile of e + ratio·v less that of e, where e has these `quantiles` and v is one of the `nodes`."""
    own = np.interp(ndtri(tau), SCORES, quantiles)
    low, high = own + RATIOS * nodes[0], own + RATIOS * nodes[-1]
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        below = np.interp(middle[:, None] - np.outer(RATIOS, nodes), quantiles, ndtr(SCORES)).mean(1) < tau
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray(ratios * np.interp(ratios, RATIOS, (middle - own) / np.where(RATIOS > 0, RATIOS, 1)))
