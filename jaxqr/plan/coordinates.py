"""Coordinates for the coefficients in which the prior treats each one apart."""

import numpy as np

from jaxqr import checks
from jaxqr.data.basis import Coordinates
from jaxqr.plan.dataset import Dataset
from jaxqr.priors import Normal
from jaxqr.spec import Spec


def stated_normal(dataset: Dataset, prior: Normal, weak_sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's prior mean and sd, in the data's units. `weak_sd` is the default's, in working units."""
    basis, columns = dataset.basis, dataset.basis.X.shape[1]
    if not prior.by_name:
        if any(np.size(value) not in (1, columns) for value in (prior.mean, prior.sd)):
            raise ValueError(f"prior: give one mean and sd, or one for each of {checks.listed(basis.terms)}")
        return np.zeros(columns) + prior.mean, np.zeros(columns) + prior.sd
    mean = dataset.units.coefficients(np.zeros(columns), basis.white.matrix)
    sd = weak_sd * dataset.units.size * np.linalg.norm(basis.white.matrix, axis=1)
    sd[basis.constant] = sd.min(where=sd > 0, initial=1.0) * np.finfo(float).eps  # the data say nothing: leave it out
    named = [(checks.columns("prior: each name", name, dataset.positions), pair) for name, pair in prior.mean.items()]
    for some, pair in sorted(named, key=lambda item: -len(item[0])):  # a column's own name overrides its factor's
        mean[some], sd[some] = pair
    return mean, sd


def for_normal(dataset: Dataset, prior: Normal, weak_sd: float) -> tuple[Coordinates, Normal]:
    """Rotate the prior's own standard coordinates until the columns are orthogonal: it stays diagonal."""
    basis, units = dataset.basis, dataset.units
    mean, sd = stated_normal(dataset, prior, weak_sd)
    mean[0] -= units.centre
    rotation = np.eye(len(sd)) if basis.defect else np.linalg.svd(basis.white.inverse * sd)[2].T
    X = basis.X @ (sd[:, None] * rotation)
    size = np.sqrt(np.einsum("np,np->p", X, X) / len(X))
    size[size == 0] = 1
    coordinates = Coordinates(X / size, sd[:, None] * rotation / size, (rotation * size).T / sd)
    return coordinates, Normal(coordinates.inverse @ mean / units.size, size / units.size)


def for_shrinkage(dataset: Dataset, spec: Spec) -> tuple[Coordinates, int]:
    """The columns that have a flat prior come first. Returns their number too."""
    basis, (rows, columns) = dataset.basis, dataset.basis.X.shape
    flat = sorted({*checks.columns("unshrunk", spec.unshrunk, dataset.positions), *[0] * basis.intercept})
    shrunk = [j for j in range(columns) if j not in flat]
    if basis.constant[shrunk].all():
        raise ValueError(f"the prior {type(spec.prior).__name__} has no slope to shrink: leave it out")
    if len(flat) >= rows or (len(flat) > 1 and np.linalg.matrix_rank(basis.standard.X[:, flat]) < len(flat)):
        raise ValueError("the unshrunk terms are collinear, or as many as the rows")
    order, (X, matrix, inverse) = flat + shrunk, basis.standard
    if spec.standardize and order == list(range(columns)):
        return basis.standard, len(flat)
    size = np.ones(columns) if spec.standardize else basis.spread[order]
    return Coordinates(X[:, order] * size, matrix[:, order] * size, inverse[order] / size[:, None]), len(flat)
