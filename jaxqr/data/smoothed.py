"""The columns that a formula's smooths read, and the terms that they become."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxqr.data import expressions, frames, matrices, special
from jaxqr.data.expressions import Node
from jaxqr.data.kinds import Operand
from jaxqr.data.matrices import Spec
from jaxqr.data.terms import Factor
from jaxqr.terms import Smooth


class Input(NamedTuple):
    """A variable of a smooth, or what multiplies one: a number, or a column for each category."""

    values: np.ndarray
    spec: Spec
    truths: bool  # which are categories too, though the spec makes one column of them

    def named(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The columns by name, from the spec's matrix for some rows."""
        if self.truths:
            return {f"{self.spec.column_names[0]}[{label}]": abs(values[:, 0] - (not label)) for label in (False, True)}
        return dict(zip(self.spec.column_names, values.T, strict=True))


def inputs(smooths: Sequence[special.Smooth], nodes: Mapping[Factor, Node], frame: frames.Rows) -> dict[Factor, Input]:
    """Each one, on the fitted rows."""
    found = {}
    for factor in dict.fromkeys(factor for smooth in smooths for factor in smooth.factors):
        values, spec = matrices.first([(factor,)], nodes, frame)
        truths = factor in spec.numeric and np.asarray(expressions.evaluate(spec.nodes[factor], frame)).dtype == bool
        found[factor] = Input(values, spec, truths)
    for smooth in smooths:
        for factor in smooth.variables:
            if factor not in found[factor].spec.numeric or found[factor].truths:
                raise ValueError(
                    f"{smooth.name} needs one column of numbers, which {factor.name} is not: "
                    "for a curve in each category write s(x, by=g)"
                )
    return found


def terms(
    smooths: Sequence[special.Smooth], read: Mapping[Factor, Input], value: Callable[[Factor], Operand]
) -> list[Smooth]:
    """One for each smooth, or for each category of its `by`. `value` evaluates an option."""
    made = []
    for smooth in smooths:
        multipliers = read[smooth.by].named(read[smooth.by].values) if smooth.by else [None]
        made += [smooth.term(name, value) for name in multipliers]
    return made
