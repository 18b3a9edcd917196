"""Running a study into a folder, and resuming it."""

import contextlib
import datetime
import functools
import importlib.metadata
import os
import platform
import uuid
from collections.abc import Callable

import jaxqr
from jaxqr import checks, runner
from jaxqr.studies import content, identity, tiles, upgrade
from jaxqr.studies import folder as folders
from jaxqr.studies.folder import Folder, Job, Json
from jaxqr.studies.processes import Processes
from jaxqr.studies.results import Results
from jaxqr.studies.scenario import Options
from jaxqr.studies.study import Study
from jaxqr.studies.tiles import Worker


def run_study(
    study: Study | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    width: int | None = None,
    slurm: Options | None = None,
    progress: bool | None = None,
) -> Results:
    """Compute what the folder `out` lacks, write its reports and return them.

    Args:
        study: A `Study`, a TOML file or a bundled study's name.
        out: A new folder, or one that holds part of this study.
        workers: Threads, and processes for plain Python functions. The default uses every core or GPU.
        width: Lanes in a tile, for a new folder. The default suits this machine's device.
        slurm: Run on a cluster: `jobs`, and submitit's parameters such as `timeout_min`.
        progress: Whether to show a bar. The default does in terminals and notebooks.
    """
    study, folder = study.afresh() if isinstance(study, Study) else Study.read(study), Folder(os.fspath(out))
    workers, width = (v if v is None else checks.count(k, v) for k, v in (("workers", workers), ("width", width)))
    job = functools.partial(_run, study, folder, workers, width, slurm, progress)
    results = job() if slurm is not None else runner.on_suited_device(tiles.cost(study), job)
    if raised := {name: messages for name in study.methods if (messages := results.raised(name))}:
        lines = (f"{name} in {len(messages):,}, first with: {messages[0]}" for name, messages in raised.items())
        checks.warn("\n  ".join(["some replications failed with an error:", *lines]))
    return results


def _run(
    study: Study, folder: Folder, workers: int | None, width: int | None, slurm: Options | None, progress: bool | None
) -> Results:
    worker = Worker(study, Processes(workers))
    with folder.locked(), contextlib.closing(worker.processes):
        manifest = _extended(folder, worker, width)
        lanes = study.replications * len(study.cells)
        jobs = [
            Job(name, manifest["methods"][name]["token"], index, number, scenario["width"])
            for index, scenario in enumerate(manifest["scenarios"])
            for number in range(-(-lanes // scenario["width"]))
            for name in study.methods
        ]
        todo = missing(folder, jobs)
        if todo:
            manifest["runs"].append(_provenance(slurm))
        folder.write_manifest(manifest)
        with runner.progress(len(jobs), "tile", progress, len(jobs) - len(todo)) as bar:
            if slurm is None:
                compute(worker, folder, todo, workers, bar.update)
            else:
                from jaxqr.studies import cluster

                work = functools.partial(_on_a_node, study, Folder(folder.path.resolve()), workers)
                cluster.run(work, functools.partial(missing, folder), todo, folder.path / "slurm", slurm, bar)
        results = Results(folder.path)
        results.write()
    return results


def missing(folder: Folder, jobs: list[Job]) -> list[Job]:
    """The jobs without a sound file."""
    return [job for job in jobs if folder.read_tile(job.token, job.scenario, job.number) is None]


def compute(
    worker: Worker, folder: Folder, jobs: list[Job], workers: int | None, done: Callable[[int], object]
) -> None:
    """Compute and store tiles on this machine."""

    def store(some: list[Job]) -> int:
        method, token, scenario, _, width = some[0]
        for job, record in zip(some, worker.compute(scenario, method, [j.number for j in some], width), strict=True):
            folder.write_tile(token, scenario, job.number, record)
        return len(some)

    for _, count in runner.run_all([functools.partial(store, some) for some in _grouped(worker, jobs)], workers):
        done(count)


def _grouped(worker: Worker, jobs: list[Job]) -> list[list[Job]]:
    """The jobs that the device takes at once. Those on the same data sets come together."""
    alike: dict[tuple[int, str], list[Job]] = {}
    for job in jobs:
        alike.setdefault((job.scenario, job.method), []).append(job)
    groups = []
    for same in alike.values():
        size = runner.equal_width(len(same), worker.together(same[0].scenario, same[0].width))
        groups += [same[first : first + size] for first in range(0, len(same), size)]
    return sorted(groups, key=lambda some: (some[0].scenario, some[0].number))


def _on_a_node(study: Study, folder: Folder, workers: int | None, jobs: list[Job]) -> None:
    def job() -> None:
        with contextlib.closing(Processes(workers)) as processes:
            compute(Worker(study, processes), folder, missing(folder, jobs), workers, lambda _: None)

    runner.on_suited_device(tiles.cost(study), job)


def _extended(folder: Folder, worker: Worker, width: int | None) -> Json:
    """The folder's manifest with this run's methods and replications, unless the study has changed."""
    study, manifest = worker.study, folder.read_manifest()
    asked, code = identity.of_study(study), identity.of_code(study)
    manifest = manifest or _new_manifest(folder, study, asked, width)
    changes = [upgrade.from_format_1(folder, manifest, worker, asked)] if manifest["format"] == 1 else []
    changes.append(identity.difference(manifest["study"], asked))
    edits = {key: content.change(manifest["code"].get(key, now), now) for key, now in code.items()}
    for name in study.methods:
        new = {"token": uuid.uuid4().hex[:12], "settings": identity.of_method(study, name)}
        stored, key = manifest["methods"].setdefault(name, new), f"methods.{name}"
        if folder.has_fits(stored["token"]):
            changes.append(identity.difference(stored["settings"], new["settings"], key))
        else:  # it failed or was stopped before it stored a fit, so it may have been mended
            edits |= {key: None, f"{key}.terms": None}
            manifest["methods"][name] = new
    changes += [f"{key}: {edit}" for key, edit in edits.items() if edit]
    if change := next(filter(None, changes), None):
        advice = ", or another name for the method" * change.startswith("methods.")
        raise ValueError(f"{folder.path} holds a different study: {change}. Choose another folder{advice}")

    for name in study.methods:
        stored = manifest["methods"][name]
        record = stored.pop("unchecked", False) and folder.read_tile(stored["token"], 0, 0)
        if record is None or (record and not upgrade.reproduces(worker, name, record)):
            checks.warn(f"the stored fits of {name} cannot be reproduced, so they are computed again")
            stored["token"] = uuid.uuid4().hex[:12]
    manifest["code"] |= code
    return manifest | {"title": study.title, "replications": study.replications, "tables": study.tables}


def _new_manifest(folder: Folder, study: Study, record: Json, width: int | None) -> Json:
    if foreign := [name for name in folders.REPORTS if (folder.path / name).exists()]:
        raise ValueError(f"{folder.path} holds a {foreign[0]} that this run would replace: choose another folder")
    scenarios = [
        {"name": s.name, "labels": s.labels, "terms": s.terms, "intercept": s.intercept}
        | {"width": width or tiles.width(study, s)}
        for s in study.scenarios
    ]
    manifest = {"format": folders.FORMAT, "study": record, "cells": study.cells, "scenarios": scenarios}
    return manifest | {"methods": {}, "code": {}, "runs": []}


def _provenance(slurm: Options | None) -> dict[str, str]:
    return {
        "date": datetime.date.today().isoformat(),
        "device": runner.describe() if slurm is None else "cluster",
        "jaxqr": jaxqr.__version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("jax", "numpyro", "numpy")},
    }
