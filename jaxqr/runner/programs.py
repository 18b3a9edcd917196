"""Compiling a function once for each shape of its arguments, and running it on the job's device."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.stages import Compiled
from jax.tree_util import PyTreeDef

from jaxqr.core import forks, target
from jaxqr.core.axes import Tree
from jaxqr.runner import devices, store, threads
from jaxqr.runner.recent import Recent

MOST_LOADED = 64  # programs in memory, of some megabytes each. The others come back from the store
OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # in sequence: handing tiny steps over is slow
    },
    # With loops and branches inside a CUDA graph, the host need not wait at each turn to learn the way.
    "gpu": {"xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL"},
}
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class _Loaded(NamedTuple):
    run: Compiled
    size: int  # the bytes that a call takes on a GPU


_loaded = Recent[_Loaded](MOST_LOADED)
_by_text = Recent[_Loaded](MOST_LOADED)  # those of users' code, whose functions come and go


class Program:
    """As `jax.jit`, for an outermost program. Keyword arguments are static: they select code.

    `one_core` suits tiles, which have a core each: XLA would split their small steps, at twice the cost.
    """

    def __init__(self, function: Callable[..., Any], one_core: bool = False) -> None:
        self.function, self._token = function, object()
        self._cpu_options = ONE_CORE if one_core else {}

    def __call__(self, *arguments: Tree, **settings: object) -> Tree:
        device, (leaves, tree) = target.device(), jax.tree.flatten(arguments)
        form = target.setting("jax_enable_x64"), target.is_cpu(), tuple(map(_form, leaves)), tuple(settings.items())
        run, size = _loaded.get((self._token, device, tree, form), lambda: self._load(tree, form, arguments, settings))
        if not size:
            return run(*leaves)
        with devices.room(device, size):
            return jax.block_until_ready(run(*leaves))

    def lower(self, *arguments: Tree, **settings: object) -> jax.stages.Lowered:
        """The program for these arguments, or for their shapes. It takes their leaves."""
        leaves, tree = jax.tree.flatten(arguments)

        def function(*values: Tree) -> Tree:  # a new one, since JAX would hold an old one's traces for ever
            return self.function(*jax.tree.unflatten(tree, values), **settings)

        function.__name__ = getattr(self.function, "__name__", "program")
        return jax.jit(function).lower(*leaves)

    def options(self, platform: str) -> dict[str, Any]:
        """The compiler's."""
        return OPTIONS.get(platform, {}) | (self._cpu_options if platform == "cpu" else {})

    def forget(self) -> None:
        """Trace again, since a user's code may have been edited."""
        self._token = object()

    def _load(self, tree: PyTreeDef, form: object, arguments: Tree, settings: dict[str, object]) -> _Loaded:
        """Our own code is known by its name, which spares tracing it. A user's is known by what it lowers to."""
        device = target.device()
        options, lower = self.options(device.platform), functools.cache(lambda: self.lower(*arguments, **settings))

        def fetched(key: str) -> _Loaded:
            return _measured(store.fetched(key, device, lambda: lower().compile(options)), device)

        try:
            name = _described((self.function, tree, tuple(settings.values())))
        except _Foreign:
            if "callback" in (text := lower().as_text()):  # it holds Python functions
                return _measured(lower().compile(options), device)
            key = store.key(device, options, text, form, str(lower().out_tree))
            return _by_text.get((key, lower().out_tree), lambda: fetched(key))
        return fetched(store.key(device, options, name, form))


program = Program


def launch(function: Callable[..., Any], *arguments: Any, x64: bool = True) -> Any:
    """Run a program in the given precision, whatever JAX's settings, and leave its results on the device."""
    with _on_device(x64):
        return function(*arguments)


def call(function: Callable[..., Any], *arguments: Any, x64: bool = True) -> Any:
    """As `launch`, but the results are NumPy arrays."""
    with _on_device(x64):
        return jax.device_get(function(*arguments))


def placed(arrays: Tree) -> Tree:
    """The arrays on the job's device, so that many calls can share them."""
    return launch(jax.device_put, arrays)


@contextlib.contextmanager
def _on_device(x64: bool) -> Iterator[None]:
    forks.refuse_if_forked()
    threads.check_in()
    device = devices.current()[0]
    try:
        with jax.enable_x64(x64), jax.default_device(device):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if device.platform == "gpu" and "RESOURCE_EXHAUSTED" in str(error):
            raise devices.OutOfMemory(device) from error
        raise


def _form(leaf: Any) -> object:
    if isinstance(leaf, int | float) and not isinstance(leaf, np.generic):
        return type(leaf)
    return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)


def size_of(compiled: Compiled) -> int:
    """The bytes that a call takes, by the compiler's own account."""
    use = compiled.memory_analysis()
    return 0 if use is None else int(use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes)


def _measured(compiled: Compiled, device: devices.Device) -> _Loaded:
    return _Loaded(compiled, 0 if device.platform == "cpu" else size_of(compiled))


class _Foreign(Exception):
    """Something whose behaviour jaxqr's source does not settle."""


def _described(value: Any) -> object:
    """Plain values that, with the source of jaxqr, say all that there is to know of this one."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PyTreeDef):
        return _described(value.node_data()), [_described(child) for child in value.children()]
    if isinstance(value, tuple | list):
        return [_described(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _described((type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]))
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "<")
    if module.partition(".")[0] not in ("jaxqr", "builtins") or "<" in name or hasattr(value, "__self__"):
        raise _Foreign
    if hasattr(value, "__wrapped__"):  # vmap takes the name of a function that it changes
        raise _Foreign
    return module, name
