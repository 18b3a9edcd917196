"""One side of a formula evaluated on a clean frame, with a spec that evaluates it again on another."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError

from jaxqr.data import formulas


class Plain(NamedTuple):
    """The spec of terms that are the intercept or a column of floats. formulaic would take longer than a small fit."""

    formula: Any
    column_names: list[str]
    factor_contrasts: None = None

    @property
    def terms(self) -> list[Any]:
        """As in formulaic's spec."""
        return list(self.formula)

    @property
    def term_indices(self) -> dict[Any, list[int]]:
        """As in formulaic's spec."""
        return {term: [column] for column, term in enumerate(self.formula)}


def first(side: Any, frame: pd.DataFrame) -> tuple[np.ndarray, Any]:
    """The matrix and its spec."""
    floats = {name for name, dtype in zip(frame.columns, frame.dtypes, strict=True) if dtype == np.float64}
    names = [_plain_name(term, floats) for term in side]
    if all(names) and len(set(names)) == len(names):
        spec = Plain(side, names)
        return again(spec, frame), spec
    matrix = _by_formulaic(side, side, frame, output="numpy", na_action="ignore")
    return np.asarray(matrix.__wrapped__, float), matrix.model_spec


def again(spec: Any, frame: pd.DataFrame) -> np.ndarray:
    """The matrix for a frame whose columns are of the same kinds as the first one's."""
    if not isinstance(spec, Plain):
        return np.asarray(_by_formulaic(spec, spec.formula, frame).__wrapped__, float)
    terms = zip(spec.formula, spec.column_names, strict=True)
    return np.array([frame[name].to_numpy(float) if term.degree else np.ones(len(frame)) for term, name in terms]).T


def finite(values: np.ndarray, spec: Any) -> np.ndarray:
    """The matrix, unless a transform has spoilt it."""
    if (bad := ~np.isfinite(values)).any():
        column = int(bad.any(0).argmax())
        name = spec.column_names[column]
        raise ValueError(f"the term {name} is infinite or NaN in {bad[:, column].sum()} rows, as from log(0)")
    return values


def _plain_name(term: Any, floats: set[str]) -> str:
    """The name of a plain term's column; empty for any other term."""
    factor, *others = term.factors
    kind = "interaction" if others else factor.eval_method.value
    if kind == "literal" and factor.expr == "1":
        return "Intercept"
    return str(factor.expr) if kind == "lookup" and factor.expr in floats and ":" not in factor.expr else ""


def _by_formulaic(source: Any, formula: Any, frame: pd.DataFrame, **options: str) -> Any:
    with warnings.catch_warnings(), np.errstate(all="ignore"), formulas.repeatable(formula):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return source.get_model_matrix(frame, context=formulas.CONTEXT, **options)
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(str(error).split(" They are being")[0]) from None
