"""What `rq` does differently when the formula has fixed effects."""

import dataclasses
import functools

import numpy as np

from jaxqr import checks, runner
from jaxqr.classical import absorbed, wild
from jaxqr.data.basis import Basis
from jaxqr.outcomes import check_loss
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups import fixed

FOLDS = 5
PENALTIES = np.geomspace(0.03, 10, 12)  # to try, times the sd of the loss's gradient
CLIP = 4.0  # times the residuals' 90% size, for their label's mean
NEWTON_COPIES = 5  # of the matrix of all the effects but the largest factor's


def solve(dataset: Dataset, tau: float, weights: np.ndarray, penalties: np.ndarray | None) -> dict[str, np.ndarray]:
    """β and each term's effects. These have a mean of zero, but for the first term's if there is no intercept."""
    basis, first, counts = dataset.basis, int(dataset.basis.intercept), sorted(term.count for term in dataset.terms)
    checks.memory(NEWTON_COPIES * sum(counts[:-1]) ** 2, f"an exact fit with {checks.listed(counts)} fixed effects")
    X, matrix, _ = basis.white if penalties is None else basis.standard
    penalties = np.zeros(len(matrix)) if penalties is None else penalties
    indexes = [term.index for term in dataset.terms]
    theta, effects = absorbed.solve(X[:, first:], dataset.net, indexes, tau, weights, penalties[first:])
    level = sum(values.mean() for values in effects)
    found = {f"{term.name}_effect": values - values.mean() for term, values in zip(dataset.terms, effects, strict=True)}
    found[f"{dataset.terms[0].name}_effect"] += level * (not first)
    return found | {"beta": matrix @ np.append([level] * first, theta)}


def cross_validate(dataset: Dataset, tau: float, weights: np.ndarray, shares: np.ndarray, seed: int) -> float:
    """The penalty with the least held-out loss. Each label of the first term is spread over the folds."""
    if not shares.any():
        raise ValueError("penalty='cv' needs a slope")
    shuffled = np.random.default_rng(seed).permutation(len(weights))
    fold = np.lexsort((shuffled, dataset.terms[0].index)).argsort() % FOLDS
    tried = PENALTIES * np.sqrt(tau * (1 - tau) * weights @ weights) / shares[shares > 0].mean()

    def loss(penalty: float, k: int) -> float:
        mu = dataset.fitted(solve(dataset, tau, weights * (fold != k), penalty * shares * (1 - 1 / FOLDS) ** 0.5))
        return float((weights * (fold == k)) @ check_loss(dataset.y - mu, tau))

    losses = runner.each_in_numpy(lambda penalty: sum(loss(penalty, k) for k in range(FOLDS)), tried.tolist())
    return float(tried[np.argmin(losses)])


def bootstrap(
    dataset: Dataset, tau: float, weights: np.ndarray, penalties: np.ndarray | None, replicates: int, seed: int
) -> np.ndarray:
    """β, as (replicates, terms), under exponential weights for the `units`: no label then loses all its rows."""

    def replicate(number: np.ndarray) -> np.ndarray:
        drawn = np.random.default_rng([seed, number[0]]).exponential(size=(index := units(dataset)).max() + 1)[index]
        found = solve(dataset, tau, weights * drawn, penalties)
        for term in dataset.terms if dataset.basis.intercept else ():  # the effects' mean is of the resampled labels
            shares = np.bincount(term.index, drawn) / np.bincount(term.index)
            found["beta"][0] += np.average(found[f"{term.name}_effect"], weights=shares)
        return found["beta"]

    return np.array(
        runner.each_in_numpy(functools.partial(runner.counted, replicate), list(np.arange(replicates)[:, None]))
    )


def units(dataset: Dataset) -> np.ndarray:
    """Each row's cluster, or else its label in the term that has most."""
    return next(iter(dataset.dependence.clusters), max((term.index for term in dataset.terms), key=np.max))


def without_effects(dataset: Dataset, means: list[dict[str, np.ndarray]]) -> list[Dataset]:
    """For each level's fit, a plain data set whose sandwich is that of the coefficients.

    An effect makes one of its residuals zero, and the others lopsided. So they are taken about their label's mean.
    """
    basis, rows = dataset.basis, len(dataset.y)
    X = fixed.demeaned(basis.X - basis.centre, dataset) + basis.centre
    X[:, : int(basis.intercept)] = 1
    within, found = Basis(X, basis.terms, basis.intercept), []
    for one in means:
        errors = dataset.y - dataset.fitted(one)
        most = min(CLIP * np.quantile(np.abs(errors), 0.9), wild.ordinary_range(errors).reach)
        errors += fixed.demeaned(errors.clip(-most, most)[:, None], dataset)[:, 0] - errors.clip(-most, most)
        errors *= np.sqrt(rows / (rows - sum(term.count - 1 for term in dataset.terms)))
        extra = np.zeros((X.shape[1],) * 2)
        if basis.intercept:  # it is the mean of the effects, whose labels are a sample
            extra[0, 0] = sum(one[f"{term.name}_effect"].var() / (term.count - 1) for term in dataset.terms)
        found.append(dataclasses.replace(dataset, basis=within, y=errors, offset=None, terms=(), extra=extra))
    return found
