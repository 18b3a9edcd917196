"""Eliminating the terms' effects from the pilot's normal equations, at a cost linear in rows and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from jaxqr.core import csr
from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan.algebra import times, total, transposed
from jaxqr.plan.problems import Problems
from jaxqr.terms.base import Columns

SOLVED, MOST_STEPS = 1e-9, 500  # for conjugate gradients: the relative residual, and a limit that keeps the cost linear


def sums_by(index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sums of the rows with each index. Rows are the second axis."""
    rows = len(index)
    members = sparse.csc_array((np.ones(rows), index, np.arange(rows + 1)), (index.max() + 1, rows))
    by_row = values.swapaxes(0, 1)
    return np.asarray(members @ by_row.reshape(rows, -1)).reshape(-1, *by_row.shape[1:]).swapaxes(0, 1)


class Latent(NamedTuple):
    """One term's effects, flat, and their prior variance."""

    effects: PerColumn
    variance: PerProblem


class Eliminated(NamedTuple):
    """Newton's step for one term's effects is `step - response·(β's step)`."""

    step: PerColumn
    response: Designs
    freedom: PerProblem  # how many effects the data determine, rather than their prior


class Absorbed(NamedTuple):
    """The problem that is left for β."""

    X: Designs
    slopes: PerRow
    between: Squares  # the precision that comes from the effects' prior
    variance: PerRow  # of the effects' part of each fitted value
    terms: list[Eliminated]


def absorb(problems: Problems, latent: Sequence[Latent], curvature: PerRow, slopes: PerRow) -> Absorbed:
    """Given each row's derivatives of minus the log likelihood. One term is exact; several get one pass in turn."""
    X, terms = problems.X, []
    between: Numeric = 0.0
    variance: Numeric = 0.0
    for term, (effects, prior) in zip(problems.terms, latent, strict=True):
        z, index, size = term.values, term.index, term.values.shape[-1]
        weighted = (z * curvature[..., None])[..., None]
        precision = sums_by(index, weighted * z[..., None, :]) + np.eye(size) / prior[..., None, None]
        covariance = 1 / precision if size == 1 else np.linalg.inv(precision)
        response = covariance @ sums_by(index, weighted * X[..., None, :])
        gradient = sums_by(index, z * slopes[..., None]) + (effects / prior).reshape(len(prior), -1, size)
        step = times(covariance, gradient).reshape(effects.shape)

        X, slopes = X - transposed(response[:, index], z), slopes - curvature * term.times(step)
        variance = variance + (z * times(covariance[:, index], z)).sum(-1)
        response = response.reshape(*effects.shape, -1)
        between = between + response.mT @ response / prior[..., None]
        terms.append(Eliminated(step, response, total(size - np.trace(covariance, 0, -2, -1) / prior)))
    return Absorbed(X, slopes, between, variance, terms)


class Within(NamedTuple):
    """One problem's columns, less what any number of terms can stand in for. Lists hold an array for each term."""

    X: np.ndarray  # X - Z·response
    responses: list[np.ndarray]  # (labels, effects of a label, columns)


def within(X: np.ndarray, curvature: np.ndarray, terms: Sequence[Columns], priors: Sequence[np.ndarray]) -> Within:
    """Regress X on the terms, whose effects have these precision matrices, by conjugate gradients."""
    blocks, inverses = [], []
    for term, prior in zip(terms, priors, strict=True):
        size, z = term.values.shape[1], term.values
        blocks.append(csr.of_rows(z, size * term.index[:, None] + np.arange(size), size * term.count))
        own = (blocks[-1].T @ (curvature[:, None] * z)).reshape(-1, size, size) + prior
        inverses.append(1 / own if size == 1 else np.linalg.inv(own))
    Z, steer = sparse.hstack(blocks, "csr"), _block_diagonal(inverses)
    pull = Z.T @ (curvature[:, None] * X)
    found = steer @ pull  # which is exact for one term
    if len(terms) > 1:
        each = [np.broadcast_to(prior, inverse.shape) for prior, inverse in zip(priors, inverses, strict=True)]
        matrix = Z.T @ (Z * curvature[:, None]) + _block_diagonal(each)
        found = np.column_stack([cg(matrix, side, rtol=SOLVED, maxiter=MOST_STEPS, M=steer)[0] for side in pull.T])
    parts = np.split(found, np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int))
    return Within(X - Z @ found, [p.reshape(t.count, -1, X.shape[1]) for t, p in zip(terms, parts, strict=True)])


def _block_diagonal(stacks: Sequence[np.ndarray]) -> sparse.csr_array:
    parts = [sparse.bsr_array((stack, np.arange(len(stack)), np.arange(len(stack) + 1))).tocsr() for stack in stacks]
    return sparse.block_diag(parts, "csr") if len(parts) > 1 else parts[0]
