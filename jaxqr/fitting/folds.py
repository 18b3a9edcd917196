"""Refitting a model without each fold of its rows. A fold is a problem in which those rows have no weight.

Each refit has the shape of the fit, so it runs the fit's compiled programs.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Draws
from jaxqr.fitting import samplers
from jaxqr.fitting.settings import Settings
from jaxqr.inference.joint import roots_of
from jaxqr.outcomes import Continuous
from jaxqr.plan.build import Plan, build, with_terms
from jaxqr.plan.calibrate import tiles
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.pilot import Guess

MOST_VALUES = 2**26  # of X, over the levels and folds that are being fitted at once, unless one fold has more
FEWEST_DRAWS = 10  # of a chain, as in `fit`
LARGE = 2**14  # values of X, from which a pilot's rounds are most of a refit
DRAWS_A_COLUMN = 10  # from which a fit's draws show its covariance well enough for a start


def near_its_fit(dataset: Dataset, settings: Settings, beta: np.ndarray, rates: Sequence[float | None]) -> Dataset:
    """Large data whose pilots start from a default fit's draws, which spares each refit half of its rounds."""
    plain = settings.prior is None and type(dataset.outcome) is Continuous and not dataset.terms and all(rates)
    if not plain or dataset.basis.X.size < LARGE or beta[:, :, 0, 0].size < DRAWS_A_COLUMN * beta.shape[-1]:
        return dataset
    (origin, size), inverse, guesses = dataset.units, dataset.basis.white.inverse, {}
    for t, tau in enumerate(settings.levels.tolist()):
        white = (beta[:, :, t].reshape(-1, len(inverse)) @ inverse.T - origin * inverse[:, 0]) / size
        root = roots_of((white - white.mean(0))[None])[0]
        guesses[tau] = Guess(white.mean(0), root, np.array(rates[t : t + 1]) / size)
    return dataclasses.replace(dataset, guesses=guesses)


def held_out(dataset: Dataset, settings: Settings, fold: np.ndarray, thin: int) -> np.ndarray:
    """μ as (levels, rows), each row's from the posterior mean without its `fold`. `thin` is what the fit needed."""
    levels, folds, X = settings.levels.tolist(), range(fold.max() + 1), dataset.basis.X
    weights, mu = dataset.problem.weights, np.empty((len(levels), len(fold)))

    def refit(count: Callable[[int], object], some: slice) -> None:
        parts = [dataset.reweighted(weights * (fold != k)) for k in folds[some]]
        plans = build(settings, [one for one in parts for _ in levels], levels * len(parts), seed=settings.seed)
        for k, first in zip(folds[some], range(0, len(plans), len(levels)), strict=True):
            seeded = dataclasses.replace(settings, seed=settings.seed + k)
            means = _means(plans[first : first + len(levels)], seeded, thin)
            mu[:, fold == k] = dataset.fitted(means, np.flatnonzero(fold == k))
            count(1)

    def refit_all() -> None:
        jobs, at_once = tiles([dataset] * len(folds)), max(1, MOST_VALUES // (len(levels) * X.size))
        with runner.progress(len(folds), "fold") as bar:
            for first in range(0, len(jobs), at_once):
                runner.each_in_numpy(functools.partial(refit, bar.update), jobs[first : first + at_once])

    cost = samplers.cost(len(X), X.shape[1], settings)
    runner.on_suited_device(cost, refit_all)
    return mu


def _means(plans: Sequence[Plan], settings: Settings, thin: int) -> Draws:
    """A mean needs fewer draws than an interval, so the chains share one chain's draws.

    Marginal moves start from the pilot's draws, and so share its warm-up too.
    """
    if plans[0].model.pilot is not None:
        settings = dataclasses.replace(settings, warmup=min(settings.warmup, settings.warmup * thin // settings.chains))
    chains = samplers.Sampler(plans, settings, lambda _: None)
    draws = chains.run(max(settings.draws // settings.chains, FEWEST_DRAWS), thin)
    return {name: values.mean((0, 1)) for name, values in with_terms(plans, draws, settings.seed).items()}
