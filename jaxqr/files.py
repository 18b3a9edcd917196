"""Writing files so that a crash or a full disk loses nothing, and naming them in any locale."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import pandas as pd


@contextlib.contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A temporary path whose content replaces `path` once it is wholly on disk. A link is written through."""
    target = _replaceable(Path(path))
    temporary, old = target.with_name(f".{uuid.uuid4().hex}.partial"), target.stat() if target.exists() else None
    try:
        with _blaming(path):
            temporary.touch(0o600 if old else 0o666)  # a private file's new content is never open to others
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if old:
                with contextlib.suppress(OSError, AttributeError):  # not all users or systems can
                    os.chown(temporary, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                with contextlib.suppress(PermissionError):  # some mounted drives have no modes
                    shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def prepare(folder: Path, *names: str) -> None:
    """Make the folder, and fail now rather than after the work if it or these files in it cannot be written."""
    with _blaming(folder):
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
        Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)
    for place in {folder, *(_replaceable(folder / name).parent for name in names)}:
        with _blaming(place), tempfile.TemporaryFile(dir=place, buffering=0) as file:
            file.write(b"0")


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_csv(path: str | Path, table: pd.DataFrame) -> None:
    """Write a table."""
    write_text(path, as_csv(table))


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def defuse(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    text = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: column.astype("category").map(defuse) for name, column in text.items()})
    return str(table.to_csv(index=False, lineterminator="\n"))


def readable(name: str) -> str:
    """A file's name or a command's argument as text: bytes that an ASCII locale left undecoded are read as UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def system_name(text: str) -> str:
    """The inverse of `readable`."""
    return os.fsdecode(text.encode()) if sys.getfilesystemencoding() == "ascii" else text


def _replaceable(path: Path) -> Path:
    """The file that a path leads to, if it may be written."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"the folder {target.parent} does not exist")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(f"cannot write {path}: it is not an ordinary file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    return target


@contextlib.contextmanager
def _blaming(path: str | Path) -> Iterator[None]:
    """Make the system's errors name the user's path, and not a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
