"""Figures of coefficients, effects, calibration and chains."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.fitting import canvas, naming
from jaxqr.fitting.canvas import BLUE, GREY, MARKERS, ORANGE, SERIES, Labels, text
from jaxqr.fitting.surface import Surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 60  # more are slow to draw and too many to read
FEW_PANELS = 12  # of the terms that a plot chooses by itself. More go into one panel, a line each
MOST_LEVELS = 5  # side by side in one panel
MOST_BANDS = 2  # can overlap and still be told apart
FEWEST_FOR_CURVE = 6  # values of a column, for an effect to be drawn along it
UNLIKE_UNITS = 20  # the widest interval over the narrowest, from which terms cannot share an axis as they are
_figure, _text = canvas.figure, text


def chosen(fit: Surface, terms: Any) -> list[int]:
    """The columns to draw: those named, or all, or the largest if they are many."""
    if terms is not None:
        return checks.columns("terms", terms, fit.design.positions)
    if (count := len(fit.design.terms)) > MOST_PANELS:
        checks.warn(f"showing the {MOST_PANELS} largest of {count} coefficients: choose others with terms=")
    size = np.abs(fit.beta).max(0) * fit.design.basis.spread
    return sorted(np.argsort(-size)[:MOST_PANELS])


def coefficients(fit: Surface, table: pd.DataFrame, terms: Any, labels: Labels, ax: Any) -> "Figure":
    """A panel for each term, across τ. One level, many terms or one given axes get a line for each term."""
    columns, names = chosen(fit, terms), fit.design.terms
    some = terms is None and len(columns) < len(names)
    note = note_of(table) + (f"; the {len(columns)} largest of {len(names)} coefficients" if some else "")
    unfit_for_panels = len(columns) > FEW_PANELS or len(fit.levels) == 1
    if terms is None and unfit_for_panels if ax is None else np.size(ax) == 1 < len(columns):
        slopes = columns[1:] if terms is None and fit.design.intercept and columns[0] == 0 else columns
        return _forest(fit, table, slopes or columns, labels, ax, note)
    (figure, grid), classical = canvas.panels(len(columns), ax, note=note), fit._classical_beta()
    for axes, column in zip(grid, columns, strict=True):
        rows = table.iloc[column :: len(names)]
        _estimates(axes, fit.levels, rows, 0, "estimate", band=len(fit.levels) > 1)
        if classical is not None:
            axes.plot(fit.levels, classical[:, column], "x--", color=ORANGE, lw=0.8, ms=4, label="classical")
        _zero_line(axes, rows)
        axes.set(xlabel="τ", xlim=(0, 1))
        axes.set_title(text(names[column], labels), fontsize="medium", wrap=True)
    if classical is not None:
        grid[0].legend(frameon=False, fontsize="small")
    return figure


def effects(table: pd.DataFrame, labels: Labels, ax: Any) -> "Figure":
    """A panel for each term. It runs across τ, or along a column that is given many values."""
    names, keys = table.index.names, table.index.to_frame(index=False, allow_duplicates=True)
    rows, keys = table.reset_index(drop=True), keys.set_axis(range(len(names)), axis=1)
    long = [k for k in keys if k > 1 and keys[k].dtype.kind in "if" and keys[k].nunique() >= FEWEST_FOR_CURVE]
    along, levels = long[-1] if long else 0, keys[0].unique()
    keys = keys[keys[0].isin(levels[canvas.few_levels(levels, 3)])] if along else keys
    apart = [k for k in keys if k not in (1, along) and keys[k].nunique() > 1]
    panel = [apart.pop(0)] if len(apart) > 1 and apart[0] == 0 else []  # levels and subgroups would be too many lines

    def captions(columns: list[int], first: list[str]) -> pd.Series:
        parts = [[text(naming.setting(names[k] if k else "τ", value, labels)) for value in keys[k]] for k in columns]
        return pd.Series([", ".join(filter(None, part)) for part in zip(first, *parts, strict=True)], keys.index)

    titles, series = captions(panel, [text(term, labels) for term in keys[1]]), captions(apart, [""] * len(keys))
    if (count := series.nunique()) > len(SERIES):
        raise ValueError(f"by and at make {count} lines, and a plot can tell {len(SERIES)} apart: use fewer values")
    cells = [cell.index for _, cell in keys.groupby([1, *panel], sort=False)]
    size = canvas.PANEL if len(cells) > 1 else (5.5, 3.6)
    figure, grid = canvas.panels(len(cells), ax, size, note_of(table), sharey=keys[1].nunique() == 1)
    for axes, cell in zip(grid, cells, strict=True):
        lines = []
        for number, name in enumerate(series.unique()):
            some = keys[along][cell][series[cell] == name].sort_values()
            x, band = some.to_numpy(float), len(some) > 1 and (count <= MOST_BANDS or along > 0)
            dodge = 0 if band else (number - (count - 1) / 2) / count * min(np.diff(x).min(initial=1) / 2, 0.1)
            lines += _estimates(axes, x + dodge, rows.loc[some.index], number, name, band)
        _zero_line(axes, rows.loc[cell])
        axes.set(xlabel=text(names[along], labels) if along else "τ", xlim=None if along else (0, 1))
        axes.set_title(titles[cell[0]], fontsize="medium", wrap=True)
    grid[0].set_ylabel(f"Effect on {text(table.attrs['response'], labels)}")
    if count > 1:
        grid[-1].legend(lines, list(series.unique()), frameon=False, fontsize="small")
    return figure


def calibration(table: pd.DataFrame, level: float, labels: Labels, ax: Any) -> "Figure":
    """The share of rows below each quantile, in bins, over the band that chance allows."""
    note = f"Each share should lie in its level's band in {100 * level:g}% of the bins"
    figure, (axes,) = canvas.panels(1, ax, (5.8, 4.2), note)
    places, bands = table.index.unique(1), table[["lower", "upper"]].groupby(level=0).median()
    for most in MOST_LEVELS, 3:  # fewer, if their bands would overlap
        levels = bands.index.to_numpy()[canvas.few_levels(bands.index.to_numpy(), most)]
        if (bands["upper"][levels].to_numpy()[:-1] < bands["lower"][levels].to_numpy()[1:]).all():
            break
    numeric = places.dtype.kind in "if" and len(places) > 2
    x = places.to_numpy(float) if numeric else np.arange(len(places))
    for tau, colour in zip(levels, canvas.level_colours(levels), strict=True):
        rows = table.xs(tau, level=0)
        if numeric:
            axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.15, lw=0)
        else:
            axes.bar(x, rows["upper"] - rows["lower"], 0.6, rows["lower"], color=colour, alpha=0.15, lw=0)
        axes.plot(x, rows["share"], "o-" if numeric else "o", color=colour, ms=4, lw=1)
        axes.axhline(tau, color=colour, lw=0.6, ls=":")
    if not numeric:
        axes.set_xticks(x, [text(place, labels) for place in places], rotation=90 * (len(x) > 8))
    axes.set_yticks(levels, [f"{tau:g}" for tau in levels])
    axes.set(xlabel=text(table.index.names[1], labels), ylabel="Share of rows below the fitted quantile")
    return figure


def traces(panels: Mapping[str, Mapping[str, np.ndarray]]) -> "Figure":
    """A column for each title, and in it a trace and a histogram for each (chain, draw) array."""
    from arviz_stats.base import array_stats

    down = max(map(len, panels.values()))
    figure = canvas.figure(max(5.2 * len(panels), 7), 1.1 * down + 0.8)
    grid = figure.subplots(down, 2 * len(panels), squeeze=False, width_ratios=[3, 1] * len(panels))
    for column, (title, series) in enumerate(panels.items()):
        for row, (name, draws) in enumerate(series.items()):
            trace, histogram = grid[row, 2 * column : 2 * column + 2]
            trace.plot(draws.T, lw=0.4, alpha=0.8)
            trace.set(ylabel=text(name), xlim=(0, draws.shape[1]))
            trace.tick_params(labelbottom=row == down - 1, labelsize="small")
            histogram.hist(draws.ravel(), 40, density=True, orientation="horizontal", color=BLUE, alpha=0.45)
            if np.ptp(draws) > 0 and (draws != 0).all():
                points, density, _ = array_stats.kde(draws.ravel().astype(float))
                histogram.plot(density, points, color=BLUE, lw=1)
            histogram.set(ylim=trace.get_ylim())
            histogram.set_axis_off()
        grid[0, 2 * column].set_title(text(title))
        grid[-1, 2 * column].set_xlabel("kept draw")
    return figure


def note_of(table: pd.DataFrame) -> str:
    """How a table's intervals were made, and the levels at which some of it is not identified."""
    levels = sorted({tau for tau, *_ in table.attrs.get("unidentified", ())})
    return str(table.attrs["interval"]) + (f"; {not_identified(levels)}" if levels else "")


