"""Comparing models at each level, by leave-one-out density or by K-fold pinball loss."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr import checks, runner
from jaxqr.core.axes import Draws, aligned
from jaxqr.fitting import samplers
from jaxqr.fitting.fitted import comparable
from jaxqr.fitting.settings import Settings
from jaxqr.outcomes import check_loss
from jaxqr.plan.build import build, with_terms
from jaxqr.plan.dataset import Dataset


class Pointwise(NamedTuple):
    """Each row's share of the criterion, as (levels, rows), with the rows' independent units."""

    levels: np.ndarray
    values: np.ndarray
    units: np.ndarray
    more: dict[str, Any]


def log_likelihood(dataset: Dataset, tau: float, mu: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """Each row's working log density, along the last axis."""
    outcome, weights = dataset.outcome, _weights(dataset)
    constant = np.log(tau * (1 - tau) * weights / sigma) if outcome.known_scale is None else 0
    return np.asarray(constant - outcome.loss(dataset.y, mu, tau) * weights / sigma)


def leave_one_out(dataset: Dataset, levels: np.ndarray, draws: Draws, rates: Sequence[float | None]) -> Pointwise:
    """Each row's log density, had it been left out. A calibrated level is scored at a fitted Laplace scale."""
    import arviz_stats
    import xarray

    comparable(dataset.outcome)
    if not dataset.outcome.has_working_likelihood:
        raise ValueError(f"a {type(dataset.outcome).__name__} outcome has no density to leave rows out of: use kfold")
    draws = aligned(draws)
    y, outcome, weights, results = dataset.y, dataset.outcome, _weights(dataset), []
    checks.memory(8 * len(y) * draws["sigma"][..., 0].size, f"leave-one-out on {len(y):,} rows (use kfold instead)")
    for t, (tau, rate) in enumerate(zip(levels, rates, strict=True)):
        at_level = {name: values[:, :, t] for name, values in draws.items()}
        mu, sigma = dataset.fitted(at_level), at_level["sigma"][..., None] if rate is None else rate
        log_density = functools.partial(log_likelihood, dataset, tau)
        groups = {
            "posterior": ("beta", "term", at_level["beta"]),
            "log_likelihood": ("y", "row", log_density(mu, sigma)),
        }
        tree = {k: xarray.Dataset({name: (("chain", "draw", dim), v)}) for k, (name, dim, v) in groups.items()}
        found = arviz_stats.loo(xarray.DataTree.from_dict(tree), pointwise=True)
        values, penalty = found.elpd_i.to_numpy(), float(found.p)
        if rate is not None:  # 1/σ is then no parameter of the errors, and would not compare between models
            shares = np.exp(found.log_weights.transpose("chain", "draw", "row").to_numpy())
            left_out = (shares * mu).sum((0, 1)) / shares.sum((0, 1))
            scale = np.mean(weights * outcome.loss(y, left_out, tau))
            values = log_density(left_out, scale)
            penalty = float(np.sum(log_density(mu.mean((0, 1)), scale) - values))
        results.append((values, penalty, float(found.pareto_k.max())))
    pointwise, penalties, shapes = zip(*results, strict=True)
    return Pointwise(levels, np.array(pointwise), _units(dataset), {"p_loo": penalties, "pareto_k": shapes})


def k_fold(dataset: Dataset, settings: Settings, folds: int, thin: int) -> Pointwise:
    """Each row's held-out pinball loss. A fold is a problem in which its rows have no weight."""
    comparable(dataset.outcome)
    units, levels, weights = _units(dataset), settings.levels, _weights(dataset)
    if checks.count("folds", folds, least=2) > units.max() + 1:
        raise ValueError(f"folds must be at most the {units.max() + 1} rows or clusters, not {folds}")
    if settings.prior is NotImplemented:
        raise ValueError("kfold refits the model, and a custom prior is not stored with a saved fit")
    checks.memory(len(levels) * folds * dataset.basis.X.size * 4, f"{folds} folds at {len(levels)} levels")
    if dataset.dependence.periods is None or dataset.dependence.clusters:
        fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % folds
    else:  # neighbours in time would give each other away
        fold = units * folds // (units.max() + 1)
    parts = [dataclasses.replace(dataset, weights=weights * (fold != k)) for k in range(folds)]
    plans = build(settings, parts * len(levels), levels.repeat(folds).tolist(), seed=settings.seed)
    with runner.progress(settings.warmup + 1 + settings.draws * thin, "sweep") as bar:
        chains = samplers.start(plans, 1, folds, settings, bar.update)
        chains.run(1, settings.warmup + 1)
        draws = with_terms(plans, chains.run(settings.draws, thin), settings.seed)
    means = {name: values.mean((0, 1)) for name, values in draws.items()}
    mu = np.empty((len(levels), len(fold)))
    for k in range(folds):
        mu[:, fold == k] = dataset.fitted({name: values[k::folds] for name, values in means.items()})[:, fold == k]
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


def _weights(dataset: Dataset) -> np.ndarray:
    return np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights


def _units(dataset: Dataset) -> np.ndarray:
    """Each row's first cluster, or else its period, or else itself."""
    known = *dataset.dependence.clusters, dataset.dependence.periods, np.arange(len(dataset.y))
    return next(index for index in known if index is not None)


def _se(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    centred = values - values.mean(1, keepdims=True)
    sums = np.array([np.bincount(units, row) for row in centred])
    return np.sqrt(sums.shape[1]) * sums.std(1, ddof=1)
