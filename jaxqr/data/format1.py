"""Formulas of fits saved in format 1, respelt so that they give the columns that were fitted."""

import ast
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jaxqr.data import formulas, operators, terms, transforms
from jaxqr.data.design import Design
from jaxqr.data.expressions import Call, Node
from jaxqr.data.formulas import Formula
from jaxqr.data.terms import INTERCEPT, Factor, Token


def parse(text: str, frame: pd.DataFrame, taken: Sequence[str], fitted: Sequence[str]) -> Formula:
    """In format 1 both sides are terms, so y - z is y and x**2 is x, and cr() is never centred."""
    with formulas.reading(text):
        sides = terms.sides(text)
        responses = _Lenient(sides[0], ()).read(intercept=False)
        if len(sides) != 2 or len(responses) != 1:
            raise SyntaxError("it must have the form 'response ~ terms'")
        names = [token.factor.tree for token in terms.tokens(sides[0]) if token.factor]
        in_response = {name for tree in names for name, _ in formulas.names_read(tree, list(frame))}
        dot = [name for name in frame if name not in taken and (name not in in_response or name in fitted)]
        right = _Lenient(sides[1], dot).read()
    if INTERCEPT in right:  # a column named 1 was taken for it
        one = Factor.column("1")
        right = [tuple(INTERCEPT[0] if f == one else f for f in term) for term in right if term != (one,)]
    first, *others = responses[0]
    response = Factor.code(" * ".join(ast.unparse(factor.tree) for factor in responses[0])) if others else first

    def respelt(factor: Factor) -> Factor:
        if factor.kind != "code":
            return factor
        return dataclasses.replace(factor, tree=_Respelling(frame).visit(copy.deepcopy(factor.tree)))

    return Formula(text, respelt(response), [tuple(map(respelt, term)) for term in right], grammar=1)


def as_computed(node: Node) -> Node:
    """NumPy's functions of a comparison were in half precision, and so was whatever was computed from them."""
    if not isinstance(node, Call):
        return node
    function = node.function
    if function in operators.BY_SYMBOL.values() and isinstance(function, functools.partial):
        function = functools.partial(_keeping_halves, function)
    elif function in transforms.NUMERIC.values():  # only the known function itself has its argument made a double
        function = functools.update_wrapper(functools.partial(_keeping_truths, function), function)
    return dataclasses.replace(node, function=function, arguments=[*map(as_computed, node.arguments)])


def adapt(design: Design, fitted: Sequence[str]) -> None:
    """Keep the coefficients' names, and take lags and the like from the new rows, as these fits always have."""
    if len(fitted) == len(design.terms):  # a level may have been spelt 1 and not 1.0
        design.spec.column_names = list(fitted)
    design.spec.unproven = design.response_spec.unproven = []


def _keeping_truths(function: Callable, first: object, *others: object, **options: object) -> object:
    narrow = _is_half(first) or (isinstance(function, np.ufunc) and getattr(first, "dtype", None) == np.bool_)
    return function(first if narrow else operators.as_numbers(first), *others, **options)


def _keeping_halves(reading: functools.partial, *operands: object) -> object:
    """A `reading` holds Python's own operator."""
    return (reading.args[0] if any(map(_is_half, operands)) else reading)(*operands)


def _is_half(value: object) -> bool:
    return getattr(value, "dtype", None) == np.float16


class _Lenient(terms.Reader):
    def __init__(self, text: str, dot: Sequence[str]) -> None:
        """A 0 was read as - 1 wherever it stood, so 0:z left a term out."""
        super().__init__(text, None, dot)
        minus_one = [Token("-"), Token("1", INTERCEPT[0])]
        self._tokens: list[Token] = [new for old in self._tokens for new in (minus_one if old.text == "0" else [old])]

    def refuse(self, reason: str) -> None:
        """Let the algebra have its way."""


@dataclasses.dataclass
class _Respelling(ast.NodeTransformer):
    frame: pd.DataFrame

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """The sum of two comparisons was their logical or."""
        if isinstance(node.op, ast.Add) and _is_truth(node):
            node.op = ast.BitOr()
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """The negative of a comparison was its opposite."""
        if isinstance(node.op, ast.USub) and _is_truth(node.operand):
            node.op = ast.Invert()
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Methods such as map saw a column's categories, which I() passes on."""
        if isinstance(node.value, ast.Name) and self.frame.dtypes.get(terms.unquoted(node.value.id)) == "category":
            node.value = ast.copy_location(Factor.code(f"I({node.value.id})").tree, node.value)
            return node
        return self.generic_visit(node)


def _is_truth(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() | ast.BitAnd() | ast.BitOr(), right):
            return _is_truth(left) and _is_truth(right)
        case ast.UnaryOp(ast.Invert(), operand) | ast.Call(ast.Name("I"), [operand]):
            return _is_truth(operand)
    return isinstance(node, ast.Compare)
