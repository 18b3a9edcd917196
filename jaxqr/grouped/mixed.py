"""Gibbs steps for a linear mixed model whose errors are normal, with precisions that are given afresh in each step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Designs, PerColumn, PerProblem, PerRow
from jaxqr.grouped import nesting
from jaxqr.grouped.streams import Streams
from jaxqr.terms.base import Columns

TINY = 1e-300  # keeps a ratio of nothing to nothing finite


class Draw(NamedTuple):
    """One state of the model."""

    coefficients: PerColumn
    effects: list[np.ndarray]  # (lanes, size, labels) for each term
    precisions: list[np.ndarray | None]  # (lanes, size, size), or None for fixed effects
    prior: PerColumn  # the precision of each coefficient's


class Mixed:
    """y = Xβ + the terms' effects + error. Each of the `blocks` of β shares a variance, which is learnt too."""

    def __init__(
        self, X: Designs, blocks: Sequence[slice], terms: Sequence[Columns], weights: PerRow, sd: PerProblem
    ) -> None:
        """Every effect starts at zero, with the standard deviation `sd`."""
        self.X, self.blocks, self.terms, lanes = np.ascontiguousarray(X.mT), blocks, terms, len(X)
        self._values = [np.ascontiguousarray(term.values.mT) for term in terms]
        self._families = [
            (some, nesting.Family(X, [terms[k] for k in some], weights)) for some in nesting.families(terms)
        ]
        self._priors = [term.replace(values=term.values[0]).covariance_prior for term in terms]
        self._block_precisions = [sd**-2.0 for _ in blocks]
        self.coefficients = self._prior = np.zeros((lanes, X.shape[-1]))
        self.effects = [np.zeros((lanes, term.values.shape[-1], term.count)) for term in terms]
        self.precisions = [
            None if term.law == "fixed" else np.eye(term.values.shape[-1]) / sd[..., None] ** 2 for term in terms
        ]
        self._parts = [0 * values for values in self._values]  # each column's share of the fitted values

    @property
    def state(self) -> Draw:
        """A record that later steps leave alone."""
        return Draw(self.coefficients, list(self.effects), list(self.precisions), self._prior)

    def step(
        self, rng: Streams, y: PerRow, o: PerRow, prior: PerColumn, scales: Sequence[PerProblem]
    ) -> tuple[PerRow, PerRow]:
        """Draw everything, and return Xβ and the terms' part. `scales` are of the terms' priors, then the blocks'."""
        self._prior = prior = prior + 0 * self.coefficients
        for block, precision in zip(self.blocks, self._block_precisions, strict=True):
            prior[:, block] = precision
        # β moves together with each family in turn, since any of them may be able to stand in for a column of X.
        for some, family in self._families:
            rest = sum((part.sum(1) for k, part in enumerate(self._parts) if k not in some), 0.0)
            self.coefficients, effects = family.draw(rng, y - rest, o, prior, [self.precisions[k] for k in some])
            linear = (self.coefficients[:, None] @ self.X)[:, 0]
            errors, weighted = y - rest - linear, o * family.importance
            for k, drawn in zip(some, effects, strict=True):
                self.effects[k], self._parts[k] = drawn, self._values[k] * drawn.take(self.terms[k].index, -1)
                for part in self._parts[k].swapaxes(0, 1):
                    errors -= part
            for k, importance in zip(some, family.of_labels, strict=True):
                if self.precisions[k] is not None:
                    self._draw_precision(rng, k, importance, scales[k])
                    self._stretch(rng, k, errors, weighted, scales[k])
        for k, (block, scale) in enumerate(zip(self.blocks, scales[len(self.terms) :], strict=True)):
            self._block_precisions[k] = shared_precision(
                rng, self.coefficients[:, block], scale, self._block_precisions[k]
            )
        return linear, y - linear - errors

    def _draw_precision(self, rng: Streams, k: int, importance: PerRow, scale: PerProblem) -> None:
        """Huang and Wand's (2013) prior, as in `kernels/covariance.py`, with Bartlett's decomposition."""
        term, effects, old = self.terms[k], self.effects[k], self.precisions[k]
        assert old is not None
        lanes, size, _ = effects.shape
        identity = np.eye(size)
        if term.law == "shared":
            self.precisions[k] = (
                identity * shared_precision(rng, effects.reshape(lanes, -1), scale, old[:, 0, :1])[..., None]
            )
            return
        freedom, block = self._priors[k]
        auxiliary = rng.chisquare(freedom + block, (lanes, size)) / (freedom * np.diagonal(old, 0, 1, 2) + scale**-2)
        squares = (effects * importance[:, None]) @ effects.mT + freedom * auxiliary[:, None] * identity
        count = freedom + importance.sum(1, keepdims=True) + block - 1
        pivots = rng.chisquare(count - np.arange(size) * (block > 1), (lanes, size))[:, None] * identity
        if block == 1:
            self.precisions[k] = pivots / np.diagonal(squares, 0, 1, 2)[:, None]
            return
        triangle = np.sqrt(pivots) + np.tri(size, k=-1) * rng.normal(squares.shape)
        root = np.linalg.solve(np.linalg.cholesky(squares).mT, triangle)
        self.precisions[k] = root @ root.mT

    def _stretch(self, rng: Streams, k: int, errors: PerRow, o: PerRow, scale: PerProblem) -> None:
        """Scale each column's effects together with their sd: without this a small sd would hardly move."""
        term, precision = self.terms[k], self.precisions[k]
        assert precision is not None
        if term.law == "shared" and precision.shape[-1] > 1:
            return
        (freedom, block), stretches = self._priors[k], np.ones(self.effects[k].shape[:2])
        for j, part in enumerate(self._parts[k].swapaxes(0, 1)):
            weighted = o * part
            curvature = np.vecdot(weighted, part) + TINY
            stretch = 1 + np.vecdot(weighted, errors) / curvature + rng.normal(curvature.shape) / curvature**0.5
            old, new = (freedom * precision[:, j, j] + (value / scale[:, 0]) ** 2 for value in (1, stretch))
            stretches[:, j] = np.where(rng.uniform(old.shape) < (old / new) ** ((freedom + block) / 2), stretch, 1)
            errors -= (stretches[:, j, None] - 1) * part
        if len(self._families) > 1:
            self._parts[k] *= stretches[..., None]
        self.effects[k] = self.effects[k] * stretches[..., None]
        self.precisions[k] = precision / (stretches[:, None] * stretches[..., None])


def shared_precision(rng: Streams, values: PerColumn, scale: PerProblem, old: PerProblem) -> PerProblem:
    """The precision of centred normals whose sd is half-Cauchy."""
    auxiliary = rng.chisquare(2, old.shape) / (old + scale**-2)
    return rng.chisquare(values.shape[1] + 1, old.shape) / (auxiliary + (values**2).sum(1, keepdims=True))
