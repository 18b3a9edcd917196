"""Time mixed models and fixed effects beside GPBoost and quantreg: `python scripts/benchmarks/groups.py [JOB ...]`.

It needs `pip install gpboost`, and Rscript with quantreg. Every tool may use every core.
"""

import argparse
import subprocess
import tempfile
import warnings

import numpy as np
import pandas as pd
from timing import cold_and_warm, timed

import jaxqr

TAU = 0.9
SPARSE_RQ = """
suppressMessages({library(quantreg); library(SparseM)})
d <- read.csv(commandArgs(TRUE)[1]); n <- nrow(d)
X <- new("matrix.csr", ra = c(rbind(d$x, d$z, 1)), ja = as.integer(rbind(1, 2, d$g + 3)),
         ia = as.integer(seq(1, 3 * n + 1, 3)), dimension = as.integer(c(n, max(d$g) + 3)))
cat(median(replicate(5, system.time(rq.fit.sfn(X, d$y, as.numeric(commandArgs(TRUE)[2])))[["elapsed"]])))
"""


def panel(groups, size, slope_sd, seed):
    rng, g = np.random.default_rng(seed), np.arange(groups * size) // size
    x, z, errors = rng.normal(size=(3, len(g)))
    intercepts, slopes = rng.normal(size=(2, groups))
    return pd.DataFrame({"y": 1 + intercepts[g] + (1 + slope_sd * slopes[g]) * x - z + errors, "x": x, "z": z, "g": g})


def ours(formula, data, function=jaxqr.fit):
    return cold_and_warm(lambda: function(formula, data, TAU).summary())[0]


def slopes(seed):
    """1,000 groups of 10 with a random slope"""
    import gpboost

    data = panel(1000, 10, 0.5, seed)

    def peer():
        effects = {"group_data": data.g, "group_rand_coef_data": data[["x"]], "ind_effect_group_rand_coef": [1]}
        model = gpboost.GPModel(**effects, likelihood="quantile_regression", likelihood_additional_param=TAU)
        model.fit(data.y, np.column_stack([np.ones(len(data)), data.x, data.z]))

    return {"fit": ours("y ~ x + z + (1 + x | g)", data), "GPBoost, estimate only": cold_and_warm(peer)[0]}


def growth(seed):
    """Random intercepts for groups of 5"""
    small, large = (panel(groups, 5, 0, seed) for groups in (10_000, 100_000))
    return {
        "10,000 groups": ours("y ~ x + z + (1 | g)", small),
        "100,000 groups": {"warm": timed(lambda: jaxqr.fit("y ~ x + z + (1 | g)", large, TAU).summary())[0]},
    }


def fixed(seed):
    """2,000 fixed effects, n = 50,000"""
    data = panel(2000, 25, 0, seed)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name, index=False)
        peer = subprocess.run(["Rscript", "-e", SPARSE_RQ, file.name, str(TAU)], check=True, stdout=subprocess.PIPE)
    return {
        "fit": ours("y ~ x + z + fe(g)", data),
        "rq, with errors": ours("y ~ x + z + fe(g)", data, jaxqr.rq),
        "quantreg rq.fit.sfn, estimate only": {"warm": float(peer.stdout)},
    }


def factor(seed):
    """A plain factor of 200 levels, n = 50,000"""
    data = panel(200, 250, 0, seed)
    at_the_median, _ = cold_and_warm(lambda: jaxqr.fit("y ~ x + C(g)", data).summary())
    return {"fit": ours("y ~ x + C(g)", data), "fit, at τ = 0.5": at_the_median}


def main():
    jobs = {job.__name__: job for job in (slopes, growth, fixed, factor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(jobs))
    parser.add_argument("--seed", type=int, default=2027, help="for the data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Job | Tool | First call, s | Again, s |\n|---|---|---|---|")
    for name in arguments.jobs or jobs:
        for tool, times in jobs[name](arguments.seed).items():
            first = f"{times['cold']:.2f}" if "cold" in times else ""
            print(f"| {jobs[name].__doc__} | {tool} | {first} | {times['warm']:.2f} |", flush=True)


main()
