"""A formula evaluated on data, and again on new data."""

import dataclasses
import functools
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data import expressions, formulas, frames, matrices, smoothed
from jaxqr.data.basis import Basis
from jaxqr.data.binding import Binder
from jaxqr.data.derived import TOLERANCE, Derived, Fields, spread_rows
from jaxqr.data.expressions import Node, Use
from jaxqr.data.formulas import Formula
from jaxqr.data.kinds import Data
from jaxqr.data.matrices import Spec
from jaxqr.data.terms import Factor, degree
from jaxqr.data.threads import one_at_a_time
from jaxqr.terms import Smooth

NUMBERS_FOR = "numbers for "  # begins the role of a column that a term reads as numbers
LABELS_IN = "groups in "  # with a column's name, its role if the formula groups rows by it


@dataclasses.dataclass
class Design:
    """The rows that a fit uses."""

    parsed: Formula
    rows: frames.Rows
    row_names: pd.Index  # the rows' labels in the user's data, or their positions if it has none
    roles: dict[str, str]  # the columns that hold "weights", "cluster", a term's labels and so on
    derived: dict[str, Fields]  # the expressions that `frame` holds as columns
    X: np.ndarray
    y: np.ndarray  # the response minus the offset
    offset: np.ndarray | None
    spec: Spec
    response_spec: Spec
    offset_spec: Spec
    slopes: Sequence[tuple[np.ndarray, Spec]] = ()  # what each of `parsed.groupings` multiplies its effects by
    smooth_inputs: Mapping[Factor, smoothed.Input] = dataclasses.field(default_factory=dict)
    smooths: Sequence[Smooth] = ()  # a saved fit has them in its settings instead, with their options' values

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that the fit reads."""
        return self.rows.frame if isinstance(self.rows, frames.Unframed) else self.rows

    @property
    def formula(self) -> str:
        """The formula as it was written."""
        return self.parsed.text

    @property
    def terms(self) -> list[str]:
        """The coefficients' names."""
        return self.spec.column_names

    @property
    def response(self) -> str:
        """The response's name."""
        return self.response_spec.column_names[0]

    @property
    def intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return degree(self.spec.terms[0]) == 0

    @property
    def predictors(self) -> dict[str, bool]:
        """The columns that a prediction needs, each with whether it is only a label."""
        return {name: use.label for spec in self.specs for name, use in spec.uses.items()}

    @property
    def specs(self) -> list[Spec]:
        """All that a prediction evaluates."""
        inputs = [one.spec for one in self.smooth_inputs.values()]
        return [self.spec, *inputs, self.offset_spec, *(spec for _, spec in self.slopes)]

    @functools.cached_property
    def basis(self) -> Basis:
        """Well-conditioned coordinates for the coefficients."""
        return Basis(self.X, self.terms, self.intercept)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """The weights as given."""
        return self.rows[self.roles["weights"]].to_numpy(float) if "weights" in self.roles else None

    @functools.cached_property
    def relative_weights(self) -> np.ndarray | None:
        """The weights with mean one."""
        return None if self.weights is None else self.weights / self.weights.mean()

    @one_at_a_time
    def labels(self, role: str) -> pd.Index:
        """The names of the clusters or groups."""
        return frames.as_categories(self.frame[self.roles[role]]).cat.categories

    @one_at_a_time
    def index(self, role: str) -> np.ndarray | None:
        """Each row's cluster or group number."""
        if role not in self.roles:
            return None
        return frames.as_categories(self.frame[self.roles[role]]).cat.codes.to_numpy(np.int32)

    @property
    def positions(self) -> dict[str, list[int]]:
        """The columns of each formula term, and of each coefficient by its own name."""
        return self.spec.term_indices | {name: [column] for column, name in enumerate(self.terms)}

    def matrix(self, new: Data) -> np.ndarray:
        """The design matrix for new data, with NaN in the rows that lack a value."""
        return self._evaluate(self.spec, self.X, new)

    def slopes_in(self, number: int, new: Data) -> np.ndarray:
        """The matrix of `slopes[number]` for new data."""
        fitted, spec = self.slopes[number]
        return self._evaluate(spec, fitted, new)

    def smooth_table(self, names: Sequence[str], new: Data = None) -> dict[str, np.ndarray] | None:
        """The named columns that a smooth reads, in new data or in the fitted rows. None if it is not the formula's."""
        found: dict[str, np.ndarray] = {}
        for one in self.smooth_inputs.values():
            if (fitted := one.named(one.values)).keys() & names:
                found |= fitted if new is None else one.named(self._evaluate(one.spec, one.values, new))
        return found if found.keys() >= set(names) else None

    def offset_in(self, new: Data) -> np.ndarray:
        """The offset in new data, as one column, or zero if there is none."""
        if self.offset is None:
            return np.zeros((1, 1))
        return self._evaluate(self.offset_spec, self.offset, new).sum(1, keepdims=True)

    @one_at_a_time
    def observed(self, new: Data = None) -> np.ndarray:
        """The response, with nothing subtracted, in new data or in the fitted rows."""
        fitted = self.y if self.offset is None else matrices.again(self.response_spec, self.frame)[:, 0]
        return fitted if new is None else self._evaluate(self.response_spec, fitted, new)[:, 0]

    @one_at_a_time
    def _evaluate(self, spec: Spec, fitted: np.ndarray, new: Data) -> np.ndarray:
        table, used = frames.Table(new), spec.uses
        for name in sorted(used.keys() - set(table.names)):
            if any(name == text or name.startswith(f"{text}[") for text in self.derived):
                raise ValueError(
                    f"the fit cannot compute {name} from a new row alone: "
                    f"give it as a column named {name!r}, as with new[{name!r}] = ..."
                )
            frames.require(name, table.names)
        if spec.unproven:
            self._refuse_changed_functions(spec, fitted)
        numbers = table.numbers(used) if self._all_floats else {}
        if len(numbers) == len(used) and (floats := frames.as_floats(numbers)) is not None:
            return matrices.again(spec, floats.frame if spec.unproven else floats)
        frame = table.select(used or table.names[:1])
        complete = expressions.complete(frame, used)
        X = np.full((len(frame), len(spec.column_names)), np.nan)
        if complete.any():
            frame = frame if complete.all() else frame[complete].reset_index(drop=True)
            columns = {name: frames.like(frame[name], self.frame[name], u.label, u.free) for name, u in used.items()}
            X[complete] = matrices.again(spec, pd.DataFrame(columns, frame.index, copy=False))
        return X

    @functools.cached_property
    def _all_floats(self) -> bool:
        return all(self.frame[name].dtype == float for name in [*self.predictors, *self.response_spec.uses])

    def _refuse_changed_functions(self, spec: Spec, fitted: np.ndarray) -> None:
        """A function of the user's may read a variable that has changed since the fit, as in a loop."""
        if not any(getattr(node, "own", False) for root in spec.unproven for node in expressions.walk(root)):
            return
        rows = spread_rows(len(fitted))
        now = matrices.again(spec, self.frame.iloc[rows].reset_index(drop=True))
        if not np.allclose(now if fitted.ndim > 1 else now.sum(1), fitted[rows], TOLERANCE, TOLERANCE**2):
            names = checks.listed(node.text for node in spec.unproven)
            raise ValueError(f"{names} no longer gives the values that were fitted: pass what it reads as arguments")


