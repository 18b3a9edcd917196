"""Compiled programs on disk, for later processes. Whatever goes wrong here only costs a compilation."""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import stat
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
import jaxlib
from jax.experimental import serialize_executable
from jax.stages import Compiled

from jaxqr.core import target
from jaxqr.runner import devices

MOST_BYTES = 2**28  # about a thousand programs. Those that were used longest ago make room
PACKAGE = Path(__file__).parents[1]
CPU_INFO = Path("/proc/cpuinfo")
TRACED_LIBRARIES = "blackjax", "optax"
SETTINGS = "jax_default_matmul_precision", "jax_debug_nans"  # they change programs


def folder() -> Path | None:
    """The store, unless it is turned off, or others could write there: a program that is loaded will be run.

    It gives way to JAX's own cache, since a program that came from there loses its code when it is stored again.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if (asked := os.environ.get("JAXQR_CACHE")) == "off" or target.setting("jax_compilation_cache_dir"):
        return None
    path = Path(asked or home / "jaxqr") / "programs"
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError:
        return None
    shared = os.name == "posix" and (found.st_uid != os.geteuid() or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO))
    return None if shared else path


def key(device: devices.Device, *parts: object) -> str:
    """A name for the program that these parts describe, on this device and with this software."""
    settings = [os.environ.get("XLA_FLAGS"), *map(target.setting, SETTINGS)]
    whole = _software(), _processor(), device.id, device.device_kind, device.client.platform_version, settings, parts
    return hashlib.sha256(repr(whole).encode()).hexdigest()


def fetched(name: str, device: devices.Device, compile_: Callable[[], Compiled]) -> Compiled:
    """The stored program, or else a new one, which is then stored."""
    if (place := folder()) is None:
        return compile_()
    with contextlib.suppress(Exception):  # it is absent, or damaged: zlib has a checksum
        code, inputs, outputs = pickle.loads(zlib.decompress((place / name).read_bytes()))
        (place / name).touch()
        return serialize_executable.deserialize_and_load(code, inputs, outputs, device.client, [device])
    compiled = compile_()
    with contextlib.suppress(Exception):  # the disk is full, or a user's class cannot be pickled
        content = zlib.compress(pickle.dumps(serialize_executable.serialize(compiled)), 1)
        with tempfile.NamedTemporaryFile(dir=place, delete=False) as file:
            file.write(content)
        os.replace(file.name, place / name)
        _trim(place)
    return compiled


def _trim(place: Path) -> None:
    size = 0
    for entry in sorted(os.scandir(place), key=lambda entry: -entry.stat().st_mtime):
        if (size := size + entry.stat().st_size) > MOST_BYTES:
            os.unlink(entry)


@functools.cache
def _software() -> list[object]:
    import importlib.metadata

    versions = [jax.__version__, jaxlib.__version__, *map(importlib.metadata.version, TRACED_LIBRARIES)]
    return [_SOURCE, platform.python_version(), versions]


@functools.cache
def _processor() -> object:
    """Its instructions and cores, since the nodes of a cluster share a home folder."""
    if not CPU_INFO.exists():
        return platform.machine(), platform.node()
    with CPU_INFO.open("rb") as lines:
        return devices.core_count(), next((line for line in lines if line.startswith((b"flags", b"Features"))), None)


# Read now, while the files still hold the code that is running.
_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).hexdigest()
