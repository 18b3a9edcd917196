"""Whether the share of rows below each fitted quantile is its level, in every part of the data.

The asymmetric Laplace law is only a working likelihood, so data simulated from it say nothing about a fit. This does.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from jaxqr.data import frames
from jaxqr.fitting import inputs
from jaxqr.fitting.centiles import Distribution
from jaxqr.fitting.surface import Surface
from jaxqr.outcomes import Count, Survival

ROWS_A_BIN, MOST_BINS, MOST_CATEGORIES = 100, 8, 40
FITTED = "fitted"


def shares(fit: Surface, new: Any, by: str | None, level: float) -> pd.DataFrame:
    """The table of `Fitted.calibration`."""
    design, data = fit.design, fit.design.frame if new is None else new
    table, y, mu = frames.Table(data), design.observed(data), np.sort(fit._mu(data))
    for name in [*fit.outcome.columns.values(), *([] if by is None else [by])]:
        if new is None and name not in table.names:
            raise ValueError(f"the fit did not keep the column {name!r}: give the rows again, as new=data")
        frames.require(name, table.names)
    outcome, tau = inputs.on_rows(design, fit.outcome, data), fit.levels[:, None]
    weight = design.roles.get("weights")
    weights = frames.as_weights(table.select([weight])[weight]) if weight in table.names else np.ones(len(y))
    roles = [name for name in dict.fromkeys(design.roles.values()) if name in table.names]
    labelled = table.select(roles).notna().all(axis=1).to_numpy() if roles else True
    if new is None or np.array_equal(y[~np.isnan(y + mu[:, 0]) & (weights > 0) & labelled], design.observed()):
        mu = np.where(np.reshape(labelled, (-1, 1)), np.sort(fit._mu_as_fitted(data)), np.nan)
    key = pd.Series(_middle(fit, data, mu)) if by is None else table.select([by])[by]
    below, known = _below(fit, outcome, y, mu), (~np.isnan(y + mu[:, 0] + weights) & key.notna().to_numpy())
    if not (known := known & ~np.isnan(below).any(0)).any():
        raise ValueError("the new data have no complete row")
    weights = (weights * outcome.informative(mu.T))[:, known]
    index, places = _bins(key[known], by or FITTED)

    def sums(values: np.ndarray, units: np.ndarray = index) -> np.ndarray:
        return np.array([np.bincount(units, row) for row in values])

    with np.errstate(all="ignore"):
        share, misses = sums(weights * below[:, known]) / sums(weights), weights * (below[:, known] - tau)
        variance = tau * (1 - tau) * sums(weights**2)
        if isinstance(outcome, Survival):
            variance = np.maximum(variance, sums(misses**2))
        for name in set(fit._dependent_columns) & set(table.names):
            cells = pd.factorize(table.select([name])[name][known], use_na_sentinel=False)[0] * len(places) + index
            cells, units = np.unique(cells, return_inverse=True)
            centred = misses - weights * (share - tau)[:, index]
            variance = np.maximum(variance, sums(sums(centred, units) ** 2, cells % len(places)))
        rows = tau * (1 - tau) * sums(weights) ** 2 / variance  # independent ones that would tell as much
        lower, upper = (betaincinv(rows * tau + 0.5, rows * (1 - tau) + 0.5, (1 + k * level) / 2) for k in (-1, 1))
    columns = {"share": share, "lower": lower, "upper": upper, "rows": sums(weights > 0).astype(int)}
    labels = pd.MultiIndex.from_product([fit.levels, places], names=["tau", by or FITTED])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, labels)


def _middle(fit: Surface, data: Any, mu: np.ndarray) -> np.ndarray:
    """The middle level's quantile, less any groups' effects: those lean towards the responses of their rows."""
    t = len(fit.levels) // 2
    if not fit._groupings:
        return mu[:, t]
    return np.asarray(fit._coefficient_rows(data) @ fit._joint.estimate[t] + fit.design.offset_in(data)[:, 0])


def _below(fit: Surface, outcome: Any, y: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """(levels, rows): whether a row lies below its quantile, or the chance that it does if it is not known."""
    tau = fit.levels[:, None]
    quantiles, (low, high) = outcome.underlying(mu.T, tau), outcome.span(y)
    if isinstance(outcome, Count):
        return np.asarray((quantiles - y).clip(0, 1))
    if not isinstance(outcome, Survival):
        return np.asarray(1.0 * (high <= quantiles))
    # A row that was censored at the centile u counts by its martingale, so that it is not simply taken to fit.
    centile = Distribution(fit).centiles(quantiles.T, low)
    hazard = 1 / (1 - np.minimum(centile, tau))
    return np.asarray(tau + (1 - tau) * (outcome.event * (centile <= tau) * hazard - (hazard - 1)))


def _bins(key: pd.Series, name: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's bin, and the bins' categories or median values."""
    if pd.api.types.is_numeric_dtype(key) and key.nunique() > MOST_BINS:
        count = np.clip(len(key) // ROWS_A_BIN, 2, MOST_BINS)
        index = np.unique(pd.qcut(key, count, labels=False, duplicates="drop").fillna(0), return_inverse=True)[1]
        return index, pd.Index(key.groupby(index).median())
    key = frames.as_categories(key)
    if len(key.cat.categories) > MOST_CATEGORIES:
        raise ValueError(f"{name} has over {MOST_CATEGORIES} categories: give a column with fewer, or a numeric one")
    return key.cat.codes.to_numpy(int), key.cat.categories
