"""The terms of a formula that are not ordinary columns: smooths, and effects for the labels of a column."""

import ast
import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Literal

from jaxqr.data import transforms
from jaxqr.data.kinds import Operand
from jaxqr.data.terms import INTERCEPT, Bar, Factor, Term, unquoted

NAMES = "s", "te", "fe"
DIRECTIONS = {"increasing": 1, "decreasing": -1}
CURVE_SIZE, SURFACE_SIZE = 20, 6  # the default k
SMALLEST_SIZE, LARGEST_SIZE = 3, 400  # two functions make a straight line; the cost grows with the cube of the size


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Effects for each combination of the labels in the columns `by`. `(1 | a/b)` is two: by a, and by a and b."""

    by: tuple[str, ...]
    terms: Sequence[Term]  # what each label has its own coefficient of
    kind: Literal["correlated", "independent", "fixed"]


@dataclasses.dataclass(frozen=True)
class Smooth:
    """`s(x, ...)` or `te(x, z, ...)`. Numbers are kept as expressions, since they may be the caller's variables."""

    name: str  # without its options, as in s(x):g
    variables: tuple[Factor, ...]
    by: Factor | None
    options: dict[str, Factor] = dataclasses.field(compare=False)

    @property
    def factors(self) -> list[Factor]:
        """What it reads from each row."""
        return [*self.variables, *([self.by] if self.by else [])]


@dataclasses.dataclass(frozen=True)
class Shape:
    """A smooth's options, checked."""

    sizes: tuple[int, ...]  # k, for each variable
    period: float | None
    direction: int  # 1 if increasing, -1 if decreasing, else 0


def called(factor: Factor) -> str | None:
    """Which special function the factor calls, if any."""
    match factor.tree:
        case ast.Call(ast.Name(name)) if name in NAMES:
            return name
    return None


def groupings(bar: Bar) -> list[Grouping]:
    """Those of `(terms | labels)`."""
    if not bar.terms:
        raise ValueError(f"{bar.text} has no effect to vary: write (1 | g) for intercepts")
    kind: Literal["correlated", "independent"] = "correlated" if bar.correlated else "independent"
    return [Grouping(tuple(_label(f.tree, bar.text) for f in labels), bar.terms, kind) for labels in bar.labels]


def fixed_effects(factor: Factor) -> Grouping:
    """Those of `fe(g)`."""
    match factor.tree:
        case ast.Call(args=[label], keywords=[]):
            return Grouping((_label(label, factor.name),), [INTERCEPT], "fixed")
    raise ValueError(f"{factor.name} must name one column: write fe(a) + fe(b) for two sets of effects")


def smooth(factor: Factor) -> Smooth:
    """The parts of a call of `s` or `te`."""
    assert isinstance(factor.tree, ast.Call)
    kind, arguments = called(factor), factor.tree.args
    count, known = (1, ("k", "by", "period", "monotone")) if kind == "s" else (2, ("k", "by"))
    options = {str(keyword.arg): _factor(keyword.value) for keyword in factor.tree.keywords}
    variables = tuple(map(_factor, arguments))
    if len(set(variables)) != count or len(variables) != count or any(isinstance(a, ast.Constant) for a in arguments):
        raise ValueError(f"cannot read {factor.name}: write s(x, k=20) for a curve, and te(x, z, k=6) for a surface")
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"{factor.name} has no option {unknown[0]}: its options are {', '.join(known)}")
    by = options.pop("by", None)
    if by is not None and isinstance(by.tree, ast.Constant):  # None, or a name in quotes
        by = None if by.tree.value is None else Factor.column(str(by.tree.value))
    name = f"{kind}({', '.join(variable.name for variable in variables)})" + (f":{by.name}" if by else "")
    return Smooth(name, variables, by, options)


def shape(term: Smooth, values: dict[str, Operand]) -> Shape:
    """From the values of the smooth's options."""
    count, period, monotone = len(term.variables), values.get("period"), values.get("monotone")
    k = values.get("k", CURVE_SIZE if count == 1 else SURFACE_SIZE)
    sizes = tuple(k) if isinstance(k, list | tuple) else (k,) * count
    whole = len(sizes) == count and all(hasattr(size, "__index__") for size in sizes)
    if not whole or min(sizes) < SMALLEST_SIZE or math.prod(sizes) > LARGEST_SIZE:
        most = int(LARGEST_SIZE ** (1 / count))
        raise ValueError(f"{term.name}: k must be a whole number from {SMALLEST_SIZE} to {most}, not {k!r}")
    if period is not None and not (isinstance(period, numbers.Real) and 0 < float(period) < math.inf):
        raise ValueError(f"{term.name}: period must be one positive number, such as 24, not {period!r}")
    if monotone is not None and not (isinstance(monotone, str) and monotone in DIRECTIONS):
        raise ValueError(f"{term.name}: monotone must be 'increasing' or 'decreasing', not {monotone!r}")
    if monotone and period:
        raise ValueError(f"{term.name} cannot be both periodic and monotone: only a constant is")
    return Shape(tuple(map(int, sizes)), None if period is None else float(period), DIRECTIONS.get(str(monotone), 0))


def _factor(tree: ast.expr) -> Factor:
    return Factor.column(unquoted(tree.id)) if isinstance(tree, ast.Name) else Factor(ast.unparse(tree), "code", tree)


def _label(tree: ast.expr, text: str) -> str:
    """The column's name. Its values are labels anyway, so C() around it changes nothing."""
    match tree:
        case ast.Call(ast.Name(function), [inner], []) if function in transforms.LABELLING:
            return _label(inner, text)
    if (name := transforms.dotted_name(tree)) is None:
        raise ValueError(f"the groups in {text} must be columns: add {ast.unparse(tree)} to the data as one")
    return name
