"""qgam's answers, which are kept in a folder because they take minutes."""

import subprocess
from pathlib import Path

import pandas as pd
from designs import DESIGNS, LEVELS


def answers(name, seeds, folder):
    """(models, estimate or standard error, data sets, rows, levels)."""
    design, found = DESIGNS[name], []
    for spread in dict.fromkeys(["", design.spread]):
        result = Path(folder) / f"{name} {seeds.start} {seeds.stop} {bool(spread)}.csv"
        if not result.exists():
            data = Path(folder) / "data.csv"
            pd.concat(design.data(seed).assign(set=seed) for seed in seeds).to_csv(data)
            arguments = data, result, design.qgam, spread, ",".join(map(str, LEVELS))
            subprocess.run(["Rscript", Path(__file__).with_name("qgam.R"), *arguments], check=True)
        found.append(pd.read_csv(result).to_numpy().reshape(len(seeds), -1, 2, len(LEVELS)).transpose(2, 0, 1, 3))
    return found
