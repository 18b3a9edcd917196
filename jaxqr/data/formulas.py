"""Reading a formula without evaluating it: the columns it uses, and whether it could run other code."""

import ast
import builtins
import contextlib
import difflib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from jaxqr.checks import listed

CONTEXT = {"exp10": lambda x: 10.0**x, "sqrt": np.sqrt}  # formulaic's own exp10 is x**10
_KNOWN = {*TRANSFORMS, *CONTEXT, *dir(builtins)}
_FUNCTIONS = "C I Q bs cc cr cs poly scale center standardize log log2 log10 exp exp2 exp10 sqrt abs"
_NUMPY = "log log2 log10 log1p exp expm1 sqrt cbrt square abs sign sin cos tan tanh arcsinh floor ceil round"
_SAFE = {
    *_FUNCTIONS.split(),
    *(f"np.{name}" for name in [*_NUMPY.split(), "minimum", "maximum", "clip", "where", "power", "pi"]),
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
}
_PLAIN = ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword, ast.Load
_OPERATORS = ast.operator, ast.unaryop, ast.cmpop


@contextlib.contextmanager
def repeatable(formula: Any) -> Iterator[None]:
    """Keep formulaic's aliases for quoted names the same on each use, and NumPy's global generator as it was.

    formulaic draws some aliases at random, and would then fit a transform such as scale() again on new data.
    """
    if "`" not in str(formula):
        yield
        return
    state = np.random.get_state()
    np.random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(state)


def parse(formula: str, columns: Sequence[str]) -> Any:
    """The formula with `.` standing for the given columns."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    return _parse(formula, tuple(columns))


@functools.lru_cache(16)  # loops fit one formula many times
def _parse(formula: str, columns: tuple[str, ...]) -> Any:
    try:
        with repeatable(formula):
            parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {formula!r}: {str(error).splitlines()[0]}") from None
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not all(side is not None and not isinstance(side, tuple) and len(side) for side in sides):
        hint = "; give random intercepts as group=" if "|" in formula else ""
        raise ValueError(f"the formula must have the form 'response ~ terms', not {formula!r}{hint}")
    return parsed


def variables(side: Any, columns: Sequence[str] | None = None) -> dict[str, bool]:
    """The columns that some terms read, each with whether it only ever stands directly inside C()."""
    found: dict[str, bool] = {}
    for tree, aliases in _expressions(side):
        nodes = list(ast.walk(tree))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        code = [call.func for call in calls]
        labels = [call.args[0] for call in calls if call.args and ast.unparse(call.func) in ("C", "factor")]
        for node in nodes:
            if isinstance(node, ast.BitXor):
                raise ValueError(f"write ** for a power in {ast.unparse(tree)}: there, ^ is Python's exclusive or")
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and node.args:
                name = str(getattr(node.args[0], "value", ""))
            elif isinstance(node, ast.Name) and node not in code:
                name = aliases.get(node.id, node.id)
                if node is not tree and name in _KNOWN and name not in (columns or ()):
                    continue
            else:
                continue
            if columns is not None:
                require(name, columns)
            found[name] = found.get(name, True) and node in labels
    return found


def columns_in(formula: str) -> dict[str, bool]:
    """The columns that a formula names outright, each with whether it is only a label inside C() or factor()."""
    parsed = parse(formula, ["\0"])
    return {name: label for name, label in variables([*parsed.lhs, *parsed.rhs]).items() if name != "\0"}


def names_in(formula: str) -> list[str]:
    """The columns that a formula names outright."""
    return list(columns_in(formula))


def require(name: Any, columns: Sequence[str], role: str = "column") -> None:
    """Refuse a name that is not a column."""
    if not isinstance(name, str):
        raise TypeError(f"{role} must be the name of a column, not {type(name).__name__}")
    if name not in columns:
        close = difflib.get_close_matches(name, columns, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(columns)}"
        if any(name in column and not column.isidentifier() for column in close):
            hint += " Put such a name between backticks."
        raise ValueError(f"{role} {name!r} is not in the data: {hint}")


def refuse_code(formula: str, columns: Sequence[str], advice: str) -> None:
    """Allow only arithmetic, columns and known transforms, for a formula that came from a file."""

    def harmless(node: ast.AST, aliases: dict[str, str]) -> bool:
        if isinstance(node, ast.Name):
            return aliases.get(node.id, node.id) in columns or node.id in _SAFE
        if isinstance(node, ast.Attribute):
            return ast.unparse(node) in _SAFE
        if isinstance(node, ast.Constant):  # formulaic pastes the text of some calls into new code
            return not set(ast.unparse(node)) & set('"\\`')
        if isinstance(node, ast.Call):
            plain = ast.unparse(node.func) in _SAFE
        else:
            plain = isinstance(node, _PLAIN + _OPERATORS) and not _huge(node)
        return plain and all(harmless(child, aliases) for child in ast.iter_child_nodes(node))

    parsed = parse(formula, columns)
    for tree, aliases in _expressions([*parsed.lhs, *parsed.rhs]):
        if not harmless(tree, aliases):
            raise ValueError(f"the formula's {ast.unparse(tree)} could run code: {advice}")


def _huge(node: ast.AST) -> bool:
    """Whether Python would compute a power of two constants, which can take for ever."""
    grows = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.LShift)
    return grows and not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _expressions(terms: Any) -> Iterator[tuple[ast.expr, dict[str, str]]]:
    for factor in dict.fromkeys(factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            yield ast.Name("column"), {"column": factor.expr}
        elif factor.eval_method.value == "python":
            aliases: dict[str, str] = {}
            with repeatable(factor.expr):
                code = sanitize_variable_names(factor.expr, {}, aliases)
            yield ast.parse(code, mode="eval").body, aliases
