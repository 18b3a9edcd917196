"""Working units, in which y and each column of X are of order one, with the prior carried into them."""

from typing import NamedTuple

import numpy as np

from jaxqr import checks
from jaxqr.data.basis import Coordinates
from jaxqr.data.design import Design
from jaxqr.fitting.locate import distinct_rows, reach
from jaxqr.priors import Normal, Prior


class Units(NamedTuple):
    """y = centre + size·(working y)."""

    centre: float
    size: float

    def into(self, y: np.ndarray) -> np.ndarray:
        """The working response."""
        return (y - self.centre) / self.size

    def coefficients(self, theta: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """β from working coefficients along the last axis."""
        beta = theta @ (self.size * matrix.T)
        beta[..., 0] += self.centre
        return beta


def of_response(design: Design) -> Units:
    """The median, if an intercept can absorb it, and a spread that outliers and ties leave alone."""
    centre = float(np.median(design.y)) if design.intercept else 0.0
    return Units(centre, reach(design.y - centre, distinct_rows(design.y)) / 4 or abs(centre) or 1.0)


def for_normal(design: Design, prior: Normal, units: Units) -> tuple[Coordinates, Normal]:
    """Rotate the prior's own standard coordinates until the columns are orthogonal: it stays diagonal."""
    rows, columns = design.X.shape
    if any(np.size(value) not in (1, columns) for value in (prior.mean, prior.sd)):
        raise ValueError(f"prior: give one mean and sd, or one for each of {checks.listed(design.terms)}")
    mean, sd = np.zeros(columns) + prior.mean, np.zeros(columns) + prior.sd
    mean[0] -= units.centre
    rotation = np.eye(columns)
    if not design.basis.defect:
        rotation = np.linalg.svd(design.basis.white.inverse * sd)[2].T
    X = design.X @ (sd[:, None] * rotation)
    size = np.sqrt(np.einsum("np,np->p", X, X) / rows)
    size[size == 0] = 1
    coordinates = Coordinates(X / size, sd[:, None] * rotation / size, (rotation * size).T / sd)
    return coordinates, Normal(coordinates.inverse @ mean / units.size, size / units.size)


def for_shrinkage(design: Design, prior: Prior, standardize: bool, unshrunk: list[int]) -> tuple[Coordinates, int]:
    """The columns that have a flat prior come first. Returns their number too."""
    basis, rows = design.basis, len(design.y)
    free = sorted({0, *unshrunk} if design.intercept else unshrunk)
    shrunk = [j for j in range(len(design.terms)) if j not in free and not basis.constant[j]]
    if not shrunk:
        raise ValueError(f"the prior {type(prior).__name__} has no slope to shrink: leave it out")
    if len(free) >= rows or (free and np.linalg.matrix_rank(basis.standard.X[:, free]) < len(free)):
        raise ValueError("the unshrunk terms are collinear, or as many as the rows")
    if basis.constant.any():
        names = checks.listed(np.array(design.terms)[basis.constant])
        checks.warn(f"{names}: a constant column says nothing about its coefficient, which is set to zero")
    order, (X, matrix, inverse) = free + shrunk, basis.standard
    stretch = np.ones(len(order)) if standardize else basis.spread[order]
    if standardize and order == list(range(len(design.terms))):
        return basis.standard, len(free)
    return Coordinates(X[:, order] * stretch, matrix[:, order] * stretch, inverse[order] / stretch[:, None]), len(free)
