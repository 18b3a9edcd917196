"""On a GPU machine, check the samplers there and time the sparse table: `python scripts/gpu_check.py`.

The table is compared with the committed one from a CPU, which has the same data sets.
"""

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


def timed_table():
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        summary = jaxqr.run_study("sparse", folder).summary
        return time.perf_counter() - began, summary


def main():
    # The tests run first, because JAX reserves most of a GPU's memory when this process first uses it.
    tests = ["tests/test_exactness.py", "tests/test_classical.py", "tests/test_tall.py"]
    failed = (
        "--no-tests" not in sys.argv
        and subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], cwd=ROOT).returncode
    )
    print(f"device: {jax.devices()[0].device_kind}; jax {jax.__version__}")
    with tempfile.TemporaryDirectory() as cache:  # or the second run would compile its data generator again
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        (cold, _), (warm, summary) = timed_table(), timed_table()
    print(f"the sparse table: {cold:.1f} s with compilation, and {warm:.1f} s again")

    stored = pd.read_csv(ROOT / "experiments/results/sparse/summary.csv")
    here, there = (t.query("metric == 'mmad'").set_index(["error", "tau", "method"]) for t in (summary, stored))
    gap = (np.abs(here["value"] - there["value"]) / there["mcse"]).max(skipna=False)
    print(f"largest MMAD gap from the CPU's: {gap:.2f} standard errors; failed fits: {here['failed'].sum()}")
    sys.exit(bool(failed or not gap < 3 or here["failed"].any()))


if __name__ == "__main__":
    main()
