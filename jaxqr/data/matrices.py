"""Terms evaluated on a clean frame, with a spec that evaluates them again on another."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import types

from jaxqr import checks
from jaxqr.data import derived, expressions, frames, transforms
from jaxqr.data.expressions import Call, Column, Node, Use
from jaxqr.data.kinds import Operand
from jaxqr.data.terms import INTERCEPT, Factor, Term

_MARK = "\ue000"  # a private-use character: formulaic sees factors by number, between two of these


@dataclasses.dataclass
class Spec:
    """What the fitted rows taught about some terms. formulaic codes categories and bases, and evaluates nothing."""

    terms: Sequence[Term]
    nodes: dict[Factor, Node]
    levels: dict[Factor, pd.Index]  # of the factors that hold text
    numeric: set[Factor]  # the factors that are one column of numbers
    coding: formulaic.ModelSpec | None = None  # None if all are, or are `dummies`: formulaic takes milliseconds
    column_names: list[str] = dataclasses.field(default_factory=list)
    dummies: dict[Factor, list] = dataclasses.field(default_factory=dict)  # plain categories' levels, but for the first

    @functools.cached_property
    def uses(self) -> dict[str, Use]:
        """The columns that new rows need."""
        return expressions.uses(list(self.nodes.values()))

    @functools.cached_property
    def unproven(self) -> list[Node]:
        """The factors that call a function which is not known to work row by row."""
        calls = {root: [n for n in expressions.walk(root) if isinstance(n, Call)] for root in self.nodes.values()}
        return [root for root, inside in calls.items() if not all(call.rowwise for call in inside)]

    @property
    def term_indices(self) -> dict[str, list[int]]:
        """Each term's columns."""
        if self.coding:
            columns = list(self.coding.term_indices.values())
        else:
            widths = (len(_column_names(term, self)) if self.dummies else 1 for term in self.terms)
            columns = [range(*ends) for ends in itertools.pairwise(itertools.accumulate(widths, initial=0))]
        return {_name(term): list(positions) for term, positions in zip(self.terms, columns, strict=True)}


def first(terms: Sequence[Term], nodes: Mapping[Factor, Node], frame: frames.Rows) -> tuple[np.ndarray, Spec]:
    """The matrix and its spec."""
    spec, values = Spec(terms, {}, {}, set()), {}
    if not terms:
        return np.empty((len(frame), 0)), spec
    arrays = frame.floats if isinstance(frame, frames.Unframed) else {}
    for factor in dict.fromkeys(factor for term in terms for factor in term if factor.kind != "number"):
        if isinstance(node := nodes[factor], Column) and node.text in arrays:
            values[factor], spec.nodes[factor] = arrays[node.text], node
            spec.numeric.add(factor)
            continue
        value, spec.nodes[factor] = expressions.train(node, frame)
        if isinstance(value, pd.Series) and value.dtype == np.float64 and len(value) == len(frame):
            values[factor] = value.to_numpy()
            spec.numeric.add(factor)
            continue
        if _holds_text(value) and expressions.has_rows(value, len(frame)):
            coded = frames.as_categories(value if isinstance(value, pd.Series) else pd.Series(value))
            spec.levels[factor] = coded.dtype.categories
            if isinstance(node, Column) and not coded.dtype.ordered and not coded.hasnans:
                values[factor] = coded
                continue
        values[factor] = _checked(factor, value, spec, len(frame))
        if type(values[factor]) is np.ndarray and values[factor].ndim == 1:
            spec.numeric.add(factor)
    coded_terms = [term for term in terms if term != INTERCEPT and not spec.numeric.issuperset(term)]
    if coded_terms or len(terms) > len(values) + 1:
        columns = sum(math.prod(_width(values.get(factor)) for factor in term) for term in terms)
        checks.memory(5 * len(frame) * columns, f"a design of {len(frame):,} rows and about {columns:,} columns")
    if all(_takes_dummies(term, spec) for term in coded_terms):
        categories = {factor for term in coded_terms for factor in term} - spec.numeric
        spec.dummies = {factor: values[factor].dtype.categories.tolist()[1:] for factor in categories}
        spec.column_names = [name for term in terms for name in _column_names(term, spec)]
        return _without_formulaic(spec, values, frame), spec

    marks = {factor: f"{_MARK}{number}{_MARK}" for number, factor in enumerate(values)}
    marked = [
        types.Term(types.Factor(marks.get(f, f.name), eval_method="lookup" if f in marks else "literal") for f in term)
        for term in terms
    ]
    coding = formulaic.ModelSpec(formulaic.SimpleFormula(marked), output="numpy", na_action="ignore")
    matrix = _coded(coding, values, len(frame))
    spec.coding, names = matrix.model_spec, [factor.name for factor in values]
    spec.column_names = [
        re.sub(rf"{_MARK}(\d+){_MARK}", lambda match: names[int(match[1])], name)
        for name in matrix.model_spec.column_names
    ]
    return _finite(np.asarray(matrix.__wrapped__, float), spec), spec


def again(spec: Spec, frame: frames.Rows) -> np.ndarray:
    """The matrix for a frame whose columns are of the same kinds as the first one's."""
    values, arrays = {}, frame.floats if isinstance(frame, frames.Unframed) else {}
    for factor, node in spec.nodes.items():
        if isinstance(node, Column) and factor in spec.numeric:
            stored = arrays.get(node.text)
            values[factor] = expressions.evaluate(node, frame).to_numpy(float) if stored is None else stored
            continue
        value = expressions.evaluate(node, frame)
        values[factor] = _checked(factor, value, spec, len(frame))
        if isinstance(node, Call) and node in spec.unproven and not derived.is_rowwise(node, frame, value):
            raise ValueError(
                f"{factor.name} gives these rows other values together than apart: "
                "add it to the data as a column, and fit again"
            )
    if spec.coding is None:
        return _without_formulaic(spec, values, frame)
    return _finite(np.asarray(_coded(spec.coding, values, len(frame)).__wrapped__, float), spec)


