"""Search for speed cliffs at random sizes: `python scripts/benchmarks/search.py [FEATURE ...] [--seed 1]`.

Each feature runs in a new process with no stored programs. Its steps are ranked by their CPU time over a fair time:
that of a fit follows from its size, and that of a method is the time of its fit. Needs Linux.
"""

import argparse
import contextlib
import dataclasses
import io
import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from cases import PRIORS

import jaxqr
from jaxqr import cli, outcomes, priors
from jaxqr.sklearn import BayesianQuantileRegressor

RANGES = {  # each size is uniform on the log scale
    "rows": (200, 50_000),
    "columns": (2, 30),
    "levels": (1, 19),
    "groups": (5, 5000),
    "categories": (2, 60),
    "new": (10, 100_000),
}
ROWS_EACH = 5  # at least, for a column or a group
MOST_WORK = 2e6  # rows × columns × levels, so that a fair fit takes seconds
UNNOTICED, COMPILING = 0.2, 5.0  # seconds that any call may take, and that a first call may add
A_LEVEL, A_VALUE = 0.05, 1e-6  # fair seconds for each level of a fit, and for each value of its design
MODELS = {  # a formula, in which {x} stands for the numeric columns, and options of `fit`
    "plain": ("y ~ {x}", {}),
    "factor": ("y ~ {x} + f", {}),
    "weights": ("y ~ {x}", {"weights": "w"}),
    "cluster": ("y ~ {x}", {"cluster": "g"}),
    "two_clusters": ("y ~ {x}", {"cluster": ["g", "h"]}),
    "serial": ("y ~ {x}", {"serial": "t"}),
    "textbook": ("y ~ {x}", {"scale": priors.InverseGamma(0.1, 0.1)}),
    "censored": ("top ~ {x}", {"outcome": outcomes.Censored(upper=2.0)}),
    "survival": ("time ~ {x}", {"outcome": outcomes.Survival("seen")}),
    "count": ("count ~ {x}", {"outcome": outcomes.Count()}),
    "binary": ("yes ~ {x}", {"outcome": outcomes.Binary()}),
    "intercepts": ("y ~ {x} + (1 | g)", {}),
    "slopes": ("y ~ {x} + (1 + x0 | g)", {}),
    "crossed": ("y ~ {x} + (1 | g) + (1 | h)", {}),
    "fixed": ("y ~ {x} + fe(g) + fe(h)", {}),
    "count_groups": ("count ~ {x} + (1 | g)", {"outcome": outcomes.Count()}),
    "binary_groups": ("yes ~ {x} + (1 | g)", {"outcome": outcomes.Binary()}),
    "smooth": ("y ~ {x} + s(u)", {}),
    "smooth_by": ("y ~ {x} + s(u, by=f, k=6)", {}),
    "monotone": ("y ~ {x} + s(u, monotone='increasing')", {}),
    "surface": ("y ~ {x} + te(u, w)", {}),
    "smooth_groups": ("y ~ {x} + s(u) + (1 | g)", {}),
    "smooth_serial": ("y ~ {x} + s(u)", {"serial": "t"}),
} | {name: ("y ~ {x}", {"prior": priors.BY_NAME[name]()}) for name in PRIORS.split()}
METHODS = {
    "print": lambda fit, new: repr(fit),
    "simultaneous summary": lambda fit, new: fit.summary(simultaneous=True),
    "test": lambda fit, new: fit.test(),
    "difference": lambda fit, new: fit.difference(fit.levels[-1], fit.levels[0]),
    "effects": lambda fit, new: fit.effects(),
    "predict": lambda fit, new: fit.predict(new),
    "predict_proba": lambda fit, new: fit.predict_proba(new),
    "predict_interval": lambda fit, new: fit.predict_interval(new),
    "band": lambda fit, new: fit.predict_interval(new, simultaneous=True),
    "cdf": lambda fit, new: fit.cdf(new),
    "simulate": lambda fit, new: fit.simulate(new),
    "calibration": lambda fit, new: fit.calibration(),
    "group_effects": lambda fit, new: fit.group_effects(),
    "table": lambda fit, new: jaxqr.table(fit),
    "diagnostics": lambda fit, new: fit.diagnostics(),
    "prior": lambda fit, new: (fit.prior, fit.log_prior),
    "loo": lambda fit, new: fit.loo(),
    "compare": lambda fit, new: jaxqr.compare({"one": fit, "other": fit}),
    "kfold": lambda fit, new: fit.kfold(),
    "to_arviz": lambda fit, new: fit.to_arviz(fit.levels[0]),
    "save": lambda fit, new: fit.save("fit.nc"),
    "load": lambda fit, new: jaxqr.load("fit.nc"),
    "plot": lambda fit, new: fit.plot(),
    "plot_quantiles": lambda fit, new: fit.plot_quantiles("x0"),
    "plot_smooths": lambda fit, new: fit.plot_smooths(),
    "plot_traces": lambda fit, new: fit.plot_traces(),
}
FAIR_FITS = {"kfold": 8, "compare": 2, "command": 4, "study": 10}  # what these do, counted in fits


