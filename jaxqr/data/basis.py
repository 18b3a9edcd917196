"""Coordinates in which the design matrix is well conditioned, whatever its units."""

import functools
from typing import NamedTuple

import numpy as np

from jaxqr.checks import listed

BLOCK, FEWEST_IN_BLOCK = 2**16, 1024  # values that stay in cache, and rows that a matrix product needs for its speed
ROUNDING = 8 * np.finfo(float).eps  # of a centred value, relative to its column's mean
LEAST_PIVOT = 1e-3  # of Cholesky's factor: below it, the cross products have lost too many digits


class Coordinates(NamedTuple):
    """β = matrix·θ and θ = inverse·β, and `X` is the design matrix for θ."""

    X: np.ndarray
    matrix: np.ndarray
    inverse: np.ndarray


class Basis:
    """Columns are centred if there is an intercept, then scaled, and then perhaps made orthogonal.

    Rows are centred a block at a time, so the only copies of X are the coordinates that are asked for.
    """

    def __init__(self, X: np.ndarray, terms: list[str], intercept: bool) -> None:
        self.X, self.terms, self.intercept = X, terms, intercept
        rows, columns = X.shape
        self.centre = X.sum(0) / rows if intercept else np.zeros(columns)
        self.centre[:1] = 0
        size = max(FEWEST_IN_BLOCK, BLOCK // max(columns, 1))
        self._blocks = [slice(first, first + size) for first in range(0, rows, size)]
        squares = self._products.diagonal() if columns <= rows else np.square(X - self.centre).sum(0) / rows
        spread = np.sqrt(squares)
        self._rounding = ROUNDING * np.abs(self.centre)
        self.constant = spread <= self._rounding * rows**0.5
        self.spread = spread
        spread[self.constant] = 1
        self._scale = ~self.constant / self.spread

    @functools.cached_property
    def standard(self) -> Coordinates:
        """Centred columns with mean square one. A constant column is zero."""
        X = self.X - self.centre
        X *= self._scale
        return Coordinates(X, *self._maps(np.diag(self._scale), np.diag(self.spread)))

    @functools.cached_property
    def triangle(self) -> np.ndarray:
        """R, with R'R the mean cross products of the standard columns. No diagonal entry is negative."""
        try:
            R = np.linalg.cholesky(self._products * self._scale * self._scale[:, None]).T
            if R.diagonal().min() > LEAST_PIVOT:
                return R
        except np.linalg.LinAlgError:
            pass
        R = np.linalg.qr(self.standard.X, mode="r")
        return np.asarray(R * np.where(R.diagonal() < 0, -1, 1)[:, None] / np.sqrt(len(self.X)))

    @functools.cached_property
    def defect(self) -> str | None:
        """Why the data alone cannot determine the coefficients, if they cannot."""
        rows, columns = self.X.shape
        if columns > rows:
            return f"there are {columns} coefficients but only {rows} rows"
        R = self.triangle
        dependent = np.abs(R.diagonal()) <= 1e-11 + 10 * self._rounding / self.spread
        if not np.count_nonzero(dependent):
            return None
        j = int(dependent.argmax())
        if self.constant[j]:
            return f"{self.terms[j]} is " + ("constant, like the Intercept" if self.X[0, j] else "always zero")
        shares = self.standard.matrix[:j, :j] @ np.linalg.solve(R[:j, :j], R[:j, j])
        shares[0] += self.centre[j] / self.spread[j]
        others = [name for name, share in zip(self.terms, shares * self.spread[:j], strict=False) if abs(share) > 1e-6]
        return f"{self.terms[j]} is a linear combination of {listed(others)}"

    @functools.cached_property
    def white(self) -> Coordinates:
        """Orthogonal columns with mean square one, or the standard ones if the design has a defect."""
        if self.defect:
            return self.standard
        undo, X = np.linalg.inv(self.triangle) * self._scale[:, None], np.empty(self.X.shape)
        for rows in self._blocks:
            (self.X[rows] - self.centre).dot(undo, out=X[rows])
        return Coordinates(X, *self._maps(undo, self.triangle * self.spread))

    @functools.cached_property
    def _products(self) -> np.ndarray:
        """The mean cross products of the centred columns."""
        products = np.zeros((len(self.centre),) * 2)
        for rows in self._blocks:
            centred = self.X[rows] - self.centre
            products += centred.T.dot(centred)
        return products / len(self.X)

    def _maps(self, matrix: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of `Coordinates`, made in place from the ones for the centred columns."""
        matrix[0] -= self.centre.dot(matrix)
        inverse[0] += self.centre
        return matrix, inverse
