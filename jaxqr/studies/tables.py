"""A study's figures as tables, with a column for each method, in plain text, Markdown and LaTeX."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxqr.studies.measures import TITLES

NOTE = (
    "Monte Carlo standard errors are in brackets. A method is marked best only if it beats "
    "every other in a paired comparison at the 5% level."
)
FEW_TERMS, FEW_LINES = 5, 30  # beyond both, a table gives the terms' average
FEW_COLUMNS = 6  # so many pairs of a method and a term fit side by side
SHARES = "coverage", "coverage_posterior", "true_selection", "false_selection"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "τ": r"$\tau$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"} | {"\n": " ", "\r": " "}


class Table(NamedTuple):
    """Text cells. The first `labels` columns name the row, and `best` holds (row, column) pairs."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int
    best: set[tuple[int, int]]


def build(summary: pd.DataFrame, metrics: list[str]) -> list[Table]:
    """A table for each metric (by default MMAD, or else pinball loss), then the diagnostics."""
    result = []
    for metric in metrics or [headline(summary)]:
        rows = summary[summary["metric"] == metric]
        if (rows["term"] != "").any():  # each term gets a row, unless that makes too many and they have an average
            lines = len(rows.drop_duplicates(["scenario", "error", "tau", "term"]))
            whole = rows["term"].nunique() > FEW_TERMS and lines > FEW_LINES and (rows["term"] == "").any()
            rows = rows[(rows["term"] == "") == whole]
        if len(rows):
            finite = rows["mcse"][rows["mcse"] > 0]
            digits = int(np.clip(1 - np.floor(np.log10(finite.median()) + 0.3), 0, 12)) if len(finite) else 3
            figures = zip(rows["value"], rows["mcse"], rows["replications"] - rows["failed"], strict=True)
            cells = [_share(v, e, n, digits) if metric in SHARES else _figure(v, e, digits) for v, e, n in figures]
            bounded = any(sign in cell for cell in cells for sign in "<>")
            result.append(_pivot(TITLES[metric] + " (< and > give a 95% bound)" * bounded, rows, cells))
    rows = summary[summary["versus"] == ""].sort_values("metric", key=lambda m: m != "r_hat", kind="stable")
    rows = rows.drop_duplicates(["scenario", "error", "tau", "method"]).sort_index().assign(term="", best=False)
    cells = [
        f"{r.failed} / {r.unconverged}" + (f" / {r.value:.2f}" if r.metric == "r_hat" else "")
        for r in rows.itertuples()
    ]
    counts = " to ".join(f"{count:,}" for count in sorted({rows["replications"].min(), rows["replications"].max()}))
    return [*result, _pivot(f"Failed fits / unconverged chains / largest R-hat, in {counts} replications", rows, cells)]


def headline(summary: pd.DataFrame) -> str:
    """The measure that ranks methods."""
    return "mmad" if summary["value"][summary["metric"] == "mmad"].notna().any() else "pinball"


def text(title: str, tables: list[Table]) -> str:
    """For a terminal, whose encoding may be ASCII."""
    blocks = [title]
    for table in tables:
        lines = _lines(table, lambda cell: "tau" if cell == "τ" else cell, "*{}")
        blocks.append("\n".join([table.title, *("  ".join(line).rstrip() for line in lines)]))
    return "\n\n".join([*blocks, NOTE.replace("best", "best (*)")])


def markdown(title: str, tables: list[Table]) -> str:
    """For GitHub and notebooks."""
    blocks = [f"# {_markdown(title)}", NOTE]
    for table in tables:
        header, *rows = _lines(table, _markdown, "**{}**")
        rule = ["-" * max(len(cell) - 1, 1) + "-:"[k >= table.labels] for k, cell in enumerate(header)]
        blocks += [
            f"## {_markdown(table.title)}",
            "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *rows]),
        ]
    return "\n\n".join(blocks) + "\n"


def latex(tables: list[Table]) -> str:
    """To `\\input` in a paper."""
    blocks = [r"% Needs \usepackage{booktabs,adjustbox}"]
    for table in tables:
        header, *rows = (" & ".join(line) + r" \\" for line in _lines(table, _latex, r"\textbf{{{}}}"))
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        for first in range(0, len(rows), 40):  # a float cannot break across pages
            caption = _latex(table.title + (" (continued)." if first else "." if table is tables[-1] else f". {NOTE}"))
            lines = [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{caption}}}",
                r"\begin{adjustbox}{max width=\linewidth}",
            ]
            lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows[first : first + 40]]
            blocks.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"]))
    return "\n\n".join(blocks) + "\n"


def _figure(value: float, error: float, digits: int) -> str:
    shown = [f"{x:.2e}" if abs(x) > 1e7 else f"{x:z.{digits}f}" for x in (value, error)]
    return "none" if np.isnan(value) else shown[0] if np.isnan(error) else "{} ({})".format(*shown)


def _share(value: float, error: float, count: int, digits: int) -> str:
    """Replications that all agree give an error of zero but no certainty, so they get the exact binomial bound."""
    if value in (0, 1):
        bound, digits = 0.05 ** (1 / count), max(digits, len(str(count)) - 1, 2)
        return f"{value:.{digits}f} (" + (f">{bound:.{digits}f})" if value else f"<{1 - bound:.{digits}f})")
    return _figure(value, error, max(digits, -int(np.floor(np.log10(error)))) if error > 1e-12 else digits)


def _pivot(title: str, rows: pd.DataFrame, cells: list[str]) -> Table:
    parts = [name.split(", ") for name in rows["scenario"]]
    if shared := [part for part in parts[0] if all(part in others for others in parts)]:  # the title says these once
        title = f"{title}; {', '.join(shared)}"
        rows = rows.assign(scenario=[", ".join(part for part in one if part not in shared) for one in parts])
    if 1 < rows["term"].nunique() <= FEW_COLUMNS / rows["method"].nunique():
        rows = rows.assign(method=rows["method"] + ": " + rows["term"], term="")
    keys = [k for k in ("scenario", "error", "tau", "term") if (rows[k] != "").any()]
    labels = [tuple(map(str, label)) for label in rows[keys].itertuples(index=False)]
    row_of, column_of = ({key: k for k, key in enumerate(dict.fromkeys(v))} for v in (labels, rows["method"]))
    body, best = [[*label, *[""] * len(column_of)] for label in row_of], set()
    for label, method, cell, wins in zip(labels, rows["method"], cells, rows["best"], strict=True):
        place = row_of[label], len(keys) + column_of[method]
        body[place[0]][place[1]] = cell
        best |= {place} if wins else set()
    return Table(
        title, ["τ" if key == "tau" else key for key in keys] + list(map(str, column_of)), body, len(keys), best
    )


def _lines(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    lines = [[escape(cell) for cell in row] for row in (table.header, *table.rows)]
    for row, column in table.best:
        lines[row + 1][column] = bold.format(lines[row + 1][column])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [[f"{cell:{'<>'[k >= table.labels]}{widths[k]}}" for k, cell in enumerate(line)] for line in lines]


def _markdown(value: str) -> str:
    return re.sub(r"[\\`*\[\]<>&|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(value.splitlines()))


def _latex(value: str) -> str:
    return re.sub(r"^-(?=\d)", "$-$", "".join(_LATEX.get(character, character) for character in value))
