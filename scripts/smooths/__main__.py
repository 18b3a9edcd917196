"""The error of smooths beside qgam's, and the coverage of their bands: `python scripts/smooths [NAME ...]`.

It needs Rscript with qgam, and writes experiments/results/smooths/tables.md. With parts of designs' names or any
option but --keep, it only prints.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import peer
from designs import DESIGNS, FAMILIAR, LEVELS, UNSEEN
from scipy.stats import norm

import jaxqr

SEED, SETS, PEER_SETS = 2027, 60, 20  # qgam fits only the first data sets, since it is slow
POINTS = 200  # rows of each data set, at which the curves are judged
PAGE = Path(__file__).parents[2] / "experiments" / "results" / "smooths" / "tables.md"


def ours(design, data):
    """The estimates and both ends of the bands, as (3, points, levels)."""
    bands = jaxqr.fit(f"y ~ {design.formula}", data, LEVELS).predict_interval(data[:POINTS])
    return np.array([bands[part] for part in ("estimate", "lower", "upper")])


def error(estimates, truth):
    """The root mean square along each curve, averaged over the data sets."""
    return np.sqrt(((estimates - truth) ** 2).mean(1)).mean(0)


def measure(name, arguments, compared):
    """At each level: the coverage, and then qgam's and the ratio of errors. Of two qgam models, the better counts."""
    design, seeds = DESIGNS[name], range(arguments.seed, arguments.seed + arguments.sets)
    sets, both = [design.data(seed) for seed in seeds], slice(arguments.peer_sets)
    truth = np.array([design.truth(data[:POINTS]) for data in sets])
    estimate, lower, upper = np.stack([ours(design, data) for data in sets], 1)
    coverage = ((lower <= truth) & (truth <= upper)).mean((0, 1))
    if not compared:
        return [coverage]
    theirs = np.array(peer.answers(name, seeds[both], arguments.keep))[..., :POINTS, :]
    ratio = error(estimate[both], truth[both]) / np.min([error(one, truth[both]) for one, _ in theirs], 0)
    held = (np.abs(theirs[:, 0] - truth[both]) <= norm.ppf(0.975) * theirs[:, 1]).mean((1, 2)).max(0)
    return [coverage, held, ratio]


def table(title, names, arguments, compared):
    """In Markdown. Each line is printed when it is ready."""
    lines, found = [], []

    def add(*cells):
        lines.append(f"| {' | '.join(cells)} |")
        print(lines[-1], flush=True)

    def add_figures(label, figures):
        add(label, *(", ".join(f"{value:.2f}" for value in part) for part in figures))

    header = [title, "Coverage", *["qgam's coverage", "Error over qgam's"] * compared]
    add(*header)
    add(*["---"] * len(header))
    for name in names:
        found.append(measure(name, arguments, compared))
        add_figures(name, found[-1])
    add_figures("**mean**", np.mean(found, 0))
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--sets", type=int, default=SETS)
    parser.add_argument("--peer-sets", type=int, default=PEER_SETS)
    parser.add_argument("--compare-all", action="store_true", help="run qgam on the designs of development too")
    parser.add_argument("--keep", help="a folder for qgam's answers, which a later run then reuses")
    arguments, tables = parser.parse_args(), []
    whole = vars(arguments) | {"keep": None} == vars(parser.parse_args([]))
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        arguments.keep = arguments.keep or folder
        for title, designs in {"New designs": UNSEEN, "Designs used in development": FAMILIAR}.items():
            if names := [name for name in designs if any(part in name for part in arguments.names or [""])]:
                tables.append(table(title, names, arguments, arguments.compare_all or designs is UNSEEN))
    if whole:
        note = (
            f"Each cell gives τ = {', '.join(map(str, LEVELS))}. The coverage of pointwise 95% bands is over {SETS} "
            f"data sets, and qgam's figures and the ratios are over the first {PEER_SETS}."
        )
        PAGE.parent.mkdir(exist_ok=True)
        PAGE.write_text("\n\n".join(["# Smooths", note, *tables]) + "\n", "utf-8")


main()