@one_at_a_time
def build(formula: str, data: Data, learns_smooths: bool = False, /, **roles: str | None) -> Design:
    """Check the data, drop the rows that cannot be used, and evaluate the formula."""
    table = frames.Table(data)
    named = {role: _column_name(name, table, role) for role, name in roles.items() if name is not None}
    parsed, derived = formulas.parse(formula, table.names, list(named.values())), Derived(table)
    if parsed.smooths and not learns_smooths:
        raise ValueError(
            f"{parsed.smooths[0].name} learns its smoothness through a prior, which an exact fit does not have: "
            "use fit, or a spline of fixed flexibility such as ns(x, df=5)"
        )
    binder = Binder(table.names, derived)
    nodes = {factor: derived.lift(binder.bind(factor)) for factor in parsed.factors}
    used = expressions.uses(list(nodes.values()))
    for name in parsed.labels:
        named[f"{LABELS_IN}{name}"] = _column_name(name, table, "group column")
    for role, name in named.items():
        used[name] = Use(_holds_labels(role) and (name not in used or used[name].label))
    layout = [*list(used)[1:], *list(used)[:1]]  # the response's column was first
    used = {name: used[name] for name in [*table.names, *derived.columns] if name in used}

    rows: frames.Rows | None = None if derived.columns else _ready(table, used, named, layout)
    if rows is None:
        rows = frame = _cleaned(derived.select(used), used, named)
        row_names = frame.index if table.index is None else table.index
        if len(frame) < len(row_names):
            row_names = row_names[frame.index]
        frame.index = pd.RangeIndex(len(frame))
    else:
        row_names = rows.index if table.index is None else table.index

    design = assemble(parsed, nodes, rows, named, derived.fields, row_names)
    design.smooths = smoothed.terms(parsed.smooths, design.smooth_inputs, binder.constant)
    _check_terms(design)
    return design


