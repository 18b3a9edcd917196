"""The one builder: from a spec and data sets to a model for each, and the way back from its draws."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.core.axes import Draws, Numeric
from jaxqr.data.basis import Basis, Coordinates
from jaxqr.kernels.model import Model, Pilot
from jaxqr.outcomes import Continuous
from jaxqr.plan import coordinates, route
from jaxqr.plan.calibrate import Calibrated, calibrate, tiles, too_wide
from jaxqr.plan.dataset import Dataset, Units, stacked
from jaxqr.plan.fence import within_reach
from jaxqr.plan.groups.draws import completed, of_beta
from jaxqr.plan.groups.pool import Pooled, pool
from jaxqr.plan.groups.sample import is_imputed, refuse_fixed_effects
from jaxqr.plan.locate import locate
from jaxqr.plan.pilot import Guess, approximate
from jaxqr.plan.smooths import split
from jaxqr.priors import Normal, Prior
from jaxqr.priors.scale import Fixed
from jaxqr.spec import Spec
from jaxqr.terms.smooth import SmoothColumns

MOST_CROWDING = 1.5  # beyond it, the unshrunk fit is too noisy to bend a shrinkage prior's loss around
TEXTBOOK_WEAK_SD = 10.0  # times the root mean square of y, beside a stated scale
LATENT_TERM_SCALE = 2.5  # of the prior on a term's sd, when y has no units
NO_NOISE, NO_SIZE = 1e-11, 1e-29  # a few times the least σ of a pilot: over the fit's size, and if that is zero
SMOOTHS_STREAM = 5  # of a seed: the chains and the prior take earlier ones
JOINT_ROWS = 4  # for each column, from which a move of all the coefficients at once is often accepted

Chooser = Callable[[Dataset, float], tuple[Coordinates, Prior, int]]


class Restore(NamedTuple):
    """β = origin + matrix·(a model's coefficients). Its other variables are multiplied by `size`."""

    origin: Numeric
    matrix: Numeric
    size: Numeric

    def around(self, centre: np.ndarray, root: np.ndarray, z: np.ndarray) -> np.ndarray:
        """β for the coefficients centre + root·z, with z along the last axis."""
        return np.asarray(z @ (self.matrix @ root).T + (self.origin + self.matrix @ centre))


class Plan(NamedTuple):
    """One problem. The model has no lane axis."""

    model: Model
    basis: Basis  # whose columns span the model's
    start: Pilot | None  # chains begin at draws from it
    restore: Restore
    calibrated: Calibrated | None  # None if the scale is stated
    weak_sd: float  # of the default prior, in the data set's working units
    settled: bool
    weak: bool  # whether the prior is the default
    smooths: split.Learnt | None  # in a calibrated plan they are not in the model, but in its offset
    groups: Pooled | None = None  # nor are groups whose effects were imputed
    monotone: Sequence[tuple[SmoothColumns, np.ndarray]] = ()  # such curves, each with its `line_in` X

    @property
    def is_normal(self) -> bool:
        """Whether β's law is the smooths' normal one, or that of the groups' imputations: no chain is then needed."""
        if not self.weak or self.model.terms:
            return False
        if self.smooths and self.calibrated:
            return self.smooths.whole and self.calibrated.weights is None
        return self.groups is not None

    @property
    def fits_exactly(self) -> bool:
        """Whether the rows near the quantile lie on it but for rounding, in which a chain would only get stuck."""
        if not (self.weak and self.calibrated) or self.model.terms or self.smooths or self.groups:
            return False
        return bool(self.calibrated.sigma < NO_NOISE * np.linalg.norm(self.calibrated.centre) + NO_SIZE)

    def normal_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Of β, if it `is_normal` or `fits_exactly`."""
        if self.fits_exactly and self.start:
            centre, _, root = self.start
            return self.restore.around(centre, root, rng.normal(size=(*shape, len(root))))
        if self.smooths:
            return self.smooths.of_beta(rng, shape)
        assert self.groups is not None
        return of_beta(self.groups, rng, shape)


def as_given(spec: Spec, X: Numeric, y: Numeric, tau: Numeric, **parts: Numeric) -> Model:
    """A textbook spec's model on arrays as they are, which may be traced. `parts` are further fields of `Model`."""
    assert spec.prior is not None and spec.stated_scale is not None
    model = Model(X, y, tau, spec.prior, spec.stated_scale, spec.outcome, joint=len(X) >= JOINT_ROWS * X.shape[1])
    return model.replace(**parts | ({} if spec.shrinks else {"flat_columns": 0}))


def build(
    spec: Spec,
    datasets: Sequence[Dataset],
    levels: Sequence[float],
    few_lanes: bool = True,
    seed: int = 0,
    thin: int = 1,
) -> list[Plan]:
    """A plan for each data set at its level. The data sets have one shape, and may be the same object.

    `seed` and `thin` are for the imputation of any groups' effects.
    """
    if is_imputed(spec, datasets):
        pooled = pool(datasets, levels, seed, thin)
        plans = build(spec, [one.plain for one in pooled], levels, few_lanes)
        return [p._replace(groups=one, settled=p.settled and one.settled) for p, one in zip(plans, pooled, strict=True)]
    refuse_fixed_effects(spec, datasets[0])
    select, stated = spec.prior is not None and too_wide(datasets[0]), spec.stated_scale is not None
    smooths = [None] * len(levels) if stated else split.learn(datasets, levels)
    datasets = [one.remainder(dataset) if one else dataset for one, dataset in zip(smooths, datasets, strict=True)]
    found = [None] * len(levels) if stated else calibrate(datasets, levels, select)
    choose = functools.cache(functools.partial(_coordinates, spec))  # so that levels share their X
    plans = [_plan(spec, *one, choose) for one in zip(datasets, levels, found, smooths, strict=True)]

    rows, columns = datasets[0].basis.X.shape
    regular = any(not one.basis.defect for one in datasets) and (rows >= 2 * columns or not spec.shrinks)
    moves = "gibbs" if spec.moves == "auto" and not regular and plans[0].model.outcome.has_gibbs_step else spec.moves
    marginal = route.takes_marginal_moves(plans[0].model, moves, few_lanes)
    if (stated and regular) or (marginal and (stated or spec.prior is not None)):
        plans = [plan for some in tiles(datasets) for plan in _with_own_pilots(plans[some])]
    return [p._replace(model=p.model.replace(joint=regular, pilot=p.start if marginal else None)) for p in plans]


def recentred(plans: Sequence[Plan], draws: Draws, dataset: Dataset) -> Draws:
    """Censored plans whose draws' mean is contradicted by their hidden rows get their pilot's, in place.

    Where no row is informative the draws are very widely spread, and their mean might fall anywhere.
    """
    for t, plan in enumerate(plans):
        if plan.weak and not plan.groups and (found := plan.calibrated) and found.contradicts:
            (_, matrix, inverse), units = dataset.basis.white, dataset.units
            gap = draws["beta"][:, :, t].mean((0, 1)) - units.coefficients(found.estimate, matrix)
            if found.contradicts(found.estimate + inverse @ gap / units.size):
                draws["beta"][:, :, t] -= gap
    return draws


def with_terms(plans: Sequence[Plan], draws: Draws, seed: int) -> Draws:
    """The draws, whose third axis is the plans', with the terms that the chains left out, and all constraints met."""
    if learnt := [plan.smooths for plan in plans if plan.smooths]:
        draws = draws | split.draws(learnt, draws["beta"], [seed, SMOOTHS_STREAM])
    if pooled := [plan.groups for plan in plans if plan.groups]:
        draws = completed(draws, pooled)
    for term, line in plans[0].monotone:
        name = f"{term.name}_effect"
        draws = draws | {name: term.constrained(draws[name], draws["beta"] @ line)}
    return draws


def _plan(
    spec: Spec, dataset: Dataset, tau: float, found: Calibrated | None, smooths: split.Learnt | None, choose: Chooser
) -> Plan:
    """The model in the prior's coordinates and units."""
    if smooths and found:
        smooths, found = smooths.reconciled(dataset, found)
    problem, units = dataset.problem, dataset.units
    if found is None:
        net = units.into(dataset.net)
        spread = float(net.std() if dataset.basis.intercept else np.sqrt(np.mean(net**2))) or 1.0
        weak_sd = spec.outcome.weak_sd(tau) or TEXTBOOK_WEAK_SD * max(1.0, np.sqrt(np.mean(net**2)))
    else:
        spread, weak_sd = found.spread, found.weak_sd
    has_units = spec.outcome.known_scale is None
    factor = 1.0
    if spec.shrinks and has_units:  # these priors are not free of scale, so the unit of y is part of the model
        factor = spread if spec.standardize else 1 / units.size
    units = Units(units.centre, units.size * factor)

    follows_level = spec.prior is None or (isinstance(spec.prior, Normal) and spec.prior.by_name)
    chosen, prior, flat_columns = choose(dataset, weak_sd if follows_level else 0.0)
    y, scale = problem.y if found is None else found.y, spec.stated_scale
    term_scale = spread / factor if has_units else LATENT_TERM_SCALE
    model = Model(
        chosen.X,
        y if factor == 1 else y / factor,
        tau,
        prior,
        Fixed(1.0) if scale is None else scale.in_units(units.size),
        dataset.outcome.in_units(*units),
        dataset.weights,
        None if dataset.offset is None else dataset.offset / units.size,
        tuple(t.replace(scale=term_scale if t.scale is None else t.scale / units.size) for t in dataset.terms),
        flat_columns=flat_columns,
    )
    if found is not None and found.weights is not None:
        model = model.replace(outcome=Continuous(), weights=found.weights)
    origin = units.coefficients(np.zeros(len(chosen.matrix)), chosen.matrix)
    restore = Restore(origin, units.size * chosen.matrix, units.size)
    settled = found is None or found.settled
    plan = Plan(model, dataset.basis, None, restore, found, weak_sd, settled, spec.prior is None, smooths)
    curves = [term for term in (smooths or dataset).terms if isinstance(term, SmoothColumns)]
    plan = plan._replace(monotone=[(t, t.line_in(dataset.basis.X)) for t in curves if t.values_at_knots is not None])
    if found is None:
        return plan
    if spec.prior is None:
        return _stretched_draws(plan, found)
    crowded = spec.shrinks and found.crowding > MOST_CROWDING and dataset.extra is None  # which one rate cannot give
    if dataset.basis.defect or too_wide(dataset) or crowded:
        return _one_rate(plan, found, dataset, chosen, factor)
    return _stretched_loss(plan, found, dataset.basis.white, chosen.X, factor)


def _coordinates(spec: Spec, dataset: Dataset, weak_sd: float) -> tuple[Coordinates, Prior, int]:
    """With the prior in them, and the number of columns that it leaves flat."""
    if spec.prior is None:
        return dataset.basis.white, Normal().replace(mean=0.0, sd=weak_sd), 0
    if isinstance(spec.prior, Normal):
        return *coordinates.for_normal(dataset, spec.prior, weak_sd), 0
    chosen, flat_columns = coordinates.for_shrinkage(dataset, spec)
    return chosen, spec.prior, flat_columns


def _stretched_draws(plan: Plan, found: Calibrated) -> Plan:
    """Under the weak prior the sandwich's map can wait until the draws are restored."""
    origin, matrix, size = plan.restore
    moved = origin + matrix @ (found.estimate - found.stretch @ found.centre)
    return plan._replace(
        model=plan.model.replace(scale=plan.model.scale.replace(scale=found.sigma)),
        start=Pilot(found.centre, found.hessian, found.root),
        restore=Restore(moved, matrix @ found.stretch, size),
    )


def _stretched_loss(plan: Plan, found: Calibrated, white: Coordinates, X: np.ndarray, factor: float) -> Plan:
    """A prior must meet a likelihood that already has the right width (Ribatet, Cooley and Davison 2012).

    The loss at the inverse of the sandwich's map is that of another design matrix and offset.
    """
    to_white, undo = white.X.T @ X / len(X), np.linalg.inv(found.stretch)
    into_loss, target = undo @ to_white, found.estimate / factor
    model = _at_rate(plan.model, found.sigma / factor, white.X @ (found.centre / factor - undo @ target))
    hessian = factor**2 * into_loss.T @ found.hessian @ into_loss
    start = Pilot(np.linalg.solve(to_white, target), hessian, np.linalg.solve(into_loss, found.root / factor))
    return plan._replace(model=model.replace(X=white.X @ into_loss), start=start)


def _one_rate(plan: Plan, found: Calibrated, dataset: Dataset, chosen: Coordinates, factor: float) -> Plan:
    """Without an unshrunk fit to stretch the loss around, one σ serves every direction.

    It is not the pilot's σ, and an outer quantile's outward bias is in proportion to it.
    """
    white, shift = dataset.basis.white, found.shift * found.rate / found.sigma
    model = _at_rate(plan.model, found.rate / factor, -white.X @ shift / factor)
    centre = chosen.inverse @ (white.matrix @ (found.centre + shift)) / factor
    sd = np.sqrt(np.diag(found.independent).min()) / factor / np.maximum(np.abs(chosen.X).max(0), 1)
    return plan._replace(model=model, start=Pilot(centre, np.diag(sd**-2), np.diag(sd)))


def _at_rate(model: Model, sigma: float, offset: np.ndarray) -> Model:
    """The model with σ fixed, and a further offset."""
    offset = offset if model.offset is None else model.offset + offset
    return model.replace(scale=model.scale.replace(scale=sigma), offset=offset)


def _with_own_pilots(plans: list[Plan]) -> list[Plan]:
    """Pilots of the models as they will be sampled, with their normal priors and their scales."""
    problems = stacked([route.as_problem(plan.model) for plan in plans])
    fixed = isinstance(problems.scale, Fixed)
    if all(plan.start for plan in plans) and isinstance(problems.scale, Fixed):
        centre, _, root = map(np.array, zip(*(plan.start or () for plan in plans), strict=True))
        found = approximate(problems, Guess(centre, root, problems.scale.scale + 0 * problems.tau))
    else:
        found = locate(problems)
    replaced = []
    for k, (plan, y) in enumerate(zip(plans, within_reach(problems, found), strict=True)):
        settled = bool(found.settled[k, 0] or not problems.outcome.convex)
        if settled or plan.start is None:  # otherwise the calibration's pilot, which has settled, stays
            model, start = plan.model.replace(y=y) if fixed else plan.model, Pilot(*(part[k] for part in found[:3]))
            plan = plan._replace(model=model, start=start, settled=plan.settled and settled)
        replaced.append(plan)
    return replaced
