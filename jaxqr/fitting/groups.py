"""What a fit reports of its group terms: their effects and their variance components, in the data's units."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.core.axes import Draws
from jaxqr.data.design import Design
from jaxqr.fitting import inputs, intervals, labels
from jaxqr.terms import GroupEffects, RandomIntercept, Smooth, Term


def among(terms: Sequence[Term]) -> list[RandomIntercept]:
    """The terms that a formula or `group=` gives to groups."""
    return [term for term in terms if isinstance(term, RandomIntercept)]


def named(terms: Sequence[Term], name: str | None) -> Term:
    """By its own name or by its columns'. Without a name it is the first."""
    if not (terms := [term for term in terms if not isinstance(term, Smooth)]):
        raise ValueError("this fit has no random intercepts: write (1 | g) in the formula, or fit with group=")
    known = {labels.title(term): term for term in terms[::-1]} | {term.name: term for term in terms}
    checks.choice("term", name := terms[0].name if name is None else name, known)
    return known[name]


def in_data_units(design: Design, terms: Sequence[Term], draws: Draws, back: bool = False) -> Draws:
    """Inside a fit, random slopes multiply standardised columns. Users see those of the columns as they gave them."""
    found = dict(draws)
    for term in terms:
        if isinstance(term, GroupEffects) and term.slopes:
            matrix = term.to_data_units(inputs.table(design, term))
            matrix, size = np.linalg.inv(matrix) if back else matrix, len(matrix)
            if (effects := draws.get(name := f"{term.name}_effect")) is not None:
                found[name] = (effects.reshape(-1, size) @ matrix.T).reshape(effects.shape)
            if (roots := draws.get(name := f"{term.name}_root")) is not None:
                found[name] = (matrix @ roots.reshape(-1, size, size)).reshape(roots.shape)
    return found


def effects(design: Design, levels: np.ndarray, draws: Draws, term: Term, level: float) -> pd.DataFrame:
    """Indexed by (tau, label), and by effect too if the term has slopes."""
    values = in_data_units(design, [term], draws)[f"{term.name}_effect"]
    if isinstance(term, GroupEffects) and term.slopes:
        parts = {term.name: labels.names(design, term), "effect": term.effects}
    else:
        parts = {term.name: inputs.effect_labels(design, term, values.shape[-1])}
    return _described(values, level, pd.MultiIndex.from_product([levels, *parts.values()], names=["tau", *parts]))


def variances(design: Design, levels: np.ndarray, draws: Draws, term: Term, level: float) -> pd.DataFrame:
    """Indexed by tau, and by the entry of the covariance matrix too if the term has slopes."""
    if not (isinstance(term, GroupEffects) and term.slopes):
        return _described(draws[f"{term.name}_sd"] ** 2, level, pd.Index(levels, name="tau"))
    matrix, names = _covariances(design, draws, term), term.effects
    entries = {f"var({name})": matrix[..., j, j] for j, name in enumerate(names)}
    entries |= {f"cov({names[j]}, {names[k]})": matrix[..., j, k] for j, k in _pairs(term)}
    index = pd.MultiIndex.from_product([levels, list(entries)], names=["tau", "entry"])
    return _described(np.stack(list(entries.values()), -1), level, index)


def components(design: Design, levels: np.ndarray, draws: Draws, terms: Sequence[Term], level: float) -> pd.DataFrame:
    """Every group term's standard deviations and correlations, indexed by (tau, group, parameter)."""
    found = {}
    for term in among(terms) or among([named((), None)]):
        matrix, names, title = _covariances(design, draws, term), term.effects, labels.title(term)
        sds = np.sqrt(np.diagonal(matrix, 0, -2, -1))
        for j, name in enumerate(names):
            found[title, "sd(fixed effects)" if term.law == "fixed" else f"sd({name})"] = sds[..., j]
        for j, k in _pairs(term):
            found[title, f"cor({names[j]}, {names[k]})"] = matrix[..., j, k] / (sds[..., j] * sds[..., k])
    index = pd.MultiIndex.from_tuples(
        [(tau, *key) for tau in levels for key in found], names=["tau", "group", "parameter"]
    )
    return _described(np.stack(list(found.values()), -1), level, index)


def _covariances(design: Design, draws: Draws, term: RandomIntercept) -> np.ndarray:
    if (name := f"{term.name}_root") not in draws:
        return np.asarray(draws[f"{term.name}_sd"][..., None, None] ** 2)
    roots = in_data_units(design, [term], {name: draws[name]})[name]
    roots = roots.reshape(*roots.shape[:-1], len(term.effects), -1)
    return np.asarray(roots @ roots.mT)


def _pairs(term: RandomIntercept) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(len(term.effects) * (term.law == "correlated")), 2))


def _described(draws: np.ndarray, level: float, index: pd.Index) -> pd.DataFrame:
    found = intervals.described(draws.reshape(-1, len(index)), checks.share("level", level))
    return pd.DataFrame(found._asdict(), index)
