"""Comparing models at each level, by leave-one-out density or by K-fold pinball loss."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.core.axes import Draws, aligned
from jaxqr.fitting import loo
from jaxqr.fitting.fitted import comparable
from jaxqr.fitting.folds import held_out
from jaxqr.fitting.settings import Settings
from jaxqr.outcomes import check_loss
from jaxqr.plan.dataset import Dataset


class Pointwise(NamedTuple):
    """Each row's share of the criterion, as (levels, rows), with the rows' independent units."""

    levels: np.ndarray
    values: np.ndarray
    units: np.ndarray
    more: dict[str, Any]


def leave_one_out(dataset: Dataset, levels: np.ndarray, draws: Draws, rates: Sequence[float | None]) -> Pointwise:
    """Each row's log density, had it been left out."""
    comparable(dataset.outcome)
    if not dataset.outcome.has_working_likelihood:
        raise ValueError(f"a {type(dataset.outcome).__name__} outcome has no density to leave rows out of: use kfold")
    draws = aligned(draws)
    results = [
        loo.left_out(dataset, tau, {name: values[:, :, t] for name, values in draws.items()}, rate)
        for t, (tau, rate) in enumerate(zip(levels, rates, strict=True))
    ]
    pointwise, penalties, shapes = zip(*results, strict=True)
    return Pointwise(levels, np.array(pointwise), _units(dataset), {"p_loo": penalties, "pareto_k": shapes})


def k_fold(dataset: Dataset, settings: Settings, folds: int, thin: int) -> Pointwise:
    """Each row's held-out pinball loss."""
    comparable(dataset.outcome)
    units, levels, weights = _units(dataset), settings.levels, dataset.row_weights
    if checks.count("folds", folds, least=2) > units.max() + 1:
        raise ValueError(f"folds must be at most the {units.max() + 1} rows or clusters, not {folds}")
    if settings.prior is NotImplemented:
        raise ValueError("kfold refits the model, and a custom prior is not stored with a saved fit")
    if dataset.dependence.periods is None or dataset.dependence.clusters:
        fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % folds
    else:  # neighbours in time would give each other away
        fold = units * folds // (units.max() + 1)
    mu = held_out(dataset, settings, fold, thin)
    outcome, tau = dataset.outcome, levels[:, None]
    losses = check_loss(outcome.quantile(dataset.y) - outcome.predicted(mu, tau), tau)
    return Pointwise(levels, losses * weights / len(fold), units, {})


def totals(pointwise: Pointwise, method: str) -> pd.DataFrame:
    """The criterion and its standard error at each level."""
    name = "elpd" if method == "loo" else "pinball"
    columns = {name: pointwise.values.sum(1), "se": _se(pointwise.values, pointwise.units), **pointwise.more}
    return pd.DataFrame(columns, pd.Index(pointwise.levels, name="tau"))


def compare(fits: Mapping[str, Any], method: str = "loo", folds: int = 10) -> pd.DataFrame:
    """Rank fits of the same rows at each level, best first, with each one's paired difference from the best."""
    checks.choice("method", method, ("loo", "kfold"))
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(hasattr(fit, "_pointwise") for fit in fits.values()):
        raise TypeError("fits must be a dict of two or more results of jaxqr.fit")
    first = next(iter(fits.values()))
    for name, fit in fits.items():
        same = [(f.levels, f.design.observed(), _units(f._dataset)) for f in (fit, first)]
        if not all(map(np.array_equal, *same)):
            raise ValueError(f"fit {name!r} differs from the first in its levels, rows, response or clusters")
    scores = {name: fit._pointwise(method, folds) for name, fit in fits.items()}
    values = np.array([score.values for score in scores.values()])  # (models, levels, rows)
    sign = 1 if method == "loo" else -1
    gaps = values - values[(sign * values.sum(2)).argmax(0), np.arange(len(first.levels))]
    tables = {
        name: totals(score, method).assign(difference=gap.sum(1), difference_se=_se(gap, score.units))
        for (name, score), gap in zip(scores.items(), gaps, strict=True)
    }
    table = pd.concat(tables, names=["model"]).swaplevel()
    return table.sort_values(["tau", "difference"], ascending=[True, sign < 0])


def _units(dataset: Dataset) -> np.ndarray:
    """Each row's first cluster, or else its period, or else itself."""
    known = *dataset.dependence.clusters, dataset.dependence.periods, np.arange(len(dataset.y))
    return next(index for index in known if index is not None)


def _se(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    centred = values - values.mean(1, keepdims=True)
    sums = np.array([np.bincount(units, row) for row in centred])
    return np.sqrt(sums.shape[1]) * sums.std(1, ddof=1)
