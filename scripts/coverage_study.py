"""How often the default 95% intervals of `jaxqr.fit` hold the truth: `python scripts/coverage_study.py [--sets N]`.

Each data set gets a call of `fit` with its defaults, as a user would make it.
"""

import argparse
import multiprocessing
import os
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import jaxqr
from jaxqr import outcomes, priors, runner

LAWS = {"normal": stats.norm(), "t3": stats.t(3), "skewed": stats.lognorm(0.75)}


class Cell(NamedTuple):
    part: str
    errors: str
    n: int
    levels: tuple[float, ...] = (0.1, 0.5, 0.9)
    share: float = 1.0  # of the data sets


CELLS = [
    *(Cell("main", errors, n) for errors in (*LAWS, "heteroscedastic", "clustered") for n in (200, 1000)),
    *(Cell("small", errors, 30) for errors in ("normal", "heteroscedastic")),
    Cell("lasso", "t3", 100, share=0.3),
    *(Cell("censored", errors, 500, (0.25, 0.5, 0.9), 0.5) for errors in ("normal", "t3", "heteroscedastic")),
    *(Cell("grouped", errors, 300, share=0.4) for errors in LAWS),
]


def make(cell, rng):
    """y = 1 + x1 + x2 + error, with x1 ~ U(0, 2) and x2 ~ N(0, 1). Returns the data, options and true β."""
    n, law = cell.n, LAWS.get(cell.errors, LAWS["normal"])
    data = pd.DataFrame({"x1": rng.uniform(0, 2, n), "x2": rng.normal(size=n)})
    errors, q, options = law.rvs(n, random_state=rng), law.ppf(cell.levels), {}
    truth = 1 + np.outer(q, [1, cell.errors == "heteroscedastic", 0])
    if cell.errors == "heteroscedastic":
        errors *= 1 + data["x1"]
    if cell.errors == "clustered" or cell.part == "grouped":  # tens of rows share a shock and their x2
        data["g"] = np.arange(n) // 10
        data["x2"], shock = rng.normal(size=(2, n // 10))[:, data["g"]]
        grouped = cell.part == "grouped"
        errors, options = (errors + shock) / (1 if grouped else 2**0.5), {"group" if grouped else "cluster": "g"}
    data["y"] = 1 + data["x1"] + data["x2"] + errors
    if cell.part == "censored":  # about 30% of the rows
        data["y"], options = data["y"].clip(lower=1.2), {"outcome": outcomes.Censored(1.2)}
    if cell.part == "lasso":
        data = data.join(pd.DataFrame(rng.normal(size=(n, 6))).add_prefix("z"))
        truth, options = np.pad(truth, ((0, 0), (0, 6))), {"prior": priors.Lasso()}
    return data, options, truth.ravel()


def replicate(cell, number):
    data, options, truth = make(cell, np.random.default_rng([zlib.crc32(repr(cell[:3]).encode()), number]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jaxqr.fit("y ~ .", data, cell.levels, seed=number, **options)
        tables = {"default": fit.summary(), "raw": fit.summary(interval="posterior")}
        if cell.part in ("main", "small"):
            tables["nid"] = jaxqr.rq("y ~ x1 + x2", data, cell.levels).summary("nid")
    found = {name: table["lower"].le(truth) & table["upper"].ge(truth) for name, table in tables.items()}
    unconverged = any("not converged" in str(warning.message) for warning in caught)
    error, se = tables["default"]["estimate"] - truth, tables["default"]["se"]
    return pd.DataFrame(found).assign(error=error, se=se, unconverged=unconverged)


def figures(cell, replications):
    """One row for each level and coefficient."""
    terms = pd.concat(replications).groupby(["tau", "term"], sort=False)
    table = terms.mean().rename(columns={"error": "bias"}).assign(sd=terms["error"].std(), sets=len(replications))
    table["mcse"] = np.sqrt(table["default"] * (1 - table["default"]) / len(replications))
    return table.reset_index().assign(part=cell.part, errors=cell.errors, n=cell.n)


def markdown(table):
    """One row for each cell."""
    lines = ["# Coverage of 95% intervals", "", "docs/intervals.md gives the method and reads the figures.", ""]
    lines += ["| part | errors | n | τ | data sets | default | its worst term | raw | nid | largest se / sd |"]
    lines += ["|---|---|" + "--:|" * 8]
    for keys, cell in table.groupby(["part", "errors", "n", "tau", "sets"], sort=False):
        shares = cell["default"].mean(), cell["default"].min(), cell["raw"].mean(), cell["nid"].mean()
        cells = [*map(str, keys), *(f"{share:.3f}".replace("nan", "") for share in shares)]
        lines.append(f"| {' | '.join(cells)} | {(cell['se'] / cell['sd']).max():.2f} |")
    return "\n".join(lines) + "\n"


def take_a_core(taken):
    """Or each process's threads would compete with the others'."""
    if hasattr(os, "sched_setaffinity"):
        with taken.get_lock():
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[taken.value % len(cores)]])
            taken.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000, help="data sets in a cell")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "experiments/results/coverage")
    arguments, parts = parser.parse_args(), []
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(runner.worker_count(), context, take_a_core, (context.Value("i"),)) as pool:
        for cell in CELLS:
            count = max(2, round(cell.share * arguments.sets))
            parts.append(figures(cell, list(pool.map(replicate, [cell] * count, range(count), chunksize=10))))
            print(*cell[:3], parts[-1]["default"].round(3).tolist(), flush=True)
    table = pd.concat(parts).set_index(["part", "errors", "n", "tau", "term"]).reset_index()
    arguments.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(arguments.out / "summary.csv", index=False, float_format="%.4g")
    (arguments.out / "tables.md").write_text(markdown(table), encoding="utf-8")


if __name__ == "__main__":
    main()
