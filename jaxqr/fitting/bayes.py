"""`fit`: Bayesian quantile regression from a formula."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxqr import checks, runner
from jaxqr.core.axes import Draws
from jaxqr.data import design as designs
from jaxqr.data.design import Design
from jaxqr.fitting import convergence, doubts, group_doubts, inputs, pairing, samplers, smooths
from jaxqr.fitting.result import Fit
from jaxqr.fitting.settings import Chosen, Settings
from jaxqr.outcomes import Continuous
from jaxqr.plan.build import Plan, build, recentred, with_terms
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups.draws import monte_carlo_error
from jaxqr.plan.groups.sample import is_imputed
from jaxqr.priors import InverseGamma, Prior
from jaxqr.spec import Spec
from jaxqr.terms import RandomIntercept, Term


def fit(
    formula: str,
    data: Any,
    tau: float | Sequence[float] = 0.5,
    *,
    prior: Prior | None = None,
    scale: InverseGamma | float | None = None,
    standardize: bool = True,
    unshrunk: Sequence[str] = (),
    outcome: Continuous | None = None,
    weights: str | None = None,
    cluster: inputs.Clusters = None,
    serial: str | None = None,
    group: str | None = None,
    terms: Sequence[Term] = (),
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
        formula: A formula, such as "y ~ x + C(g)".
        data: A pandas or polars frame, an Arrow table, or a dict of arrays.
        tau: One level or several.
        prior: An object from `jaxqr.priors`. The default is weak and independent of units.
        scale: `priors.InverseGamma(a, b)` or a fixed number gives the textbook posterior. The default calibrates it.
        standardize: Whether a shrinkage prior acts on the slopes of standardised data.
        unshrunk: Terms that a shrinkage prior leaves alone, like the intercept.
        outcome: From `jaxqr.outcomes`: `Censored(...)`, `Survival(event=...)`, `Count()` or `Binary()`.
        weights: A column of relative weights for the rows' losses.
        cluster: One or two columns that mark dependent rows.
        serial: A column in whose order nearby rows depend on each other.
        group: A column whose values each get a random intercept, as with (1 | g) in the formula.
        terms: Objects from `jaxqr.terms`, or your own.
        chains, draws, warmup: `draws` are kept from each chain, after `warmup` sweeps.
        thin: Sweeps for each kept draw. The default doubles it until the chains have converged.
        moves: "gibbs", "marginal" or "auto". All sample the same posterior.
        seed: The same seed gives the same draws.
        progress: Whether to show a bar. The default does in terminals and notebooks.
    """
    outcome = Continuous() if outcome is None else outcome
    terms = [*([] if group is None else [RandomIntercept(by=group)]), *(terms if np.iterable(terms) else [terms])]
    unshrunk = [unshrunk] if isinstance(unshrunk, str) else list(unshrunk)
    spec = Spec(prior, scale, outcome, terms, standardize, unshrunk, moves).checked(weights is not None)
    settings = Settings(
        **vars(spec),
        levels=checks.levels(tau),
        chains=checks.count("chains", chains),
        draws=checks.count("draws", draws, least=10),
        warmup=checks.count("warmup", warmup, least=0),
        thin=None if thin is None else checks.count("thin", thin),
        seed=checks.count("seed", seed, least=0),
    )
    design = designs.build(formula, data, True, **inputs.roles(weights, cluster, serial, terms, outcome))
    inputs.on_rows(design, outcome).check_response(design.observed(), design.response)
    settings = dataclasses.replace(settings, terms=inputs.terms_of(design, terms))
    settings.checked(weights is not None)
    dataset = inputs.dataset(design, outcome, settings.terms)
    kept = [term for term in dataset.terms if term.count == 1 or not is_imputed(settings, [dataset])]
    _check_size(design, settings, sum(term.count * term.values.shape[1] for term in kept))
    if prior is None and design.basis.defect:
        raise ValueError(f"{design.basis.defect}: remove terms, or use a shrinkage prior such as priors.Lasso()")
    group_doubts.refuse(dataset, settings.terms)

    cost = samplers.cost(len(design.X), len(design.terms), settings)
    sample = functools.partial(_sampled, design, dataset, settings, progress)
    plans, found, diagnostics, thin = runner.on_suited_device(cost, sample)
    found = recentred(plans, found, dataset)
    if paired := len(plans) > 1 and spec.stated_scale is None:
        found = pairing.across_levels(found, dataset, settings, plans)
    found = with_terms(plans, found, settings.seed)
    chosen = [_chosen(plan, dataset) for plan in plans]
    result = Fit(design, settings, found, thin, chosen, None if paired else diagnostics, dataset)

    calibrated = [plan.calibrated for plan in plans if plan.calibrated]
    doubts.about_data(design, dataset, settings.levels)
    doubts.about_fit(design, dataset, settings.levels, result._means, calibrated)
    smooths.doubt_sizes(design, dataset, settings, result._means, plans)
    group_doubts.about_fit(dataset, settings.terms, [plan.groups for plan in plans if plan.groups])
    for message in result._unidentified():
        checks.warn(message)
    doubts.about_prior(design, dataset, settings, calibrated)
    return result


def _sampled(
    design: Design, dataset: Dataset, settings: Settings, progress: bool | None
) -> tuple[list[Plan], Draws, convergence.Diagnostics | None, int]:
    plans = build(
        settings, [dataset] * len(settings.levels), settings.levels.tolist(), True, settings.seed, settings.thin or 1
    )
    _refuse_unsettled(design, plans)
    with runner.progress(settings.sweeps - settings.warmup, "sweep", progress) as bar:
        running = samplers.Sampler(plans, settings, bar.update)
        return plans, *convergence.run_until_converged(running, design, settings)


def _chosen(plan: Plan, dataset: Dataset) -> Chosen:
    unit, rate = plan.restore.size, plan.calibrated and plan.calibrated.rate * dataset.units.size
    freedom = plan.smooths.freedom if plan.smooths else ()
    unseen = doubts.unidentified_terms(dataset, plan.calibrated)
    chosen = Chosen(unit, plan.weak_sd, rate, [term.scale * unit for term in plan.model.terms], unseen, freedom)
    if not (pooled := plan.groups):
        return chosen
    scales = [term.scale * dataset.units.size for term in pooled.linear.found.sample.terms]
    return chosen._replace(
        term_scales=[*scales, *chosen.term_scales],
        unidentified=group_doubts.unidentified(pooled),
        noise=pooled.noise,
        error=monte_carlo_error(pooled).tolist(),
    )


def _refuse_unsettled(design: Design, plans: list[Plan]) -> None:
    if lost := [plan.model.tau for plan in plans if not plan.settled]:
        raise ValueError(
            f"the loss has no clear minimum at tau = {checks.listed(lost)}: "
            f"check {design.response} for missing-value codes, or use a level nearer the median"
        )


def _check_size(design: Design, settings: Settings, effects: int) -> None:
    (rows, columns), levels = design.X.shape, len(settings.levels)
    chains = levels * settings.chains
    doubles = 7 * rows * columns + 4 * columns**2 + 4 * chains * settings.draws * (columns + effects + 2)
    doubles += chains * (4 * rows + 4 * min(rows, columns) ** 2)
    if settings.prior is not None:  # each level may have a design matrix of its own
        doubles += 3 * levels * rows * columns
    if effects or settings.moves == "gibbs" or rows < 8 * columns:
        doubles += 2 * chains * rows * columns
    checks.memory(doubles, f"{chains:,} chains of {settings.draws:,} draws on {rows:,} rows and {columns:,} columns")
