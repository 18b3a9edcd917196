"""Default intervals on hard designs, and beside quantreg's on varied ones. It needs Rscript with quantreg.

`python scripts/intervals` writes experiments/results/intervals/tables.md.
With --sets or names of designs, it only prints.
"""

import argparse
import subprocess
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from designs import HARD, VARIED
from scipy.stats import gmean

import jaxqr

HERE = Path(__file__).parent
SETS, SEED, MISS = 1000, 2027, 0.05
PEERS = "rank", "nid", "boot"


def ours(cases):
    """The estimate and the limits for x, as (data sets, 3), from `fit` and from `rq`."""
    found = {"fit": [], "rq": []}
    for seed, case in enumerate(cases):
        for name, rows in found.items():
            formula = "y ~ " + " + ".join(case.predictors)
            table = getattr(jaxqr, name)(formula, case.columns, case.tau, seed=seed, **case.options).summary()
            rows.append(table.loc[(case.tau, "x"), ["estimate", "lower", "upper"]])
    return {name: np.array(rows) for name, rows in found.items()}


def quantreg(cases):
    """The limits of each method, as (data sets, 2)."""
    values = np.array([[case.columns[name] for name in ("y", *case.predictors)] for case in cases])
    with tempfile.TemporaryDirectory() as folder:
        values.tofile(f"{folder}/data")
        subprocess.run(
            ["Rscript", HERE / "quantreg.R", folder, *map(str, [*values.shape[::-1], cases[0].tau])], check=True
        )
        return dict(zip(PEERS, np.fromfile(f"{folder}/result").reshape(-1, 3, 2).swapaxes(0, 1), strict=True))


def coverage(limits, truth):
    return np.mean((limits[:, -2] <= truth) & (truth <= limits[:, -1]))


def interval_score(limits, truth):
    """Gneiting and Raftery (2007): the width, plus a charge for the distance by which it misses."""
    lower, upper = limits[:, -2:].T
    return upper - lower + 2 / MISS * (np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0))


def hard_row(found, truth):
    row = {}
    for name, values in found.items():
        sampling_width = np.ptp(np.quantile(values[:, 0], [MISS / 2, 1 - MISS / 2]))
        row |= {f"`{name}` coverage": coverage(values, truth)}
        row |= {f"`{name}` width": np.mean(values[:, 2] - values[:, 1]) / sampling_width}
    return row


def varied_row(found, peers, truth):
    """Data sets on which any of quantreg's intervals fails, or is unbounded, are left out of every score."""
    usable = np.all([(np.abs(limits) < 1e100).all(1) for limits in peers.values()], 0)
    score = {name: interval_score(limits[usable], truth).mean() for name, limits in (found | peers).items()}
    row = {f"score over {name}'s": score["fit"] / score[name] for name in PEERS}
    squares = {name: np.mean((values[:, 0] - truth) ** 2) for name, values in found.items()}
    row |= {"over the best": max(row.values()), "squared error over `rq`'s": squares["fit"] / squares["rq"]}
    return row | {"coverage": coverage(found["fit"], truth), "share scored": usable.mean()}


def markdown(table):
    lines = [["Design", *table], ["---", *["--:"] * table.shape[1]]]
    lines += [[name, *(f"{value:.3f}" for value in row)] for name, row in table.iterrows()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sets", type=int, default=SETS)
    parser.add_argument("--seed", type=int, default=SEED)
    given = parser.parse_args()
    warnings.simplefilter("ignore", jaxqr.JaxqrWarning)
    hard, varied = {}, {}
    for title, design in (VARIED | HARD).items():
        if given.names and design.__name__ not in given.names:
            continue
        rng = np.random.default_rng([given.seed, zlib.crc32(design.__name__.encode())])
        cases = [design(rng) for _ in range(given.sets)]
        found = ours(cases)
        if title in HARD:
            hard[title] = hard_row(found, cases[0].truth)
        if title in VARIED:
            varied[title] = varied_row(found, quantreg(cases), cases[0].truth)
        print(
            design.__name__, *(f"{v:.3f}" for v in (hard.get(title, {}) | varied.get(title, {})).values()), flush=True
        )
    if varied:
        varied["Geometric mean"] = pd.DataFrame(varied).apply(gmean, axis=1).to_dict()
    page = (
        f"# Default 95% intervals\n\n{given.sets:,} data sets a design, and the coefficient of x.\n\n"
        "## Hard designs\n\nA width is the intervals' mean over that of the estimates' central 95%.\n\n"
        f"{markdown(pd.DataFrame(hard).T)}\n\n## `fit` beside quantreg\n\n"
        "The mean interval score, where less is better, on the data sets for which quantreg gives finite intervals.\n\n"
        f"{markdown(pd.DataFrame(varied).T)}\n"
    )
    print(page)
    if given.sets == SETS and not given.names:
        path = HERE.parents[1] / "experiments" / "results" / "intervals" / "tables.md"
        path.parent.mkdir(exist_ok=True)
        path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
