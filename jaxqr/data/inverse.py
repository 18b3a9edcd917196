"""Undoing the transform of a response such as log(y). Quantiles pass through an increasing function unchanged."""

import dataclasses
import numbers
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from jaxqr.data import expressions
from jaxqr.data.derived import spread_rows
from jaxqr.data.design import Design
from jaxqr.data.expressions import Call, Column, Node, Value
from jaxqr.data.threads import one_at_a_time

Function = Callable[[np.ndarray], np.ndarray]
EXACT = 1e-9  # relative to the values' range: a step is recognised only if it matches to rounding error


@dataclasses.dataclass(frozen=True)
class Inverse:
    """The steps that lead from the formula's response back to the expression `name`."""

    name: str
    steps: tuple[Function, ...] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step(values)
        return values


def of_response(design: Design, wanted: object) -> Inverse:
    """What `back_transform=wanted` does."""
    if wanted not in (True, False):
        raise ValueError(f"back_transform must be True or False, not {wanted!r}")
    return _peeled(design) if wanted else Inverse(design.response)


@one_at_a_time
def _peeled(design: Design) -> Inverse:
    """Each step is recognised by its values on the fitted rows, so a function of the user's own may be undone too."""
    (node,), steps, curved = design.response_spec.nodes.values(), [], False
    y = design.observed()
    frame = design.frame.iloc[[y.argmin(), y.argmax(), *spread_rows(len(y))]].reset_index(drop=True)
    first = outer = _values(node, frame)
    while isinstance(node, Call) and (inner := _inner(node)) is not None:
        values = _values(inner, frame)
        if (step := _step(node, values, outer)) is None:
            break
        steps.append(step)
        curved |= _line(values, outer) is None
        node, outer = inner, values
    plain = isinstance(node, Column) and node.text not in design.derived
    if not (plain or (curved and (len(expressions.uses([node])) > 1 or node.text in design.derived))):
        raise ValueError(
            f"cannot undo {node.text} in the response: back_transform knows logarithms, exp, powers, roots, "
            "arcsinh, log odds and arithmetic with constants"
        )
    if (first[1] - first[0]) * (outer[1] - outer[0]) < 0:
        raise ValueError(
            f"{design.response} falls as {node.text} rises, so its upper quantiles are the lower ones of {node.text}: "
            f"fit I(-({design.response})) to undo it"
        )
    return Inverse(node.text, tuple(steps))


def _values(node: Node, frame: pd.DataFrame) -> np.ndarray:
    return np.asarray(pd.to_numeric(np.ravel(expressions.evaluate(node, frame)), errors="coerce"), float)


def _inner(call: Call) -> Node | None:
    """The one argument that varies, or the one column that several are made of, as in y / (1 - y)."""
    varying = [argument for argument in call.arguments if not isinstance(argument, Value)]
    if len(varying) == 1 and call.function is not getattr and getattr(varying[0], "function", None) is not getattr:
        return varying[0]
    return Column(next(iter(used))) if len(used := expressions.uses([call])) == 1 else None


def _step(call: Call, inner: np.ndarray, outer: np.ndarray) -> Function | None:
    """The inverse of the call, if it is a + b·f(inner) for one of the known f."""
    with np.errstate(all="ignore"):
        for forward, back in _candidates(call):
            shaped = forward(inner)
            if (line := _line(shaped, outer)) and np.allclose(back(shaped), inner, 1e-6, EXACT * np.ptp(inner)):
                return lambda values: back((values - line[0]) / line[1])
    return None


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """The intercept and slope that give y exactly, if there are any."""
    if not np.isfinite(x).all() or x.max() == x.min():
        return None
    slope = (y[x.argmax()] - y[x.argmin()]) / np.ptp(x)
    intercept = y[abs(x).argmin()] - slope * x[abs(x).argmin()]
    return (intercept, slope) if slope and np.abs(intercept + slope * x - y).max() <= EXACT * np.ptp(y) else None


def _candidates(call: Call) -> Iterator[tuple[Function, Function]]:
    """Functions with their inverses. A value beyond a function's range goes to the end of its domain."""
    yield np.positive, np.positive
    yield np.log, np.exp
    yield np.log1p, np.expm1
    yield np.arcsinh, np.sinh
    yield np.cbrt, lambda values: values**3
    yield special.logit, special.expit
    yield np.exp, lambda values: np.log(values.clip(0))
    yield lambda values: values / (1 - values), lambda odds: 1 - 1 / (1 + odds.clip(0))
    stated = [part.value for part in expressions.walk(call) if isinstance(part, Value)]
    for power in 0.5, 2, -1, *(float(value) for value in stated if isinstance(value, numbers.Real) and value):
        yield lambda values: values**power, lambda values: values.clip(0) ** (1 / power)  # noqa: B023
