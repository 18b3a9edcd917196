"""Reading a formula without evaluating it: its parts, the columns it names, and whether it could run other code."""

import ast
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence

import pandas as pd
from formulaic.errors import FormulaicError

from jaxqr.data import special, terms, transforms
from jaxqr.data.binding import Binder
from jaxqr.data.terms import INTERCEPT, Factor, Term
from jaxqr.terms import GroupEffects, Smooth

_TYPES = "int", "float", "str", "bool"  # as in x.astype(int)


@dataclasses.dataclass(frozen=True)
class Formula:
    """A formula's parts. Terms that are not columns of the design matrix, as offsets are not, get a field each."""

    text: str
    response: Factor
    terms: Sequence[Term]
    offsets: Sequence[Factor] = ()
    nestings: Sequence[tuple[set[Factor], str]] = ()  # as in `terms.Reader`
    columns: Sequence[str] = ()  # those of the data, if a `.` makes the terms depend on them
    grammar: int = 2  # the format of saved fits whose rules it was read by
    groupings: Sequence[special.Grouping] = ()
    smooths: Sequence[special.Smooth] = ()

    @functools.cached_property
    def factors(self) -> list[Factor]:
        """All that has to be evaluated."""
        slopes = [term for grouping in self.groupings for term in grouping.terms]
        terms = [*self.terms, *slopes, *(smooth.factors for smooth in self.smooths)]
        in_terms = (factor for term in terms for factor in term if factor.kind != "number")
        return list(dict.fromkeys([self.response, *in_terms, *self.offsets]))

    @property
    def labels(self) -> list[str]:
        """The columns that name groups."""
        return list(dict.fromkeys(name for grouping in self.groupings for name in grouping.by))


