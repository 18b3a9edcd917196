"""The functions that a formula knows. They compute and do nothing else, so a formula from a file may call them."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, ContrastsRegistry, stateful_transform
from numpy.typing import ArrayLike

from jaxqr.data import frames, splines
from jaxqr.data.kinds import Operand


@stateful_transform
def categories(
    values: ArrayLike, contrasts: object = None, *, levels: Sequence | None = None, _state: dict, **options: bool
) -> object:
    """formulaic's C, but a value outside the levels is an error, where formulaic would code it as the baseline."""
    column = frames.as_categories(pd.Series(values))
    known = _state.setdefault("levels", column.cat.categories if levels is None else pd.Index(levels))
    coded: Any = TRANSFORMS["C"]
    return coded(frames.with_levels(column, known, "it"), contrasts, **options)


@stateful_transform
def factor(values: ArrayLike, levels: Sequence | None = None, *, _state: dict) -> object:
    """R's spelling of C."""
    return categories(values, levels=levels, _state=_state)


def lag(values: ArrayLike, offset: int = 1) -> pd.Series:
    """The value `offset` rows earlier."""
    return pd.Series(values).shift(offset)


def diff(values: ArrayLike, offset: int = 1) -> pd.Series:
    """The change since `offset` rows earlier."""
    return pd.Series(values).astype(float).diff(offset)


def log(values: np.ndarray | pd.Series, base: float | None = None) -> np.ndarray:
    """As in R. NumPy's would take a second argument for the place to write to."""
    return np.log(values) if base is None else np.log(values) / np.log(base)


def exp10(values: np.ndarray) -> np.ndarray:
    """formulaic's own is x**10."""
    return 10.0**values


def sd(values: ArrayLike) -> float:
    """The sample standard deviation."""
    return float(pd.Series(values).std())


def dotted_name(tree: ast.AST) -> str | None:
    """The name that `x` or `np.log` or `Sepal.Length` spells, without backticks. Other expressions have none."""
    if isinstance(tree, ast.Attribute):
        return (owner := dotted_name(tree.value)) and f"{owner}.{tree.attr}"
    return tree.id.removeprefix("`").removesuffix("`") if isinstance(tree, ast.Name) else None


def _of_numpy(names: str) -> dict[str, Operand]:
    return {f"np.{name}": getattr(np, name) for name in names.split()}


def _of_formulaic(names: str) -> dict[str, Operand]:
    return {name: TRANSFORMS[name] for name in names.split()}


_CONTRASTS = _of_formulaic("Treatment Sum Helmert Diff Poly") | {
    f"contr.{name}": getattr(ContrastsRegistry, name) for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")
}

# Each row's result needs only that row, and what was learnt from the fitted rows.
NUMERIC: dict[str, Callable] = {
    **_of_numpy("log log2 log10 log1p exp expm1 sqrt cbrt square power abs sign floor ceil round"),
    **_of_numpy("sin cos tan tanh arcsinh minimum maximum clip"),
    **_of_formulaic("log2 log10 exp exp2 scale center standardize"),
    **{"log": log, "exp10": exp10, "sqrt": np.sqrt, "abs": np.abs},
    **{"poly": splines.poly, "bs": splines.bs, "ns": splines.ns, "cr": splines.cr, "cs": splines.cr, "cc": splines.cc},
}
LABELLING: dict[str, Callable] = {"C": categories, "factor": factor}
ROWWISE = NUMERIC | LABELLING | _of_formulaic("I") | _of_numpy("where isnan nan_to_num")

FUNCTIONS: dict[str, Callable] = {
    **ROWWISE,
    **_CONTRASTS,
    **_of_numpy("mean median std var min max sum quantile percentile"),
    **{"lag": lag, "diff": diff, "mean": np.mean, "median": np.median, "sd": sd, "pd.cut": pd.cut},
}
METHODS = {
    *("mean", "median", "std", "var", "min", "max", "sum", "quantile"),
    *("abs", "round", "clip", "between", "isin", "fillna", "isna", "notna", "shift", "diff"),
}
CONSTANTS: dict[str, object] = _CONTRASTS | _of_numpy("pi e inf nan")
LIBRARIES: dict[str, object] = {"np": np, "pd": pd, "contr": ContrastsRegistry}  # the rest of these needs trust

# Names of functions or methods that are given a column's categories and not its plain values,
KEEP_CATEGORIES = {*LABELLING, "I", "lag", "cat"}
# that read other rows even where no test on complete rows would show it,
ACROSS_ROWS = {"lag", "diff", "shift", "ffill", "bfill", "interpolate"}
# and that deal with missing values, so that those rows stay.
HANDLE_MISSING = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num"}
