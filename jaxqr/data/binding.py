"""From an expression's syntax to the tree that is evaluated, with each name resolved.

This is also the guard for formulas from files. Only what a `Binder` puts in the tree is ever called,
so a distrustful one, which puts in nothing but operators and known functions, cannot be talked round.
"""

import ast
import builtins
import copy
import dataclasses
import functools
import inspect
import operator
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from jaxqr import checks
from jaxqr.data import frames, operators, transforms
from jaxqr.data.derived import Derived
from jaxqr.data.expressions import Call, Column, Node, Value, has_rows, is_stateful
from jaxqr.data.kinds import Operand
from jaxqr.data.terms import Factor, unquoted

_COMPREHENSIONS = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"


class Binder:
    """Resolves a name to a column, or else a known function, or else one of the caller's variables.

    Args:
        columns: The data's names.
        derived: Takes the caller's variables that have a value for each row.
        given: Nodes that stand in for the expressions with these texts.
        distrust: If given, all but columns, operators and known functions is refused with this advice.
    """

    def __init__(
        self,
        columns: Sequence[str],
        derived: Derived | None = None,
        given: Mapping[str, Node] | None = None,
        distrust: str | None = None,
    ) -> None:
        self._columns, self._derived, self._given, self._distrust = dict.fromkeys(columns), derived, given, distrust
        self._caller = _callers_variables() if distrust is None else ChainMap[str, Operand]()

    def bind(self, factor: Factor) -> Node:
        """The factor's tree."""
        if factor.kind == "column" and factor.name in self._columns:
            return Column(factor.name, as_stored=True)
        try:
            node = self._data(factor.tree, as_stored=True)
        except RecursionError:
            raise ValueError(f"{factor.name[:40]}... is nested too deeply") from None
        if isinstance(node, Value):
            if factor.kind == "column":
                frames.require(factor.name, self._columns)
            raise ValueError(f"{factor.name} must have one value for each row of the data")
        return node

    def constant(self, factor: Factor) -> Operand:
        """The value of an option, such as a smooth's k."""
        if not isinstance(node := self._node(factor.tree), Value):
            raise ValueError(f"{factor.name} must be the same for every row: write its value in the formula")
        return node.value

    def _data(self, tree: ast.expr, as_stored: bool = False) -> Node:
        """An operand, which may be a matrix of the caller's, but not a function that has a missing column's name."""
        node = self._argument(tree, as_stored, dimensions=2)
        if isinstance(tree, ast.Name) and isinstance(node, Value) and callable(node.value):
            frames.require(unquoted(tree.id), self._columns)
        return node

    def _argument(self, tree: ast.expr, as_stored: bool = False, dimensions: int = 1) -> Node:
        node = self._node(tree, as_stored)
        if isinstance(node, Value) and self._derived and not isinstance(tree, ast.List):
            value = node.value
            if has_rows(value, self._derived.rows) and not isinstance(value, dict) and np.ndim(value) <= dimensions:
                return self._derived.add_variable(node.text, value)
        return node

    def _node(self, tree: ast.expr, as_stored: bool = False) -> Node:
        name = transforms.dotted_name(tree)
        text = ast.unparse(tree) if name is None else name
        if self._given and text in self._given:
            return self._given[text]
        if name in self._columns:
            return Column(text, as_stored)
        if name in transforms.CONSTANTS:
            return Value(text, transforms.CONSTANTS[text])
        match tree:
            case ast.Constant(value):
                return Value(text, value)
            case ast.Name():
                return self._variable(text)
            case ast.Call(ast.Name("Q"), [ast.Constant(column)], []):
                frames.require(str(column), self._columns)
                return Column(str(column), as_stored)
            case ast.Call() if _is_spelt_out(tree):
                return self._call(text, tree)
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError(f"write ** for a power in {text}: there, ^ is Python's exclusive or")
            case ast.BinOp(left, op, right) if type(op) in operators.BY_SYMBOL:
                return _operation(text, op, self._data(left), self._data(right))
            case ast.UnaryOp(op, operand):
                return _operation(text, op, self._data(operand))
            case ast.BoolOp(op, values):
                return functools.reduce(functools.partial(_operation, text, op), map(self._data, values))
            case ast.Compare(left, ops, others) if all(type(op) in operators.BY_SYMBOL for op in ops):
                sides = [self._data(side, as_stored=True) for side in (left, *others)]
                pairs = map(functools.partial(_operation, text), ops, sides, sides[1:])
                return functools.reduce(functools.partial(_operation, text, ast.And()), pairs)
            case ast.IfExp(test, body, otherwise):
                return _folded(Call(text, np.where, [*map(self._data, (test, body, otherwise))], rowwise=True))
            case ast.List(items) | ast.Tuple(items) if _is_spelt_out(tree):
                display = operators.listed if isinstance(tree, ast.List) else operators.tupled
                return _folded(Call(text, display, [self._argument(item) for item in items]))
            case ast.Dict(keys, values) if _is_spelt_out(tree):
                return _folded(Call(text, operators.paired, [self._node(item) for item in [*keys, *values] if item]))
        self._need_trust(text)
        return self._trusted(text, tree)

    def _trusted(self, text: str, tree: ast.expr) -> Node:
        match tree:
            case ast.Attribute():
                return self._attribute(text, tree)
            case ast.Subscript(owner, index):
                return _folded(Call(text, operator.getitem, [self._node(owner), self._argument(index)]))
            case ast.Slice(lower, upper, step):
                return _folded(
                    Call(text, slice, [self._node(end or ast.Constant(None)) for end in (lower, upper, step)])
                )
        inner = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        inner |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        outer = {node.id: self._argument(node) for node in names if node.id not in inner}
        call = Call(text, _Python(tree, list(outer)), list(outer.values()))
        return call if isinstance(tree, ast.Lambda) else _folded(call)  # a lambda's value could not be pickled

    def _call(self, text: str, tree: ast.Call) -> Node:
        path = transforms.dotted_name(tree.func) or ""
        name, keywords = path.rpartition(".")[2], [str(keyword.arg) for keyword in tree.keywords]
        trees = [*tree.args, *(keyword.value for keyword in tree.keywords)]
        if path == "offset":
            raise ValueError(f"{text} must be a term of its own with one argument, as in y ~ x + offset(log(z))")
        if path in transforms.FUNCTIONS:
            self._doubt_namesake(path)
            arguments = [self._data(first, name in transforms.KEEP_CATEGORIES) for first in trees[:1]]
            arguments += map(self._argument, trees[1:])
            known = transforms.FUNCTIONS[path]
            learns_a_column = is_stateful(known) and not all(isinstance(node, Value) for node in arguments[1:])
            rowwise = path in transforms.ROWWISE and not learns_a_column  # as scale(x, center=z) would
            return _folded(Call(text, known, arguments, keywords, name, rowwise))
        if isinstance(tree.func, ast.Attribute):
            if (name := tree.func.attr) not in transforms.METHODS:
                self._need_trust(text)
            function = self._attribute(ast.unparse(tree.func), tree.func)
        else:
            self._need_trust(text)
            function = self._variable(path, called=True) if path else self._node(tree.func)
        arguments = [self._argument(argument) for argument in trees]
        if isinstance(function, Value):
            return _folded(
                Call(text, function.value, arguments, keywords, "" if function.own else name, own=function.own)
            )
        return Call(text, operator.call, [function, *arguments], keywords, name)

    def _attribute(self, text: str, tree: ast.Attribute) -> Node:
        owner = self._node(tree.value, tree.attr in transforms.KEEP_CATEGORIES)
        return _folded(Call(text, getattr, [owner, Value(tree.attr, tree.attr)]))

    def _variable(self, name: str, called: bool = False) -> Node:
        if name in transforms.LIBRARIES:
            self._need_trust(name)
            return Value(name, transforms.LIBRARIES[name])
        if self._distrust is None:
            if name in self._caller and (not called or callable(self._caller[name])):
                value = self._caller[name]
                mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
                return Value(name, copy.copy(value) if mutable else value, own=True)
            for library in transforms.FUNCTIONS, TRANSFORMS, vars(builtins):
                if name in library:
                    return Value(name, library[name])
        if called:
            raise ValueError(f"the formula calls {name}(), which is neither a known transform nor a function of yours")
        raise frames.absent(name, self._columns)

    def _need_trust(self, text: str) -> None:
        if self._distrust is not None:
            raise ValueError(f"the formula's {text} could run code: {self._distrust}")

    def _doubt_namesake(self, name: str) -> None:
        function = self._caller.get(name)
        if inspect.isfunction(function) and function.__globals__ is self._caller.maps[-1]:
            checks.warn(f"{name}() in a formula is the built-in transform: rename your own {name} to use it there")


