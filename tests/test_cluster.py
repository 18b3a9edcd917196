"""Slurm's job states, as submitit reads them from scripted sbatch, sacct and scancel commands."""

import os
import types

import pytest
import submitit

from jaxqr.studies import cluster

COMMANDS = {
    "srun": "",
    "sbatch": 'echo >> "$HERE/submitted"; echo "Submitted batch job $(($(wc -l < "$HERE/submitted")))"',
    "sacct": 'echo "JobID|State|NodeList"; cat "$HERE/state"',
    "scancel": 'echo "$1" >> "$HERE/cancelled"',
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Runs two tiles. Each round is the job's state at each look; a + says that a tile was finished by then."""
    for name, text in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nHERE='{tmp_path}'\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(submitit.SlurmJob, "watcher", type(submitit.SlurmJob.watcher)())

    def run(*rounds):
        tiles, rounds = [0, 1], [list(states) for states in rounds]

        def sleep(seconds):
            number = len((tmp_path / "submitted").read_text())
            state = rounds[number - 1].pop(0)
            del tiles[: state.count("+")]
            (tmp_path / "state").write_text(f"{number}|{state.strip('+')}|node\n")

        monkeypatch.setattr(cluster, "time", types.SimpleNamespace(sleep=sleep))
        bar = types.SimpleNamespace(update=lambda count: None)
        cluster.run(print, lambda _: list(tiles), list(tiles), tmp_path / "logs", {"jobs": 1}, bar)
        return len((tmp_path / "submitted").read_text())

    return run


@pytest.mark.parametrize("state", ["SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "RESIZING", "PREEMPTED"])
def test_a_job_that_goes_on_is_not_submitted_again(slurm, state):
    assert slurm(["RUNNING+", *[state] * 5, "PENDING", "RUNNING", "COMPLETED+"]) == 1


def test_a_suspended_job_is_still_watched(slurm):
    assert slurm(["SUSPENDED", "SUSPENDED", "NODE_FAIL"], ["COMPLETED++"]) == 2


def test_preemption_without_requeueing_is_no_failure(slurm, tmp_path):
    assert slurm(*[["PREEMPTED"] * 30] * 4, ["COMPLETED++"]) == 5
    assert (tmp_path / "cancelled").read_text().split() == ["1", "2", "3", "4"]


@pytest.mark.parametrize("state", ["TIMEOUT", "OUT_OF_MEMORY", "FAILED"])
def test_a_job_that_got_somewhere_is_followed_by_another(slurm, state):
    assert slurm([f"{state}+"], ["COMPLETED+"]) == 2


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        ([["RUNNING+", "CANCELLED by 1000"]], "were cancelled. 1 tiles are left"),
        ([["OUT_OF_MEMORY"]], "raise mem_gb"),
        ([["TIMEOUT"]], "raise timeout_min"),
        ([["FAILED"]] * 3, r"failed 3 times \(FAILED\)"),
    ],
)
def test_the_cause_of_a_stop_is_named(slurm, rounds, message):
    with pytest.raises(ChildProcessError, match=message):
        slurm(*rounds)
