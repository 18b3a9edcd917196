"""Quantile regression with fixed effects, by Mehrotra's interior-point method (Portnoy and Koenker 1997), in NumPy.

The factor with the most labels is eliminated from each Newton system, so its cost is linear. Where many effects give
the same loss, as they do whenever τ times a group's size is whole, the method ends in the middle of them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxqr.classical import wild

MOST_STEPS = 200  # 15 to 30 are usual
GAP, ROUNDING = 1e-9, 1e-14  # the duality gap at the end, over the residuals' size; and over y's, for a perfect fit
TO_BOUNDARY = 0.9995
RIDGE = 1e-13  # of the diagonal. It decides only the levels that two factors can trade between them


class Solution(NamedTuple):
    """The factors' effects are not centred, and X has no intercept."""

    beta: np.ndarray
    effects: list[np.ndarray]


def solve(
    X: np.ndarray, y: np.ndarray, indexes: Sequence[np.ndarray], tau: float, weights: np.ndarray, penalties: np.ndarray
) -> Solution:
    """Minimise Σ weight·check loss + Σ penalty·|β|. Wild values are brought nearer, if the fit stays clear of them."""
    first = int(np.argmax([index.max() for index in indexes]))
    order, sizes = np.lexsort((y, indexes[first])), np.bincount(indexes[first])
    medians = y[order[sizes.cumsum() - (sizes + 1) // 2]]
    y, penalised = y - medians[indexes[first]], np.flatnonzero(penalties)
    system = _System(X, [indexes[first], *indexes[:first], *indexes[first + 1 :]], penalised)
    levels = np.append(np.full(len(y), tau), np.full(len(penalised), 0.5))
    for near in wild.ordinary_range(y).cut(y), y:
        found = _interior(system, np.append(near, 0 * penalised), levels, np.append(weights, 2 * penalties[penalised]))
        if ((near - system.times(found)[: len(y)]) / np.where(near == y, np.inf, near) > 1 / wild.FAR)[near != y].all():
            break
    own, beta, *others = np.split(found, system.ends[:-1])
    others.insert(first, own + medians)
    return Solution(beta, others)


class _System:
    """The matrix A of the first factor's dummies, X and the other factors' dummies, with a row for each penalty."""

    def __init__(self, X: np.ndarray, indexes: Sequence[np.ndarray], penalised: np.ndarray) -> None:
        rows, self.X = np.arange(len(X)), np.vstack([X, np.eye(X.shape[1])[penalised]])
        self.first, *others = (
            sparse.csr_array((np.ones(len(X)), (rows, index)), (len(self.X), index.max() + 1)) for index in indexes
        )
        self.ends = np.cumsum([part.shape[1] for part in (self.first, X, *others)])
        self.others = sparse.hstack([self.first[:, :0], *others], "csr")

    def times(self, values: np.ndarray) -> np.ndarray:
        own, beta, others = np.split(values, self.ends[:2])
        return np.asarray(self.first @ own + self.X @ beta + self.others @ others)

    def fitter(self, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function from v to (A'·diag(weights)·A)⁻¹A'v."""
        sums, weighted = self.first.T @ weights, self.others * weights[:, None]
        means = self.first.T @ (self.X * weights[:, None]) / sums[:, None]
        X, cross = self.X - self.first @ means, self.first.T @ weighted
        own, beside = (self.others.T @ weighted).toarray(), weighted.T @ X
        rest = own * (1 + RIDGE) - (cross.T @ (cross / sums[:, None])).toarray()
        matrix = np.block([[(X.T * weights) @ X, beside.T], [beside, rest]])
        factor = linalg.lu_factor(matrix + RIDGE * np.diag(np.diag(matrix) + RIDGE), check_finite=False)

        def fit(values: np.ndarray) -> np.ndarray:
            level = self.first.T @ values / sums
            found = linalg.lu_solve(
                factor, np.append(values @ X, self.others.T @ values - cross.T @ level), 0, False, False
            )
            return np.append(level - means @ found[: X.shape[1]] - cross @ found[X.shape[1] :] / sums, found)

        return fit


def _interior(system: _System, y: np.ndarray, tau: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The dual has 0 ≤ a ≤ weight, with A'a = A'(1 - τ)·weight. A residual is `above - below`."""
    weights = np.maximum(weights / weights.mean(), GAP)  # a label whose rows have no weight still gets an effect
    found, a, room = system.fitter(weights)(weights * y), (1 - tau) * weights, tau * weights
    residuals, start = y - system.times(found), a
    above = np.maximum(residuals, 0) + np.abs(residuals).mean() / 10
    below, least = above - residuals, ROUNDING * np.abs(y) @ weights
    for _ in range(MOST_STEPS):
        if (gap := a @ below + room @ above) <= GAP * len(y) * np.quantile(above + below, 0.75) + least:
            return found
        down, up = below / a, above / room
        fit, residuals, drift = system.fitter(pace := 1 / (down + up)), above - below, a - start
        pulls: tuple[np.ndarray | float, np.ndarray | float] = 0.0, 0.0
        for last in False, True:  # a step for the optimum predicts how hard the real one must keep off the boundary
            target = pace * (residuals + pulls[0] - pulls[1])
            step = fit(target + drift)
            of_a = target - pace * system.times(step)
            of_below, of_above = pulls[0] - below - down * of_a, pulls[1] - above + up * of_a
            dual, primal = _reach((a, of_a), (room, -of_a)), _reach((below, of_below), (above, of_above))
            new = a + dual * of_a, room - dual * of_a, below + primal * of_below, above + primal * of_above
            if not last:
                centre = ((new[0] @ new[2] + new[1] @ new[3]) / gap) ** 3 * gap / (2 * len(y))
                pulls = (centre - of_a * of_below) / a, (centre + of_a * of_above) / room
        found, (a, room, below, above) = found + primal * step, new
    raise ValueError("the fit with fixed effects did not converge: check the data for extreme values")


def _reach(*moves: tuple[np.ndarray, np.ndarray]) -> float:
    """The share of their steps that positive values can take."""
    return float(TO_BOUNDARY / max(TO_BOUNDARY, *(-(step / values).min() for values, step in moves)))