def not_identified(levels: list[float]) -> str:
    """A figure's warning about these levels."""
    return f"not all identified by the data at τ = {checks.listed(levels)}"


def _forest(fit: Surface, table: pd.DataFrame, columns: list[int], labels: Labels, ax: Any, note: str) -> "Figure":
    shown, names = canvas.few_levels(fit.levels, 3 if len(columns) > FEW_PANELS else MOST_LEVELS), fit.design.terms
    estimate, lower, upper = (
        table[name].to_numpy().reshape(fit.beta.shape)[shown][:, columns] for name in ("estimate", "lower", "upper")
    )
    widths = (upper - lower).max(0)
    rescaled = bool(widths.max() > UNLIKE_UNITS * widths[widths > 0].min(initial=np.inf))
    dummies = np.isin(fit.design.X[:, columns], (0, 1)).all(0)
    scale = np.where(dummies | (not rescaled), 1, fit.design.basis.spread[columns])
    height = len(columns) * (0.16 + 0.05 * len(shown)) + 0.8
    figure, (axes,) = canvas.panels(1, ax, (6.4, height), note)
    colours = canvas.level_colours(shown) if len(shown) > 1 else [BLUE]
    for k, (t, colour) in enumerate(zip(shown, colours, strict=True)):
        y = np.arange(len(columns)) + 0.7 * (k - (len(shown) - 1) / 2) / len(shown)
        axes.hlines(y, lower[k] * scale, upper[k] * scale, color=colour, lw=1.1)
        axes.plot(estimate[k] * scale, y, MARKERS[k], color=colour, ms=3.5, label=f"τ = {fit.levels[t]:g}")
    for row in range(1, len(columns), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.96", lw=0, zorder=0)
    axes.axvline(0, color=GREY, lw=0.7, zorder=1)
    axes.set_yticks(range(len(columns)), [text(names[j], labels) for j in columns], fontsize="small")
    axes.set(
        ylim=(len(columns) - 0.5, -0.5),
        xlabel="Coefficient" + " (for a quantity, per standard deviation)" * bool((scale != 1).any()),
    )
    axes.legend(frameon=False, fontsize="small", ncols=len(shown), loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def _estimates(axes: "Axes", x: np.ndarray, rows: pd.DataFrame, number: int, label: str, band: bool) -> list:
    colour = SERIES[number]
    if band:
        axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.18, lw=0)
    else:
        axes.vlines(x, rows["lower"], rows["upper"], color=colour, lw=1)
    marker = MARKERS[number] if len(x) < 12 else ""
    return axes.plot(x, rows["estimate"], marker=marker, color=colour, ms=3.5, lw=1.3 if band else 0.7, label=label)


def _zero_line(axes: "Axes", rows: pd.DataFrame) -> None:
    if rows["lower"].min() < 0 < rows["upper"].max():
        axes.axhline(0, color=GREY, lw=0.7, zorder=0)
