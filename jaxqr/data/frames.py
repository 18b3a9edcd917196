"""Columns of pandas and polars frames and of dicts, reduced to floats and categories."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.checks import listed, warn

_NUMBER = r"\s*[-+−(<>]?\s*[$€£]?\s*[.,]?\d[\d.,'’\s\u00a0\u202f]*(?:[eE][-+]?\d+)?\s*[%$€£)]?\s*"
_DATE = r"\s*\d{1,4}[-/.](?:\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}(?:[ T].*)?"
_TIMES = "datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"


def names(data: Any) -> list[str]:
    """The column names."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise TypeError(f"data must be a pandas or polars frame or a dict of arrays, not {type(data).__name__}")
    return [name for name in (data if isinstance(data, Mapping) else data.columns) if isinstance(name, str)]


def as_floats(data: Any, wanted: Iterable[str]) -> pd.DataFrame | None:
    """The wanted columns at once, if all are finite NumPy numbers of one length, and so need no cleaning."""
    columns = {name: data[name] for name in wanted}
    for values in columns.values():
        dtype = getattr(values, "dtype", None)
        if not isinstance(dtype, np.dtype) or dtype.kind not in "fiu" or values.ndim != 1 or np.ma.isMA(values):
            return None
    if len({len(values) for values in columns.values()}) != 1:
        return None
    block = np.array([np.asarray(values) for values in columns.values()], float)
    return pd.DataFrame(block.T, columns=list(columns), copy=False) if np.isfinite(block).all() else None


def select(data: Any, wanted: Iterable[str]) -> pd.DataFrame:
    """The wanted columns, matched by position and not by index."""
    columns, available = {}, names(data)
    for name in wanted:
        if available.count(name) > 1:
            raise ValueError(f"the data have more than one column named {name!r}")
        values = data[name]
        if isinstance(values, pd.Series | pd.Categorical):
            column = pd.Series(values).reset_index(drop=True)
        elif np.ndim(array := values if np.ma.isMaskedArray(values) else np.asarray(values)) > 1:
            raise ValueError(f"column {name!r} must have one dimension, not shape {array.shape}")
        else:
            column = pd.Series(values if isinstance(values, list) else np.atleast_1d(array))
            if (order := getattr(getattr(values, "dtype", None), "categories", None)) is not None:
                column = column.astype(pd.CategoricalDtype(list(order))) if hasattr(order, "to_list") else column
        columns[name] = column
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        raise ValueError("columns differ in length: " + ", ".join(f"{name!r} has {n}" for n, name in lengths.items()))
    return pd.DataFrame(columns, copy=False)


def clean(column: pd.Series, label: bool) -> pd.Series:
    """A column without missing values, as floats or categories. A `label` may be anything."""
    name, kind = column.name, pd.api.types.infer_dtype(column)
    if kind == "integer" and label:
        return column.astype("int64")
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean") and not (
        label and kind == "boolean"
    ):
        column = column.astype("float64")
        if np.isinf(column.to_numpy()).any():
            raise ValueError(f"column {name!r} holds infinite values")
        return column
    if not label and kind in _TIMES:
        raise ValueError(_dates(name))
    if kind == "complex":
        raise ValueError(f"column {name!r} holds complex numbers")
    categories = as_categories(column)
    if kind == "string":
        _doubt_spellings(name, categories.cat.categories)
    return categories


def as_categories(column: pd.Series) -> pd.Series:
    """Categories that are all in use, and are numbers or strings."""
    if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
        column = column.astype(str)
    column = column.astype("category").cat.remove_unused_categories()
    plain = column.cat.categories.inferred_type in ("string", "integer", "floating", "boolean")
    return column if plain else column.cat.rename_categories(str)


def like(column: pd.Series, model: pd.Series, label: bool) -> pd.Series:
    """A new column cleaned to match the one that was fitted."""
    if not label and not isinstance(model.dtype, pd.CategoricalDtype):
        refuse_disguised(column)
        cleaned = clean(column, False)
        if isinstance(cleaned.dtype, pd.CategoricalDtype):
            raise ValueError(f"column {column.name!r} held numbers in the fit, but holds {column.iloc[0]!r}")
        return cleaned
    known, column = as_categories(model).cat.categories, as_categories(column)
    if len(unseen := [value for value in column.cat.categories if value not in known]):
        raise ValueError(f"column {column.name!r} holds {unseen[0]!r}, a category that the fit has not seen")
    return column.astype(object).astype(model.dtype)


def refuse_disguised(column: pd.Series) -> None:
    """Refuse text that is really dates, numbers or an identifier."""
    if pd.api.types.infer_dtype(column) not in ("string", "bytes", "mixed", "mixed-integer") or column.isna().all():
        return
    name, values, rows = column.name, as_categories(column.dropna()).cat.categories.astype(str), column.count()
    if values.str.fullmatch(_DATE).mean() > 0.5:
        raise ValueError(_dates(name))
    numeric = values.str.fullmatch(_NUMBER)
    if numeric.mean() > 0.5:
        odd = values[pd.isna(pd.to_numeric(values, errors="coerce"))]
        raise ValueError(
            f"column {name!r} holds numbers stored as text, such as {(odd if len(odd) else values)[0]!r}: "
            f"convert it to numbers, or write C({name}) if it holds categories"
        )
    if len(values) > max(50, rows / 2):
        raise ValueError(
            f"column {name!r} holds {len(values)} different texts, such as {values[0]!r}: "
            f"leave it out, or write C({name}) if each needs a coefficient"
        )


def _doubt_spellings(name: Any, values: pd.Index) -> None:
    plain = values.str.normalize("NFKC").str.casefold().str.strip(" .")
    if len(twins := values[plain.duplicated(keep=False) & (plain.str.len() > 2)]):  # Aa and AA may be genotypes
        warn(f"column {name!r} holds {listed(map(repr, twins), 4)}, which look alike but count as different categories")


def _dates(name: Any) -> str:
    days = f"(pd.to_datetime(data[{name!r}]) - pd.Timestamp('2000-01-01')) / pd.Timedelta(days=1)"
    return f"column {name!r} holds dates or times: convert it to a number in a unit that you choose, as with {days}"
