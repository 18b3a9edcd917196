"""What a fit's terms add to the quantile of a fresh row. Results are (rows, levels), unless they are of one level.

A group's effect is not known exactly, or not at all. That spreads a row's law, and so moves an outer quantile out.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from jaxqr.core.axes import Draws, Numeric, aligned
from jaxqr.grouped.chain import SCORES
from jaxqr.grouped.impute import Noise
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset
from jaxqr.terms.base import Columns, of_new_labels

DRAWS = 200  # from which each row's variance is taken: about as many as there are imputations
BLOCK = 2**18  # draws × rows at a time, which stay in cache
NODES = (np.arange(200) + 0.5) / 200  # the levels at which the law of the unknown part is summed
RATIOS = np.tan(np.linspace(0, np.pi / 2, 50)[:-1])  # of its sd to the errors' scale, at which the shift is solved for
HALVINGS = 24
PROBABILITY_DRAWS = 400  # that `predict_proba` averages over: its Monte Carlo error is a twentieth of the posterior's


def of_terms(terms: Sequence[Columns], values: Draws) -> Numeric:
    """Σ z'u, at one value of the effects for each level."""
    return sum((term.times(values[f"{term.name}_effect"]).T for term in terms), 0.0)


def as_fitted(X: np.ndarray, terms: Sequence[Columns], draws: Draws) -> np.ndarray:
    """An estimated effect leans towards its group's own rows. One draw leaves them the errors that they had."""
    draw = {name: values[0, 0] for name, values in aligned(draws).items()}
    return np.asarray(X @ draw["beta"].T + of_terms(terms, draw))


def probability(
    X: np.ndarray, offset: Numeric, terms: Sequence[Columns], draws: Draws, outcome: Continuous, levels: np.ndarray
) -> np.ndarray:
    """P(y = 1), averaged over the posterior and over the effects of labels that are new."""
    flat, total = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}, 0.0
    chosen = range(0, len(flat["beta"]), max(1, len(flat["beta"]) // PROBABILITY_DRAWS))
    for place, normals in zip(chosen, np.random.default_rng(0).normal(size=(len(chosen), len(terms))), strict=True):
        draw = {name: values[place] for name, values in flat.items()}
        pairs = zip(terms, normals, strict=True)
        unseen = sum(normal * _sds_of_new(term, draw) for term, normal in pairs if (term.index < 0).any())
        total += outcome.probability(X @ draw["beta"].T + offset + of_terms(terms, draw) + unseen, levels)
    return np.asarray(total) / len(chosen)


def new_label_shifts(terms: Sequence[Columns], dataset: Dataset, means: Draws, levels: np.ndarray) -> Numeric:
    """What to add to x'β + z'u where the effects were sampled with β. Only rows with a new label move."""
    if dataset.outcome.known_scale is not None or not any((term.index < 0).any() for term in terms):
        return 0.0
    errors, effects = dataset.y - dataset.fitted(means), [means[f"{term.name}_effect"] for term in terms]
    return np.column_stack(
        [of_new_labels(terms, dataset.terms, [u[t] for u in effects], errors[t], tau) for t, tau in enumerate(levels)]
    )


def imputed_shifts(
    X: np.ndarray,
    terms: Sequence[Columns],
    fitted: Sequence[Columns],
    draws: Draws,
    noises: Sequence[Noise],
    levels: np.ndarray,
) -> np.ndarray:
    """What to add to x'β + z'u where the effects were imputed."""
    each = ({name: values[:, :, t] for name, values in draws.items()} for t in range(len(levels)))
    return np.column_stack([_shifts(X, terms, fitted, *level) for level in zip(each, noises, levels, strict=True)])


def _shifts(
    X: np.ndarray, terms: Sequence[Columns], fitted: Sequence[Columns], draws: Draws, noise: Noise, tau: float
) -> np.ndarray:
    """`draws` are those of one level, and `noise` is in the data's units."""
    flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in aligned(draws).items()}
    flat = {name: values[:DRAWS] for name, values in flat.items()}
    effects = [np.asfortranarray(flat[f"{term.name}_effect"]) for term in terms]
    variance, size = np.empty(len(X)), BLOCK // len(flat["beta"])
    for rows in (slice(first, first + size) for first in range(0, len(X), size)):
        some = (term.at_rows(rows) for term in terms)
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


def _sds_of_new(term: Columns, draw: Draws) -> np.ndarray:
    """Of z'u in each row whose label is new."""
    z = term.values * (term.index < 0)[:, None]
    if (roots := draw.get(f"{term.name}_root")) is None:
        return np.outer(np.linalg.norm(z, axis=1), draw[f"{term.name}_sd"])
    return np.asarray(np.linalg.norm(z @ roots.reshape(len(roots), z.shape[1], -1), axis=-1).T)
