"""Eliminating the terms' effects from the pilot's normal equations, at a cost linear in rows and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxqr.core.axes import Designs, Numeric, PerColumn, PerProblem, PerRow, Squares
from jaxqr.plan.algebra import times, total, transposed
from jaxqr.plan.problems import Problems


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
