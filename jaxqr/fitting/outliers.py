"""Warnings about wild values, such as missing-value codes, in the places where they decide a fit."""

from collections.abc import Sequence

import numpy as np

from jaxqr.checks import listed, warn
from jaxqr.classical.wild import ordinary_range
from jaxqr.data.design import Design
from jaxqr.plan.algebra import row_variances
from jaxqr.plan.calibrate import Calibrated
from jaxqr.plan.dataset import Dataset

GAP = 5  # a value this many times as far out as the one before it is worth a word, if it matters
BEYOND = 1.5  # times the ordinary responses' reach: a fit out there has been drawn by wild ones
PLAUSIBLE = 2.0  # pilot sds: a fit that is free to lie anywhere in a gap reaches its far side within them
ROUNDING = 1e-9  # so that one row in ten counts as the share beyond τ = 0.9
POPULATION = 3  # so many different far values, all close to the fit, are a real subgroup and no codes
GLANCE, FAR_OUT = 500, 15  # rows to glance at, and the typical distances within which a column needs no closer look
DECISIVE = 0.5  # the share of a column's sum of squares from which its wild rows decide its coefficient


def in_response(
    design: Design, dataset: Dataset, levels: np.ndarray, mu: np.ndarray, calibrated: Sequence[Calibrated]
) -> None:
    """`mu` is (levels, rows). A level's pilot, if it has one, shows where the fit could lie without its prior."""
    centre, reach = ordinary_range(design.y, GAP)
    if not (far := np.abs(design.y - centre) > reach).any():
        return
    fits, carried = mu - (0 if design.offset is None else design.offset), {}
    for t, tau in enumerate(levels):
        extremes = [fits[t], *(_plausible(dataset, calibrated[t]) if calibrated else ())]
        explained = far & (np.abs(design.y - fits[t]) <= 2 * reach)
        real = explained if len(np.unique(design.y[explained])) >= POPULATION else np.zeros_like(far)
        for side, share in (1, 1 - tau), (-1, tau):
            wild = far & ~real & (side * (design.y - centre) > 0)
            drawn = (side * (np.array(extremes) - centre) > BEYOND * reach).any(0)
            for term in dataset.terms:  # a label's effect is held back, but its rows' quantile is wild all the same
                drawn |= (np.bincount(term.index, wild) / np.bincount(term.index) > share - ROUNDING)[term.index]
            if (wild & drawn).any():
                carried[tau] = wild & drawn
    if carried:
        rows = np.any(list(carried.values()), 0)
        values, counts = np.unique(design.observed()[rows], return_counts=True)
        warn(
            f"{design.response} holds {listed(map(_number, values[np.argsort(-counts)]), 3)}, far beyond its other "
            f"values, in {_rows(design, rows)}. For some rows that carries the quantile at tau = {listed(carried)}: "
            "if it stands for a missing value, replace it with NaN"
        )


def in_predictors(design: Design) -> None:
    """A wild x is real leverage, which no quantile fit resists."""
    X = design.X
    glance = np.sort(X[:: max(1, len(X) // GLANCE)], axis=0)
    lower, middle, upper = (glance[quarters * len(glance) // 4] for quarters in (1, 2, 3))
    furthest = np.maximum(X.max(0) - middle, middle - X.min(0))
    told = np.zeros(len(X), bool)
    for j in (furthest > FAR_OUT / 2 * (upper - lower)).nonzero()[0]:
        centre, reach = ordinary_range(X[:, j], GAP)
        squares = (X[:, j] - centre) ** 2
        far = squares > reach**2
        if (far & ~told).any() and squares[far].sum() > DECISIVE * squares.sum():
            told |= far
            warn(
                f"the coefficient of {design.terms[j]} is decided by {_rows(design, far)}, where {design.terms[j]} is "
                f"{_number(X[squares.argmax(), j])} while the others lie from {X[~far, j].min():.4g} to "
                f"{X[~far, j].max():.4g}: if it stands for a missing value, replace it with NaN"
            )


def _plausible(dataset: Dataset, found: Calibrated) -> np.ndarray:
    """The lower and upper limits of each row's fitted value, by the pilot."""
    X = dataset.basis.white.X
    sd = np.sqrt(row_variances(X, found.root)) if len(found.root) == X.shape[1] else 0
    return np.asarray(
        dataset.units.centre + dataset.units.size * (X @ found.centre + np.outer([-1, 1], PLAUSIBLE * sd))
    )


def _rows(design: Design, rows: np.ndarray) -> str:
    return f"row{'s' * int(rows.sum() > 1)} {listed(design.row_names[rows], 4)}"


def _number(value: float) -> str:
    return f"{value:.15g}"
