"""`fit`: Bayesian quantile regression from a formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxqr import checks, runner
from jaxqr.data import design as designs
from jaxqr.data.design import Design
from jaxqr.diagnostics import diagnose
from jaxqr.fitting import doubts
from jaxqr.fitting.chains import Chains
from jaxqr.fitting.prepare import Settings, prepare
from jaxqr.fitting.result import Fit
from jaxqr.outcomes import Binary, Censored, Continuous
from jaxqr.priors import Normal, Prior

MOST_THIN, MOST_WORK = 128, 6e10  # limits on running longer unasked: the second is about half a minute
R_HAT, LEAST_ESS = 1.01, 400


def fit(
    formula: str,
    data: Any,
    tau: float | Sequence[float] = 0.5,
    *,
    prior: Prior | None = None,
    scale: Any = None,
    standardize: bool = True,
    unshrunk: Sequence[str] = (),
    outcome: Continuous | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    group: str | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    thin: int | None = None,
    moves: str = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit the `tau` quantiles of a response, all levels and chains at once, in float64.

    Args:
        formula: A formulaic formula, such as "y ~ x + C(g)".
        data: A pandas or polars frame, or a dict of arrays.
        tau: One level or several.
        prior: An object from `jaxqr.priors`. The default is weak and independent of units.
        scale: `priors.InverseGamma(a, b)` or a fixed number. The default is estimated robustly.
        standardize: Whether a shrinkage prior acts on the slopes of standardised data.
        unshrunk: Terms that a shrinkage prior leaves alone, like the intercept.
        outcome: `outcomes.Censored(...)` or `outcomes.Binary()`.
        weights: A column of relative weights for the rows' losses.
        cluster: A column that marks dependent rows, for the intervals.
        group: A column whose values each get a random intercept.
        chains, draws, warmup: `draws` are kept from each chain, after `warmup` sweeps.
        thin: Sweeps for each kept draw. The default doubles it until the chains have converged.
        moves: "gibbs", "marginal" or "auto". All sample the same posterior.
        seed: The same seed gives the same draws.
        progress: Whether to show a bar. The default does in terminals and notebooks.
    """
    prior, outcome = checks.parts(prior, outcome, scale, weights is not None, group is not None)
    checks.choice("standardize", standardize, (True, False))
    if len(unshrunk) and isinstance(prior, Normal | None):
        raise ValueError("unshrunk needs a shrinkage prior, such as priors.Lasso()")
    settings = Settings(
        levels=checks.levels(tau),
        prior=prior,
        scale=scale,
        outcome=outcome,
        standardize=bool(standardize),
        unshrunk=[unshrunk] if isinstance(unshrunk, str) else list(unshrunk),
        chains=checks.count("chains", chains),
        draws=checks.count("draws", draws, least=10),
        warmup=checks.count("warmup", warmup, least=0),
        thin=None if thin is None else checks.count("thin", thin),
        moves=moves,
        seed=checks.count("seed", seed, least=0),
    )
    design = designs.build(formula, data, weights=weights, cluster=cluster, group=group)
    _check_response(design, outcome)
    _check_size(design, settings)
    result = _sample(design, settings, progress)
    doubts.about_data(design, settings.levels, outcome)
    doubts.about_fit(design, settings.levels, outcome, design.X @ result.beta.T)
    return result


def _sample(design: Design, settings: Settings, progress: bool | None) -> Fit:
    prepared, thin = prepare(design, settings), settings.thin or 1
    enough = min(LEAST_ESS, settings.chains * settings.draws / 10)
    with runner.progress(settings.warmup + settings.draws * thin, "sweep", progress) as bar:
        chains = Chains(prepared.batches, settings.seed, bar)
        if settings.warmup:
            chains.run(1, settings.warmup)
        working = chains.run(settings.draws, thin)
        while True:
            draws = prepared.restore(working, len(settings.levels))
            if not all(np.isfinite(values).all() for values in draws.values()):
                raise ValueError("the sampler overflowed: check the prior, the scale and extreme values in the data")
            found = diagnose(draws["beta"])
            poor = (found["r_hat"] > R_HAT) | (np.minimum(found["ess_bulk"], found["ess_tail"]) < enough)
            if (
                not poor.any()
                or settings.thin
                or thin >= MOST_THIN
                or 2 * thin * settings.draws * chains.work > MOST_WORK
            ):
                break
            bar.total += settings.draws * thin
            more = chains.run(settings.draws, thin)
            working, thin = {k: np.concatenate([working[k], more[k]])[1::2] for k in more}, 2 * thin
    if poor.any():
        level, term = np.unravel_index(np.where(poor, found["r_hat"], 0).argmax(), poor.shape)
        checks.warn(
            f"the chains have not converged for {poor.sum()} of {poor.size} coefficients; for {design.terms[term]} at "
            f"tau = {settings.levels[level]}, R-hat is {found['r_hat'][level, term]:.3f} and the effective sample size "
            f"{min(found['ess_bulk'][level, term], found['ess_tail'][level, term]):.0f}. "
            f"Run them for longer, with thin={4 * thin} and a larger warmup"
        )
    if chains.skipped > 0.2:
        checks.warn("many sweeps were skipped because the design is nearly singular: remove or rescale terms")
    return Fit(design, settings, draws, found, thin)


def _check_response(design: Design, outcome: Continuous) -> None:
    y, name = design.y, design.response
    if isinstance(outcome, Binary) and set(np.unique(y)) != {0, 1}:
        raise ValueError(
            f"a Binary outcome needs both 0 and 1 in {name} and nothing else, not {checks.listed(np.unique(y))}"
        )
    if isinstance(outcome, Censored):
        if (beyond := y != outcome.quantile(y)).any():
            raise ValueError(f"{name} holds {y[beyond][0]:g}, beyond the limits of {outcome}: record it at the limit")
        if not outcome.informative(y).any():
            raise ValueError(f"every value of {name} is censored")


def _check_size(design: Design, settings: Settings) -> None:
    (rows, columns), levels = design.X.shape, len(settings.levels)
    lanes, groups = levels * settings.chains, len(design.labels("group")) if "group" in design.roles else 0
    doubles = 7 * rows * columns + 4 * columns**2 + 4 * lanes * settings.draws * (columns + groups + 2)
    doubles += lanes * (4 * rows + 4 * min(rows, columns) ** 2)
    if groups or settings.moves == "gibbs" or rows < 8 * columns:
        doubles += 2 * lanes * rows * columns
    checks.memory(doubles, f"{lanes:,} chains of {settings.draws:,} draws on {rows:,} rows and {columns:,} columns")
