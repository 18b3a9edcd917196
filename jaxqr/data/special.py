"""The terms of a formula that are not ordinary columns: smooths, and effects for the labels of a column."""

import ast
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from jaxqr import terms as model_terms
from jaxqr.data import transforms
from jaxqr.data.kinds import Operand
from jaxqr.data.terms import INTERCEPT, Bar, Factor, Term, unquoted
from jaxqr.terms import GroupEffects

NAMES = "s", "te", "fe"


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

    def term(self, times: str | None, value: Callable[[Factor], Operand]) -> model_terms.Smooth:
        """As a part of a model, multiplied by the column `times`. `value` evaluates an option."""
        options = {name: value(factor) for name, factor in self.options.items()}
        return model_terms.Smooth(of=[one.name for one in self.variables], times=times, **options)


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


def group_terms(found: Sequence[Grouping], slopes: Sequence[Sequence[str]], alone: bool) -> list[GroupEffects]:
    """With each one's columns, less any intercept. If it is `alone`, a model's only group term is named "group"."""
    made, names = [], Counter[str]()
    for grouping, columns in zip(found, slopes, strict=True):
        name = "_".join(["group", *(() if alone and len(found) == 1 else grouping.by)]).replace("/", "_")
        names[name] += 1
        made.append(
            GroupEffects(
                name=name + f"_{names[name]}" * (names[name] > 1),
                by=grouping.by[-1],
                within=grouping.by[:-1],
                intercept=INTERCEPT in grouping.terms,
                slopes=columns,
                kind=grouping.kind,
            )
        )
    return made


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


def by_labels(smooths: Sequence[Smooth], terms: Sequence[Term], groupings: Sequence[Grouping]) -> list[Smooth]:
    """A `by` that the formula takes for labels elsewhere, as in C(g) or (1 | g), is labels even if they are numbers."""
    labels = {_unlabelled(factor) for term in terms for factor in term if _unlabelled(factor) != factor.name}
    labels |= {name for one in groupings for name in one.by}

    def relabelled(smooth: Smooth) -> Smooth:
        if smooth.by is None or smooth.by.name not in labels:
            return smooth
        by = _factor(ast.Call(ast.Name("C"), [smooth.by.tree], []))
        return dataclasses.replace(smooth, name=smooth.name.removesuffix(smooth.by.name) + by.name, by=by)

    return list(map(relabelled, smooths))


def main_effects(smooths: Sequence[Smooth], terms: Sequence[Term], groupings: Sequence[Grouping]) -> list[Term]:
    """A smooth averages to zero, so its `by` needs a term of its own. These are the ones that the formula lacks."""
    present = {_unlabelled(term[0]) for term in terms if len(term) == 1}
    present |= {one.by[0] for one in groupings if len(one.by) == 1 and INTERCEPT in one.terms}
    needed = {_unlabelled(smooth.by): smooth.by for smooth in smooths if smooth.by}
    return [(by,) for name, by in needed.items() if name not in present]


def _unlabelled(factor: Factor) -> str:
    match factor.tree:
        case ast.Call(ast.Name(function), [inner, *_]) if function in transforms.LABELLING:
            return _factor(inner).name
    return factor.name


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
