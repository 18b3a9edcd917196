"""Which models have their groups' effects imputed, and what the imputation reads of a data set."""

import zlib
from collections.abc import Sequence

import numpy as np

from jaxqr.classical.wild import ordinary_range
from jaxqr.grouped.impute import Sample
from jaxqr.outcomes import Censored, Continuous, Count, Survival
from jaxqr.plan.calibrate import too_wide
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.fence import GAP
from jaxqr.plan.groups import counts, fixed
from jaxqr.spec import Spec


def is_imputed(spec: Spec, datasets: Sequence[Dataset]) -> bool:
    """Other models with group terms sample their effects under the working likelihood, along with β."""
    dataset = datasets[0]
    labelled, outcome = [term for term in dataset.terms if term.count > 1], dataset.outcome
    plain = type(outcome).loss is Continuous.loss and outcome.has_working_likelihood
    return (
        bool(labelled)
        and all(term.kind.grouping for term in labelled)
        and spec.stated_scale is None
        and (plain or isinstance(outcome, Censored | Survival | Count))
        and not too_wide(dataset)
        and (spec.prior is None or not all(one.basis.defect for one in datasets))
    )


def refuse_fixed_effects(spec: Spec, dataset: Dataset) -> None:
    """In a model that is not imputed, where they would be biased."""
    if not fixed.among(dataset):
        return
    if spec.outcome.known_scale is not None:
        outcome = type(dataset.outcome).__name__
        reason = f"with a {outcome} outcome, a label whose responses are all 0 has no finite effect. Write (1 | g)"
    elif spec.scale is not None:
        reason = "with a stated scale, the textbook posterior is biased in short panels. For that, write factor(g)"
    elif not all(term.kind.grouping for term in dataset.terms if term.count > 1):
        reason = "a term of yours with labels must set `grouping = True` for its effects to be imputed beside them"
    else:
        reason = "their bias is corrected from the errors' law, which this model or these few rows do not show"
    raise ValueError(f"fixed effects cannot be fitted: {reason}")


def bounds(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above its recorded value each response may lie."""
    outcome, (low, high) = dataset.outcome, np.zeros((2, len(dataset.y)))
    if isinstance(outcome, Censored):
        low[dataset.y <= outcome.limits[0]], high[dataset.y >= outcome.limits[1]] = -np.inf, np.inf
    elif isinstance(outcome, Survival):
        high[outcome.event == 0] = np.inf
    elif isinstance(outcome, Count):
        low, high = counts.bounds(dataset)
    return low, high


def sample(dataset: Dataset, seed: int) -> Sample:
    """The data take part in the seed, so that a study's replications differ and each can be fitted again alone."""
    units, problem = dataset.units, dataset.problem
    y, (low, high) = units.into(dataset.net), np.divide(bounds(dataset), units.size)
    terms = [term for term in dataset.terms if term.count > 1]
    codes = _codes(y, max(terms, key=lambda term: term.count).index)
    weights = problem.weights * ~codes
    spread = float(np.sqrt(np.cov(y, aweights=weights, bias=True))) or 1.0
    y = np.where(codes, 0, y)
    return Sample(
        problem.X,
        dataset.basis.intercept,
        [term.values for term in dataset.terms if term.count == 1],
        [term.replace(scale=spread if term.scale is None else term.scale / units.size) for term in terms],
        y + np.where(codes, 0, low),
        y + np.where(codes, 0, high),
        weights,
        spread,
        [seed, zlib.crc32(np.packbits(np.diff(dataset.y) > 0).tobytes())],
    )


def _codes(y: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Wild values with no neighbour, unless they make up an unusual group. They say nothing about any effect."""
    centre, reach = ordinary_range(y, GAP)
    if not (far := np.abs(y - centre) > reach).any():
        return far
    values, place, repeats = np.unique(y, return_inverse=True, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    unusual = 2 * np.bincount(index, far & (repeats[place] == 1)) > np.bincount(index).clip(2)
    return np.asarray(far & (np.minimum(gaps[:-1], gaps[1:]) > reach)[place] & ~unusual[index])
