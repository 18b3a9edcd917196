"""The benchmark's figures as the tables and the plot of the docs page."""

import re

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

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


def update(rows, page):
    """Rewrite the page between each pair of <!-- section --> marks, and its plot."""
    text = page.read_text(encoding="utf-8")
    for section, part in rows.groupby("section", sort=False):
        mark = f"<!-- {section} -->"
        text = re.sub(f"{mark}.*?{mark}", f"{mark}\n{table(part)}\n{mark}", text, flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
    if (rows["section"] == "fit").any():
        plot(rows).savefig(page.parent / "images" / "benchmarks.png", dpi=110)
