"""Spreading a study's tiles over Slurm jobs with submitit. The shared folder merges their results."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from jaxqr import checks
from jaxqr.studies.folder import Job
from jaxqr.studies.scenario import Options

try:
    import submitit
except ImportError:
    raise ImportError("running on Slurm needs submitit: install jaxqr with its slurm extra") from None

ATTEMPTS = 3  # rounds in a row that may add nothing
LONGEST_PAUSE = 30  # seconds between two questions to Slurm's shared database
REQUEUE_SECONDS = 60  # a preempted job that is not back in the queue by then is gone, as under PreemptMode=CANCEL

# Slurm's states of a job that will still run, but which submitit takes for finished
PAUSED = {"SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT"}
PAUSED |= {"REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
# Ends that the same request would meet again
LIMITS = {
    "OUT_OF_MEMORY": "ran out of memory: raise mem_gb, or lower --workers",
    "TIMEOUT": "ran out of time: raise timeout_min",
    "DEADLINE": "could not finish by their deadline",
}


class Task(submitit.helpers.Checkpointable):
    """Work that submitit queues again when it is preempted or runs out of time."""

    def __init__(self, work: Callable[[list[Job]], None]) -> None:
        self.work = work

    def __call__(self, jobs: list[Job]) -> None:
        self.work(jobs)


def run(
    work: Callable[[list[Job]], None],
    missing: Callable[[list[Job]], list[Job]],
    jobs: list[Job],
    logs: Path,
    options: Options,
    bar: tqdm,
) -> None:
    """Submit what is missing, wait, and submit again what failed or preempted jobs left."""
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
        ends: list[str] = []
        try:
            for ended in _watch(submitted):
                ends += ended
                left = missing(jobs)
                bar.update(len(jobs) - len(left))
                if not (jobs := left):
                    return
        except KeyboardInterrupt:
            for job in submitted:
                job.cancel(check=False)
            raise
        unfinished = f"{len(jobs)} tiles are left, and the same command resumes. The jobs' logs are in {logs}"
        if "CANCELLED" in ends:
            raise ChildProcessError(f"Slurm jobs were cancelled. {unfinished}")
        if len(jobs) < before:
            failures = 0
        elif reached := [advice for state, advice in LIMITS.items() if state in ends]:
            raise ChildProcessError(f"Slurm jobs {reached[0]}. {unfinished}")
        elif set(ends) != {"PREEMPTED"} and (failures := failures + 1) == ATTEMPTS:
            raise ChildProcessError(
                f"the jobs failed {ATTEMPTS} times ({checks.listed(sorted(set(ends)))}). {unfinished}"
            )


def _watch(submitted: list[submitit.Job[None]]) -> Iterator[list[str]]:
    """Wait until all jobs have ended. After each look at them, yield the states of those that just ended."""
    running, waited = list(submitted), 0.0
    preempted_at: dict[str, float] = {}
    while running:
        time.sleep(pause := min(2 + waited / 20, LONGEST_PAUSE))
        waited += pause
        submitit.SlurmJob.watcher.clear()  # it never asks again about a job that it took for finished
        ended = []
        for job in list(running):
            state = job.state.partition(" ")[0].upper()  # as in "CANCELLED by 1000"
            if state == "PREEMPTED":  # submitit would wait for ever
                if over := waited - preempted_at.setdefault(job.job_id, waited) >= REQUEUE_SECONDS:
                    job.cancel(check=False)  # in case it comes back after all
            else:
                preempted_at.pop(job.job_id, None)
                over = state not in PAUSED and job.done()
            if over:
                running.remove(job)
                ended.append(state)
        yield ended
