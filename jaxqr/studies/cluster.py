"""Spreading a study's tiles over Slurm jobs with submitit. The shared folder merges their results."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxqr import checks

try:
    import submitit
except ImportError:
    raise ImportError("running on Slurm needs submitit: install jaxqr with its slurm extra") from None

ATTEMPTS = 3


class Task(submitit.helpers.Checkpointable):
    """Work that submitit queues again when it is preempted or runs out of time."""

    def __init__(self, work: Callable[[list[Any]], None]) -> None:
        self.work = work

    def __call__(self, jobs: list[Any]) -> None:
        self.work(jobs)


def run(
    work: Any, missing: Callable[[list[Any]], list[Any]], jobs: list[Any], logs: Path, options: dict[str, Any], bar: Any
) -> None:
    """Submit what is missing, wait, and submit again what failed jobs left."""
    options = {"name": "jaxqr", "timeout_min": 60, **options}
    count = checks.count("slurm: jobs", options.pop("jobs", 4))
    try:
        executor = submitit.AutoExecutor(logs, cluster=options.pop("cluster", "slurm"), slurm_max_num_timeout=100)
        executor.update_parameters(**options)
    except (RuntimeError, NameError, AssertionError) as error:
        raise ValueError(f"slurm: {' '.join(str(error).split())[:300]}") from None

    failures = 0
    while jobs:
        before, parts = len(jobs), min(count, len(jobs))
        shares = [jobs[k * before // parts : (k + 1) * before // parts] for k in range(parts)]
        try:
            submitted = executor.map_array(Task(work), shares)
        except submitit.core.utils.FailedJobError as error:
            raise ValueError(f"slurm refused the jobs: {' '.join(str(error).split())[:300]}") from None
        try:
            running = True
            while running:
                time.sleep(2)
                running, left = not all(job.done() for job in submitted), missing(jobs)
                bar.update(len(jobs) - len(left))
                jobs = left
        except KeyboardInterrupt:
            for job in submitted:
                job.cancel(check=False)
            raise
        failures = failures + 1 if len(jobs) == before else 0
        if failures == ATTEMPTS:
            raise ChildProcessError(f"{len(jobs)} tiles failed {ATTEMPTS} times; the jobs' logs are in {logs}")
