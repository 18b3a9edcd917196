"""Checks of arguments that several interfaces share, and the package's warnings."""

import inspect
import itertools
import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxqr import machine

MOST_LEVELS = 1000
SMALL_JOB = 2e7  # bytes: less than importing JAX takes, so not worth reading the machine's limits for


class JaxqrWarning(UserWarning):
    """A doubt about a result."""


def warn(message: str) -> None:
    """Warn at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("jaxqr.", "pydantic.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, JaxqrWarning, stacklevel=level)


def listed(names: Iterable[Any], most: int = 8) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number."""
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def share(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if not isinstance(value, float | numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def choice(name: str, value: Any, allowed: Iterable[Any]) -> None:
    """One of the allowed values."""
    if value not in (allowed := list(allowed)):
        raise ValueError(f"{name} must be one of {listed(allowed, 20)}, not {value!r}")


def term(argument: str, name: Any, known: Iterable[str]) -> str:
    """The known name that is meant. A formula's spaces do not count, so I(x**2) is I(x ** 2)."""
    known = list(known)
    if name not in known:
        name = next((other for other in known if other.replace(" ", "") == str(name).replace(" ", "")), name)
    choice(argument, name, known)
    return str(name)


def columns(argument: str, names: Iterable[str], positions: Mapping[str, list[int]]) -> list[int]:
    """The columns of named coefficients or terms."""
    names = [term(argument, name, positions) for name in ([names] if isinstance(names, str) else names)]
    return sorted({column for name in names for column in positions[name]})


def levels(tau: Any) -> np.ndarray:
    """Distinct quantile levels in ascending order, rounded so that 0.1 + 0.2 is the label 0.3."""
    if type(tau) is float:
        return np.array([share("tau", round(tau, 12))])
    values = np.array(tau, ndmin=1)
    if values.dtype.kind not in "iuf" or values.ndim != 1:
        raise TypeError(f"tau must be a number or a list of numbers, not {tau!r}")
    if not 0 < len(values) <= MOST_LEVELS:
        raise ValueError(f"tau must hold 1 to {MOST_LEVELS} levels, not {len(values)}")
    ordered = sorted(share("tau", round(float(str(value)), 12)) for value in values)
    if repeated := [lower for lower, upper in itertools.pairwise(ordered) if lower == upper]:
        raise ValueError(f"tau holds {repeated[0]} more than once")
    return np.array(ordered)


def memory(doubles: float, what: str) -> None:
    """Refuse a job that needs more float64 values at once than this process may hold."""
    if 8 * doubles < SMALL_JOB:
        return
    needed, (available, limit) = 8 * doubles, machine.memory()
    if needed > available:
        need, room = (f"{size / 1e9:,.{0 if size > 1e10 else 2}f} GB" for size in (needed, available))
        raise ValueError(f"{what} would need about {need} of memory, and {limit} leaves {room}")
