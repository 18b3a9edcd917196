"""Average marginal effects: how a fitted quantile moves with one column, through every term that reads it.

Intervals are conditional on the rows that are averaged over. Through a curved link they use the delta method.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxqr import checks
from jaxqr.data import expressions, frames, inverse
from jaxqr.data.derived import spread_rows
from jaxqr.fitting import inputs
from jaxqr.fitting.surface import Surface
from jaxqr.inference.joint import at_once
from jaxqr.outcomes import Continuous, Survival

STEP = 1e-5  # of a column's spread, for central differences: rounding and curvature both cost under 1e-9
SECTIONS, ZOOMS = 200, 3  # in the search for a jump, which ends at 1e-7 of the column's range
JUMP = 0.5  # of the largest change is still there after the last zoom
ROUNDING = 1e-11  # of a column of the design: a smaller change is no change
MOST_CELLS = 5000  # of a table, at one level


class Change(NamedTuple):
    """From one value of a column to another, in every row. A difference over `step` is a derivative."""

    label: str
    before: Any
    after: Any
    step: Any = 1.0


def average(
    fit: Surface,
    x: Any,
    by: Any,
    at: Mapping[str, Any] | None,
    between: Sequence[Any] | None,
    new: Any,
    back_transform: bool,
    simultaneous: bool,
    level: float,
) -> pd.DataFrame:
    """The table of `Fitted.effects`."""
    names, by, used = as_list(x) or list(fit._predictors), as_list(by), fit._predictors
    if not isinstance(at := {} if at is None else at, Mapping):
        raise TypeError(f"at must map columns to values, as in at={{'age': [30, 50]}}, not {at!r}")
    if not used:
        raise ValueError("the formula has no column whose effect could be found")
    for argument, given in ("x", names), ("at", at):
        for name in given:
            checks.choice(argument, name, used)
    if between is not None and (len(names) != 1 or isinstance(between, str) or np.shape(between) != (2,)):
        raise ValueError("between must be two values of one column, as in effects('age', between=(30, 40))")
    if len({*by, *at}) < len(by) + len(at):
        raise ValueError("a column can be named only once in by and at")
    grids = {name: as_list(values) for name, values in at.items()}
    if not all(grids.values()) or any(pd.isna(values).any() for values in [*grids.values(), list(between or ())]):
        raise ValueError("at and between need values that are not missing")
    link = inverse.of_response(fit.design, back_transform)
    frame, weights = _averaged_rows(fit, new, by, list(at))
    groups, shares = _subgroups(frame, by, weights)
    if len(groups) * np.prod([len(values) for values in grids.values()]) > MOST_CELLS:
        raise ValueError(f"by and at make more than {MOST_CELLS:,} cells: use columns with a few values")

    labels: list[tuple] = []
    parts = []
    for point in itertools.product(*grids.values()):
        base = frame.assign(**dict(zip(at, point, strict=True)))
        response = _Response(fit, base, link)
        for name in names:
            for change in _changes(fit, base, name, between, look=not labels or point == labels[0][1 + len(by) :]):
                labels += [(change.label, *group, *point) for group in groups]
                parts.append(response.moved(name, change, shares))
    estimate, rows = (np.concatenate(values, 1) for values in zip(*parts, strict=True))
    (lower, upper), p_value = fit._joint.limits(estimate, rows, level)
    columns = {"estimate": estimate, "se": fit._joint.se(rows), "lower": lower, "upper": upper, "p_value": p_value}
    if simultaneous:
        terms, widening = np.array([label[0] for label in labels]), np.ones(len(labels))
        for term in set(terms):
            widening[terms == term] = fit._joint.widening(rows[:, terms == term], level, together=True)
        columns = at_once(columns, widening, level)
    index = pd.MultiIndex.from_tuples([(tau, *label) for tau in fit.levels for label in labels])
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    table.attrs.update(interval=fit._interval_name(level, simultaneous), response=link.name, rows=len(frame))
    if doubtful := _unidentified(fit, rows, labels):
        table.attrs["unidentified"] = doubtful
    return table.rename_axis(["tau", "term", *by, *at])


def _unidentified(fit: Surface, rows: np.ndarray, labels: list[tuple]) -> list[tuple]:
    """The table's entries that rest on a coefficient to which the data set no limit."""
    found = np.zeros(rows.shape[:2], bool)
    for tau, term in fit._unidentified_pairs():
        t = fit.levels.tolist().index(tau)
        found[t] |= rows[t, :, fit.design.terms.index(term)] != 0
    return [(fit.levels[t].item(), *labels[k]) for t, k in np.argwhere(found)]


def as_list(values: Any) -> list[Any]:
    """None, one value or several."""
    return [] if values is None else list(values) if pd.api.types.is_list_like(values) else [values]


def is_numeric(fit: Surface, name: str) -> bool:
    """Whether a fitted column is a quantity, between whose values others may lie."""
    column = fit.design.frame[name]
    if fit._predictors.get(name) or column.dtype in ("category", bool):
        return False
    return not column.isin((0, 1)).all()


