"""A formula evaluated on data, and again on new data."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data import formulas, frames, matrices
from jaxqr.data.basis import Basis


@dataclasses.dataclass
class Design:
    """The rows that a fit uses. `frame` and the names are enough to build it again."""

    formula: str
    frame: pd.DataFrame
    roles: dict[str, str]  # the columns that hold "weights", "cluster" and "group"
    predictors: dict[str, bool]  # as from `formulas.variables`
    X: np.ndarray
    y: np.ndarray
    spec: Any
    response_spec: Any

    @functools.cached_property
    def terms(self) -> list[str]:
        """The coefficients' names."""
        return list(self.spec.column_names)

    @property
    def response(self) -> str:
        """The response's name."""
        return str(self.response_spec.column_names[0])

    @property
    def intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.spec.terms[0].degree == 0)

    @functools.cached_property
    def basis(self) -> Basis:
        """Well-conditioned coordinates for the coefficients."""
        return Basis(self.X, self.terms, self.intercept)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """The weights as given."""
        return self.frame[self.roles["weights"]].to_numpy(float) if "weights" in self.roles else None

    @functools.cached_property
    def relative_weights(self) -> np.ndarray | None:
        """The weights with mean one."""
        return None if self.weights is None else self.weights / self.weights.mean()

    def labels(self, role: str) -> pd.Index:
        """The names of the clusters or groups."""
        return frames.as_categories(self.frame[self.roles[role]]).cat.categories

    def index(self, role: str) -> np.ndarray | None:
        """Each row's cluster or group number."""
        if role not in self.roles:
            return None
        return frames.as_categories(self.frame[self.roles[role]]).cat.codes.to_numpy(np.int32)

    def columns_of(self, names: Any, argument: str) -> list[int]:
        """The positions of named coefficients, or of all that a named term has."""
        known = {str(term): list(columns) for term, columns in self.spec.term_indices.items()}
        known |= {name: [column] for column, name in enumerate(self.terms)}
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            checks.choice(argument, name, known)
        return sorted({column for name in names for column in known[name]})

    def matrix(self, new: Any) -> np.ndarray:
        """The design matrix for new data, with NaN in the rows that lack a value."""
        return self._evaluate(self.spec, self.predictors, new)

    def observed(self, new: Any) -> np.ndarray:
        """The response in new data."""
        used = formulas.variables(self.response_spec.formula, list(self.frame))
        return self._evaluate(self.response_spec, used, new)[:, 0]

    def _evaluate(self, spec: Any, used: dict[str, bool], new: Any) -> np.ndarray:
        available = frames.names(new)
        for name in used:
            formulas.require(name, available)
        if isinstance(spec, matrices.Plain) and (floats := frames.as_floats(new, used)) is not None:
            return matrices.again(spec, floats)
        frame = frames.select(new, used or available[:1])
        complete = frame[list(used)].notna().all(axis=1).to_numpy()
        X = np.full((len(frame), len(spec.column_names)), np.nan)
        if complete.any():
            frame = frame if complete.all() else frame[complete]
            columns = {name: frames.like(frame[name], self.frame[name], label) for name, label in used.items()}
            X[complete] = matrices.finite(matrices.again(spec, pd.DataFrame(columns, frame.index, copy=False)), spec)
        return X


def build(formula: str, data: Any, **roles: str | None) -> Design:
    """Check the data, drop the rows that cannot be used, and evaluate the formula."""
    available = frames.names(data)
    named = {role: name for role, name in roles.items() if name is not None}
    for role, name in named.items():
        formulas.require(name, available, role)
    parsed = formulas.parse(formula, [name for name in available if name not in named.values()])
    predictors = formulas.variables(parsed.rhs, available)
    used = {name: role != "weights" for role, name in named.items()}
    used |= predictors | dict.fromkeys(formulas.variables(parsed.lhs, available), False)

    used = {name: used[name] for name in available if name in used}
    frame = None if named or any(used.values()) else frames.as_floats(data, used)
    if frame is None or len(frame) < 2:
        frame = _cleaned(data, used, named)
    _check_size(parsed.rhs, frame)

    (y, response), (X, spec) = matrices.first(parsed.lhs, frame), matrices.first(parsed.rhs, frame)
    if y.shape[1] != 1 or response.factor_contrasts:
        raise ValueError(
            f"the response {parsed.lhs} must be one column of numbers; for a yes/no column write I(y == 'yes')"
        )
    if not X.shape[1]:
        raise ValueError(f"the formula {formula!r} has no coefficients")
    X, y = matrices.finite(X, spec), matrices.finite(y, response)[:, 0]
    return Design(formula, frame, named, predictors, X, y, spec, response)


def _cleaned(data: Any, used: dict[str, bool], named: dict[str, str]) -> pd.DataFrame:
    """The usable rows, as floats and categories. `used` says which columns are labels."""
    chosen = frames.select(data, used)
    for name, column in chosen.items():  # before rows are dropped, since one may hold the text that spoils a column
        if not used[name] and name != named.get("weights"):
            frames.refuse_disguised(column)
    frame = _usable_rows(chosen, named.get("weights"))
    frame = pd.DataFrame({name: frames.clean(column, used[name]) for name, column in frame.items()}, copy=False)
    for role in named.keys() - {"weights"}:
        if frame[named[role]].nunique() < 2:
            raise ValueError(f"{role} column {named[role]!r} must hold at least two different values")
    return frame


def _usable_rows(frame: pd.DataFrame, weights: str | None) -> pd.DataFrame:
    if weights is not None:
        values = pd.to_numeric(frame[weights], errors="coerce").to_numpy(float, na_value=np.nan)
        if (bad := ~(np.isfinite(values) & (values >= 0))).any():
            value = frame[weights][bad].iloc[0]
            raise ValueError(f"weights column {weights!r} must hold numbers that are not negative, not {value}")
        frame = frame[values > 0]
    missing = frame.isna()
    incomplete = missing.any(axis=1)
    where = checks.listed(repr(name) for name in frame if missing[name].any()) if incomplete.any() else ""
    if len(frame) - incomplete.sum() < 2:
        reason = f", because of missing values in {where}" if where else ""
        raise ValueError(f"the data have {len(frame) - incomplete.sum()} usable rows{reason}; a fit needs at least 2")
    if where:
        checks.warn(f"dropped {incomplete.sum()} of {len(frame)} rows, which have missing values in {where}")
        frame = frame[~incomplete]
    return frame.reset_index(drop=True)


def _check_size(terms: Any, frame: pd.DataFrame) -> None:
    """Refuse, before building it, a matrix that many categories would make too large."""
    if all(dtype == "float64" for dtype in frame.dtypes) and "C(" not in str(terms):
        return
    columns = 0
    for term in terms:
        used = formulas.variables([term], list(frame))
        columns += math.prod(frame[name].nunique() for name in used if used[name] or frame[name].dtype == "category")
    checks.memory(5 * len(frame) * columns, f"a design of {len(frame):,} rows and about {columns:,} columns")
