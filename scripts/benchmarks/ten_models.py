"""An analyst's first minutes: ten different small models at three levels, in a new process."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from timing import timed

MODELS, FEWEST_ROWS, FEWEST_COLUMNS, REPEATS = 10, 150, 2, 3
PYTHON = """
import glob, pandas, jaxqr
for file in sorted(glob.glob("*.csv")):
    jaxqr.{}("y ~ .", pandas.read_csv(file), [0.1, 0.5, 0.9]).summary()
"""
R = """
library(MCMCpack)
for (file in Sys.glob("*.csv")) for (tau in c(0.1, 0.5, 0.9)) {
  MCMCquantreg(y ~ ., read.csv(file), tau = tau, burnin = 500, mcmc = 4000)
}
"""


def timed_in_new_processes(case):
    """Medians, imports included. Cold has no stored programs, and warm is the process after it."""
    rng = np.random.default_rng(case.seed)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(MODELS):
            rows, columns = rng.integers([FEWEST_ROWS, FEWEST_COLUMNS], [case.n, case.p], endpoint=True)
            table = pd.DataFrame(rng.normal(size=(rows, columns - 1))).add_prefix("x")
            table.assign(y=table["x0"] + rng.standard_t(5, rows)).to_csv(f"{folder}/{number}.csv", index=False)
        ours = case.tool == "jaxqr"
        command = [sys.executable, "-c", PYTHON.format(case.work)] if ours else ["Rscript", "-e", R.strip()]

        def run(store):
            environment = os.environ | {"JAXQR_CACHE": f"{folder}/{store}"}
            return timed(lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True))

        times = [[run(store)[0] for _ in range(1 + ours)] for store in range(REPEATS)]
    return {"cold": float(np.median(times, 0)[0]), "warm": float(np.median(times, 0)[-1])}
