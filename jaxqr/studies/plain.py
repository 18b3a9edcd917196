"""Calling a user's plain Python function, reproducibly. Worker processes import this, so it must not import JAX."""

import contextlib
import inspect
import pickle
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

Function = Callable[..., object]
Arguments = tuple[np.ndarray, ...]  # a seed of two 32-bit words, and then the data

# scipy.stats and names such as `from numpy.random import normal` hold these objects, so a copy would escape seeding.
GLOBAL_GENERATORS = np.random.random.__self__, random.random.__self__  # type: ignore[attr-defined]
LONGEST_MESSAGE = 200
_global_state = threading.RLock()


class Failure(NamedTuple):
    """What stands for the result of a call that raised."""

    message: str


def seed_parameter(function: Function, data: int) -> str | None:
    """The name of the first parameter, unless the function takes its `data` arguments alone."""
    try:
        name = next(iter(inspect.signature(function).bind(*range(1 + data)).arguments))
    except TypeError:
        return None
    except ValueError:  # compiled functions may have no signature
        return "key"
    return None if name in ("X", "x", "tau") else name


@contextlib.contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    """Seed `np.random` and `random` for a while."""
    with _global_state:
        numpys, pythons = np.random.get_state(legacy=False), random.getstate()
        np.random.seed(divmod(seed, 2**32))
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)


def call(function: Function, seed: np.ndarray, *data: np.ndarray) -> object:
    """The function on copies of the data, with the kind of seed that its first parameter's name asks for."""
    name, high, low = seed_parameter(function, len(data)), int(seed[0]), int(seed[1])
    kinds = {"key": np.array(seed, np.uint32), "seed": low, "random_state": low}
    first = [] if name is None else [kinds.get(name, np.random.default_rng([high, low]))]
    with globally_seeded(high << 32 | low):
        return function(*first, *(np.array(values) if np.ndim(values) else float(values) for values in data))


def attempt(function: Function, arguments: Arguments) -> object:
    """The result, or a `Failure`."""
    try:
        return call(function, *arguments)
    except Exception as error:
        return Failure(" ".join(f"{type(error).__name__}: {error}".split())[:LONGEST_MESSAGE])


def attempts(pickled: bytes, calls: Sequence[Arguments]) -> list[object]:
    """A worker's job. Each call gets a new copy of the function, so that none depends on those before it."""
    return [attempt(pickle.loads(pickled), arguments) for arguments in calls]


def global_generator(number: int) -> object:
    """This process's own, in place of a copy of another's."""
    return GLOBAL_GENERATORS[number]
