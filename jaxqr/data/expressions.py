"""Expressions as trees of columns, values and calls, which remember what they learn from the fitted rows."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxqr.data import frames, operators, transforms
from jaxqr.data.kinds import Operand


@dataclasses.dataclass(frozen=True)
class Column:
    """The column named `text`. Categories are read as their plain values, unless `as_stored`."""

    text: str
    as_stored: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """Something that is the same for every row. It is `own` if it came from the caller's variables or functions."""

    text: str
    value: Operand
    own: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """A function of other nodes, the last of which are passed under the names in `keywords`."""

    text: str
    function: Callable
    arguments: Sequence["Node"]
    keywords: Sequence[str] = ()
    name: str = ""  # of the function or method, if it is a library's
    rowwise: bool = False  # whether each row's result is known to need only that row
    own: bool = False  # whether the function is the caller's
    state: dict | None = None  # what a transform such as scale() learnt

    def apply(self, values: Sequence[Operand]) -> Operand:
        """The result, given the arguments' values."""
        if self.own:  # it may write to its arguments
            values = [value.copy() if isinstance(value, pd.Series) else value for value in values]
        positional = list(values[: len(values) - len(self.keywords)])
        options = dict(zip(self.keywords, values[len(positional) :], strict=True))
        if self.state is not None:
            options["_state"] = self.state
        try:
            if positional and any(self.function is numeric for numeric in transforms.NUMERIC.values()):
                positional[0] = operators.as_numbers(positional[0])
            with np.errstate(all="ignore"):
                return self.function(*positional, **options)
        except Warning:
            raise
        except OverflowError:
            raise ValueError(f"cannot read the formula: {self.text} is too large a number") from None
        except Exception as error:
            raise ValueError(f"cannot evaluate {self.text}: {str(error) or type(error).__name__}") from error


Node = Column | Value | Call


class Use(NamedTuple):
    """How some expressions read a column. Each flag holds only if it holds wherever the column appears."""

    label: bool = False  # as categories, whatever it holds
    optional: bool = False  # through fillna() or the like, so that a missing value drops no row
    free: bool = False  # by a function that may make sense of any text


def train(node: Node, frame: frames.Rows) -> tuple[Operand, Node]:
    """The value on the fitted rows, and the node for others: statistics become constants, transforms keep state."""
    if not isinstance(node, Call):
        return evaluate(node, frame), node
    trained = [train(argument, frame) for argument in node.arguments]
    state: dict | None = {} if is_stateful(node.function) else None
    node = dataclasses.replace(node, arguments=[argument for _, argument in trained], state=state)
    value = _as_column(node.apply([value for value, _ in trained]), frame)
    if _is_statistic(value, len(frame)):
        return value, Value(node.text, value, any(getattr(part, "own", False) for part in walk(node)))
    return value, node


def evaluate(node: Node, frame: frames.Rows) -> Operand:
    """The value of a trained node."""
    if isinstance(node, Column):
        return frame[node.text] if node.as_stored else frames.plain(frame[node.text])
    if isinstance(node, Value):
        return node.value
    return _as_column(node.apply([evaluate(argument, frame) for argument in node.arguments]), frame)


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it."""
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)


def uses(nodes: Sequence[Node]) -> dict[str, Use]:
    """The columns that the nodes read, and how."""
    found: dict[str, Use] = {}
    for root in nodes:
        if isinstance(root, Column):
            found[root.text] = Use()
            continue
        calls = [node for node in walk(root) if isinstance(node, Call)]
        handlers = [call for call in calls if call.name in transforms.HANDLE_MISSING and call.arguments]
        handled = {node.text for call in handlers for node in walk(call.arguments[0]) if isinstance(node, Column)}
        for call in calls:
            for place, node in enumerate(call.arguments):
                if isinstance(node, Column):
                    use = Use(place == 0 and call.name in transforms.LABELLING, node.text in handled, not call.rowwise)
                    found[node.text] = Use(*map(min, use, found.get(node.text, use)))
    return found


def complete(frame: pd.DataFrame, used: dict[str, Use]) -> np.ndarray:
    """Which rows have every value that is needed."""
    return frame[[name for name, use in used.items() if not use.optional]].notna().all(axis=1).to_numpy(bool)


def is_stateful(function: Callable) -> bool:
    """Whether it is a transform in formulaic's sense, which takes a `_state`."""
    return getattr(function, "__is_stateful_transform__", False)


def has_rows(value: object, rows: int) -> bool:
    """Whether a value has an entry for each row. A basis such as a spline's is a dict of columns."""
    if isinstance(value, dict):
        return bool(value) and all(has_rows(column, rows) for column in value.values())
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return isinstance(shape, tuple) and shape[:1] == (rows,)


def _is_statistic(value: object, rows: int) -> bool:
    """Whether a value is data that sums up the rows. A method, a groupby object or a list of columns is not."""
    if isinstance(value, list | tuple) and any(hasattr(item, "shape") and has_rows(item, rows) for item in value):
        return False
    data = pd.api.types.is_scalar(value) or isinstance(value, list | tuple | dict) or hasattr(value, "__array__")
    return data and not has_rows(value, rows)


def _as_column(value: Operand, frame: frames.Rows) -> Operand:
    """A column as a Series, so that every step has the same methods."""
    if isinstance(value, pd.Series) or hasattr(value, "__formulaic_metadata__") or not has_rows(value, len(frame)):
        return value
    if hasattr(value, "__array__") and np.ndim(value) == 1:
        return pd.Series(value if isinstance(value, pd.Categorical) else np.asarray(value), frame.index)
    return value
