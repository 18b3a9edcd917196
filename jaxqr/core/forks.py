"""An error in place of a hang, in a process that was forked after JAX had started its threads."""

import os
import threading

import jax

_jax_is_running = threading.Event()  # at the time of the latest fork
_threads_are_lost = threading.Event()


def watch() -> None:
    """Take note of every fork from now on. Windows has none."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_if_forked(*_: object, **__: object) -> None:
    """Raise if JAX would wait for ever for threads that stayed in the parent process."""
    if _threads_are_lost.is_set():
        raise RuntimeError(
            "this process was forked after JAX had started, so JAX cannot run in it. Start workers by spawn, as in "
            "multiprocessing.get_context('spawn').Pool(), or use threads"
        )


def _before_fork() -> None:
    from jax._src.xla_bridge import backends_are_initialized  # every public way to ask would start JAX

    if backends_are_initialized():
        _jax_is_running.set()


def _in_child() -> None:
    if _jax_is_running.is_set():
        _threads_are_lost.set()
        # JAX calls this as it begins to trace or compile, which covers `sample` and a user's own generators.
        jax.monitoring.register_scalar_listener(refuse_if_forked)
