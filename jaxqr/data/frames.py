"""Columns of pandas and polars frames, Arrow tables and dicts, reduced to numbers and categories."""

import difflib
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.checks import listed, warn
from jaxqr.data.kinds import Data, Operand
from jaxqr.data.threads import one_at_a_time

EXACT = 2.0**53  # floats hold every whole number below this
NUMERIC_KINDS = "integer", "floating", "mixed-integer-float", "decimal", "boolean"
_NUMBER = r"\s*[-+−(<>]?\s*[$€£]?\s*[.,]?\d[\d.,'’\s\u00a0\u202f]*(?:[eE][-+]?\d+)?\s*[%$€£)]?\s*"
_DATE = r"\s*\d{1,4}[-/.](?:\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}(?:[ T].*)?"
_TIMES = "datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"


class Unframed:
    """Clean columns. pandas takes as long to frame them as a small fit takes to solve, so that waits until needed."""

    def __init__(self, names: list[str], block: np.ndarray) -> None:
        """The `block` has a row of ones, and then one for each name."""
        self._names, self._block = names, block
        self.floats = {name: block[j] for j, name in enumerate(names, 1)}
        self._others: Mapping[str, pd.Series] = {}

    def join(self, others: Mapping[str, pd.Series], order: Iterable[str]) -> None:
        """Take in any columns that are not plain numbers, and the order that a frame is to have."""
        self._others, self._names = others, list(order)

    def after_ones(self, names: list[str]) -> np.ndarray | None:
        """A column of ones and the named ones, if they lie in that order and so need no copy."""
        return self._block[: len(names) + 1].T if list(self.floats)[: len(names)] == names else None

    def __len__(self) -> int:
        return self._block.shape[1]

    def __getitem__(self, name: str) -> pd.Series:
        if name in self._others:
            return self._others[name].copy(deep=False)
        return pd.Series(self.floats[name], self.index, name=name)

    @property
    def index(self) -> pd.Index:
        """The rows' numbers."""
        return pd.RangeIndex(len(self))

    @functools.cached_property
    @one_at_a_time
    def frame(self) -> pd.DataFrame:
        """A copy of the columns."""
        if self._others:
            return pd.DataFrame({name: self._others.get(name, self.floats.get(name)) for name in self._names})
        return pd.DataFrame(np.array([self.floats[name] for name in self._names]).T, columns=self._names, copy=False)


type Rows = pd.DataFrame | Unframed


class Table:
    """The user's data, whose columns are read on demand and matched by position. Numbered columns get text names."""

    def __init__(self, data: Data) -> None:
        if not hasattr(data, "columns") and not isinstance(data, Mapping):
            raise TypeError(
                f"data must be a pandas or polars frame, an Arrow table or a dict of arrays, not {type(data).__name__}"
            )
        keys = _column_keys(data)
        self.names = [str(key) for key in keys]
        self.index = data.index if isinstance(data, pd.DataFrame) else None
        self._data, self._keys = data, dict(zip(self.names, keys, strict=True))

    def numbers(self, wanted: Iterable[str]) -> dict[str, Operand]:
        """Those of the wanted columns that hold NumPy numbers."""
        names = list(wanted)
        return {name: values for name, values in zip(names, self._arrays(names), strict=True) if _is_numbers(values)}

    def series(self, name: str) -> pd.Series:
        """One column."""
        column = as_series(self._values(name), name)
        column.name = name
        return column

    def select(self, wanted: Iterable[str]) -> pd.DataFrame:
        """The wanted columns."""
        columns = {name: as_series(self._values(name), name) for name in wanted}
        lengths = {len(column): name for name, column in columns.items()}
        if len(lengths) > 1:
            raise ValueError("columns differ in length: " + ", ".join(f"{v!r} has {n}" for n, v in lengths.items()))
        return pd.DataFrame(columns, copy=False)

    def _arrays(self, names: list[str]) -> list[Operand]:
        """pandas' own arrays are a tenth as costly as its Series, but no promise of its: they are read if on offer."""
        array_at = getattr(self._data, "_get_column_array", None) if type(self._data) is pd.DataFrame else None
        if array_at is None or len(self._keys) < len(self.names):
            return list(map(self._values, names))
        places = {name: place for place, name in enumerate(self.names)}
        return [array_at(places[name]) for name in names]

    def _values(self, name: str) -> Operand:
        if len(self._keys) < len(self.names) and self.names.count(name) > 1:
            raise ValueError(f"the data have more than one column named {name!r}")
        return self._data[self._keys[name]]


def as_floats(numbers: Mapping[str, Operand]) -> Unframed | None:
    """A copy of a table's `numbers`, if they are of one length and need no cleaning."""
    if len(lengths := set(map(len, numbers.values()))) != 1:
        return None
    block = np.array([np.ones(lengths.pop()), *map(np.asarray, numbers.values())], float)
    ordinary = block.size and block.min() > -EXACT and block.max() < EXACT  # false for NaN too
    return Unframed(list(numbers), block) if ordinary else None


