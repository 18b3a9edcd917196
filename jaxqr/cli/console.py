"""What the command's own process sets up: its streams, its warnings and its cache of compiled programs."""

import contextlib
import functools
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

_CACHE_TROUBLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'")


def print_any_text() -> None:
    """An ASCII locale is one that nobody chose, and gets UTF-8. Any other escapes what it lacks."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            unchosen = stream.encoding.lower() in ("ascii", "us-ascii", "ansi_x3.4-1968")
            stream.reconfigure(
                encoding="utf-8" if unchosen else None, errors="surrogateescape" if unchosen else "backslashreplace"
            )


def keep_compiled_programs() -> None:
    """Use JAX's persistent cache, so that a second run starts sooner. JAX's own settings come first."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(_cache()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning once, as one line. The filters are left alone."""
    before, warnings.showwarning = warnings.showwarning, functools.partial(_show, set())
    try:
        yield
    finally:
        warnings.showwarning = before


def _show(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    if not (trouble := _CACHE_TROUBLE.match(text := str(message))):
        if text not in shown:
            print(f"warning: {text}", file=sys.stderr)
        shown.add(text)
    elif trouble[1] == "reading":  # JAX compiles again, but never replaces an entry that exists
        with contextlib.suppress(OSError):
            for entry in _cache().glob(f"{trouble[2]}-*-cache"):
                entry.unlink()


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("JAX_COMPILATION_CACHE_DIR") or home / "jaxqr")