def _averaged_rows(fit: Surface, new: Any, by: list[str], fixed: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    design = fit.design
    if new is None:
        if absent := [name for name in by if name not in design.frame]:
            raise ValueError(f"the fit did not keep the column {absent[0]!r}: give the rows again, as new=data")
        return design.frame, np.ones(len(design.y)) if design.weights is None else design.weights
    table, needed = frames.Table(new), [name for name in dict.fromkeys([*fit._predictors, *by]) if name not in fixed]
    for name in needed:
        frames.require(name, table.names)
    frame = table.select(dict.fromkeys([*needed, *(name for name in design.frame if name in table.names)]))
    weight = design.roles.get("weights")
    weights = frames.as_weights(frame[weight]) if weight in frame else np.ones(len(frame))
    complete = frame.assign(**{name: design.frame[name].iloc[0] for name in fixed})
    kept = ~np.isnan(fit._mu(complete)[:, 0]) & frame[by].notna().all(axis=1).to_numpy() & (weights > 0)
    if not kept.any():
        raise ValueError("the new data have no complete row")
    return frame[kept].reset_index(drop=True), weights[kept]


def _subgroups(frame: pd.DataFrame, by: list[str], weights: np.ndarray) -> tuple[list[tuple], sparse.csr_array]:
    """The subgroups' labels, and the matrix that averages over each one's rows."""
    labels: list[tuple] = [()]
    index = np.zeros(len(frame), int)
    if by:
        grouped = frame.groupby(by, observed=True)
        index, labels = grouped.ngroup().to_numpy(), list(grouped.size().index.to_frame().itertuples(False, None))
    return labels, sparse.csr_array((weights / np.bincount(index, weights)[index], (index, np.arange(len(index)))))


def _changes(fit: Surface, base: pd.DataFrame, name: str, between: Any, look: bool) -> Iterator[Change]:
    """A derivative for a quantity, and for anything else each category against the first."""
    fitted = fit.design.frame[name]
    if between is not None:
        yield Change(f"{name}[{between[1]} - {between[0]}]", *between)
    elif not is_numeric(fit, name):
        first, *others = frames.as_categories(fitted).cat.categories
        dummy = fitted.dtype != "category" and not fit._predictors[name]
        for other in others:
            yield Change(name if dummy else f"{name}[{other} - {first}]", first, other)
    else:
        if look and not _is_linear(fit, name):
            _refuse_jumps(fit, name)
        x, (least, quartile, upper_quartile, most) = base[name].to_numpy(float), fitted.quantile([0, 0.25, 0.75, 1])
        step = STEP * np.minimum(upper_quartile - quartile or most - least or 1.0, abs(x) if least > 0 else np.inf)
        # At either end of the fitted range the difference is one-sided, since a spline or a root may end there.
        before, after = np.maximum(x - step, np.where(x < least, -np.inf, least)), x + step
        after = np.minimum(after, np.where((x > most) | (most == least), np.inf, most))
        yield Change(name, before, after, np.where(np.isnan(x), 1, after - before))  # as in x.fillna(0)


def _is_linear(fit: Surface, name: str) -> bool:
    """Whether a column enters only as itself, alone or times others."""
    design = fit.design
    nodes = [*design.spec.nodes.values(), *design.offset_spec.nodes.values()]
    transformed = expressions.uses([node for node in nodes if not isinstance(node, expressions.Column)])
    return name not in transformed and not any(name in read for read in _read_by_curves(fit))


def _read_by_curves(fit: Surface) -> list[set[str]]:
    """The columns that the formula's smooths read between them, and those of each term that is a curve."""
    of_formula = {name for one in fit.design.smooth_inputs.values() for name in one.spec.uses}
    return [of_formula, *({*term.numbers, *term.label_columns} for term in fit._curves)]


def _refuse_jumps(fit: Surface, name: str) -> None:
    """A derivative misses a step such as I(x > 5). Zoom in on each column's largest change, and see if it shrinks."""
    frame, (least, most) = fit.design.frame, fit.design.frame[name].quantile([0, 1])
    advice = f"so it has no slope: compare two of its values, as in between=({least:g}, {most:g})"

    def changes(rows: np.ndarray, grids: np.ndarray) -> np.ndarray:
        points = frame.iloc[rows.repeat(SECTIONS + 1)].assign(**{name: grids.ravel()}).reset_index(drop=True)
        try:
            values = fit._coefficient_rows(points)
        except ValueError as error:
            raise ValueError(f"{name} cannot take values between the fitted ones ({error}), {advice}") from None
        return np.abs(np.diff(values.reshape(len(rows), SECTIONS + 1, -1), axis=1))

    # Each column is followed in a row in which it is largest, since an interaction may be zero in most.
    some = spread_rows(len(frame))
    heights = np.abs(fit._coefficient_rows(frame.iloc[some].reset_index(drop=True)))
    rows = np.unique(some[heights.argmax(0)])
    grid = np.nanquantile(frame[name], np.linspace(0, 1, SECTIONS + 1))
    found = changes(rows, np.tile(grid, (len(rows), 1)))
    if not len(columns := np.flatnonzero(found.max((0, 1)) > ROUNDING * heights.max(0))):
        return
    row, place = np.divmod(found[..., columns].reshape(-1, len(columns)).argmax(0), SECTIONS)
    grids, each, sizes = np.tile(grid, (len(columns), 1)), np.arange(len(columns)), []
    for _ in range(ZOOMS):
        grids = np.linspace(grids[each, place], grids[each, place + 1], SECTIONS + 1, axis=1)
        found = changes(rows[row], grids)[each, :, columns]
        place = found.argmax(1)
        sizes.append(found.max(1))
    if ((sizes[-1] > JUMP * sizes[-2]) & (sizes[-1] > JUMP**ZOOMS * sizes[0])).any():
        raise ValueError(f"the fit moves in steps along {name}, {advice}")


def _partners(fit: Surface, name: str) -> set[str]:
    """The other columns of the terms that read this one. The smooths count as one term, and so does the offset."""
    design, nodes = fit.design, fit.design.spec.nodes
    reads = [set(expressions.uses([nodes[f] for f in term if f in nodes])) for term in design.spec.terms]
    reads += [set(design.offset_spec.uses), *_read_by_curves(fit)]
    return {other for read in reads if name in read for other in read if other in fit._predictors} - {name}


def _column(fit: Surface, name: str, value: Any, rows: int) -> Any:
    """A category in every row is quicker to read by its code than as text."""
    kind = fit.design.frame[name].dtype
    if isinstance(kind, pd.CategoricalDtype) and value in kind.categories:
        return pd.Categorical.from_codes(np.full(rows, kind.categories.get_loc(value)), dtype=kind)
    return value


class _Response:
    """The fitted quantiles of some rows, as one of their columns moves. Groups' own effects stay as they are."""

    def __init__(self, fit: Surface, base: pd.DataFrame, link: inverse.Inverse) -> None:
        self.fit, self.base, self.link = fit, base, link
        self.straight = not link.steps and type(fit.outcome) in (Continuous, Survival)
        if not self.straight:
            rows, self.outcome = fit._coefficient_rows(base), inputs.on_rows(fit.design, fit.outcome, base)
            self.held = fit._mu(base).T - self._moving(rows, base)
            # The link's slope is averaged over the fit's own error, so that a corner adds no noise.
            self.blur = np.median(fit._joint.se(rows[None, spread_rows(len(rows))]), 1, keepdims=True) / 2 + STEP**2

    def moved(self, name: str, change: Change, shares: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Each subgroup's mean change (levels, subgroups), and its gradient in the coefficients."""
        base = self.base
        if self.straight and np.ndim(change.before) and _is_linear(self.fit, name):
            change = Change(change.label, 0.0, 1.0)
        if self.straight and not np.ndim(change.before):
            base, merging = self._distinct(name)
            shares = shares @ merging
        ends = [
            base.assign(**{name: _column(self.fit, name, value, len(base))}) for value in (change.before, change.after)
        ]
        before, after = map(self.fit._coefficient_rows, ends)
        shares, theta = shares.multiply(1 / np.atleast_2d(change.step)).tocsr(), self.fit._joint.estimate
        if self.straight:
            offsets = self.fit.design.offset_in(ends[1]) - self.fit.design.offset_in(ends[0])
            gradient = shares @ (after - before)
            shift = shares @ np.broadcast_to(offsets[:, 0], len(before))
            return theta @ gradient.T + shift, np.broadcast_to(gradient, (len(theta), *gradient.shape))
        (low, low_slopes), (high, high_slopes) = map(self._linked, (before, after), ends)
        gradients = [
            shares.multiply(a[None]) @ after - shares.multiply(b[None]) @ before
            for a, b in zip(high_slopes, low_slopes, strict=True)
        ]
        return (shares @ (high - low).T).T, np.array(gradients)

    def _distinct(self, name: str) -> tuple[pd.DataFrame, sparse.csr_array]:
        """One of each set of rows that a column moves alike, and the matrix from all the rows to those.

        A column without interactions then costs one row for each of its changes, and not a whole design.
        """
        partners = sorted(_partners(self.fit, name))
        index = np.zeros(len(self.base), int)
        if partners:
            index = self.base.groupby(partners, observed=True, dropna=False).ngroup().to_numpy()
        firsts = np.unique(index, return_index=True)[1]
        merging = sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)))
        return self.base.iloc[firsts].reset_index(drop=True), merging

    def _moving(self, rows: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.fit._joint.estimate @ rows.T + self.fit.design.offset_in(frame).T)

    def _linked(self, rows: np.ndarray, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        mu, tau = self.held + self._moving(rows, frame), self.fit.levels[:, None]
        value, below, above = (self.link(self.outcome.unrounded(mu + k * self.blur, tau)) for k in (0, -1, 1))
        return value, (above - below) / (2 * self.blur)
