"""Warnings about data on which quantile regression, or its intervals, should not be trusted."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxqr.checks import listed, warn
from jaxqr.data.design import Design
from jaxqr.fitting import inputs, outliers
from jaxqr.fitting.settings import Settings
from jaxqr.plan import coordinates
from jaxqr.plan.algebra import squared_lengths
from jaxqr.plan.calibrate import Calibrated, too_wide
from jaxqr.plan.dataset import Dataset
from jaxqr.priors import Normal

FEWEST_BEYOND, FEWEST_OF_SUBGROUP = 5, 3  # rows beyond the quantile
FEWEST_CLUSTERS = 15
FEWEST_TIES, TIED_SHARE = 5, 0.1  # rows with one value: both are passed before quantiles visibly move in steps
PERFECT = 1e-9  # residuals, relative to the range of y
CONFLICT = 3.0  # standard deviations between a prior's mean and the data's estimate: 0.3% of honest priors
UNSEEN_SHARE = 0.25  # of a coefficient's variance, from directions in which the data set no limit
ROUNDING = 1e-9  # so that 50 rows at τ = 0.9 count as 5


def about_data(design: Design, dataset: Dataset, levels: np.ndarray) -> None:
    """Few clusters, wild predictors, heavy ties, and levels that too few rows lie beyond."""
    for role, index in zip(inputs.CLUSTER_ROLES, dataset.dependence.clusters, strict=False):
        if (count := index.max() + 1) < FEWEST_CLUSTERS:
            warn(
                f"there are only {count} clusters in {design.roles[role]}: "
                f"intervals are unreliable with fewer than {FEWEST_CLUSTERS}"
            )
    outliers.in_predictors(design)
    if dataset.outcome.known_scale is not None:
        return
    rows, beyond = len(design.y), np.minimum(levels, 1 - levels) + ROUNDING
    ordered, allowed = np.sort(dataset.y[dataset.outcome.exact(dataset.y)]), int(max(FEWEST_TIES, TIED_SHARE * rows))
    if np.count_nonzero(ordered[allowed:] == ordered[:-allowed]):
        values, counts = np.unique(ordered, return_counts=True)
        warn(
            f"{design.response} has heavy ties: {counts.max()} of {rows} rows equal {values[counts.argmax()]:z.15g}. "
            "Its quantiles move in steps and intervals are unreliable; for counts, use outcome=outcomes.Count()"
        )
    if (extreme := rows * beyond < FEWEST_BEYOND).any():
        warn(
            f"too few rows lie beyond the quantile at tau = {listed(levels[extreme])} "
            f"(fewer than {FEWEST_BEYOND} of {rows}): estimates and intervals there are unreliable"
        )
    if design.X.all():  # no subgroups
        return
    thin = _subgroup_sizes(design) * beyond[~extreme, None] < FEWEST_OF_SUBGROUP
    if thin.any():
        warn(
            f"too few rows of a subgroup lie beyond the quantile at tau = {listed(levels[~extreme][thin.any(1)])} "
            f"for {listed(np.array(design.terms)[thin.any(0)])} (fewer than {FEWEST_OF_SUBGROUP}): "
            "the data set no firm limit on that side, so the interval is wide and rests on the other rows' tail"
        )


def about_fit(
    design: Design,
    dataset: Dataset,
    levels: np.ndarray,
    means: Mapping[str, np.ndarray],
    calibrated: Sequence[Calibrated] = (),
) -> None:
    """The outcome's own doubts, perfect fits, and wild responses that carry a quantile."""
    mu = dataset.fitted(means)
    hidden = [one.hidden for one in calibrated if one.hidden is not None]  # wherever the posterior mean puts them
    used = np.where(hidden, np.nan, mu) if hidden else mu
    for message in dataset.outcome.doubts(dataset.y, used.T, levels, design.X.shape[1]):
        warn(message)
    if dataset.outcome.known_scale is not None:
        return
    if np.abs(dataset.y - mu[0]).max() <= PERFECT * (dataset.y.max() - dataset.y.min() or max(abs(dataset.y[0]), 1)):
        warn(f"the fit of {design.response} is perfect: without noise, standard errors mean nothing")
    else:
        outliers.in_response(design, dataset, levels, mu, calibrated)


def about_prior(design: Design, dataset: Dataset, settings: Settings, calibrated: Sequence[Calibrated]) -> None:
    """Coefficients that the data cannot see or calibrate, and a normal prior that the data contradict."""
    if settings.shrinks and design.basis.constant.any():
        names = listed(np.array(design.terms)[design.basis.constant])
        warn(f"{names}: a constant column says nothing about its coefficient, which is set to zero")
    if settings.shrinks and calibrated and too_wide(dataset):
        warn(
            f"{len(design.y)} rows are too few to calibrate {len(design.terms)} coefficients: "
            "a slope that the data cannot single out is shrunk with its interval, which may be too narrow"
        )
    if not isinstance(settings.prior, Normal) or design.basis.defect or too_wide(dataset):
        return
    matrix, worst = design.basis.white.matrix, (CONFLICT, "")
    for tau, found in zip(settings.levels, calibrated, strict=False):
        mean, sd = coordinates.stated_normal(dataset, settings.prior, found.weak_sd)
        estimate, se = dataset.units.coefficients(found.estimate, matrix), found.errors(dataset)
        gaps = np.abs(estimate - mean) / np.hypot(se, sd)
        j = gaps.argmax()
        message = (
            f"the prior and the data conflict for {design.terms[j]} at tau = {tau}: the prior says "
            f"{mean[j]:.4g} ± {sd[j]:.2g} and the data alone {estimate[j]:.4g} ± {se[j]:.2g}. The fit lies between them"
        )
        worst = max(worst, (gaps[j], message))
    if worst[1]:
        warn(worst[1])


def unidentified_terms(dataset: Dataset, found: Calibrated | None) -> list[str]:
    """The coefficients that move most along the directions in which the data set no limit."""
    if found is None or found.unseen is None or not found.unseen.any():
        return []
    if too_wide(dataset):
        return dataset.basis.terms[:1]
    matrix = dataset.basis.white.matrix
    shares = squared_lengths(matrix @ found.unseen) / (squared_lengths(matrix) + np.finfo(float).tiny)
    return [
        term
        for term, share in zip(dataset.basis.terms, shares, strict=True)
        if share >= min(UNSEEN_SHARE, shares.max())
    ]


def _subgroup_sizes(design: Design) -> np.ndarray:
    """For each column that is a dummy or is mostly zero, the rows that decide its coefficient; else infinity."""
    X, (white, matrix, _) = design.X, design.basis.white
    sizes, used = np.full(X.shape[1], np.inf), np.count_nonzero(X, 0)
    some = [j for j in np.flatnonzero(used < len(X)) if used[j] and (used[j] < len(X) / 2 or X[:, j].sum() == used[j])]
    if some and not design.basis.defect:
        influence = (white @ (matrix[some] / np.abs(matrix[some]).max(1, keepdims=True)).T) ** 2
        sizes[some] = influence.sum(0) ** 2 / (influence**2).sum(0)
    return sizes
