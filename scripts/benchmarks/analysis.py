"""Time survival fits beside quantreg's crq, and every method of a large fit: `python scripts/benchmarks/analysis.py`.

Give `survival` or `methods` to run one part. crq takes many minutes at 10,000 rows, so it is stopped after `--limit`
seconds, and that ratio is then a lower bound. Needs Linux and R.
"""

import argparse
import io
import os
import subprocess
import tempfile
import warnings

import numpy as np
import pandas as pd
from timing import cold_and_warm, timed

import jaxqr

LEVELS = [0.25, 0.5, 0.75]
CRQ = """suppressMessages({library(quantreg); library(survival)}); data <- read.csv(commandArgs(TRUE)); cat("ready\\n")
fit <- function() summary(crq(Surv(y, seen) ~ x + z + d, data = data, method = "Portnoy"), c(0.25, 0.5, 0.75))
cat(system.time(suppressWarnings(capture.output(fit())))[["elapsed"]])"""


def data(rows):
    """About 40% of the times are censored, and more at small x."""
    rng = np.random.default_rng(2027)
    x, z, d = rng.uniform(0, 2, rows), rng.normal(size=rows), rng.integers(2, size=rows)
    full, end = 1 + x + d / 2 + (1 + x / 2) * rng.normal(size=rows), 1.5 + 1.5 * x + 2 * rng.normal(size=rows)
    columns = {"x": x, "z": z, "d": d, "y": np.minimum(full, end), "seen": 1 * (full <= end), "w": np.exp(full / 3)}
    return pd.DataFrame(columns | {"g": rng.choice(list("abcde"), rows)})


def crq(table, limit):
    """Its seconds, and whether it finished."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        with subprocess.Popen(["Rscript", "-e", CRQ, file.name], stdout=subprocess.PIPE, text=True) as process:
            if not process.stdout.readline():
                raise RuntimeError("R could not load quantreg")
            try:
                process.wait(limit)
            except subprocess.TimeoutExpired:
                process.kill()
                return limit, False
            return float(process.stdout.read()), True


def survival(limit):
    print("| Rows | First fit | Warm | `crq` | Times as fast, warm |\n|--:|--:|--:|--:|--:|")
    for rows in 1000, 10_000:
        table, outcome = data(rows), jaxqr.outcomes.Survival("seen")
        ours, _ = cold_and_warm(lambda t=table, o=outcome: jaxqr.fit("y ~ x + z + d", t, LEVELS, outcome=o).summary())
        theirs, finished = crq(table, limit)
        more = "" if finished else "over "
        ratio = f"{more}{theirs:.3g} s | {more}{theirs / ours['warm']:.0f}"
        print(f"| {rows:,} | {ours['cold']:.2g} s | {ours['warm']:.2g} s | {ratio} |", flush=True)


def methods():
    table, levels = data(100_000), [0.1, 0.25, 0.5, 0.75, 0.9]

    def drawn(figure):
        figure.savefig(io.BytesIO(), format="png")

    calls = {
        "summary()": lambda fit: fit.summary(),
        "summary(simultaneous=True)": lambda fit: fit.summary(simultaneous=True),
        "cov()": lambda fit: fit.cov(),
        "test()": lambda fit: fit.test(),
        "difference(0.9, 0.1)": lambda fit: fit.difference(0.9, 0.1),
        'effects("x", by="d")': lambda fit: fit.effects("x", by="d"),
        'effects("x", back_transform=True)': lambda fit: fit.effects("x", back_transform=True),
        "effects(), of four columns": lambda fit: fit.effects(),
        "predict(all rows)": lambda fit: fit.predict(table),
        "predict_interval(all rows)": lambda fit: fit.predict_interval(table),
        "predict_interval(all rows, simultaneous=True)": lambda fit: fit.predict_interval(table, simultaneous=True),
        "cdf(all rows)": lambda fit: fit.cdf(table),
        "simulate(), of 100 draws": lambda fit: fit.simulate(),
        "calibration()": lambda fit: fit.calibration(),
        "score()": lambda fit: fit.score(),
        "pseudo_r2()": lambda fit: fit.pseudo_r2(),
        "jaxqr.table(fit)": jaxqr.table,
        "plot(), drawn": lambda fit: drawn(fit.plot()),
        "plot_quantiles(), drawn": lambda fit: drawn(fit.plot_quantiles()),
        'plot_effects("x"), drawn': lambda fit: drawn(fit.plot_effects("x")),
        "plot_calibration(), drawn": lambda fit: drawn(fit.plot_calibration()),
        "plot_traces(), drawn": lambda fit: drawn(fit.plot_traces()),
        "diagnostics()": lambda fit: fit.diagnostics(),
        "selection()": lambda fit: fit.selection(),
        "posterior": lambda fit: fit.posterior,
        "prior": lambda fit: fit.prior,
        "loo()": lambda fit: fit.loo(),
        "save(path)": lambda fit: fit.save(f"{folder}/fit.nc"),
        "kfold(), which is ten fits": lambda fit: fit.kfold(),
    }
    seconds, fit = cold_and_warm(lambda: jaxqr.fit("log(w) ~ ns(x, df=4) * d + z + g", table, levels))
    print(f"| Call | Seconds |\n|---|--:|\n| `fit` | {seconds['warm']:.2g} |")
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls.items():
            # The second call, so that imports and compilation do not count, on a fit that remembers nothing.
            fresh = [
                jaxqr.Fit(fit.design, fit.settings, fit._draws, fit.thin, fit._chosen, None, fit._dataset) for _ in "ab"
            ]
            code, _, note = name.partition("), ")
            label = f"`{code})`, {note}" if note else f"`{name}`"
            print(f"| {label} | {[timed(lambda f=f, c=call: c(f))[0] for f in fresh][-1]:.2g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="survival, methods")
    parser.add_argument("--limit", type=float, default=60)
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    warnings.simplefilter("ignore")
    for part in given.parts or ["survival", "methods"]:
        {"survival": lambda: survival(given.limit), "methods": methods}[part]()


if __name__ == "__main__":
    main()
