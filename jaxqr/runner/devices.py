"""Which devices a job runs on, and how much of a GPU's memory its programs may take."""

import collections
import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from jaxqr import cards, checks
from jaxqr.core import forks, target

Device = Any
GPU_START = 4.0  # seconds by which a job's programs take longer to compile for a GPU
GPU_STEP = 1e-4  # seconds that a step takes there, however small: it launches dozens of kernels
GPU_CORES, SLOW_GPU_CORES = 400, 20  # the cores that a card is worth, and one whose float64 is 32 times slower
USABLE = 0.8  # of the memory that JAX has: the rest is for results that wait to be fetched, and for gaps
UNKNOWN_MEMORY = 2**33  # assumed if JAX's allocator keeps no account

_chosen: contextvars.ContextVar[tuple[Device, ...]] = contextvars.ContextVar("devices", default=())
_taken: collections.Counter[Device] = collections.Counter()  # bytes, by the programs that are running
_freed = threading.Condition()


class OutOfMemory(MemoryError):
    """A program does not fit on its GPU. It needs `excess` times the memory that is there, as far as is known."""

    def __init__(self, device: Device, excess: float = 2.0) -> None:
        super().__init__(f"the {device.device_kind} has too little memory for this job: set JAXQR_DEVICE=cpu")
        self.excess = excess


class Cost(NamedTuple):
    """A rough measure of a job."""

    seconds: float  # on one core
    steps: float = 0  # that must follow each other, such as sweeps
    float64: bool = True
    parts: float = math.inf  # into which it splits, for as many cores


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def current() -> tuple[Device, ...]:
    """The devices of the job at hand. Work that no one has measured is small, and stays on the CPU."""
    return _chosen.get() or _asked() or _cpus()


def on_cpu() -> bool:
    """Whether the job at hand runs on the CPU. This does not start JAX, which for a GPU takes seconds."""
    if pretended := target.pretended():
        return pretended == "cpu"
    chosen = _chosen.get() or _asked()
    return bool(chosen[0].platform == "cpu") if chosen else _has_cpu()


def describe() -> str:
    """Those devices, in words."""
    return f"{len(current())} × {current()[0].device_kind}"


@contextlib.contextmanager
def using(devices: tuple[Device, ...]) -> Iterator[None]:
    """Run on these devices."""
    outer = _chosen.set(devices)
    try:
        yield
    finally:
        _chosen.reset(outer)


def on_suited_device[T](cost: Cost, job: Callable[[], T]) -> T:
    """Run a job where it ends soonest, unless the user has chosen. One that overfills a GPU starts again on the CPU."""
    if devices := _chosen.get() or _asked():
        with using(devices):
            return job()
    if not (faster := _faster_gpus(cost)):
        return job()  # which may never need to start JAX
    with contextlib.suppress(OutOfMemory), using(faster):
        return job()
    with using(_cpus()):
        return job()


def on_any_gpu() -> contextlib.AbstractContextManager[None]:
    """Run on a GPU if there is one, whatever the job's size, unless the user has chosen."""
    return using(_asked() or gpus() or _cpus())


def capacity(device: Device) -> float:
    """The bytes that programs may take on a GPU."""
    return float(USABLE * (device.memory_stats() or {}).get("bytes_limit", UNKNOWN_MEMORY))


@contextlib.contextmanager
def room(device: Device, size: int) -> Iterator[None]:
    """Wait until a GPU has so many bytes free, and keep them."""
    if size > (most := capacity(device)):
        raise OutOfMemory(device, size / most)
    with _freed:
        _freed.wait_for(lambda: _taken[device] + size <= most)
        _taken[device] += size
    try:
        yield
    finally:
        with _freed:
            _taken[device] -= size
            _freed.notify_all()


def _faster_gpus(cost: Cost) -> tuple[Device, ...]:
    saved = cost.seconds / min(core_count(), cost.parts) - GPU_START - GPU_STEP * cost.steps
    if saved <= 0:
        return ()
    if not (found := gpus()):
        if not target.setting("jax_platforms"):
            _explain_idle_card()
        return ()
    slow = cost.float64 and not cards.has_fast_float64(getattr(found[0], "compute_capability", ""))
    return found if cost.seconds / (len(found) * (SLOW_GPU_CORES if slow else GPU_CORES)) < saved else ()


@functools.cache
def _explain_idle_card() -> None:
    if reason := cards.why_idle():
        checks.warn(f"this job runs on the CPU, though the machine has a GPU: {reason}")


def _asked() -> tuple[Device, ...]:
    """What the user has chosen, through JAX or the environment."""
    forks.refuse_if_forked()
    if (default := target.setting("jax_default_device")) is not None:
        return tuple(jax.local_devices(backend=default)) if isinstance(default, str) else (default,)
    checks.choice("JAXQR_DEVICE", kind := os.environ.get("JAXQR_DEVICE", "").lower() or "auto", ("auto", "cpu", "gpu"))
    if kind == "gpu" and not gpus():
        raise ValueError(f"JAXQR_DEVICE is gpu, but {cards.why_idle() or 'JAX finds no GPU on this machine'}")
    return () if kind == "auto" else gpus() if kind == "gpu" else _cpus()


def gpus() -> tuple[Device, ...]:
    """Those that JAX has found."""
    return tuple(device for device in jax.local_devices() if device.platform == "gpu")


def _has_cpu() -> bool:
    return "cpu" in (target.setting("jax_platforms") or "cpu")


def _cpus() -> tuple[Device, ...]:
    """Or whatever JAX has, if JAX_PLATFORMS leaves the CPU out."""
    return tuple(jax.local_devices(backend="cpu" if _has_cpu() else None))
