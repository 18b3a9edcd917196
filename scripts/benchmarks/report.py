"""The benchmark's figures as the tables and the plot of the docs page."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
PAIR = ["work", "n", "p", "tau", "model", "levels"]


def number(value):
    return (
        "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"
    )


def table(rows):
    """One section, with jaxqr's advantage over the best peer in the same case."""
    rate = (rows["bulk"] / rows["warm"]).fillna(1 / rows["warm"]).fillna(1 / rows["cold"])
    peers = rate.where(rows["tool"] != "jaxqr").groupby([rows[key] for key in PAIR]).transform("max")
    figures = {
        "cold s": rows["cold"],
        "warm s": rows["warm"],
        "µs a sweep": 1e6 * rows["warm"] / rows["sweeps"] * (1 if (rows["work"] != "fit").all() else np.nan),
        "bulk ESS/s": rows["bulk"] / rows["warm"],
        "tail ESS/s": rows["tail"] / rows["warm"],
        "peak MB": rows["memory"],
        "× best peer": (rate / peers).where(rows["tool"] == "jaxqr"),
    }
    columns = {key: rows[key].astype(str) for key in [*PAIR, "tool"] if rows[key].nunique() > 1}
    columns |= {"n": rows["n"].map("{:,}".format)} if "n" in columns else {}
    rule = ["---"] * len(columns)
    columns |= {name: values.map(number) for name, values in figures.items() if values.notna().any()}
    lines = [list(columns), rule + ["---:"] * (len(columns) - len(rule)), *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(rows):
    figure = Figure((9.5, 3.2), layout="constrained")
    rows = rows[(rows["section"] == "fit") & (rows["levels"] == 1)]
    for axes, (tau, part) in zip(figure.subplots(1, 3, sharey=True), rows.groupby("tau", sort=False), strict=True):
        for tool, line in part.groupby("tool", sort=False):
            axes.loglog(line["n"], line["bulk"] / line["warm"], "o-", label=tool)
        axes.set(title=f"τ = {tau}", xlabel="rows")
    figure.axes[0].set_ylabel("least bulk ESS a second")
    figure.axes[0].legend(frameon=False)
    return figure


def replace(section, text):
    """Rewrite the page between a pair of <!-- section --> marks."""
    mark, page = f"<!-- {section} -->", PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(f"{mark}.*?{mark}", f"{mark}\n{text}\n{mark}", page, flags=re.DOTALL), encoding="utf-8")


def update(rows):
    """Rewrite the page's tables for these rows, and its plot."""
    for section, part in rows.groupby("section", sort=False):
        replace(section, table(part))
    if (rows["section"] == "fit").any():
        plot(rows).savefig(PAGE.parent / "images" / "benchmarks.png", dpi=110)
