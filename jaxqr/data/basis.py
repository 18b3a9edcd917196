"""Coordinates in which the design matrix is well conditioned, whatever its units."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from jaxqr.checks import listed


class Coordinates(NamedTuple):
    """β = matrix·θ and θ = inverse·β, and `X` is the design matrix for θ."""

    X: np.ndarray
    matrix: np.ndarray
    inverse: np.ndarray


class Basis:
    """Columns are centred if there is an intercept, then scaled, and then perhaps made orthogonal."""

    def __init__(self, X: np.ndarray, terms: list[str], intercept: bool) -> None:
        self.X, self.terms, self.intercept = X, terms, intercept
        self.centre = np.append(0, X[:, 1:].mean(0)) if intercept else np.zeros(X.shape[1])
        centred = X - self.centre
        spread = np.sqrt(np.einsum("np,np->p", centred, centred) / len(X))
        self._rounding = 8 * np.finfo(float).eps * np.abs(self.centre)
        self.constant = spread <= self._rounding * np.sqrt(len(X))
        self.spread = np.where(self.constant, 1, spread)
        centred *= ~self.constant / self.spread
        self._standard = centred

    @functools.cached_property
    def standard(self) -> Coordinates:
        """Centred columns with mean square one. A constant column is zero."""
        matrix, inverse = np.diag(~self.constant / self.spread), np.diag(self.spread)
        matrix[0] -= self.centre * ~self.constant / self.spread
        inverse[0] += self.centre
        return Coordinates(self._standard, matrix, inverse)

    @functools.cached_property
    def triangle(self) -> np.ndarray:
        """R, with R'R the mean cross products of the standard columns."""
        X = self._standard
        with contextlib.suppress(np.linalg.LinAlgError):
            R = np.linalg.cholesky(X.T @ X / len(X)).T
            if np.diag(R).min() > 1e-3:  # else the cross products have lost too many digits
                return R
        return np.linalg.qr(X, mode="r") / np.sqrt(len(X))

    @functools.cached_property
    def defect(self) -> str | None:
        """Why the data alone cannot determine the coefficients, if they cannot."""
        rows, columns = self.X.shape
        if columns > rows:
            return f"there are {columns} coefficients but only {rows} rows"
        R = self.triangle
        dependent = np.abs(np.diag(R)) <= 1e-11 + 10 * self._rounding / self.spread
        if not dependent.any():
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
        X, matrix, inverse = self.standard
        undo = np.linalg.inv(self.triangle)
        return Coordinates(X @ undo, matrix @ undo, self.triangle @ inverse)
