"""A design as plain data, and back: its formula, its rows, and what it took from the caller's variables."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data import derived, expressions, format1, formulas, frames
from jaxqr.data.binding import Binder
from jaxqr.data.design import Design, assemble
from jaxqr.data.expressions import Call, Node, Value
from jaxqr.data.kinds import Json, Operand
from jaxqr.data.threads import one_at_a_time

_CONTAINERS: dict[str, Callable] = {"list": list, "tuple": tuple, "set": set, "array": np.array}


@one_at_a_time
def describe(design: Design) -> tuple[dict[str, Json], pd.DataFrame]:
    """A header for JSON, and the columns. A function of the caller's cannot be stored, so its results are."""
    results = derived.Derived(frames.Table(design.frame))
    constants: dict[str, object] = {}
    for spec in design.response_spec, *design.specs:
        for root in spec.nodes.values():
            own = [node for node in expressions.walk(root) if isinstance(node, Value) and node.own]
            constants |= {node.text: _encoded(node.value) for node in own if _is_plain(node.value)}
            for node in _unstorable(root):
                value = expressions.evaluate(node, design.frame)
                if not expressions.has_rows(value, len(design.frame)):
                    raise ValueError(f"{node.text} cannot be stored: add it to the data as a column, and fit again")
                results.add(node.text, value)
    if results.fields:
        checks.warn(
            f"a file cannot hold the functions or objects of yours in {checks.listed(results.fields)}, only their "
            "results for the fitted rows. To predict from the loaded fit, give those results as columns, "
            "or define the same names and load it with trust=True"
        )
    columns = {name: frames.clean(column, False) for name, column in results.columns.items()}
    header = {
        "formula": design.formula,
        "grammar": design.parsed.grammar,
        "dot": list(design.parsed.columns),
        "roles": design.roles,
        "derived": design.derived,
        "results": results.fields,
        "constants": constants,
        "checksum": _checksum(design),
    }
    return header, pd.DataFrame(dict(design.frame.items()) | columns, copy=False)


@one_at_a_time
def restore(header: Mapping[str, Json], frame: pd.DataFrame, terms: Sequence[str], trust: bool) -> Design:
    """The design again. With `trust`, the caller's functions are used if they give the fitted columns."""
    stored = header["derived"] | header["results"]
    if trust and header["results"]:
        try:
            return _restore(header, frame, terms, header["derived"], trust)
        except ValueError as error:
            checks.warn(f"using the stored results of {checks.listed(header['results'])}, since {error}")
    return _restore(header, frame, terms, stored, trust)


def _restore(
    header: Mapping[str, Json],
    frame: pd.DataFrame,
    terms: Sequence[str],
    stored: dict[str, derived.Fields],
    trust: bool,
) -> Design:
    given: dict[str, Node] = {text: Value(text, _decoded(v), own=True) for text, v in header["constants"].items()}
    given |= {text: derived.reader(text, fields) for text, fields in stored.items()}
    taken = list(header["roles"].values())
    if header["grammar"] == 1:
        parsed = format1.parse(header["formula"], frame, taken, terms)
    else:
        parsed = formulas.parse(header["formula"], header["dot"], taken)
    binder = Binder(list(frame), None, given, None if trust else "if you trust the file, load it with trust=True")
    nodes = {factor: binder.bind(factor) for factor in parsed.factors}
    if parsed.grammar == 1:
        nodes = {factor: format1.as_computed(node) for factor, node in nodes.items()}
    try:
        design = assemble(parsed, nodes, frame, header["roles"], stored, frame.index)
    except ValueError as error:
        raise ValueError(f"cannot read the formula {parsed.text!r} with the stored rows: {error}") from error
    if parsed.grammar == 1:
        format1.adapt(design, terms)
    if design.terms != terms or not np.allclose(_checksum(design), header["checksum"], rtol=1e-9, atol=0):
        raise ValueError(f"the formula {parsed.text!r} no longer gives the columns that were fitted")
    return design


def _checksum(design: Design) -> list[float]:
    return np.abs(design.X).mean(0).tolist()


def _is_plain(value: object) -> bool:
    try:
        _encoded(value)
    except TypeError:
        return False
    return True


def _unstorable(node: Node) -> Iterator[Call]:
    """The outermost calls of the caller's functions, or on objects of the caller's that are not plain data."""
    if isinstance(node, Call):
        if node.own or any(isinstance(v, Value) and v.own and not _is_plain(v.value) for v in node.arguments):
            yield node
        else:
            for argument in node.arguments:
                yield from _unstorable(argument)


def _encoded(value: Operand) -> Json:
    """Numbers, text and containers of them, for JSON."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict | pd.Series):
        return {"dict" if isinstance(value, dict) else "series": [_encoded(pair) for pair in value.items()]}
    if isinstance(value, np.ndarray | pd.Index | range):
        return {"array": [_encoded(item) for item in np.asarray(value).tolist()]}
    if type(value) in (list, tuple, set):
        return {type(value).__name__: [_encoded(item) for item in value]}
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _decoded(value: Json) -> Operand:
    if not isinstance(value, dict):
        return value
    ((kind, items),) = value.items()
    items = [_decoded(item) for item in items]
    return dict(items) if kind == "dict" else pd.Series(dict(items)) if kind == "series" else _CONTAINERS[kind](items)
