"""The kind of device that a program is being traced for. A few sums and loops have a form that suits each.

A CPU wants compact loops over whole arrays. A GPU pays for each kernel that it launches, and XLA puts a long
chain of steps into one kernel only if every value in it is one number for each lane.
The exact solver's problems are also set up in NumPy, which compiles nothing.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_pretended = jax.make_user_context(None)  # JAX keeps the traces of each value apart


def setting(name: str) -> Any:
    """One of JAX's settings, as this thread has it."""
    return getattr(jax.config, name)


def device() -> Any:
    """The device on which JAX would run a program now."""
    chosen = setting("jax_default_device")
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def is_cpu() -> bool:
    """Whether to trace the forms that suit a CPU."""
    return bool((pretended() or device().platform) == "cpu")


def in_numpy() -> bool:
    """Whether the code is being run rather than traced."""
    return bool(_pretended.value == "numpy")


class _Arrays:
    def __getattr__(self, name: str) -> Any:
        return getattr(np if _pretended.value == "numpy" else jnp, name)


xp = _Arrays()  # NumPy or jax.numpy, as `forms_for` has chosen


def forms_for(platform: str | None) -> contextlib.AbstractContextManager[None]:
    """Work as on a "cpu" or a "gpu", whatever the device: either form is right on both. Or work in "numpy"."""
    return _pretended(platform)


def pretended() -> str | None:
    """What `forms_for` has set in this thread."""
    return _pretended.value
