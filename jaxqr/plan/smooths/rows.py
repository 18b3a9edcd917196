"""One data set's ordinary and smooth columns side by side, and the sums over its rows."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxqr.plan.algebra import gram
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.smooths import dependent
from jaxqr.plan.smooths.variances import ABSENT, FLAT, RIDGE, Normal, ridged, root, whitener
from jaxqr.terms.smooth import STRAIGHT, SmoothColumns

ORDINARY = -1  # in place of a smooth's number
LEAST_SQUARE = 1e-6  # of the scores, which vanish if there is no noise
MOST_INFLATION = 1e6  # of a variance by dependence: more is rounding error, in a direction that no row sees
CURVES = 2.0  # times the fourth root of its rows: a smooth's curves that can be fitted without a penalty
UNITS_A_CURVE, ROWS_A_UNIT = 5, 5  # but each needs so many clusters, or groups of rows
STRETCHES, FEWEST_BENDS = 4, 3  # into which a curve is cut, if each then has so many columns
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
    stretches: np.ndarray  # and the part of a curve that it alone bends, or -1
    lumped: np.ndarray | bool = False  # the rows whose response is one that many share, such as no rain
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

    @functools.cached_property
    def broad(self) -> np.ndarray:
        """The coefficients of the ordinary columns and of each smooth's broadest curves, made orthonormal."""
        units = min([len(self.y) / ROWS_A_UNIT, *(index.max() + 1 for index in self.dependence.clusters)])
        products, smooths = self.X.T @ self.X / len(self.y), self.owners.max() + 1
        found = np.empty((len(products), 0))
        for owner in range(ORDINARY, smooths):
            own = np.eye(len(products))[:, (self.owners == owner) & (self.blocks != ABSENT)]
            left = own - found @ (found.T @ products @ own)
            sizes, axes = np.linalg.eigh(left.T @ products @ left)
            kept = sizes > REPEATED * sizes.max(initial=0) + RIDGE * np.trace(own.T @ products @ own)
            if owner != ORDINARY:
                surface = len(np.unique(self.blocks[self.owners == owner])) > 2
                most = CURVES * (1 + surface) * self.X[:, self.owners == owner].any(1).sum() ** 0.25
                kept[: -max(int(min(most, units / smooths / UNITS_A_CURVE)), 2)] = False
            found = np.hstack([found, left @ axes[:, kept] / np.sqrt(sizes[kept])])
        return found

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

    def variance(
        self, scores: np.ndarray, spread: np.ndarray, products: np.ndarray, fitted: Normal | None = None
    ) -> np.ndarray:
        """Of `total(scores / spread)`, for scores that are alike in law. `products` is `gram(1 / spread²)`."""
        squares = self.weights.max() * products if self.plain else self.gram(self.weights / spread**2)
        independent = ridged(np.maximum(self.mean(scores**2), LEAST_SQUARE) * squares)
        if not self.dependence:
            return self.inflation * independent
        given = self.dependence, self.X / spread[:, None], self.weights, scores
        excess = dependent.modelled(*given, root(fitted.covariance) if fitted else independent[:, :0])
        found = dependent.widened(*given, self.broad, independent, _at_least(independent, excess))
        return self.inflation * ridged(found)

    def evidence(
        self, scores: np.ndarray, spread: np.ndarray, products: np.ndarray, at: np.ndarray, fitted: Normal | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The precision and the pull, if X·at + spread·scores is each row's own estimate of its fitted value."""
        white = whitener(self.variance(scores, spread, products, fitted))
        seen = white @ products
        return seen.T @ seen, seen.T @ (seen @ at + white @ self.total(scores / spread))

    def sparing(self) -> np.ndarray:
        """Blocks in which even a straight line must earn its place: each smooth has one for those and one for bends."""
        return np.where(
            (self.blocks == ABSENT) | (self.owners == ORDINARY), self.blocks, 2 * self.owners + (self.blocks == FLAT)
        )

    @property
    def spare_block(self) -> int:
        """A number that `sparing` does not use."""
        return int(2 * self.owners.max() + 2)


def _at_least(independent: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Their sum, but never less than the first in any direction."""
    factor = np.linalg.cholesky(independent)
    white = np.linalg.inv(factor)
    ratios, axes = np.linalg.eigh(white @ excess @ white.T)
    axes = factor @ axes
    return np.asarray(independent + (axes * ratios.clip(0, MOST_INFLATION)) @ axes.T)


def layout(X: np.ndarray, intercept: bool, smooths: Sequence[SmoothColumns]) -> tuple[np.ndarray, ...]:
    """All the columns, with their owners, blocks and stretches. A straight line that is there already is left out."""
    X = np.hstack([np.ones((len(X), int(not intercept))), X, *(smooth.values for smooth in smooths)])
    kinds = [(number, block) for number, smooth in enumerate(smooths) for block in smooth.blocks]
    kinds = [(ORDINARY, STRAIGHT)] * (X.shape[1] - len(kinds)) + kinds
    owners, own = np.array(kinds).T
    blocks = np.where(own == STRAIGHT, FLAT, np.unique(kinds, axis=0, return_inverse=True)[1])
    blocks[0] = FLAT if intercept else ABSENT
    straight = np.flatnonzero(blocks == FLAT)
    products = ridged(X[:, straight].T @ X[:, straight])
    blocks[straight[np.diag(np.linalg.cholesky(products)) ** 2 < REPEATED * np.diag(products)]] = ABSENT
    stretches = np.full(len(blocks), -1)
    for number, smooth in enumerate(smooths):
        bends = np.flatnonzero((owners == number) & (blocks >= 0))
        if smooth.local and (count := min(STRETCHES, len(bends) // FEWEST_BENDS)) > 1:
            stretches[bends] = STRETCHES * number + np.arange(len(bends)) * count // len(bends)
    return X, owners, blocks, stretches
