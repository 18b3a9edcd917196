"""A user's generator or estimator: compiled if JAX can trace it, and otherwise plain Python."""

import jax
import numpy as np

from jaxqr.studies import content, copies, plain
from jaxqr.studies.plain import Function


def keyed(function: Function, data: int) -> Function:
    """The function with a random key before its `data` arguments, even if it takes none."""
    return function if plain.seed_parameter(function, data) else lambda _, *values: function(*values)


def is_traceable(function: Function, *shapes: tuple[int, ...]) -> bool:
    """Whether JAX's trace of the function, on float arguments of these shapes after the key, does what it does.

    A trace may succeed and be wrong. Numbers from `np.random` become constants, which differ between two traces.
    A function that catches its errors gives its fallback, whatever the key and the data.
    """
    arguments = jax.random.key(0, impl="threefry2x32"), *(jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes)
    trial, digests = keyed(copies.spare(function), len(shapes)), set()
    for seed in 0, 1:
        try:
            with plain.globally_seeded(seed):
                program = content.traced(trial, arguments)
        except Exception:
            return False
        digests.add(content.of_program(program))
    needed = set(map(id, program.jaxpr.outvars))
    for step in reversed(program.jaxpr.eqns):
        if needed & set(map(id, step.outvars)):
            needed |= set(map(id, step.invars))
    return len(digests) == 1 and bool(needed & set(map(id, program.jaxpr.invars[:-1])))  # τ, the last, is not enough
