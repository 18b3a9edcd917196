"""What fixed effects leave of the design matrix."""

import numpy as np

from jaxqr.plan.absorb import within
from jaxqr.plan.dataset import Dataset
from jaxqr.terms.base import Columns

ABSORBED = 1e-5  # of a column's spread: what is left of it beside the effects is then the solver's error
NO_PRIOR = np.full((1, 1), 1e-12)


def among(dataset: Dataset) -> list[Columns]:
    """The terms of fixed effects."""
    return [term for term in dataset.terms if term.law == "fixed"]


def demeaned(X: np.ndarray, dataset: Dataset) -> np.ndarray:
    """X less its least-squares fit by the fixed effects."""
    terms, weights = among(dataset), dataset.row_weights
    return within(X, weights, terms, [NO_PRIOR] * len(terms)).X


def defect(dataset: Dataset) -> str | None:
    """Why the coefficients cannot be told from the fixed effects, if they cannot."""
    basis, terms, (rows, columns) = dataset.basis, among(dataset), dataset.basis.X.shape
    if not terms:
        return None
    if (unknowns := columns - basis.intercept + sum(term.count - 1 for term in terms) + 1) >= rows:
        return f"there are {unknowns:,} coefficients and fixed effects, but only {rows:,} rows"
    if basis.defect or columns == basis.intercept:
        return basis.defect
    rest = demeaned(basis.white.X[:, int(basis.intercept) :], dataset)  # what each adds to the earlier ones
    lost = np.abs(np.diag(np.linalg.qr(rest, mode="r"))) < ABSORBED * rows**0.5
    if not lost.any():
        return None
    column = basis.intercept + lost.argmax()
    alone = demeaned(basis.standard.X[:, [column]], dataset).std() < ABSORBED
    reason = "is fixed by the labels" if alone else "is fixed by the labels and the earlier terms together"
    return f"{basis.terms[column]} {reason}, so the fixed effects absorb it"
