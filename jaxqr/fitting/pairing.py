"""How a fit's levels are correlated, and a calibrated fit's draws, paired accordingly."""

from collections.abc import Sequence

import numpy as np

from jaxqr.core.axes import Draws
from jaxqr.fitting.settings import Settings
from jaxqr.inference import coupling
from jaxqr.inference.coupling import Coupling, Principal
from jaxqr.plan import rate
from jaxqr.plan.build import Plan
from jaxqr.plan.calibrate import Calibrated
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.groups.draws import across_imputations

# How far the variance of a change across levels is overstated: over the rows near the median, and over the clusters.
# A posterior's own covariance is noisier than the sandwich, which uses up some of its allowance.
POSTERIOR_CAUTION, CLASSICAL_CAUTION, CLUSTER_CAUTION, MOST_CAUTION = 6.5, 9.5, 4.0, 1.5
SHARED_DIRECTIONS = 4  # in which dependence adds most. The others would only add noise


def across_levels(draws: Draws, dataset: Dataset, settings: Settings, plans: list[Plan]) -> Draws:
    """Each level keeps its own law. Effects move with the coefficients that they depend on. `draws` are used up."""
    sampled = [plan.groups.plain if plan.groups else dataset for plan in plans]
    sampled = [plan.smooths.remainder(one) if plan.smooths else one for plan, one in zip(plans, sampled, strict=True)]
    flat = {name: np.moveaxis(values.reshape(-1, *values.shape[2:]), 0, -1) for name, values in draws.items()}
    flat = {name: np.ascontiguousarray(values) for name, values in flat.items()}  # with the draws as the last axis
    means = {name: values.mean(-1) for name, values in flat.items()}
    found = [plan.calibrated for plan in plans if plan.calibrated]
    mu = np.array([one.fitted({name: means[name][t] for name in means}) for t, one in enumerate(sampled)])
    rows = coupled(sampled[0], settings.levels, means, mu, found, not settings.shrinks)
    if pooled := [plan.groups for plan in plans if plan.groups]:
        shared = np.array([across_imputations(pooled, rows.of_rows, direction) for direction in rows.directions.T])
        rows = rows._replace(from_rows=0 * rows.from_rows, shared=shared)
    _pair(flat, means["beta"], rows, sampled[0], settings)
    paired = {name: np.moveaxis(flat[name], -1, 0).reshape(draws[name].shape) for name in draws}
    return {name: values if name == "beta" else np.ascontiguousarray(values) for name, values in paired.items()}


def _pair(flat: Draws, means: np.ndarray, rows: Coupling, dataset: Dataset, settings: Settings) -> None:
    """In place, and a level at a time, so that many levels need little more memory than their draws."""
    basis, into_white = dataset.basis, dataset.basis.white.inverse / dataset.units.size
    scores, principals = np.empty(flat["beta"].swapaxes(0, 1).shape, np.float32), []  # they only decide an order
    for t, beta in enumerate(flat["beta"]):
        principals.append(principal := Principal.of(white := into_white @ (beta - means[t, :, None])))
        scores[:, t] = rows.directions.T @ principal.axes @ principal.inverse @ white
    rows.mix(principals, scores, not settings.prior)

    for t, principal in list(enumerate(principals))[1:]:
        old, whiten = flat["beta"][t], principal.inverse @ into_white
        root = basis.white.matrix @ principal.root @ principal.axes.T @ rows.directions
        beta = coupling.reordered(old, root, scores[:, t], whiten)
        if beta is None:  # try coordinates that are less collinear; a shrinkage prior's zeros must stay zeros
            _, out, into = basis.standard if settings.shrinks else basis.white
            other = coupling.reordered(into @ old, into @ root, scores[:, t], whiten @ out)
            beta = old if other is None else out @ other
        for name in (f"{term.name}_effect" for term in dataset.terms):
            response = flat[name][t] @ np.linalg.pinv(into_white @ (old - means[t, :, None]))
            flat[name][t] += response @ into_white @ (beta - old)
        flat["beta"][t] = beta


def coupled(
    dataset: Dataset, levels: np.ndarray, means: Draws, mu: np.ndarray, found: Sequence[Calibrated], blurred: bool
) -> Coupling:
    """Of estimates that are posterior means, and so `blurred`, or are the classical ones."""
    covariance, independent = np.array([one.covariance for one in found]), np.array([one.independent for one in found])
    if found[0].slopes is None:
        slopes = dataset.outcome.slope(dataset.y, mu, levels[:, None])
        of_rows = coupling.bridge(levels, np.array([one.crowding for one in found]) if blurred else None)
    else:
        slopes = np.array([one.slopes for one in found])
        of_rows = coupling.correlation(slopes)
    return with_dependence(Coupling.of(covariance, independent, of_rows), dataset, means, slopes)


def with_dependence(rows: Coupling, dataset: Dataset, means: Draws, slopes: np.ndarray) -> Coupling:
    """The coupling with the correlation of what dependent rows have in common."""
    if dataset.terms:
        effects = np.hstack([means[f"{term.name}_effect"] for term in dataset.terms])
        return rows._replace(shared=coupling.correlation(effects))
    if not (dependence := dataset.dependence):
        return rows
    ways, shares = len(dependence.clusters) + (dependence.periods is not None), (1 - rows.from_rows).mean(1)
    excess = np.zeros(rows.of_rows.shape)
    for j in np.argsort(-shares)[:SHARED_DIRECTIONS]:
        gradients = slopes * dataset.problem.weights * (dataset.basis.white.X @ rows.directions[:, j])
        units = dependence.units(gradients)
        excess += shares[j] ** 2 * (units @ units.T - ways * gradients @ gradients.T)
    return rows._replace(shared=coupling.nearest_correlation(excess))


def caution(dataset: Dataset, allowance: float) -> float:
    """The factor by which the default covariance overstates the variance of a change across levels."""
    near_rows = rate.near_rows(dataset.problem._replace(tau=np.array([0.5]))).item()
    few_clusters = max((CLUSTER_CAUTION / (index.max() + 1) for index in dataset.dependence.clusters), default=0)
    return float(min(1 + allowance / near_rows + few_clusters, MOST_CAUTION))