def _name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def _column_names(term: Term, spec: Spec) -> list[str]:
    """Without formulaic, but as it has them: the first factor's levels change fastest."""
    if not spec.dummies or spec.dummies.keys().isdisjoint(term):
        return ["Intercept" if term == INTERCEPT else _name(term)]
    parts = (
        [f"{f.name}[T.{level}]" for level in spec.dummies[f]] if f in spec.dummies else [f.name] for f in term[::-1]
    )
    return [":".join(names[::-1]) for names in itertools.product(*parts)]


def _takes_dummies(term: Term, spec: Spec) -> bool:
    """Whether each factor but the numbers is text or a bare C(x), whose first level an earlier term stands for."""
    earlier = [set(other) for other in spec.terms[: spec.terms.index(term)]]
    for factor in set(term) - spec.numeric:
        node = spec.nodes.get(factor)
        bare = isinstance(node, Call) and node.function in transforms.LABELLING.values() and len(node.arguments) == 1
        if not (bare or factor in spec.levels) or (set(term) - {factor} or set(INTERCEPT)) not in earlier:
            return False
    return True


def _holds_text(value: Operand) -> bool:
    if hasattr(value, "__formulaic_metadata__") or not isinstance(value, pd.Series | list):
        return False
    return np.ndim(value) == 1 and pd.api.types.infer_dtype(value) not in frames.NUMERIC_KINDS


def _checked(factor: Factor, value: Operand, spec: Spec, rows: int) -> Operand:
    """A factor's value as floats, as the fitted categories, or as a basis."""
    if not expressions.has_rows(value, rows):
        raise ValueError(f"{factor.name} must have one value for each row of the data")
    if factor in spec.levels:
        return frames.with_levels(frames.as_categories(pd.Series(value)), spec.levels[factor], factor.name)
    if isinstance(value, dict | pd.DataFrame) or hasattr(value, "__formulaic_metadata__"):
        return value
    return value.to_numpy(float) if isinstance(value, pd.Series) else np.asarray(value, float)


def _width(value: Operand) -> int:
    """About how many columns a factor's value will become."""
    if isinstance(value, pd.Series):
        return len(value.cat.categories) if value.dtype == "category" else 1
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])


def _without_formulaic(spec: Spec, values: dict[Factor, Operand], rows: frames.Rows) -> np.ndarray:
    """The matrix needs no copy if its terms are an intercept and the first of the rows' own columns."""
    if isinstance(rows, frames.Unframed) and spec.terms and spec.terms[0] == INTERCEPT:
        nodes = [spec.nodes[term[0]] if len(term) == 1 else None for term in spec.terms[1:]]
        names = [node.text for node in nodes if isinstance(node, Column)]
        if len(names) == len(nodes) and not spec.dummies and (shared := rows.after_ones(names)) is not None:
            return shared
    return _products(spec, values, len(rows))


def _products(spec: Spec, values: dict[Factor, Operand], rows: int) -> np.ndarray:
    matrix, j = np.empty((len(spec.column_names), rows)), 0
    for term in spec.terms:
        if spec.dummies and not spec.dummies.keys().isdisjoint(term):
            block = _with_dummies(term, spec, values)
            matrix[j : j + len(block)], j = block, j + len(block)
            continue
        matrix[j] = values.get(term[0], 1)  # only the intercept has no value
        for other in term[1:]:
            with np.errstate(all="ignore"):
                matrix[j] *= values[other]
        j += 1
    computed = any(len(term) > 1 for term in spec.terms) or any(isinstance(n, Call) for n in spec.nodes.values())
    return _finite(matrix.T, spec) if computed else matrix.T  # the frame's own columns are finite


def _with_dummies(term: Term, spec: Spec, values: dict[Factor, Operand]) -> np.ndarray:
    """The term's columns, as rows."""

    def coded(factor: Factor) -> np.ndarray:
        if factor in spec.dummies:
            return np.asarray(values[factor].array.codes == np.arange(1, len(spec.dummies[factor]) + 1)[:, None])
        return np.asarray(values[factor][None])

    with np.errstate(all="ignore"):
        return functools.reduce(lambda a, b: (a * b[:, None]).reshape(-1, a.shape[1]), map(coded, term))


def _coded(coding: formulaic.ModelSpec, values: dict[Factor, Operand], rows: int) -> formulaic.ModelMatrix:
    context = {f"{_MARK}{number}{_MARK}": value for number, value in enumerate(values.values())}
    try:
        with np.errstate(all="ignore"):
            return coding.get_model_matrix(pd.DataFrame(index=range(rows)), context=context)
    except (formulaic.errors.FormulaicError, ValueError, TypeError, IndexError) as error:
        names = checks.listed(
            f.name for f, value in values.items() if f.kind == "code" and type(value) is not np.ndarray
        )
        raise ValueError(f"cannot turn {names or 'the terms'} into columns: {error}") from error


def _finite(values: np.ndarray, spec: Spec) -> np.ndarray:
    """The matrix, unless a transform has spoilt it."""
    if (bad := ~np.isfinite(values)).any():
        column = int(bad.any(0).argmax())
        name = spec.column_names[column]
        raise ValueError(f"the term {name} is infinite or NaN in {bad[:, column].sum()} rows, as from log(0)")
    return values
