"""From a design and a fit's settings to a model for the kernels."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxqr.data.design import Design
from jaxqr.fitting import lanes, locate, units
from jaxqr.fitting.units import Units
from jaxqr.kernels.model import Groups, Model
from jaxqr.kernels.pilot import Estimate
from jaxqr.kernels.sweep import uses_pilot
from jaxqr.outcomes import Binary, Censored, Continuous
from jaxqr.priors import InverseGamma, Normal, Prior
from jaxqr.priors.scale import Fixed, as_scale


@dataclasses.dataclass
class Settings:
    """The arguments of `fit` that define the posterior and the chains."""

    levels: np.ndarray
    prior: Prior | None
    scale: Any
    outcome: Continuous
    standardize: bool
    unshrunk: list[str]
    chains: int
    draws: int
    warmup: int
    thin: int | None
    moves: str
    seed: int


@dataclasses.dataclass
class Prepared:
    """Models in working units whose lanes are levels × copies, and the way back to the data's units."""

    batches: list[lanes.Batch]
    matrix: np.ndarray
    units: Units

    def restore(self, draws: dict[str, np.ndarray], levels: int) -> dict[str, np.ndarray]:
        """(draw, ..., lane) in working units, as (copy, draw, level, ...) in the data's."""
        values = {k: np.moveaxis(v.reshape(*v.shape[:-1], levels, -1), (-1, -2), (0, 2)) for k, v in draws.items()}
        beta = self.units.coefficients(np.ascontiguousarray(values.pop("beta")), self.matrix)
        return {"beta": beta} | {name: value * self.units.size for name, value in values.items()}


def prepare(design: Design, settings: Settings, masks: np.ndarray | None = None) -> Prepared:
    """Choose working units, defaults and a route, and find each level's pilot.

    A level has a lane for each chain, or for each column of `masks`, which says what rows that lane sees.
    """
    copies = settings.chains if masks is None else masks.shape[1]
    rows, columns = design.X.shape
    binary, shrinks = isinstance(settings.outcome, Binary), not isinstance(settings.prior, Normal | None)
    scaling = Units(0.0, 1.0) if binary else units.of_response(design)
    model, matrix = _working_model(design, settings, scaling)
    regular = not design.basis.defect and (rows >= 2 * columns or not shrinks)
    robust = settings.scale is None and not binary

    models = [model.replace(tau=tau, prior=model.prior or _weak(model, tau)) for tau in settings.levels]
    piloted = uses_pilot(models[0], settings.moves if regular or settings.moves != "auto" else "gibbs", few_lanes=True)
    estimates = [locate.locate(one, robust) for one in models] if regular or piloted else []
    if not binary:
        y, noise = _winsorised(model, settings.levels, estimates, design.index("group"))
        scales = [InverseGamma(1.0, sigma) if robust else model.scale for sigma in noise]
        models = [one.replace(y=y if robust else one.y, scale=s) for one, s in zip(models, scales, strict=True)]
        if shrinks:  # these priors are not scale-free, so the unit of y is part of the model
            spread = (y.std() if design.intercept else np.sqrt(y @ y / rows)) or 1.0
            factor = spread if settings.standardize else 1 / scaling.size
            scaling = Units(scaling.centre, scaling.size * factor)
            y = models[0].y / factor
            models = [_shrunk_by(one, factor).replace(y=y) for one in models]
            estimates = [estimate.rescaled(factor) for estimate in estimates]

    models = [one.replace(joint=regular, adapt=settings.warmup) for one in models]
    if model.groups is not None:
        groups = model.groups.replace(scale=2.5 if binary else (y.std() or 1.0))
        models = [one.replace(groups=groups) for one in models]
    start = None
    if regular:
        normals = np.random.default_rng(settings.seed).normal(size=(len(models), columns, copies))
        start = [at.centre[:, None] + at.root @ z for at, z in zip(estimates, normals, strict=True)]
    return Prepared(lanes.batches(models, estimates if piloted else [], start, copies, masks), matrix, scaling)


def _working_model(design: Design, settings: Settings, scaling: Units) -> tuple[Model, np.ndarray]:
    """The model without lanes or a level. A default prior is still None."""
    prior: Any = settings.prior
    outcome, free = settings.outcome, 0
    if prior is None:
        if design.basis.defect:
            raise ValueError(f"{design.basis.defect}: remove terms, or use a shrinkage prior such as priors.Lasso()")
        coordinates = design.basis.white
    elif isinstance(prior, Normal):
        coordinates, prior = units.for_normal(design, prior, scaling)
    else:
        unshrunk = design.columns_of(settings.unshrunk, "unshrunk")
        coordinates, free = units.for_shrinkage(design, prior, settings.standardize, unshrunk)
    scale = Fixed(1.0) if isinstance(outcome, Binary) else InverseGamma(1.0, locate.NEGLIGIBLE)
    if settings.scale is not None:
        scale = _divided(as_scale(settings.scale), scaling.size)
    group = design.index("group")
    groups = None if group is None else Groups(group, 1.0, int(group.max()) + 1)
    y, outcome = scaling.into(design.y), jax.tree.map(scaling.into, outcome)
    model = Model(coordinates.X, y, None, prior, scale, outcome, design.relative_weights, groups, free=free)
    return model, coordinates.matrix


def _weak(model: Model, tau: float) -> Normal:
    """The default prior on orthonormal columns: about as informative as a hundredth of one row."""
    if isinstance(model.outcome, Binary):  # 2.5 standard deviations of the latent error
        return Normal(0.0, 2.5 * np.sqrt(1 - 2 * tau * (1 - tau)) / (tau * (1 - tau)))
    if isinstance(model.outcome, Censored):  # the loss is bounded, so the prior must end its flat regions
        return Normal(0.0, 10.0)
    return Normal(0.0, 10 * max(1.0, np.sqrt(model.y @ model.y / len(model.y))))


def _divided(scale: Any, factor: float) -> Any:
    return Fixed(scale.scale / factor) if isinstance(scale, Fixed) else InverseGamma(scale.a, scale.b / factor)


def _shrunk_by(model: Model, factor: float) -> Model:
    outcome = jax.tree.map(lambda limit: limit / factor, model.outcome)
    return model.replace(scale=_divided(model.scale, factor), outcome=outcome)


def _winsorised(
    model: Model, levels: np.ndarray, estimates: list[Estimate], group: Any
) -> tuple[np.ndarray, list[float]]:
    """y with gross outliers pulled in towards the fits, and each level's mean loss.

    A row stays on its side of the fit, so its loss changes by a constant: only σ is affected.
    """
    y, outcome, distinct = model.y, model.outcome, locate.distinct_rows(model.y)
    lower, upper, noise = np.full(len(y), np.inf), np.full(len(y), -np.inf), []
    for number, tau in enumerate(levels):
        fitted = outcome.quantile(model.X @ estimates[number].centre) if estimates else np.quantile(y, tau) + 0 * y
        reach = locate.reach(y - fitted, distinct) + locate.NEGLIGIBLE
        if group is not None:  # an unusual group is not a set of outliers
            residuals = pd.Series(y - fitted).groupby(group)
            fitted = fitted + np.where(residuals.transform("size") > 2, residuals.transform("median"), 0)
        lower, upper = np.minimum(lower, fitted - reach), np.maximum(upper, fitted + reach)
        loss = outcome.loss(y.clip(fitted - reach, fitted + reach), fitted, tau)
        noise.append(np.average(loss, weights=model.weights) + locate.NEGLIGIBLE)
    return y.clip(lower, upper), noise
