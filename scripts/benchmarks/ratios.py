"""Ratios too close to call from separate timings: `python scripts/benchmarks/ratios.py [--docs]`. Needs Linux and R.

The two sides take turns on one core, with fresh data each time, so a change in the machine's speed meets both.
"""

import argparse
import contextlib
import os
import subprocess
import warnings

import numpy as np
import ours
import report
from cases import Case
from timing import timed

import jaxqr

CALLS = 50  # of `rq` in a turn
QUANTREG = f"""
suppressMessages(library(quantreg)); requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {{
  table <- as.data.frame(matrix(scan(text = line, quiet = TRUE), ncol = 2, dimnames = list(NULL, c("x", "y"))))
  began <- Sys.time(); for (k in 1:{CALLS}) rq(y ~ ., 0.5, table)
  cat(as.numeric(Sys.time() - began, units = "secs") / {CALLS}, "\\n"); flush(stdout())
}}
"""


def fit(n, p, calls=1, **fields):
    def seconds(seed):
        case = Case("ratios", "fit", "jaxqr", n, p, seed=seed, **fields)
        data, options = ours.frame(case), ours.options(case)
        return np.median([timed(lambda: jaxqr.fit("y ~ .", data, case.taus, **options))[0] for _ in range(calls)])

    return seconds


def small_table(seed):
    return ours.frame(Case("ratios", "rq", "jaxqr", 200, 2, seed=seed))


def rq(seed):
    data = small_table(seed)
    return timed(lambda: [jaxqr.rq("y ~ .", data).levels for _ in range(CALLS)])[0] / CALLS


@contextlib.contextmanager
def quantreg():
    with subprocess.Popen(["Rscript", "-e", QUANTREG], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

        def seconds(seed):
            print(*np.concatenate(list(small_table(seed).values())), file=r.stdin, flush=True)
            return float(r.stdout.readline())

        yield seconds


def line(name, first, second, turns, seed):
    """The first turn warms both sides up."""
    times = np.array([[first(seed + turn), second(seed + turn)] for turn in range(turns + 1)])[1:]
    figures = *np.median(times, 0), np.median(times[:, 0] / times[:, 1])
    print(found := f"| {name} | {' | '.join(map(report.number, figures))} |", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2027, help="for the data")
    parser.add_argument("--docs", action="store_true", help="write the figures into docs/benchmarks.md")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    warnings.simplefilter("ignore")
    lines = ["| first against second | first s | second s | ratio |", "| --- | ---: | ---: | ---: |"]
    with quantreg() as in_r:
        pairs = {
            "`rq` against quantreg's, from a formula, n = 200": (rq, in_r, 60),
            "79 levels against one, n = 500, p = 5": (fit(500, 5, levels=79), fit(500, 5, calls=9), 15),
            "999 levels against 99": (fit(500, 5, levels=999), fit(500, 5, calls=3, levels=99), 5),
            "100 columns against 20, n = 100,000": (fit(100_000, 100), fit(100_000, 20), 5),
            "The same under the lasso": (fit(100_000, 100, model="lasso"), fit(100_000, 20, model="lasso"), 3),
        }
        lines += [line(name, *pair, given.seed) for name, pair in pairs.items()]
    if given.docs:
        report.replace("ratios", "\n".join(lines))


main()
