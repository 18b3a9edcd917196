"""Python's operators as a statistician reads them: true counts as 1, and a column of 0s and 1s is true or false."""

import ast
import functools
import math
import operator
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxqr.data import frames
from jaxqr.data.kinds import Operand

_SMALL = 2**31  # whole numbers below this stay whole, since their products cannot overflow


def as_numbers(value: Operand) -> Operand:
    """A number or a column as floats."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.astype(float)
    return value if isinstance(value, dict) else np.asarray(getattr(value, "__wrapped__", value), float)[()]


def listed(*items: object) -> list:
    """A list display."""
    return list(items)


def tupled(*items: object) -> tuple:
    """A tuple display."""
    return items


def paired(*items: object) -> dict:
    """A dict display, from its keys followed by its values."""
    return dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))


def _kind(value: object) -> str:
    return getattr(getattr(value, "dtype", None), "kind", "O")


def _arithmetic(function: Callable, *operands: Operand) -> Operand:
    """Constants that would take for ever or fill the memory, such as 9**9**9 and 'a' * 10**12, are errors."""
    values = [value.astype(np.int64) if _kind(value) == "b" else value for value in operands]
    if function is operator.add and any(_kind(v) == "O" and not isinstance(v, int | float) for v in values):
        return function(*values)  # joins text or lists
    if not any(getattr(value, "ndim", 0) for value in values):
        if any(isinstance(value, str | bytes | list | tuple) for value in values):
            raise TypeError("arithmetic needs numbers")
        if function is operator.pow and all(isinstance(value, int) for value in values):
            math.pow(*values)  # raises OverflowError at once
        return function(*values)
    if function is not operator.pow and all(_kind(value) in "iu" or type(value) is int for value in values):
        divides = function in (operator.floordiv, operator.mod)  # which picks digits out of identifiers
        if divides or all(np.max(np.abs(value)) < _SMALL for value in values):
            return function(*values)
    return function(*map(as_numbers, values))


def _logic(function: Callable, *operands: Operand) -> Operand:
    if all(_kind(value) in "iu" or type(value) is int for value in operands):
        return function(*operands)
    for value in operands:
        if not (np.isin(value, (0, 1)).all() if np.ndim(value) else isinstance(value, bool | np.bool_)):
            raise TypeError("&, | and ~ need true or false: put each comparison in brackets, as in (x > 0) & (z > 0)")
    return function(*(np.asarray(value, bool) for value in operands))


def _comparison(function: Callable, *operands: Operand) -> Operand:
    """Ordered categories compare by their order, and other columns by their values."""
    ordered = [getattr(getattr(value, "dtype", None), "ordered", False) for value in operands]
    return function(*(v if keep else frames.plain(v) for v, keep in zip(operands, ordered, strict=True)))


def _among(values: Operand, options: Operand) -> Operand:
    return pd.Series(values).isin(options)


def _not_among(values: Operand, options: Operand) -> Operand:
    return ~_among(values, options)


def _each(reading: Callable, functions: dict[type, Callable]) -> dict[type, Callable]:
    return {symbol: functools.partial(reading, function) for symbol, function in functions.items()}


BY_SYMBOL: dict[type, Callable] = {
    **_each(_arithmetic, {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}),
    **_each(_arithmetic, {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}),
    **_each(_arithmetic, {ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos}),
    **_each(_logic, {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.Invert: operator.invert}),
    **_each(_logic, {ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not}),
    **_each(_comparison, {ast.Eq: operator.eq, ast.Lt: operator.lt, ast.Gt: operator.gt}),
    **_each(_comparison, {ast.NotEq: operator.ne, ast.LtE: operator.le, ast.GtE: operator.ge}),
    ast.In: _among,
    ast.NotIn: _not_among,
}
