"""On a GPU machine, test the samplers there and time them: `python scripts/gpu_check.py [SECTION ...]`.

Each section runs in a process of its own, with no stored programs. The table is compared with the committed one
from a CPU, which has the same data sets.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxqr

ROOT = Path(__file__).resolve().parents[1]
TESTS = "exactness", "metropolis", "classical", "tall", "screen"
MOST_ERRORS = 3  # between the table's MMADs on the two devices


def timed(label, call, device="gpu", times=2):
    seconds = []
    for _ in range(times):
        os.environ["JAXQR_DEVICE"], began = device, time.perf_counter()
        result = call()
        seconds.append(f"{time.perf_counter() - began:.3g} s")
    print(f"{label} on {device}:", ", then ".join(seconds), flush=True)
    return result


def sparse(replications):
    with tempfile.TemporaryDirectory() as folder:
        return jaxqr.run_study(jaxqr.Study.read("sparse").replace(replications=replications), folder).summary


def data(rows, columns):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(columns - 1, rows))
    return {f"x{j}": x for j, x in enumerate(X)} | {"y": X[:3].sum(0) + rng.standard_t(5, rows)}


def tests():
    environment = os.environ | {"JAXQR_DEVICE": "gpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-m", "pytest", "-q", "-n", "12", *(f"tests/test_{name}.py" for name in TESTS)]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)


def table():
    summary = timed("the sparse table", lambda: sparse(100), times=3)
    stored = pd.read_csv(ROOT / "experiments/results/sparse/summary.csv")
    here, there = (t.query("metric == 'mmad'").set_index(["error", "tau", "method"]) for t in (summary, stored))
    gap = (np.abs(here["value"] - there["value"]) / there["mcse"]).max(skipna=False)
    print(f"largest MMAD gap from the CPU's: {gap:.2f} standard errors; failed fits: {here['failed'].sum()}")
    assert gap < MOST_ERRORS and not here["failed"].any()
    timed("the sparse table", lambda: sparse(100), "cpu")


def hundredfold():
    failed = timed("10,000 replications", lambda: sparse(10_000), times=1).query("metric == 'mmad'")["failed"]
    print(f"failed fits: {failed.sum()}")


def million():
    rows, levels = data(1_000_000, 100), np.arange(1, 20) / 20
    there, here = (
        timed("n = 1,000,000, p = 100, 19 levels", lambda: jaxqr.fit("y ~ .", rows, levels).summary(), device, times)
        for device, times in (("gpu", 2), ("cpu", 1))
    )
    print(f"largest gap: {(abs(here.estimate - there.estimate) / there.se).max():.2f} posterior sds")


def small():
    rows = data(500, 5)
    for device in "auto", "gpu":
        timed("n = 500, p = 5", lambda: jaxqr.fit("y ~ .", rows), device)


SECTIONS = {section.__name__: section for section in (tests, table, hundredfold, million, small)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        SECTIONS[sys.argv[2]]()
    else:
        for name in sys.argv[1:] or SECTIONS:
            with tempfile.TemporaryDirectory() as store:
                alone = [sys.executable, __file__, "--alone", name]
                subprocess.run(alone, env=os.environ | {"JAXQR_CACHE": store}, check=True)
        print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}")
