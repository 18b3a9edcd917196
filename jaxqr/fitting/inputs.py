"""From a user's table to the data set that the builder reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.data import frames
from jaxqr.data.design import LABELS_IN, NUMBERS_FOR, Design
from jaxqr.data.threads import one_at_a_time
from jaxqr.fitting import labels
from jaxqr.outcomes import Continuous
from jaxqr.plan.dataset import Dataset
from jaxqr.plan.dependence import Dependence
from jaxqr.terms import GroupEffects, Smooth, Term
from jaxqr.terms.base import Columns

Clusters = str | Sequence[str] | None
CLUSTER_ROLES = "cluster", "second cluster"
FEWEST_PERIODS = 10  # for a few slow cosines to be nearly independent


def roles(
    weights: str | None,
    cluster: Clusters,
    serial: str | None,
    terms: Sequence[Term] = (),
    outcome: Continuous | None = None,
) -> dict[str, Any]:
    """The columns that a fit reads beside its formula's, by what they are for."""
    clusters = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if len(clusters) > len(CLUSTER_ROLES) or (len(clusters) == 2 and clusters[0] == clusters[1]):
        raise ValueError(f"cluster must name one column or two different ones, not {str(cluster)[:60]}")
    found = {"weights": weights, **dict(zip(CLUSTER_ROLES, clusters, strict=False)), "serial": serial}
    for term in terms:
        found |= {f"{LABELS_IN}{name}": name for name in term.label_columns[:-1]}
        found |= {term.name: term.by} | {f"{NUMBERS_FOR}{term.name} {name}": name for name in term.numbers}
    return found | {NUMBERS_FOR + field: name for field, name in (outcome.columns if outcome else {}).items()}


@one_at_a_time
def on_rows(design: Design, outcome: Continuous, new: Any = None) -> Continuous:
    """The outcome with the columns that it names, from the fitted rows or from those that new ones have."""
    if not outcome.columns and new is None:
        return outcome.on_rows({})
    table, found = frames.Table(design.frame if new is None else new), {}
    for field, name in outcome.columns.items():
        if not pd.api.types.is_numeric_dtype(fitted := design.frame[name]):
            advice = ", 1 where the event was seen and 0 where it was not" * (field == "event")
            raise ValueError(f"{field} column {name!r} must hold numbers{advice}, not {fitted.iloc[0]!r}")
        if name in table.names:
            found[name] = frames.like(table.select([name])[name], fitted, False, False).to_numpy(float)
    return outcome.on_rows(found)


def dataset(design: Design, outcome: Continuous, terms: Sequence[Term] = ()) -> Dataset:
    """The fitted rows."""
    clusters = tuple(index for role in CLUSTER_ROLES if (index := design.index(role)) is not None)
    return Dataset(
        design.basis,
        outcome.linearised(design.observed()),
        on_rows(design, outcome),
        design.positions,
        design.relative_weights,
        design.offset,
        [columns(design, term) for term in terms],
        Dependence(clusters, _periods(design) if "serial" in design.roles else None),
    )


def terms_of(design: Design, given: Sequence[Term]) -> list[Term]:
    """The given terms and those of the formula, with the groups first and the smooths last."""
    found = [*given, *labels.terms_of(design, given), *design.smooths]
    return sorted(found, key=lambda term: (not term.grouping, isinstance(term, Smooth)))


def columns(design: Design, term: Term, new: Any = None) -> Columns:
    """A term on the fitted rows or on new ones, whose labels may be new, missing or not given."""
    fitted = table(design, term)
    return term.columns(fitted if new is None else table(design, term, new), fitted)


@one_at_a_time
def table(design: Design, term: Term, new: Any = None) -> dict[str, Any]:
    """What a term reads."""
    if isinstance(term, Smooth) and (of_formula := design.smooth_table(term.numbers, new)):
        return of_formula
    found = {} if term.by is None else {term.by: labels.codes(design, term, new)}
    if of_formula := labels.slopes(design, term, new):
        return of_formula | found
    if text := [name for name in term.numbers if not pd.api.types.is_numeric_dtype(design.frame[name])]:
        raise ValueError(f"the term {term.name} needs numbers in the column {text[0]!r}, not categories")
    if new is None:
        return {name: design.frame[name].to_numpy(float) for name in term.numbers} | found
    given, rows = frames.Table(new), {}
    for name in term.numbers:
        frames.require(name, given.names)
        rows[name] = frames.like(given.select([name])[name], design.frame[name], False, False).to_numpy(float)
    return rows | found


def effect_labels(design: Design, term: Term, count: int) -> pd.Index:
    """A name for each of a term's `count` effects: its label, with a name or a number if a label has several."""
    names = pd.Index([term.name]) if term.by is None else labels.names(design, term)
    if len(names) == count:
        return names
    each = term.effects if isinstance(term, GroupEffects) else range(count // len(names))
    return pd.Index([f"{label}[{effect}]" for label in names for effect in each])


@one_at_a_time
def _periods(design: Design) -> np.ndarray:
    """Each row's place in time. Text must be ISO dates, or its order could be mistaken."""
    name, dates = design.roles["serial"], design.labels("serial")
    times = np.arange(len(dates))
    if dates.inferred_type == "string" and not design.frame[name].cat.ordered:
        times = pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True)
        if times.hasnans:
            raise ValueError(
                f"serial column {name!r} holds {dates[times.isna()][0]!r}, whose order in time is not certain: "
                "give numbers, dates, or an ordered category"
            )
    elif dates.inferred_type != "string":
        times = dates.to_numpy()
    if len(dates) < FEWEST_PERIODS:
        raise ValueError(f"serial column {name!r} must hold at least {FEWEST_PERIODS} periods: cluster by unit instead")
    return np.asarray(np.unique(times, return_inverse=True)[1][design.index("serial")])
