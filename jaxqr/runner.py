"""The one driver of compiled work: precision, devices, threads and progress."""

import contextlib
import contextvars
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import jax
import numpy as np

from jaxqr.core import forks
from jaxqr.core.products import VECTOR

T = TypeVar("T")
CPU_LANES = 64  # a tile this wide stays in cache and still hides the cost of calling each operation
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # in sequence: handing tiny steps over costs more
}
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# What a job inherits from those who started it: their signals that they have given up, and their progress bar.
_abandoned: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("abandoned", default=())
_bar: contextvars.ContextVar[Any] = contextvars.ContextVar("bar", default=None)
_counting = threading.Lock()


def program(function: Callable[..., Any], one_core: bool = False, **options: Any) -> Any:
    """`jax.jit` for an outermost program.

    `one_core` suits tiles, which have a core each: XLA would split their small steps, at twice the cost.
    """
    return jax.jit(function, compiler_options=CPU_OPTIONS | (ONE_CORE if one_core else {}), **options)


def call(function: Callable[..., Any], *arguments: Any, x64: bool = True) -> Any:
    """Run a program in the given precision, whatever JAX's settings, and return NumPy arrays."""
    forks.refuse_if_forked()
    check_in()
    with jax.enable_x64(x64):
        return jax.tree.map(np.asarray, function(*arguments))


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


def counted(function: Callable[[np.ndarray], T], lanes: np.ndarray) -> T:
    """Apply a function to some lane numbers, and count them as done on the current bar."""
    result = function(lanes)
    if (bar := _bar.get()) is not None:
        with _counting:
            bar.update(int(lanes[-1] - lanes[0]) + 1)
    return result


def on_cpu() -> bool:
    """Whether JAX has found no accelerator."""
    return jax.default_backend() == "cpu"


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count() -> int:
    """One worker for each accelerator, or for each core."""
    return max(core_count() if on_cpu() else 1, jax.local_device_count())


def tile_width(lanes: int, doubles: float) -> int:
    """Lanes to a call, if each holds so many values: all that fit on a GPU, a cache's worth on a CPU."""
    if on_cpu():
        return int(np.clip(2 ** np.floor(np.log2(2**22 / doubles)), 1, CPU_LANES))
    budget = jax.local_devices()[0].memory_stats()["bytes_limit"] / 2
    most = max(1, min(int(budget / (8 * doubles)), -(-lanes // jax.local_device_count())))
    return -(-lanes // -(-lanes // most))  # equal tiles


def padding_rows(rows: int) -> int:
    """The rows that are lacking from the next of four sizes in each octave."""
    return -rows % int(max(VECTOR, 2 ** (rows.bit_length() - 3)))


def padded(arrays: Any) -> Any:
    """The arrays with `padding_rows` rows of zeros, so that near sizes share a compiled program."""
    return jax.tree.map(lambda a: np.concatenate([a, np.zeros((padding_rows(len(a)), *a.shape[1:]), a.dtype)]), arrays)


def run_all(jobs: Sequence[Callable[[], T]], workers: int | None = None) -> Iterator[tuple[int, T]]:
    """Run the jobs on every core or device, and yield each index and result as it is ready."""
    workers = 1 if len(jobs) == 1 else workers or worker_count()
    if workers == 1:
        yield from enumerate(job() for job in jobs)
        return
    devices = jax.local_devices() if jax.local_device_count() > 1 else [None]  # naming one would compile again
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for index in range(workers):
        idle.put(devices[index % len(devices)])
    local, abandoned = threading.local(), threading.Event()

    def work(job: Callable[[], T]) -> T:
        _abandoned.set((*_abandoned.get(), abandoned))
        with jax.default_device(local.device):
            return job()

    pool = ThreadPoolExecutor(workers, initializer=lambda: setattr(local, "device", idle.get()))
    try:
        futures = {pool.submit(contextvars.copy_context().run, work, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures, threading.TIMEOUT_MAX / 2):  # beside polars, only a timed wait hears Ctrl-C
            yield futures.pop(future), future.result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def each(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """The function's value for each item, computed on every core or device."""
    results = dict(run_all([functools.partial(function, item) for item in items]))
    return [results[index] for index in range(len(results))]


def in_tiles(function: Callable[[np.ndarray], np.ndarray], lanes: int, doubles: float) -> np.ndarray:
    """Apply a function to the lane numbers of each tile, and join its results along their last axis."""
    tiny = on_cpu() and doubles < 1000  # then the call costs as much as the work
    width = min(2 * CPU_LANES if tiny else tile_width(lanes, doubles), lanes)
    tiles = np.minimum(np.arange(0, lanes, width)[:, None] + np.arange(width), lanes - 1)
    return np.concatenate(each(functools.partial(counted, function), tiles), -1)[..., :lanes]


@contextlib.contextmanager
def progress(total: int, unit: str, show: bool | None = None, done: int = 0) -> Iterator[Any]:
    """A bar with the time remaining. By default it appears in terminals and notebooks, for long jobs."""
    from tqdm import tqdm

    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    options = {"delay": 1.5, "miniters": 0, "leave": False, "smoothing": 0.05}
    with tqdm(total=total, initial=done, unit=unit, disable=not show, **options) as bar:
        outer = _bar.set(bar)
        try:
            yield bar
        finally:
            _bar.reset(outer)
