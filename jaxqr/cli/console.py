"""What the command's own process sets up: its streams and its warnings."""

import contextlib
import functools
import io
import sys
import warnings
from collections.abc import Iterator


def print_any_text() -> None:
    """An ASCII locale is one that nobody chose, and gets UTF-8. Any other escapes what it lacks."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            unchosen = stream.encoding.lower() in ("ascii", "us-ascii", "ansi_x3.4-1968")
            stream.reconfigure(
                encoding="utf-8" if unchosen else None, errors="surrogateescape" if unchosen else "backslashreplace"
            )


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning once, as one line. The filters are left alone."""
    before, warnings.showwarning = warnings.showwarning, functools.partial(_show, set())
    try:
        yield
    finally:
        warnings.showwarning = before


def _show(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    if str(message) not in shown:
        print(f"warning: {message}", file=sys.stderr)
    shown.add(str(message))
