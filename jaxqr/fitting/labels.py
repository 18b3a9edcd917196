"""A formula's group terms, and the labels and slopes that they read from a table."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.data import frames, special
from jaxqr.data.design import Design
from jaxqr.data.terms import INTERCEPT
from jaxqr.data.threads import one_at_a_time
from jaxqr.terms import GroupEffects, RandomIntercept, Term


def terms_of(design: Design, given: Sequence[Term]) -> list[GroupEffects]:
    """The formula's group terms, which must not repeat each other or the given ones."""
    if not (groupings := design.parsed.groupings) and not given:
        return []
    columns = [
        spec.column_names[INTERCEPT in one.terms :] for one, (_, spec) in zip(groupings, design.slopes, strict=True)
    ]
    found = special.group_terms(groupings, columns, all(term.name != "group" for term in given))
    grouped = [term for term in [*given, *found] if isinstance(term, RandomIntercept)]
    effects = Counter((title(term), effect) for term in grouped for effect in term.effects)
    if twice := [pair for pair, count in effects.items() if count > 1]:
        raise ValueError(f"two terms give each label of {twice[0][0]} its own {twice[0][1]}: leave one out")
    return found


def title(term: Term) -> str:
    """The columns of its labels, as a formula would join them."""
    return ":".join(term.label_columns) or term.name


def slopes(design: Design, term: Term, new: Any = None) -> dict[str, np.ndarray] | None:
    """A term's numbers in the fitted rows or in new ones, if they are those of a grouping in the formula."""
    for number, (values, spec) in enumerate(design.slopes):
        if isinstance(term, GroupEffects) and term.slopes and spec.column_names == term.effects:
            return dict(
                zip(spec.column_names, (values if new is None else design.slopes_in(number, new)).T, strict=True)
            )
    return None


@one_at_a_time
def codes(design: Design, term: Term, new: Any = None) -> np.ndarray:
    """Each row's label number. It is -1 in a new row whose label the fit did not see, or that gives none."""
    fitted = rows = np.zeros(1, np.int64)
    for name in term.label_columns:
        column = frames.as_categories(design.frame[name]).cat
        keys = fitted * len(column.categories) + column.codes.to_numpy()
        fitted, seen = pd.factorize(keys, sort=True)
        if new is not None:
            own = _positions(frames.Table(new), name, column.categories)
            rows = np.where(own < 0, -1, pd.Index(seen).get_indexer(rows * len(column.categories) + own))
    return np.asarray(fitted if new is None else rows, np.int32)


@one_at_a_time
def names(design: Design, term: Term) -> pd.Index:
    """The labels, in the order of their numbers."""
    first = np.unique(codes(design, term), return_index=True)[1]
    columns = [frames.as_categories(design.frame[name]).cat for name in term.label_columns]
    parts = [column.categories[column.codes.to_numpy()[first]] for column in columns]
    return parts[0] if len(parts) == 1 else pd.Index([":".join(map(str, label)) for label in zip(*parts, strict=True)])


def _positions(table: frames.Table, name: str, known: pd.Index) -> np.ndarray:
    if name not in table.names:
        return np.full(len(table.select(table.names[:1])), -1)
    labels = frames.clean(table.select([name])[name], label=True)
    frames.refuse_rounded_labels(labels)
    return np.asarray(frames.positions(frames.as_categories(labels), known))
