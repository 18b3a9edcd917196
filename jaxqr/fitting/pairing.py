"""A calibrated fit's draws, paired across its levels."""

import numpy as np

from jaxqr.core.axes import Draws
from jaxqr.fitting.settings import Settings
from jaxqr.inference import coupling
from jaxqr.plan.build import Plan
from jaxqr.plan.dataset import Dataset


def across_levels(draws: Draws, dataset: Dataset, settings: Settings, plans: list[Plan]) -> Draws:
    """Each level keeps its own law. Effects move with the coefficients that they depend on."""
    sampled = [plan.smooths.remainder(dataset) if plan.smooths else dataset for plan in plans]
    dataset = sampled[0]
    levels, (_, matrix, inverse), size = settings.levels, dataset.basis.white, dataset.units.size
    flat = {name: values.reshape(-1, *values.shape[2:]).swapaxes(0, 1).copy() for name, values in draws.items()}
    means = {name: values.mean(1) for name, values in flat.items()}
    white = (flat["beta"] - means["beta"][:, None]) @ inverse.T / size
    found = [plan.calibrated for plan in plans if plan.calibrated]
    covariance, independent = np.array([one.covariance for one in found]), np.array([one.independent for one in found])
    if found[0].slopes is None:
        mu = np.array([one.fitted({name: means[name][t] for name in means}) for t, one in enumerate(sampled)])
        slopes, of_rows = dataset.outcome.slope(dataset.y, mu, levels[:, None]), coupling.bridge(levels)
    else:
        slopes = np.array([one.slopes for one in found])
        of_rows = coupling.correlation(slopes)
    shared = _shared(dataset, slopes, means) if dataset.terms or dataset.dependence else of_rows
    targets = coupling.mixed(white, of_rows, covariance, independent, shared, not settings.prior)

    for t in range(1, len(levels)):
        beta = coupling.reordered(flat["beta"][t], targets[t] @ matrix.T, inverse / size)
        if beta is None:  # try coordinates that are less collinear; a shrinkage prior's zeros must stay zeros
            _, out, into = dataset.basis.standard if settings.shrinks else dataset.basis.white
            other = coupling.reordered(flat["beta"][t] @ into.T, targets[t] @ (into @ matrix).T, inverse @ out / size)
            beta = flat["beta"][t] if other is None else other @ out.T
        for name in (f"{term.name}_effect" for term in dataset.terms):
            response = np.linalg.pinv(white[t]) @ flat[name][t]
            flat[name][t] += (beta - flat["beta"][t]) @ inverse.T / size @ response
        flat["beta"][t] = beta
    return {name: np.ascontiguousarray(flat[name].swapaxes(0, 1)).reshape(draws[name].shape) for name in draws}


def _shared(dataset: Dataset, slopes: np.ndarray, means: dict[str, np.ndarray]) -> np.ndarray:
    """The correlation between levels of what dependent rows have in common."""
    if dataset.terms:
        return coupling.correlation(np.hstack([means[f"{term.name}_effect"] for term in dataset.terms]))
    return coupling.correlation(dataset.dependence.units(slopes))