def _callers_variables() -> ChainMap[str, Operand]:
    """The variables of the first frame outside the package."""
    frame, scopes = inspect.currentframe(), []
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "jaxqr":
        frame = frame.f_back
    while frame and frame.f_back and frame.f_code.co_name in _COMPREHENSIONS:
        scopes.append(frame.f_locals)
        frame = frame.f_back
    return ChainMap(*scopes, *((frame.f_locals, frame.f_globals) if frame else ()))


@dataclasses.dataclass
class _Python:
    """A lambda, a comprehension or other syntax that is left to Python, as a function of the names in it."""

    tree: ast.expr
    names: list[str]

    def __call__(self, *values: object) -> object:
        code = compile(ast.Expression(self.tree), "<formula>", "eval")
        return eval(code, dict(zip(self.names, values, strict=True)))


def _is_spelt_out(tree: ast.Call | ast.List | ast.Tuple | ast.Dict) -> bool:
    """Whether nothing is unpacked with * or **."""
    if isinstance(tree, ast.Dict):
        return all(tree.keys)
    children = ast.iter_child_nodes(tree)
    return not any(isinstance(child, ast.Starred) or getattr(child, "arg", "") is None for child in children)


def _operation(text: str, symbol: ast.AST, *operands: Node) -> Node:
    return _folded(Call(text, operators.BY_SYMBOL[type(symbol)], operands, rowwise=True))


def _folded(call: Call) -> Node:
    """The call, or its result if it reads no column."""
    values = [argument for argument in call.arguments if isinstance(argument, Value)]
    if len(values) < len(call.arguments):
        return call
    call = dataclasses.replace(call, state={} if is_stateful(call.function) else None)
    return Value(call.text, call.apply([node.value for node in values]), call.own or any(node.own for node in values))
