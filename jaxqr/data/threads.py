"""pandas swaps the process's warning filters whenever it converts a type, so threads that overlap leak filters."""

import functools
import os
import threading
from collections.abc import Callable

_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def one_at_a_time[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let only one thread at a time into the functions that work on frames."""

    @functools.wraps(function)
    def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _LOCK:
            return function(*args, **kwargs)

    return locked
