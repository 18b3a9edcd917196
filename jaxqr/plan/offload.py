"""On a GPU, a large design matrix stays on the card, and the host's code sends its products there."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxqr import runner
from jaxqr.core.axes import Numeric

LARGE = 2**22  # values of X, from which a product takes longer on the host than its vectors take to travel

_copies: contextvars.ContextVar[Mapping[Hashable, jax.Array] | None] = contextvars.ContextVar("copies", default=None)


def identity(array: np.ndarray) -> Hashable:
    """The same for every view of the same values."""
    return array.ctypes.data, array.dtype, array.squeeze().shape, array.squeeze().strides


@contextlib.contextmanager
def on_device(X: np.ndarray) -> Iterator[None]:
    """While this lasts, `offloaded` functions of X use a copy on the job's GPU, if it has one."""
    copies = _copies.get() or {}
    if X.size >= LARGE and not runner.on_cpu() and identity(X) not in copies:
        copies = {**copies, identity(X): runner.placed(X)}
    outer = _copies.set(copies)
    try:
        yield
    finally:
        _copies.reset(outer)


def offloaded[**P](function: Callable[P, Numeric]) -> Callable[P, Numeric]:
    """For a function of X and other arrays that uses only what NumPy and JAX share."""

    def on_copy(copy: jax.Array, *others: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return whole(copy.reshape(shape), *others)

    whole: Any = function
    on_copy.__module__, on_copy.__qualname__ = function.__module__, f"{function.__qualname__} offloaded"
    program = runner.program(on_copy)

    @functools.wraps(function)
    def either(X: Numeric, *others: Numeric) -> Numeric:
        if (copies := _copies.get()) and isinstance(X, np.ndarray) and (copy := copies.get(identity(X))) is not None:
            return runner.call(functools.partial(program, shape=X.shape), copy, *others).copy()
        return whole(X, *others)

    return either  # type: ignore[return-value]
