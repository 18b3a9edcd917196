"""A study's folder: `study.json`, and in `tiles/` one whole file for each finished tile."""

import contextlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from jaxqr import files
from jaxqr.core.axes import Numeric
from jaxqr.studies.measures import UNCONVERGED

FORMAT = 2
Json = dict[str, Any]  # a manifest or a part of one, or a table of a study file
REPORTS = "summary.csv", "replications.csv", "tables.md", "tables.tex", "report.html"


class Job(NamedTuple):
    """One tile of one method. The token names the method's files."""

    method: str
    token: str
    scenario: int
    number: int
    width: int


class Folder:
    """Nothing here is pickled, and every file is written atomically."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Check that all can be written, and keep other runs out. The system frees the lock if this process dies."""
        files.prepare(self.path, "study.json", *REPORTS)
        files.prepare(self.path / "tiles")
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(f"another run is using {self.path}: wait for it, or choose another folder") from None
        with lock:
            yield

    def read_manifest(self) -> Json | None:
        """The record of the study, or None in a new folder."""
        path = self.path / "study.json"
        if not path.exists():
            return None
        try:
            manifest = dict(json.loads(path.read_text(encoding="utf-8")))
            version = int(manifest["format"])
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is damaged, or is not a jaxqr study: choose another folder") from None
        if version > FORMAT:
            raise ValueError(f"{self.path} has format {version}, and this jaxqr reads up to {FORMAT}: upgrade it")
        return manifest

    def write_manifest(self, manifest: Json) -> None:
        """Record the study."""
        files.write_text(self.path / "study.json", json.dumps(manifest, indent=1, ensure_ascii=False) + "\n")

    def read_tile(self, token: str, scenario: int, number: int) -> dict[str, np.ndarray] | None:
        """A tile's records, or None if it is missing or fails its checksums."""
        try:
            with self._tile(token, scenario, number).open("rb") as file, np.load(file) as arrays:
                return dict(arrays) if "status" in arrays else None
        except (FileNotFoundError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile):
            return None

    def write_tile(self, token: str, scenario: int, number: int, record: dict[str, Numeric]) -> None:
        """Store a tile's records."""
        with files.atomic(self._tile(token, scenario, number)) as temporary, temporary.open("wb") as file:
            np.savez(file, **record)

    def has_fits(self, token: str) -> bool:
        """Whether a method has stored anything but failures."""
        for path in (self.path / "tiles").glob(f"{int(token, 16):012x}-*.npz"):
            record = self.read_tile(token, *map(int, path.stem.split("-")[1:]))
            if record and (record["status"] <= UNCONVERGED).any():
                return True
        return False

    def _tile(self, token: str, scenario: int, number: int) -> Path:
        return self.path / "tiles" / f"{int(token, 16):012x}-{scenario}-{number}.npz"