def assemble(
    parsed: Formula,
    nodes: Mapping[Factor, Node],
    frame: frames.Rows,
    roles: dict[str, str],
    derived: dict[str, Fields],
    row_names: pd.Index,
) -> Design:
    """Evaluate the formula on rows that are already clean."""
    y, response = matrices.first([(parsed.response,)], nodes, frame)
    if y.shape[1] != 1 or response.levels or (response.coding and response.coding.factor_contrasts):
        raise ValueError(
            f"the response {parsed.response.name} must be one column of numbers; "
            "for a yes/no column write I(y == 'yes')"
        )
    offsets, offset_spec = matrices.first([(factor,) for factor in parsed.offsets], nodes, frame)
    if others := [factor.name for factor in parsed.offsets if factor not in offset_spec.numeric]:
        raise ValueError(f"{others[0]} must be one column of numbers")
    X, spec = matrices.first(parsed.terms, nodes, frame)
    if not X.shape[1]:
        raise ValueError(f"the formula {parsed.text!r} has no coefficients")
    offset = offsets.sum(1) if parsed.offsets else None
    y = y[:, 0] if offset is None else y[:, 0] - offset
    slopes = [matrices.first(grouping.terms, nodes, frame) for grouping in parsed.groupings]
    inputs = smoothed.inputs(parsed.smooths, nodes, frame)
    return Design(parsed, frame, row_names, roles, derived, X, y, offset, spec, response, offset_spec, slopes, inputs)


def _check_terms(design: Design) -> None:
    """Refuse or doubt what only the data show to be amiss in a formula."""
    for factors, complaint in design.parsed.nestings:
        if factors <= design.spec.numeric and not any(design.frame.dtypes.get(f.name) == "bool" for f in factors):
            raise ValueError(complaint)
    if len(set(design.terms)) < len(design.terms):
        name = Counter(design.terms).most_common(1)[0][0]
        raise ValueError(f"two coefficients would both be named {name!r}: rename the column")
    coded = design.spec.coding or design.spec.dummies
    if coded and (lost := [term for term, columns in design.spec.term_indices.items() if not columns]):
        checks.warn(f"{checks.listed(lost)} gets no coefficient, since a column has only one category")


def _holds_labels(role: str) -> bool:
    return role != "weights" and not role.startswith(NUMBERS_FOR)


def _column_name(name: object, table: frames.Table, role: str) -> str:
    if isinstance(name, bool) or not isinstance(name, str | numbers.Integral):
        raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}")
    frames.require(str(name), table.names, role.removeprefix(NUMBERS_FOR))
    return str(name)


def _ready(
    table: frames.Table, used: dict[str, Use], named: dict[str, str], layout: list[str]
) -> frames.Unframed | None:
    """The columns, if every row is usable. Plain numbers need none of the checks that the others get.

    They are laid out with the predictors first, so that a plain design matrix needs no second copy.
    """
    labels = {name for role, name in named.items() if _holds_labels(role)}
    rows = frames.as_floats(table.numbers(name for name in layout if not used[name].label and name not in labels))
    if rows is None or len(rows) < 2:
        return None
    if "weights" in named and not (named["weights"] in rows.floats and rows.floats[named["weights"]].min() > 0):
        return None
    if others := {name: table.series(name) for name in used if name not in rows.floats}:
        if any(len(column) != len(rows) or column.hasnans for column in others.values()):
            return None
        others = _clean_columns(_undisguised(others, used, named), used, named)
    rows.join(others, used)
    return rows


def _cleaned(frame: pd.DataFrame, used: dict[str, Use], named: dict[str, str]) -> pd.DataFrame:
    """The usable rows, as numbers and categories, indexed by their positions."""
    _undisguised(frame, used, named)  # before rows are dropped, since one may hold the text that spoils a column
    frame = _usable_rows(frame, used, named.get("weights"))
    return pd.DataFrame(_clean_columns(frame, used, named), copy=False)


def _undisguised(columns: Mapping[str, pd.Series], used: dict[str, Use], named: dict[str, str]) -> dict[str, pd.Series]:
    exempt = {name for name, use in used.items() if use.label or use.free} | {named.get("weights")}
    return {name: column if name in exempt else frames.refuse_disguised(column) for name, column in columns.items()}


def _clean_columns(
    columns: Mapping[str, pd.Series], used: dict[str, Use], named: dict[str, str]
) -> dict[str, pd.Series]:
    columns = {name: frames.clean(column, used[name].label) for name, column in columns.items()}
    labels = {name for role, name in named.items() if _holds_labels(role)}
    for name, column in columns.items():
        frames.check(column)
        if used[name].label or name in labels:
            frames.refuse_rounded_labels(column)
    for role in filter(_holds_labels, named):
        if columns[named[role]].nunique() < 2:
            what = "group" if role.startswith(LABELS_IN) else role
            raise ValueError(f"{what} column {named[role]!r} must hold at least two different values")
    return columns


def _usable_rows(frame: pd.DataFrame, used: dict[str, Use], weights: str | None) -> pd.DataFrame:
    if weights is not None:
        frame = frame[frames.as_weights(frame[weights]) != 0]
    complete = expressions.complete(frame, used)
    gaps = [] if complete.all() else [name for name, use in used.items() if not use.optional and frame[name].hasnans]
    where = checks.listed(map(repr, gaps))
    if complete.sum() < 2:
        reason = f", because of missing values in {where}" if gaps else ""
        raise ValueError(f"the data have {complete.sum()} usable rows{reason}; a fit needs at least 2")
    if gaps:
        checks.warn(f"dropped {(~complete).sum()} of {len(frame)} rows, which have missing values in {where}")
        frame = frame[complete]
    return frame
