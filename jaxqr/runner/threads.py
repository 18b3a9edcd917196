"""Running jobs on every core or device, with a progress bar and a way to stop."""

import contextlib
import contextvars
import functools
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any

import numpy as np

from jaxqr.core import target
from jaxqr.runner import devices

# What a job inherits from those who started it: their signals that they have given up, and their progress bar.
_abandoned: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("abandoned", default=())
_bar: contextvars.ContextVar[Any] = contextvars.ContextVar("bar", default=None)
_counting, _limiting = threading.Lock(), threading.Lock()


def check_in() -> None:
    """Between the steps of a long job: stop if Ctrl-C or an error has ended the run, and keep the bar's clock going."""
    if any(signal.is_set() for signal in _abandoned.get()):
        raise CancelledError
    if (bar := _bar.get()) is not None:
        with _counting:
            bar.update(0)


def expect(units: int) -> None:
    """Add work to the current bar's total."""
    if (bar := _bar.get()) is not None:
        bar.total += units


def counted[T](function: Callable[[np.ndarray], T], lanes: np.ndarray) -> T:
    """Apply a function to some lane numbers, and count them as done on the current bar."""
    result = function(lanes)
    if (bar := _bar.get()) is not None:
        with _counting:
            bar.update(int(lanes[-1] - lanes[0]) + 1)
    return result


def run_all[T](jobs: Sequence[Callable[[], T]], workers: int | None = None) -> Iterator[tuple[int, T]]:
    """Run the jobs on every core or device, and yield each index and result as it is ready.

    A GPU has many workers too, so that some compile or prepare while the programs of others run.
    """
    chosen = devices.current() if len(jobs) > 1 else ()
    workers = workers or max(devices.core_count(), len(chosen))
    if len(jobs) <= 1 or workers == 1:
        yield from enumerate(job() for job in jobs)
        return
    idle: queue.SimpleQueue[devices.Device] = queue.SimpleQueue()
    for index in range(workers):
        idle.put(chosen[index % len(chosen)])
    local, abandoned, forms = threading.local(), threading.Event(), target.pretended()

    def work(job: Callable[[], T]) -> T:
        _abandoned.set((*_abandoned.get(), abandoned))
        with devices.using((local.device,)), target.forms_for(forms):
            return job()

    pool = ThreadPoolExecutor(workers, initializer=lambda: setattr(local, "device", idle.get()))
    try:
        futures = {pool.submit(contextvars.copy_context().run, work, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures, threading.TIMEOUT_MAX / 2):  # beside polars, only a timed wait hears Ctrl-C
            yield futures.pop(future), future.result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def each[T](function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """The function's value for each item, computed on every core or device."""
    results = dict(run_all([functools.partial(function, item) for item in items]))
    return [results[index] for index in range(len(results))]


def each_in_numpy[T](function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """As `each`, for work on the host. The items share out the cores that BLAS would take."""
    if len(items) == 1 or (cores := devices.core_count()) == 1:
        return [function(item) for item in items]
    chosen = devices.current()[:1]  # copies of the data are on the first
    with devices.using(chosen), _blas_threads(max(1, cores // len(items))):
        return each(function, items)


@contextlib.contextmanager
def _blas_threads(most: int) -> Iterator[None]:
    """The setting is the whole process's, so only the first to ask changes it, and puts it back."""
    with contextlib.ExitStack() as undo:
        if _limiting.acquire(blocking=False):
            undo.callback(_limiting.release)
            undo.enter_context(_blas().limit(limits=min([most, *(one["num_threads"] for one in _blas().info())])))
        yield


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def progress(total: int, unit: str, show: bool | None = None, done: int = 0) -> Iterator[Any]:
    """A bar with the time remaining. By default it appears in terminals and notebooks, for long jobs."""
    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    options = {"delay": 1.5, "miniters": 0, "leave": False, "smoothing": 0.05}
    with _bar_class()(total=total, initial=done, unit=unit, disable=not show, **options) as bar:
        outer = _bar.set(bar)
        try:
            yield bar
        finally:
            _bar.reset(outer)


@functools.cache
def _bar_class() -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        """With a lock for threads. tqdm's own serves processes too, and starts one to watch over it."""

    Bar.set_lock(threading.RLock())
    return Bar
