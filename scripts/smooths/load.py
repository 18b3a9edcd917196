"""Forecasts of qgam's UKload data for a year ahead, by jaxqr and by qgam: `python scripts/smooths/load.py`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxqr

LEVELS, AHEAD = np.array([0.1, 0.5, 0.9]), 365
ENDS = 730, 913, 1095, 1278, 1643  # of the fitted rows. The last leaves the data's last year
FORMULA = "NetDemand ~ Dow + Holy + `NetDemand.48` + s(wM, k=10) + s(wM_s95, k=10) + s(Posan, k=30) + s(Trend, k=4)"


def cells(demand, quantiles, end):
    """The pinball loss of the year ahead, and the share of the fitted rows that lie below."""
    errors = demand[:, None] - quantiles
    loss, below = (errors * (LEVELS - (errors < 0)))[end : end + AHEAD].mean(0), (errors[:end] < 0).mean(0)
    return ", ".join(f"{value:.1f}" for value in loss), ", ".join(f"{value:.3f}" for value in below)


def main():
    with tempfile.TemporaryDirectory() as folder:
        given = folder, ",".join(map(str, LEVELS)), *map(str, ENDS)
        subprocess.run(["Rscript", Path(__file__).with_name("load.R"), *given], check=True)
        data, *theirs = (pd.read_csv(Path(folder) / f"{name}.csv") for name in ("data", *ENDS))
    print("| Fitted days | jaxqr's loss | Share below | qgam's loss | Share below |\n" + "|---" * 5 + "|")
    for end, peer in zip(ENDS, theirs, strict=True):
        both = jaxqr.fit(FORMULA, data[:end], LEVELS).predict(data), peer
        found = [cell for one in both for cell in cells(data["NetDemand"].to_numpy(), one.to_numpy(), end)]
        print(f"| {end:,} | {' | '.join(found)} |", flush=True)


main()
