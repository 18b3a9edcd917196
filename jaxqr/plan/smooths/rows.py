"""One data set's ordinary and smooth columns side by side, and the sums over its rows."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxqr.plan.algebra import gram
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.smooths.variances import ABSENT, FLAT, ridged, whitener
from jaxqr.terms.smooth import STRAIGHT, SmoothColumns

ORDINARY = -1  # in place of a smooth's number
LEAST_SQUARE = 1e-6  # of the scores, which vanish if there is no noise
REPEATED = 1e-8  # the share of a straight column's sum of squares below which earlier columns already hold it


@dataclasses.dataclass
class Rows:
    """In working units. The first column is one, and is `ABSENT` from a model without an intercept."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    dependence: Dependence
    owners: np.ndarray  # each column's smooth
    blocks: np.ndarray  # and its block, as `variances.learn` reads it
    inflation: float = 1.0  # of every variance, if some responses are only filled in

    @functools.cached_property
    def count(self) -> float:
        """Kish's effective number of rows."""
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    @functools.cached_property
    def even(self) -> np.ndarray:
        """X'WX."""
        return self.gram(1.0)

    @functools.cached_property
    def plain(self) -> bool:
        """Whether rows are independent and count equally, if at all."""
        return not self.dependence and not np.ptp(self.weights[self.weights > 0])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over the rows, which are the last axis."""
        return np.asarray(values @ self.weights / self.weights.sum())

    def quantiles(self, values: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
        """Of the weighted rows."""
        values, weights = values[self.weights > 0], self.weights[self.weights > 0]
        values, weights = (np.sort(values), weights) if self.plain else np.array([values, weights])[:, values.argsort()]
        return np.asarray(np.interp(levels * weights.sum(), weights.cumsum() - weights / 2, values))

    def gram(self, factors: np.ndarray | float) -> np.ndarray:
        """X'WX, with further factors on the weights."""
        return np.asarray(gram(self.X, self.weights * factors))

    def total(self, scores: np.ndarray) -> np.ndarray:
        """X'W·scores."""
        return np.asarray((self.weights * scores) @ self.X)

    def variance(self, scores: np.ndarray, spread: np.ndarray | float, products: np.ndarray) -> np.ndarray:
        """Of `total(scores / spread)`, for scores that are alike in law. `products` is `gram(1 / spread²)`."""
        squares = self.weights.max() * products if self.plain else self.gram(self.weights / spread**2)
        found = self.inflation * np.maximum(self.mean(scores**2), LEAST_SQUARE) * ridged(squares)
        if not self.dependence:
            return np.asarray(found)
        unit = np.sqrt(np.diag(found))
        X, found = self.X / np.reshape(spread, (-1, 1)) / unit, found / np.outer(unit, unit)
        found = self.dependence.variance(X[None], self.weights[None], scores[None], found[None])[0]
        return np.asarray(ridged(found) * np.outer(unit, unit))

    def evidence(
        self, scores: np.ndarray, spread: np.ndarray | float, products: np.ndarray, at: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The precision and the pull, if X·at + spread·scores is each row's own estimate of its fitted value."""
        white = whitener(self.variance(scores, spread, products))
        seen = white @ products
        return seen.T @ seen, seen.T @ (seen @ at + white @ self.total(scores / spread))

    def by_smooth(self, others: int) -> np.ndarray:
        """Blocks in which all of a smooth's columns share a variance. The ordinary ones are all in `others`."""
        return np.where(self.blocks == ABSENT, ABSENT, np.where(self.owners == ORDINARY, others, self.owners))


def layout(X: np.ndarray, intercept: bool, smooths: Sequence[SmoothColumns]) -> tuple[np.ndarray, ...]:
    """All the columns, with their owners and blocks. A straight line that the model already has is left out."""
    X = np.hstack([np.ones((len(X), int(not intercept))), X, *(smooth.values for smooth in smooths)])
    kinds = [(number, block) for number, smooth in enumerate(smooths) for block in smooth.blocks]
    kinds = [(ORDINARY, STRAIGHT)] * (X.shape[1] - len(kinds)) + kinds
    owners, own = np.array(kinds).T
    blocks = np.where(own == STRAIGHT, FLAT, np.unique(kinds, axis=0, return_inverse=True)[1])
    blocks[0] = FLAT if intercept else ABSENT
    straight = np.flatnonzero(blocks == FLAT)
    products = ridged(X[:, straight].T @ X[:, straight])
    blocks[straight[np.diag(np.linalg.cholesky(products)) ** 2 < REPEATED * np.diag(products)]] = ABSENT
    return X, owners, blocks
