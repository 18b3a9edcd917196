"""Columns that a row cannot compute by itself: lags, ranks and the like, and the caller's own arrays.

They are computed once, before any row is dropped. From then on they are ordinary columns, named by their
text in the formula, so a saved fit holds them and `predict` asks for them.
"""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxqr.data import expressions, frames, transforms
from jaxqr.data.expressions import Call, Column, Node, Value
from jaxqr.data.kinds import Operand

TRIAL_ROWS = 24  # spread evenly, beside the extremes; a trial costs about a millisecond
TOLERANCE = 1e-6  # a function in float32 may round a row differently on its own

Fields = list[str] | None  # a matrix's column names, or None for a single column


class Derived:
    """The derived columns of one data set."""

    def __init__(self, data: frames.Table) -> None:
        self._data = data
        self.columns: dict[str, pd.Series] = {}
        self.fields: dict[str, Fields] = {}

    @functools.cached_property
    def rows(self) -> int:
        """The data's length."""
        return len(self._data.select(self._data.names[:1]))

    def add(self, text: str, value: Operand) -> Node:
        """Keep a value that has an entry for each row, and give the node that reads it."""
        table = as_table(value)
        single = not isinstance(value, dict) and np.ndim(value) == 1
        self.fields[text] = None if single else [str(field) for field in table]
        names = [text] if single else [f"{text}[{field}]" for field in table]
        self.columns |= {name: table.iloc[:, place].rename(name) for place, name in enumerate(names)}
        return reader(text, self.fields[text], single and table.dtypes.iloc[0] == "category")

    def add_variable(self, text: str, value: Operand) -> Node:
        """The same for one of the caller's variables, whose rows must be the data's."""
        index = self._data.index
        if isinstance(value, pd.Series | pd.DataFrame) and index is not None and not value.index.equals(index):
            raise ValueError(f"{text} has another index than the data: add it to the data as a column")
        return self.add(text, value)

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        """Columns of the data and derived ones, side by side."""
        names = list(names)
        frame = self._data.select(name for name in names if name not in self.columns)
        return pd.DataFrame({name: self.columns.get(name, frame.get(name)) for name in names}, copy=False)

    def lift(self, node: Node, final: bool = True) -> Node:
        """The node, with a derived column in place of each part in which a row depends on other rows.

        A node is not `final` if it feeds an unknown function, which may make a statistic of it, as in np.sort(x)[0].
        """
        if not isinstance(node, Call):
            return node
        node = dataclasses.replace(node, arguments=[self.lift(part, final and node.rowwise) for part in node.arguments])
        across = node.name in transforms.ACROSS_ROWS
        if node.rowwise or not (final or across):
            return node
        columns = {name: frames.clean(column, False) for name, column in self.select(expressions.uses([node])).items()}
        frame = pd.DataFrame(columns, range(self.rows), copy=False)
        if not across:
            rows = _complete_rows(frame, node).reset_index(drop=True)
            value, trained = expressions.train(node, rows)
            if not expressions.has_rows(value, len(rows)) or is_rowwise(trained, rows, value):
                return node
        value = _on_all_rows(node, frame)
        if not expressions.has_rows(value, len(frame)):
            raise ValueError(f"{node.text} must have one value for each row of the data, as lag(x) and diff(x) do")
        if isinstance(value, pd.Series | pd.DataFrame) and not (value := value.sort_index()).index.equals(frame.index):
            raise ValueError(f"{node.text} has lost the order of the rows: add it to the data as a column")
        return self.add(node.text, value)


def reader(text: str, fields: Fields, as_stored: bool = True) -> Node:
    """The node that reads a derived column or matrix."""
    if fields is None:
        return Column(text, as_stored)
    columns = [Column(f"{text}[{field}]") for field in fields]
    return Call(text, functools.partial(_side_by_side, fields), columns, rowwise=True)


def is_rowwise(node: Node, frame: pd.DataFrame, value: Operand) -> bool:
    """Whether rows on their own get the `value` that they got together. Extreme rows show clipping and scaling."""
    table = as_table(value)
    numbers = [column for part in (frame, table) for _, column in part.select_dtypes("number").items()]
    extremes = [pick(column.fillna(0).to_numpy(float)) for column in numbers for pick in (np.argmin, np.argmax)]
    rows = np.unique([*extremes[:TRIAL_ROWS], *spread_rows(len(frame))])
    # A lone row goes in twice, or a standard deviation would warn. Most functions that mind ties fail the first pair.
    for pair in [[rows[-1], rows[0]], *([row, row] for row in rows)]:
        try:
            alone = expressions.evaluate(node, frame.iloc[pair].reset_index(drop=True))
        except ValueError:
            return False
        if not expressions.has_rows(alone, 2) or not _same(as_table(alone), table.iloc[pair]):
            return False
    return True


def spread_rows(rows: int) -> np.ndarray:
    """A few positions from the first to the last."""
    return np.unique(np.linspace(0, rows - 1, TRIAL_ROWS).astype(int))


def as_table(value: Operand) -> pd.DataFrame:
    """A column, a matrix or a dict of columns, with its rows numbered."""
    names = getattr(getattr(value, "__formulaic_metadata__", None), "column_names", None)
    value = getattr(value, "__wrapped__", value)
    if not isinstance(value, dict | pd.DataFrame) and np.ndim(value) == 1:
        return frames.as_series(value, "").to_frame()
    return pd.DataFrame(value, columns=names).reset_index(drop=True)


def _same(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    if one.shape != other.shape:
        return False
    if all(dtype.kind in "biuf" for dtype in [*one.dtypes, *other.dtypes]):
        return np.allclose(one.to_numpy(float), other.to_numpy(float), TOLERANCE, TOLERANCE**2, equal_nan=True)
    first, second = (table.astype(object).where(table.notna(), None).to_numpy() for table in (one, other))
    return bool((first == second).all())


def _complete_rows(frame: pd.DataFrame, node: Node) -> pd.DataFrame:
    rows = frame[expressions.complete(frame, expressions.uses([node]))]
    if not len(rows):
        raise ValueError(f"the data have 0 usable rows, because of missing values in {node.text}")
    return rows


def _on_all_rows(node: Node, frame: pd.DataFrame) -> Operand:
    """The value with every row in its place. What is computed from a missing value is missing, even x > 0."""
    if not isinstance(node, Call):
        return expressions.evaluate(node, frame)
    if not node.rowwise:
        values = [Value("", _on_all_rows(argument, frame)) for argument in node.arguments]
        return expressions.train(dataclasses.replace(node, arguments=values), frame)[0]
    rows = _complete_rows(frame, node)
    value = expressions.train(node, rows.reset_index(drop=True))[0]
    if not expressions.has_rows(value, len(rows)):
        return value
    table = as_table(value).set_axis(rows.index).reindex(frame.index)
    return table.iloc[:, 0] if isinstance(value, pd.Series) else table


def _side_by_side(fields: list[str], *columns: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(fields, columns, strict=True)))
