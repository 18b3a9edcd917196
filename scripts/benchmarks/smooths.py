"""Time four smooths at three levels beside qgam: `python scripts/benchmarks/smooths.py [ROWS ...]`.

It needs Rscript with qgam. Every tool may use every core. qgam's fastest way counts: with or without `discrete`,
and with the levels together or each in a process of its own. Ways that take minutes are left out of the larger
sizes. Only the first size has jaxqr's true first call.
"""

import argparse
import io
import subprocess
import tempfile

import numpy as np
import pandas as pd
from timing import cold_and_warm

import jaxqr

LEVELS, COLUMNS, K = [0.1, 0.5, 0.9], ["x", "z", "v", "w"], 20
QGAM = """
suppressMessages(library(qgam))
given <- commandArgs(TRUE); d <- read.csv(given[1]); form <- as.formula(given[2]); levels <- as.numeric(given[-(1:2)])
seconds <- function(call) system.time(capture.output(suppressWarnings(call)))[["elapsed"]]
invisible(seconds(qgam(y ~ s(x), d[1:200, ], qu = 0.5)))
for (discrete in c(TRUE, if (nrow(d) <= 1000) FALSE)) {
  one <- function(level) qgam(form, d, qu = level, discrete = discrete)$edf
  if (nrow(d) <= 10000) cat(sprintf("mqgam%s;%f\n", if (discrete) ", discrete" else "",
                                    seconds(mqgam(form, d, levels, discrete = discrete))))
  cat(sprintf("qgam in parallel%s;%f\n", if (discrete) ", discrete" else "",
              seconds(stopifnot(sapply(parallel::mclapply(levels, one, mc.cores = length(levels)), is.numeric)))))
}
"""


def sample(rows, seed):
    rng = np.random.default_rng(seed)
    x, z, v, w = rng.uniform(size=(4, rows))
    y = np.sin(7 * x) + 4 * (z - 0.4) ** 2 + np.exp(-40 * (v - 0.6) ** 2) + w + rng.gamma(4, 0.4, rows)
    return pd.DataFrame({"x": x, "z": z, "v": v, "w": w, "y": y})


def formula(options=""):
    return "y ~ " + " + ".join(f"s({name}, k={K}{options})" for name in COLUMNS)


def qgam(data):
    """Seconds, for each way of calling it."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name, index=False)
        given = [file.name, formula(", bs='cr'"), *map(str, LEVELS)]
        done = subprocess.run(["Rscript", "-", *given], input=QGAM, check=True, stdout=subprocess.PIPE, text=True)
    return pd.read_csv(io.StringIO(done.stdout), sep=";", names=["way", "seconds"], index_col=0)["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=2027, help="for the data")
    arguments, fit = parser.parse_args(), jaxqr.fit
    print("| Rows | jaxqr, first call | jaxqr, warm | qgam | Its fastest way | Warm ratio |\n" + "|---" * 6 + "|")
    for rows in arguments.rows:
        data = sample(rows, arguments.seed)
        ours = cold_and_warm(lambda data=data: fit(formula(), data, LEVELS).summary())[0]
        theirs = qgam(data)
        times = " | ".join(f"{seconds:.2f}" for seconds in (ours["cold"], ours["warm"], theirs.min()))
        print(f"| {rows:,} | {times} | {theirs.idxmin()} | {ours['warm'] / theirs.min():.2f} |", flush=True)


main()
