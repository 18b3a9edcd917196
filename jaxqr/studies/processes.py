"""Worker processes for a user's plain Python functions. They start afresh, since JAX does not survive a fork."""

import concurrent.futures
import functools
import signal
import threading
from collections.abc import Sequence

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from jaxqr import checks, runner
from jaxqr.studies import copies, plain
from jaxqr.studies.plain import Arguments, Function

JOBS_EACH = 4  # for each process and tile: enough to share uneven work, and few enough to cost little
IDLE_SECONDS = 60  # after which a worker ends, as it must if the study was killed
PATIENCE = 0.25  # seconds between two looks for Ctrl-C
# One core for each worker. One that does use JAX works in float64 too, and leaves the GPU's memory alone.
ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
ENVIRONMENT |= {"VECLIB_MAXIMUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
_IGNORE_CTRL_C = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)  # the study ends its workers itself


class Processes:
    """They start when first needed and serve one run, so that none holds an older version of a module."""

    def __init__(self, count: int | None = None) -> None:
        self._count, self._lock = count or runner.core_count(), threading.Lock()
        self._pool: ProcessPoolExecutor | None = None
        self._pickled: dict[int, tuple[Function, bytes | None]] = {}

    def map(self, function: Function, calls: Sequence[Arguments]) -> list[object]:
        """The result of each call, or its `Failure`."""
        with self._lock:
            if id(function) not in self._pickled:
                self._pickled[id(function)] = function, _pickled(function)
            self._pool = self._pool or ProcessPoolExecutor(
                self._count, timeout=IDLE_SECONDS, initializer=_IGNORE_CTRL_C, env=ENVIRONMENT
            )
        if (pickled := self._pickled[id(function)][1]) is None:
            return [_here(function, arguments) for arguments in calls]
        size = max(1, len(calls) // (JOBS_EACH * self._count))
        try:
            jobs = [self._pool.submit(plain.attempts, pickled, calls[k : k + size]) for k in range(0, len(calls), size)]
            while concurrent.futures.wait(jobs, PATIENCE).not_done:
                runner.check_in()
            return [result for job in jobs for result in job.result()]
        except BrokenProcessPool as error:
            raise ChildProcessError(
                "a process that ran your function crashed or ran out of memory. The finished fits are kept"
            ) from error

    def close(self) -> None:
        """End them, even in the middle of a call."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


class InThisProcess(Processes):
    """For one replication that is replayed: an error keeps its traceback, and a debugger works."""

    def map(self, function: Function, calls: Sequence[Arguments]) -> list[object]:
        return [plain.call(function, *arguments) for arguments in calls]


def _pickled(function: Function) -> bytes | None:
    try:
        return copies.pickled(function)
    except Exception as error:
        checks.warn(f"your function runs on one core, since it cannot be sent to other processes: {error}")
        return None


def _here(function: Function, arguments: Arguments) -> object:
    runner.check_in()
    return plain.attempt(function, arguments)