def _is_numbers(values: Operand) -> bool:
    dtype = getattr(values, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu" and values.ndim == 1 and not np.ma.isMA(values)


def _column_keys(data: Data) -> list[Hashable]:
    if isinstance(data, pd.DataFrame):
        keys: Any = data.columns.values
        texts = isinstance(keys, pd.arrays.ArrowStringArray) and keys.__arrow_array__()  # far quicker read at once
        return list(texts.to_pylist() if texts and not texts.null_count else data.columns)
    arrow = hasattr(type(data), "column_names")
    return list(data if isinstance(data, Mapping) else data.column_names if arrow else data.columns)


def require(name: str, columns: Collection[str], role: str = "column") -> None:
    """Refuse a name that is not a column."""
    if name not in columns:
        raise absent(name, columns, role)


def absent(name: str, columns: Collection[str], role: str = "column") -> ValueError:
    """The error for a name that is not a column."""
    close = difflib.get_close_matches(name, columns, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(columns)}"
    if any(name in column and not column.isidentifier() for column in close):
        hint += " Put such a name between backticks."
    return ValueError(f"{role} {name!r} is not in the data: {hint}")


def as_series(values: Operand, name: str) -> pd.Series:
    """A column of any library, with its rows numbered. Whole numbers keep every digit, also beside missing values."""
    if type(values).__module__.startswith("pyarrow"):
        values = values.to_pandas(integer_object_nulls=True)
    if isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        return (values if isinstance(values, pd.Series) else pd.Series(values)).reset_index(drop=True)
    if np.ndim(array := values if np.ma.isMaskedArray(values) else np.asarray(values)) > 1:
        raise ValueError(f"column {name!r} must have one dimension, not shape {array.shape}")
    column = pd.Series(values if isinstance(values, list) else np.atleast_1d(array))
    if column.dtype == float and _too_long(column):
        return pd.Series(values.tolist() if isinstance(values, np.ndarray) else list(values), dtype=object)
    order: Any = getattr(getattr(values, "dtype", None), "categories", None)
    if hasattr(order, "to_list"):  # polars' Enum
        return column.astype(pd.CategoricalDtype(list(order)))
    return column


def clean(column: pd.Series, label: bool) -> pd.Series:
    """A column as floats, truths or categories. Labels, and numbers too long for floats, stay whole numbers."""
    if label and column.dtype == np.int64:
        return column
    name, kind, gaps = column.name, pd.api.types.infer_dtype(column), column.hasnans
    if gaps and column.dtype == object:
        kind = pd.api.types.infer_dtype(column.dropna())
    if kind == "integer" and (label or _too_long(column)):
        if column.isna().all() or max(-int(column.min()), int(column.max())) < 2**63:
            return column.astype("Int64" if gaps else "int64")
        if label:
            return column.astype(object).map(str, na_action="ignore").astype("category")
    if kind == "boolean" and not label and not gaps:
        return column.astype(bool)
    if kind in NUMERIC_KINDS and not (label and kind == "boolean"):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=name)
    if not label and kind in _TIMES:
        raise ValueError(_dates(name))
    if kind == "complex":
        raise ValueError(f"column {name!r} holds complex numbers")
    return as_categories(column)


def check(column: pd.Series) -> None:
    """Refuse or doubt what a clean column holds."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.categories.inferred_type == "string":
        _doubt_spellings(column.name, column.dtype.categories.tolist())
    if column.dtype == float and np.isinf(column.to_numpy()).any():
        raise ValueError(f"column {column.name!r} holds infinite values")


def refuse_rounded_labels(column: pd.Series) -> None:
    """Refuse identifiers that have been through floats, in which different ones may have become the same."""
    if column.dtype == float and _too_long(column):
        raise ValueError(
            f"column {column.name!r} holds labels as floats, which have lost the last digits of numbers "
            f"such as {column.abs().max():.0f}: read it as text or with dtype='Int64'"
        )


def plain(value: Operand) -> Operand:
    """Categories as the text or numbers that they stand for. Anything else is left as it is."""
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return pd.Series(value).astype(object).infer_objects()
    return value


def as_categories(column: pd.Series) -> pd.Series:
    """Categories that are all in use, and are numbers or strings."""
    if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
        column = column.map(str, na_action="ignore")
    if not isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype("category")
    elif not np.bincount(column.array.codes.astype(int) + 1, minlength=len(column.dtype.categories) + 1)[1:].all():
        column = column.cat.remove_unused_categories()  # this sorts every row
    simple = column.dtype.categories.inferred_type in ("string", "integer", "floating", "boolean")
    return column if simple else column.cat.rename_categories(str)


def as_weights(column: pd.Series) -> np.ndarray:
    """Numbers that are not negative, with NaN where one is missing."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~(np.isfinite(values) & (values >= 0)) & column.notna()).any():
        value = column[bad].iloc[0]
        raise ValueError(f"weights column {column.name!r} must hold numbers that are not negative, not {value}")
    return np.asarray(values)