@dataclasses.dataclass(frozen=True)
class Size:
    rows: int
    columns: int
    levels: int
    groups: int
    categories: int
    new: int

    @classmethod
    def drawn(cls, rng):
        while True:
            size = cls(**{name: round(np.exp(rng.uniform(*np.log(ends)))) for name, ends in RANGES.items()})
            if size.work <= MOST_WORK and size.rows >= ROWS_EACH * max(size.groups, size.columns + 6 * size.categories):
                return size

    @property
    def work(self):
        return self.rows * self.columns * self.levels

    @property
    def taus(self):
        return (np.arange(1, self.levels + 1) / (self.levels + 1)).tolist()

    @property
    def names(self):
        return [f"x{j}" for j in range(self.columns)]

    def table(self, rng, rows=None):
        """Columns for every model. The errors are t₅, and spread out with u."""
        rows = rows or self.rows
        X, (u, w) = rng.normal(size=(rows, self.columns)), rng.uniform(0.5, 1.5, (2, rows))
        g, h, f = (rng.permutation(rows) % count for count in (self.groups, self.groups // 10 + 5, self.categories))
        y = X[:, :3].sum(1) / 2 + u**2 + rng.normal(size=self.groups)[g] / 2 + u * rng.standard_t(5, rows)
        end = 3 + 2 * rng.normal(size=rows)
        return pd.DataFrame(X, columns=self.names).assign(
            **{"u": u, "w": w, "g": g, "h": h, "f": np.char.add("f", f.astype(str)), "t": np.arange(rows), "y": y},
            **{"top": y.clip(max=2), "time": np.minimum(y, end), "seen": 1 * (y <= end), "yes": 1 * (y > 1)},
            count=rng.poisson(np.exp(y.clip(max=8) / 2)),
        )


def by_sklearn(size, table):
    return BayesianQuantileRegressor(size.taus).fit(table[size.names], table["y"]).predict(table[size.names])


def by_command(size, table):
    levels, formula = ",".join(map(str, size.taus)), "y ~ " + " + ".join(size.names)
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["fit", "data.csv", formula, "--tau", levels, "--out", "fit", "--overwrite"])
        cli.main(["predict", "fit", "data.csv", "--intervals"])


def by_study(size, table):
    """The rows are shared out among replications."""
    rows = size.rows // size.categories
    design, errors = {"n": rows + ROWS_EACH * size.columns, "p": size.columns, "beta": [1]}, {"e": {"dist": "Normal"}}
    keys = {"tau": size.taus, "replications": size.categories, "methods": ["default", "rq", "horseshoe"]}
    return jaxqr.run_study(jaxqr.Study(design=design, errors=errors, **keys), tempfile.mkdtemp(dir="."), workers=1)


DOORS = {"sklearn": by_sklearn, "command": by_command, "study": by_study}
FEATURES = [*MODELS, "rq", *DOORS]


def fitted(feature, size, table):
    if feature in DOORS:
        return DOORS[feature](size, table)
    formula, options = MODELS.get(feature, MODELS["plain"])
    formula = formula.format(x=" + ".join(size.names))
    return (jaxqr.rq if feature == "rq" else jaxqr.fit)(formula, table, size.taus, **options)


def cpu_timed(limit, call, *arguments):
    """(seconds, result). A call that reaches the limit is interrupted, as by Ctrl-C, and has no result."""
    began, result = time.process_time(), None
    with contextlib.suppress(KeyboardInterrupt):
        try:
            signal.setitimer(signal.ITIMER_PROF, limit)
            result = call(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - began, result


def steps(feature, size, rng, limit):
    """Each step's name, its seconds, and its fair seconds."""

    def fit_at(size, limit=limit):
        table = size.table(rng)
        if feature == "command":
            table.to_csv("data.csv", index=False)
        return cpu_timed(limit, fitted, feature, size, table)

    cold, _ = fit_at(size, limit + COMPILING)
    warm, fit = fit_at(size)
    yield "cold", cold, warm + COMPILING
    yield "warm", warm, FAIR_FITS.get(feature, 1) * (UNNOTICED + A_LEVEL * size.levels + A_VALUE * size.work)
    if warm >= limit:
        return
    yield "one more row", fit_at(dataclasses.replace(size, rows=size.rows + 1))[0], warm + UNNOTICED
    name = rng.choice(["rows", "columns", "levels", "groups"])
    if (smaller := getattr(size, name) // 3) >= RANGES[name][0] and (name != "rows" or smaller >= 2 * size.groups):
        less = min(fit_at(dataclasses.replace(size, **{name: smaller}))[0] for _ in "ab")
        yield f"against a third of the {name}", warm, less * getattr(size, name) / smaller + UNNOTICED
    new = size.table(rng, size.new)
    for name, method in METHODS.items() if feature not in DOORS else ():
        try:
            yield name, cpu_timed(limit, method, fit, new)[0], warm * FAIR_FITS.get(name, 1) + UNNOTICED
        except (ValueError, TypeError, AttributeError, OSError):  # this kind of fit has no such method
            continue


def measure(feature, seed, limit):
    import arviz  # noqa: F401, so that the first method to need it is not charged
    import matplotlib.pyplot  # noqa: F401

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([seed, *feature.encode()])
    size = Size.drawn(rng)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["JAXQR_CACHE"] = folder
        about, found = {"feature": feature} | dataclasses.asdict(size), steps(feature, size, rng, limit)
        return [about | {"step": step, "seconds": seconds, "fair": fair} for step, seconds, fair in found]


def ranked(rows, count):
    table = pd.DataFrame(rows).eval("ratio = seconds / fair")
    return table.nlargest(count, "ratio").to_string(index=False, float_format="{:.2f}".format)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help=", ".join(FEATURES))
    parser.add_argument("--seed", type=int, default=1, help="for the sizes and the data")
    parser.add_argument("--limit", type=float, default=10, help="CPU seconds, after which a step is stopped")
    parser.add_argument("--show", type=int, default=30, help="how many of the worst steps")
    given, rows = parser.parse_args(), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for feature in given.features or FEATURES:
            rows += (found := pool.submit(measure, feature, given.seed, given.limit).result())
            print(ranked(found, given.show // 5), flush=True)
    print(f"\nThe worst of {len(rows)} steps\n{ranked(rows, given.show)}")


if __name__ == "__main__":
    main()
