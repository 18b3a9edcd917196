"""One data set as the builder reads it, and working units in which its response is of order one."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxqr.classical.wild import median
from jaxqr.core.axes import Numeric
from jaxqr.data.basis import Basis
from jaxqr.outcomes import Continuous
from jaxqr.plan.algebra import typical_size
from jaxqr.plan.dependence import Dependence
from jaxqr.plan.pilot import Guess
from jaxqr.plan.problems import Problems
from jaxqr.terms.base import Columns

TYPICAL_TO_SIZE = 2.44  # for normal data, the 90th percentile of the distance from the median over its 50th


class Units(NamedTuple):
    """y = centre + size·(working y)."""

    centre: float
    size: float

    @classmethod
    def of(cls, y: np.ndarray, intercept: bool) -> "Units":
        """The median, if an intercept can absorb it, and a spread that wild values and ties leave alone."""
        centre = median(y).item() if intercept else 0.0
        return cls(centre, TYPICAL_TO_SIZE * typical_size(y - centre, 1.0).item() or abs(centre) or 1.0)

    def into(self, y: np.ndarray) -> np.ndarray:
        """The working response."""
        return (y - self.centre) / self.size

    def coefficients(self, theta: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """β from working coefficients along the last axis."""
        beta = theta @ (self.size * matrix.T)
        beta[..., 0] += self.centre
        return beta


@dataclasses.dataclass(eq=False)
class Dataset:
    """A design matrix and a response, with all that goes with their rows."""

    basis: Basis
    y: np.ndarray
    outcome: Continuous
    positions: Mapping[str, list[int]]  # of each named coefficient, and of each formula term's
    weights: np.ndarray | None = None  # with mean one over the rows that count
    offset: np.ndarray | None = None
    terms: Sequence[Columns] = ()
    dependence: Dependence = dataclasses.field(default_factory=Dependence)
    extra: np.ndarray | None = None  # what groups whose effects have been taken out of y add to β's covariance
    guesses: Mapping[float, Guess] | None = None  # for each level's pilot, from a fit of nearly the same rows

    @property
    def net(self) -> np.ndarray:
        """The response less the offset."""
        return self.y if self.offset is None else self.y - self.offset

    @functools.cached_property
    def row_weights(self) -> np.ndarray:
        """The weights, which are ones if none were given."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def fitted(self, means: Mapping[str, np.ndarray], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """μ, along the last axis, from values of "beta" and of the terms' effects."""
        mu = means["beta"] @ self.basis.X[rows].T
        if self.offset is not None:
            mu += self.offset[rows]
        for term in self.terms:
            mu += term.at_rows(rows).times(means[f"{term.name}_effect"])
        return np.asarray(mu)

    def reweighted(self, weights: np.ndarray) -> "Dataset":
        """With other weights. What does not depend on them is shared."""
        other = dataclasses.replace(self, weights=weights)
        vars(other).update(units=self.units, problem=self.problem._replace(weights=weights))
        return other

    @functools.cached_property
    def units(self) -> Units:
        """None are needed if the outcome has a known scale."""
        return Units.of(self.net, self.basis.intercept) if self.outcome.known_scale is None else Units(0.0, 1.0)

    @functools.cached_property
    def problem(self) -> Problems:
        """In working units and orthonormal coordinates, without a level or an axis of problems."""
        units, X, y = self.units, self.basis.white.X, self.units.into(self.y)
        offset = None if self.offset is None else self.offset / units.size
        outcome, terms = self.outcome.in_units(*units), tuple(term.replace(scale=None) for term in self.terms)
        return Problems(X, y, self.row_weights, None, outcome, offset, terms, jitter=self._jitter(y))

    def _jitter(self, y: np.ndarray) -> np.ndarray | None:
        """Equal values are spread evenly across the gap to the nearest other, as if they had been rounded."""
        if np.diff(np.sort(y)).all() or self.outcome.known_scale is not None:
            return None
        order = np.argsort(y, kind="stable")
        values, firsts, counts = np.unique(y[order], return_index=True, return_counts=True)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        X, net = self.basis.white.X, self.units.into(self.net)
        unexplained = np.inf if self.basis.defect else np.sqrt(12 * np.mean((net - X @ (net @ X) / len(y)) ** 2))
        steps = np.minimum(gaps[:-1], gaps[1:]).clip(max=min(1.0, unexplained))
        places = (np.arange(len(y)) - firsts.repeat(counts) + 0.5) / counts.repeat(counts) - 0.5
        jitter = np.empty(len(y))
        jitter[order] = steps.repeat(counts) * places
        return np.where(self.outcome.exact(self.y), jitter, 0.0)


def stacked(singles: Sequence[Problems]) -> Problems:
    """A batch from problems that have no such axis. What they all share is not copied."""

    def stack(*leaves: Numeric) -> np.ndarray:
        if all(leaf is leaves[0] for leaf in leaves):
            return np.atleast_1d(leaves[0])[None]
        return np.stack([np.atleast_1d(leaf) for leaf in leaves])

    def field(get: Callable[[Problems], Numeric]) -> Numeric:
        return jax.tree.map(stack, *map(get, singles))

    def per_row(name: str) -> Numeric:
        values = [getattr(one, name) for one in singles]
        if all(value is None for value in values):
            return 0.0
        return stack(*(np.zeros(len(singles[0].y)) if value is None else value for value in values))

    terms = zip(singles[0].terms, field(lambda one: [term.values for term in one.terms]), strict=True)
    return Problems(
        X=field(lambda one: one.X),
        y=field(lambda one: one.y),
        weights=field(lambda one: one.weights),
        tau=np.array([[one.tau] for one in singles], float),
        outcome=field(lambda one: one.outcome),
        offset=per_row("offset"),
        terms=tuple(term.replace(values=values) for term, values in terms),
        prior=field(lambda one: one.prior),
        scale=field(lambda one: one.scale),
        jitter=per_row("jitter"),
    )