def positions(column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Where each row's category is among the levels: -1 if it is not, or is missing."""
    place = {level: number for number, level in enumerate(levels.tolist())}
    values = column.dtype.categories.tolist()  # numbers are levels as text if others in their column had to be
    found = np.array([*(place.get(value, place.get(str(value), -1)) for value in values), -1])
    if (found[:-1] < 0).any() and (levels.dtype.kind in "iuf" or column.cat.categories.dtype.kind in "iuf"):
        # One side was read as numbers, which lose their leading zeros: 51 is then the only 051.
        numbers = pd.Series(map(_whole, levels.tolist()), dtype=object).dropna().drop_duplicates(keep=False)
        place = dict(zip(numbers, numbers.index, strict=True))
        found[:-1] = [k if k >= 0 else place.get(_whole(value), -1) for k, value in zip(found, values, strict=False)]
    return np.asarray(found[column.array.codes])


def _whole(label: object) -> object:
    """A label as a number, if it is one or is written in digits."""
    return (int(label) if label.isdecimal() else None) if isinstance(label, str) else label


def with_levels(column: pd.Series, levels: pd.Index, subject: str, gaps: bool = False) -> pd.Series:
    """Categories coded by the given levels, which must cover them. Values may be missing only with `gaps`."""
    if (codes := positions(column, levels)).min(initial=0) < 0:
        if len(unseen := column[(codes < 0) & column.notna()]):
            raise ValueError(f"{subject} holds {unseen.tolist()[0]!r}, a category that the fit has not seen")
        if not gaps:
            raise ValueError(f"{subject} gives no category for {column.isna().sum()} rows")
    return pd.Series(pd.Categorical.from_codes(codes, levels), column.index, name=column.name)


def like(column: pd.Series, model: pd.Series, label: bool, free: bool) -> pd.Series:
    """A new column cleaned to match the one that was fitted. If `free`, its text need not have been seen."""
    if model.dtype == "category" and free and not model.cat.ordered:
        known = model.cat.categories
        column = as_categories(column)
        return with_levels(column, known.append(column.cat.categories.difference(known)), "", gaps=True)
    if label or model.dtype == "category":
        refuse_rounded_labels(column := clean(column, True))
        coded = with_levels(
            as_categories(column), as_categories(model).cat.categories, f"column {column.name!r}", gaps=True
        )
        return coded.astype(model.dtype)
    refuse_disguised(column)
    cleaned = clean(column, False) if column.notna().any() else pd.Series(np.nan, column.index)
    if cleaned.dtype == "category":
        odd = _least_like_a_number(cleaned.dtype.categories.astype(str))
        raise ValueError(f"column {column.name!r} held numbers in the fit, but holds {odd!r}")
    check(cleaned)
    return cleaned.astype(bool) if model.dtype == bool and cleaned.isin((0, 1)).all() else cleaned


def refuse_disguised(column: pd.Series) -> pd.Series:
    """Refuse text that is really dates, numbers or an identifier. Returns the column, with any text as categories."""
    if pd.api.types.infer_dtype(column) not in ("string", "bytes", "mixed", "mixed-integer"):
        return column
    column = as_categories(column)
    coded, name = column.array, column.name
    values, rows = coded.categories.astype(str), np.count_nonzero(coded.codes >= 0)
    texts = values.tolist()
    if _mostly(_DATE, texts):
        raise ValueError(_dates(name))
    if _mostly(_NUMBER, texts):
        raise ValueError(
            f"column {name!r} holds numbers stored as text, such as {_least_like_a_number(values)!r}: "
            f"convert it to numbers, or write C({name}) if it holds categories"
        )
    if len(values) > max(50, rows / 2):
        raise ValueError(
            f"column {name!r} holds {len(values)} different texts, such as {values[0]!r}: "
            f"leave it out, or write C({name}) if each needs a coefficient"
        )
    return column


def _least_like_a_number(texts: pd.Index) -> str:
    """The one to blame for a column that is not numeric."""
    unread = texts[~np.isfinite(pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan))]
    return str([*unread[~unread.str.fullmatch(_NUMBER)], *unread, *texts][0])


def _mostly(pattern: str, texts: list[str]) -> bool:
    return 2 * sum(map(bool, map(re.compile(pattern).fullmatch, texts))) > len(texts)


def _too_long(column: pd.Series) -> bool:
    """Whether floats could not tell some of these numbers from the next whole number."""
    return bool((np.abs(column.to_numpy(float, na_value=np.nan)) >= EXACT).any())


def _doubt_spellings(name: Hashable, values: list[str]) -> None:
    bare = [unicodedata.normalize("NFKC", value).casefold().strip(" .") for value in values]
    alike = {text for text, count in Counter(bare).items() if count > 1 and len(text) > 2}  # Aa and AA may be genotypes
    if twins := [value for value, text in zip(values, bare, strict=True) if text in alike]:
        warn(f"column {name!r} holds {listed(map(repr, twins), 4)}, which look alike but count as different categories")


def _dates(name: Hashable) -> str:
    days = f"(pd.to_datetime(data[{name!r}]) - pd.Timestamp('2000-01-01')) / pd.Timedelta(days=1)"
    return f"column {name!r} holds dates or times: convert it to a number in a unit that you choose, as with {days}"