def parse(formula: str, columns: Sequence[str], taken: Sequence[str] = ()) -> Formula:
    """The formula, with `.` standing for the columns that are neither `taken` nor in the response."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    with reading(formula):
        return _parse(formula, tuple(columns), tuple(taken))


@contextlib.contextmanager
def reading(formula: str) -> Iterator[None]:
    """Report a fault of syntax as a fault in the formula."""
    try:
        yield
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        raise ValueError(f"cannot read the formula {formula!r}: {reason}") from None


def terms_in(text: str) -> list[GroupEffects | Smooth]:
    """Those that text from a file stands for, such as "s(x1, k=10) + (1 + x2 | group)". They read plain columns."""
    parsed, binder = parse(f"y ~ 0 + {text}", ()), Binder((), distrust="write its value")
    slopes = [[term for term in grouping.terms if term != INTERCEPT] for grouping in parsed.groupings]
    terms = [*(term for some in slopes for term in some), *([f] for smooth in parsed.smooths for f in smooth.factors)]
    if parsed.terms or parsed.offsets or any(len(term) > 1 or term[0].kind != "column" for term in terms):
        raise ValueError(f"terms must be smooths or group terms of columns, such as 's(x1) + fe(group)', not {text!r}")
    groups = special.group_terms(parsed.groupings, [[term[0].name for term in some] for some in slopes], True)
    return [
        *groups,
        *(smooth.term(smooth.by.name if smooth.by else None, binder.constant) for smooth in parsed.smooths),
    ]


def columns_in(formula: str) -> dict[str, bool]:
    """The columns that a formula names outright, each with whether it is only a label: of groups, or inside C()."""
    parsed = parse(formula, ())
    found = dict.fromkeys(parsed.labels, True)
    for factor in parsed.factors:
        for name, label in [(factor.name, False)] if factor.kind == "column" else names_read(factor.tree):
            found[name] = found.get(name, True) and label
    return found


def names_read(tree: ast.AST, columns: Sequence[str] = (), label: bool = False) -> Iterator[tuple[str, bool]]:
    """The names in an expression that look like columns, each with whether it stands directly inside C()."""
    name = transforms.dotted_name(tree)
    if name is not None and name in columns:
        yield name, label
    elif isinstance(tree, ast.Call):
        function = transforms.dotted_name(tree.func)
        if function == "Q" and tree.args and isinstance(tree.args[0], ast.Constant):
            yield str(tree.args[0].value), label
        if isinstance(tree.func, ast.Attribute):
            yield from names_read(tree.func.value, columns)
        for place, argument in enumerate([*tree.args, *tree.keywords]):
            yield from names_read(argument, columns, place == 0 and function in transforms.LABELLING)
    elif name is None or (isinstance(tree, ast.Attribute) and hasattr(pd.Series, tree.attr)):
        for child in ast.iter_child_nodes(tree):
            yield from names_read(child, columns)
    elif name.split(".")[0] not in transforms.LIBRARIES and name not in (*transforms.CONSTANTS, *_TYPES):
        yield name, label


def refuse_code(formula: str, columns: Sequence[str], advice: str) -> None:
    """Allow only arithmetic, columns and known transforms, for a formula that came from a file."""
    binder = Binder([str(name) for name in columns], distrust=advice)
    parsed = parse(formula, [str(name) for name in columns])
    for factor in parsed.factors:
        binder.bind(factor)
    for option in (option for smooth in parsed.smooths for option in smooth.options.values()):
        binder.constant(option)


@functools.lru_cache(16)  # loops fit one formula many times
def _parse(formula: str, columns: tuple[str, ...], taken: tuple[str, ...]) -> Formula:
    sides = terms.sides(formula)
    if len(sides) != 2 or not all(sides):
        raise ValueError(f"the formula must have the form 'response ~ terms', not {formula!r}")
    response = _response(sides[0])
    left_out = {*taken, *(name for name, _ in names_read(response.tree, columns))}
    parsed = _right_side(formula, response, sides[1], columns, left_out)
    smoothed = [name for one in parsed.smooths for f in one.variables for name, _ in names_read(f.tree, columns)]
    if parsed.columns and (special_columns := {*parsed.labels, *smoothed}):  # `.` leaves these out too
        return _right_side(formula, response, sides[1], columns, left_out | special_columns)
    return parsed


def _right_side(formula: str, response: Factor, text: str, columns: tuple[str, ...], left_out: set[str]) -> Formula:
    reader = terms.Reader(text, columns or None, [name for name in columns if name not in left_out])
    ordinary, offsets, groupings, smooths = [], [], [], []
    for term in reader.read():
        _refuse_special(term if len(term) > 1 else ())
        match term:
            case [Factor(kind="bar") as bar]:
                _refuse_special([factor for inner in reader.bars[bar].terms for factor in inner])
                groupings += special.groupings(reader.bars[bar])
            case [factor] if special.called(factor) == "fe":
                groupings.append(special.fixed_effects(factor))
            case [factor] if special.called(factor):
                smooths.append(special.smooth(factor))
            case [Factor(tree=ast.Call(func=ast.Name("offset"), args=[argument], keywords=[]))]:
                offsets.append(dataclasses.replace(term[0], tree=argument))
            case _:
                ordinary.append(term)
    if INTERCEPT in ordinary:
        centred = {term[0]: _centred(term[0]) for term in ordinary if len(term) == 1}
        ordinary = [tuple(centred.get(factor, factor) for factor in term) for term in ordinary]
    smooths = special.by_labels(smooths, ordinary, groupings)
    ordinary += special.main_effects(smooths, ordinary, groupings)
    if twice := [one.name for place, one in enumerate(smooths) if one in smooths[:place]]:
        raise ValueError(f"the formula has {twice[0]} twice")
    dot = columns if reader.dotted else ()
    return Formula(formula, response, ordinary, offsets, reader.nestings, dot, groupings=groupings, smooths=smooths)


def _refuse_special(factors: Sequence[Factor]) -> None:
    for factor in factors:
        if factor.kind == "bar" or special.called(factor):
            raise ValueError(
                f"{factor.name} must be a term of its own: write s(x, by=g) for a curve in each category, "
                "te(x, z) for a surface, and (1 + x | g) for a slope in each group"
            )


def _response(text: str) -> Factor:
    """The left side is one Python expression, so y - z is a difference."""
    first, *others = terms.tokens(text)
    if others or first.factor is None:
        return Factor.code(text)
    if first.factor.kind == "number":
        raise ValueError(f"the response {text} is a number: write `{text}` for a column so named")
    return first.factor


def _centred(factor: Factor) -> Factor:
    """These splines' columns sum to one, as the intercept does, unless they are constrained."""
    match factor.tree:
        case ast.Call(ast.Name("cr" | "cs" | "cc") as spline, args, keywords):
            if all(keyword.arg != "constraints" for keyword in keywords):
                centre = ast.keyword("constraints", ast.Constant("center"))
                return dataclasses.replace(factor, tree=ast.Call(spline, args, [*keywords, centre]))
    return factor
