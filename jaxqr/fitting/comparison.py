"""Comparing models at each level, by leave-one-out density or by K-fold pinball loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr import checks, runner
from jaxqr.data.design import Design
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.prepare import Settings, prepare
from jaxqr.outcomes import Binary, check_loss


class Pointwise(NamedTuple):
    """Each row's share of the criterion, as (levels, rows), with the rows' independent units."""

    levels: np.ndarray
    values: np.ndarray
    units: np.ndarray
    more: dict[str, Any]


def leave_one_out(design: Design, settings: Settings, draws: dict[str, np.ndarray]) -> Pointwise:
    """Each row's log density, had it been left out."""
    import arviz_stats
    import xarray

    group, rows, results = design.index("group"), len(design.y), []
    checks.memory(8 * rows * draws["sigma"][..., 0].size, f"leave-one-out on {rows:,} rows (use kfold instead)")
    for t, tau in enumerate(settings.levels):
        beta, sigma = draws["beta"][:, :, t], draws["sigma"][:, :, t, None]
        mu = beta @ design.X.T + (0 if group is None else draws["group_effect"][:, :, t][..., group])
        log_density = -settings.outcome.loss(design.y, mu, tau) * _weights(design) / sigma
        if not isinstance(settings.outcome, Binary):
            log_density += np.log(tau * (1 - tau) * _weights(design) / sigma)
        groups = {"posterior": ("beta", "term", beta), "log_likelihood": ("y", "row", log_density)}
        tree = {k: xarray.Dataset({name: (("chain", "draw", dim), v)}) for k, (name, dim, v) in groups.items()}
        results.append(arviz_stats.loo(xarray.DataTree.from_dict(tree), pointwise=True))
    more = {"p_loo": [float(r.p) for r in results], "pareto_k": [float(r.pareto_k.max()) for r in results]}
    return Pointwise(settings.levels, np.array([r.elpd_i.to_numpy() for r in results]), _units(design), more)


def k_fold(design: Design, settings: Settings, folds: int, thin: int) -> Pointwise:
    """Each row's held-out pinball loss. A fold is a lane in which its rows have no weight."""
    units, levels, group = _units(design), settings.levels, design.index("group")
    if checks.count("folds", folds, least=2) > units.max() + 1:
        raise ValueError(f"folds must be at most the {units.max() + 1} rows or clusters, not {folds}")
    if settings.prior is NotImplemented:
        raise ValueError("kfold refits the model, and a custom prior is not stored with a saved fit")
    checks.memory(len(levels) * folds * design.X.size * 3, f"{folds} folds at {len(levels)} levels")
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % folds
    prepared = prepare(design, settings, fold[:, None] != np.arange(folds))
    with runner.progress(settings.warmup + 1 + settings.draws * thin, "sweep") as bar:
        chains = Chains(prepared.batches, settings.seed, bar)
        chains.run(1, settings.warmup + 1)
        means = {k: v.mean(1) for k, v in prepared.restore(chains.run(settings.draws, thin), len(levels)).items()}
    mu = np.empty((len(levels), len(fold)))
    for k in range(folds):
        mu[:, fold == k] = means["beta"][k] @ design.X[fold == k].T
    if group is not None:
        mu += means["group_effect"][fold, :, group].T
    losses = check_loss(design.y - settings.outcome.quantile(mu), levels[:, None])
    return Pointwise(levels, losses * _weights(design) / len(fold), units, {})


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
        same = [(f.levels, f.design.observed(), _units(f.design)) for f in (fit, first)]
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


def _weights(design: Design) -> np.ndarray:
    return np.ones(len(design.y)) if design.relative_weights is None else design.relative_weights


def _units(design: Design) -> np.ndarray:
    cluster = design.index("cluster")
    return np.arange(len(design.y)) if cluster is None else cluster


def _se(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    centred = values - values.mean(1, keepdims=True)
    sums = np.array([np.bincount(units, row) for row in centred])
    return np.sqrt(sums.shape[1]) * sums.std(1, ddof=1)
