"""The figure of fitted quantiles over the data."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.data import frames, inverse
from jaxqr.fitting import canvas, naming
from jaxqr.fitting.canvas import GREY, Labels, text
from jaxqr.fitting.effects import is_numeric
from jaxqr.fitting.plots import FEW_PANELS, MOST_LEVELS, not_identified
from jaxqr.fitting.surface import Surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GRID, MOST_POINTS = 200, 5000  # in a panel
FAR = 0.75  # times the span of the curves and of most rows: a row further beyond it is left outside the frame
LABEL_GAP = 0.04  # of a panel's height, between the curves' labels
MOST_LABELS = 11


def quantiles(
    fit: Surface,
    x: str | None,
    by: str | None,
    at: Mapping[str, Any] | None,
    bands: bool | None,
    labels: Labels,
    ax: Any,
    **options: Any,
) -> "Figure":
    """A panel for each category of `by`. The `options` are those of `predict_interval`."""
    frame, used = fit.design.frame, fit._predictors
    if not used:
        raise ValueError("the formula has no column to draw the quantiles against")
    free = [name for name in used if name != by and name not in (at or {})] or list(used)
    x = next((name for name in free if is_numeric(fit, name)), free[0]) if x is None else x
    for argument, name in ("x", x), *([] if by is None else [("by", by)]), *(("at", name) for name in at or {}):
        checks.choice(argument, name, used if argument == "x" else [other for other in frame if other != x])
    if any(np.ndim(value) for value in (at or {}).values()):
        raise ValueError("at must give each column one value: use by for a panel for each")
    grouping = list(dict.fromkeys(name for term in fit._groupings for name in term.label_columns))
    shown = _own_rows(frame, {name: value for name, value in (at or {}).items() if name in grouping})
    subgroups = {None: slice(None)} if by is None else frame.iloc[shown].groupby(by, observed=True).indices
    parts = {value: shown[rows] for value, rows in subgroups.items()}
    if len(parts) > FEW_PANELS:
        raise ValueError(f"{by} has {len(parts)} values, and at most {FEW_PANELS} panels can be read: use at=")
    held = {name: _typical(fit, name, shown) for name in used if name not in (x, by)} | dict(at or {})
    values = {value: _grid(fit, x, rows) for value, rows in parts.items()}
    new = pd.concat([pd.DataFrame(held | {x: grid} | ({} if by is None else {by: v})) for v, grid in values.items()])
    link, new = inverse.of_response(fit.design, options["back_transform"]), new.reset_index(drop=True)
    if bands is None:
        bands = (len(fit.levels) <= MOST_LEVELS or not is_numeric(fit, x)) and (fit._bands_with_groups or not grouping)
    if bands:
        table = fit.predict_interval(new, **options)
    else:
        table = pd.concat({"estimate": fit.predict(new, back_transform=options["back_transform"])}, axis=1)

    notes = [f"at {checks.listed((naming.setting(*pair, labels) for pair in held.items()), 4)}"] * bool(held)
    unnamed = [naming.term(name, labels) for name in grouping if name not in (*held, x, by)]
    notes += [f"for a new {' and '.join(unnamed)}"] * bool(unnamed)
    doubtful = sorted({tau for tau, _ in fit._unidentified_pairs()})
    note = "; ".join([*notes, *table.attrs.values(), *[not_identified(doubtful)] * bool(doubtful)])
    figure, grid = canvas.panels(len(parts), ax, (6.4, 4.2) if by is None else (4.2, 3.8), note, sharey=True)
    y, first = link(fit.design.observed()), 0
    limits = _frame(y[shown], table["estimate"].to_numpy())
    for axes, (value, rows) in zip(grid, parts.items(), strict=True):
        some, first = table.iloc[first : first + len(values[value])], first + len(values[value])
        axes.set(xlabel=text(x, labels), ylim=limits)
        _points(axes, fit, x, values[value], rows, y)
        (_curves if is_numeric(fit, x) else _steps)(axes, fit.levels, values[value], some, labels)
        if by is not None:
            axes.set_title(text(naming.setting(by, value, labels)), fontsize="medium")
        if ax is not None or axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(text(link.name, labels))
    return figure


def _own_rows(frame: pd.DataFrame, group: Mapping[str, Any]) -> np.ndarray:
    """The numbers of the rows that have these labels. A group that has none is drawn among all rows."""
    own = np.flatnonzero((frame[list(group)].astype(object) == list(group.values())).all(axis=1))
    return own if len(own) else np.arange(len(frame))


def _typical(fit: Surface, name: str, rows: np.ndarray) -> Any:
    column = fit.design.frame[name].iloc[rows]
    return column.quantile(0.5, "lower") if is_numeric(fit, name) else column.mode()[0]


def _grid(fit: Surface, x: str, rows: np.ndarray) -> np.ndarray:
    column = fit.design.frame[x].iloc[rows]
    if is_numeric(fit, x):
        return np.linspace(float(column.min()), float(column.max()), GRID)
    return np.array(frames.as_categories(column).cat.categories)


def _frame(y: np.ndarray, curves: np.ndarray) -> tuple[float, float]:
    """The vertical limits. Neither wide bands nor a few wild rows may flatten the curves."""
    core = np.r_[np.quantile(y, [0.02, 0.98]), curves[np.isfinite(curves)]]
    reach = FAR * np.ptp(core)
    shown = np.r_[core, y[(y >= core.min() - reach) & (y <= core.max() + reach)]]
    margin = 0.04 * (np.ptp(shown) or 1.0)
    return shown.min() - margin, shown.max() + margin


def _curves(axes: "Axes", levels: np.ndarray, grid: np.ndarray, table: pd.DataFrame, _: Labels) -> None:
    """Lines above the data and bands below them, with each line's level at its end."""
    colours, (bottom, top) = canvas.level_colours(levels), axes.get_ylim()
    for tau, colour in zip(levels, colours, strict=True):
        width = 1.9 if tau == 0.5 else 1.2
        axes.plot(grid, table["estimate", tau], color=colour, lw=width, zorder=3, label=f"τ = {tau:g}")
        if "lower" in table:
            axes.fill_between(grid, table["lower", tau], table["upper", tau], color=colour, alpha=0.11, lw=0, zorder=1)
    named = canvas.few_levels(levels, MOST_LABELS)
    ends, gaps = (table["estimate"].to_numpy()[-1, named] - bottom) / (top - bottom), LABEL_GAP * np.arange(len(named))
    apart = np.maximum.accumulate(ends.clip(0, 1) - gaps) + np.minimum.accumulate((ends.clip(0, 1) - gaps)[::-1])[::-1]
    for t, height in zip(named, (apart / 2).clip(0, 1 - gaps[-1]) + gaps, strict=True):
        axes.annotate(
            f"τ = {levels[t]:g}",
            (grid[-1], height),
            (4, 0),
            ("data", "axes fraction"),
            "offset points",
            color=colours[t],
            fontsize="small",
            va="center",
        )


def _steps(axes: "Axes", levels: np.ndarray, grid: np.ndarray, table: pd.DataFrame, labels: Labels) -> None:
    """For categories: each level's estimate and interval, side by side."""
    for number, (tau, colour) in enumerate(zip(levels, canvas.level_colours(levels), strict=True)):
        x = np.arange(len(grid)) + 0.5 * (number - (len(levels) - 1) / 2) / len(levels)
        axes.plot(x, table["estimate", tau], "o", color=colour, ms=5, zorder=3, label=f"τ = {tau:g}")
        if "lower" in table:
            axes.vlines(x, table["lower", tau], table["upper", tau], color=colour, lw=1.5, zorder=3)
    names = [text(f"{value:g}" if isinstance(value, float) else value, labels) for value in grid.tolist()]
    axes.set_xticks(range(len(grid)), names, rotation=90 * (len(grid) > 8))
    lines = [axes.get_lines()[t - len(levels)] for t in canvas.few_levels(levels, MOST_LABELS)[::-1]]
    axes.legend(handles=lines, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def _points(axes: "Axes", fit: Surface, x: str, grid: np.ndarray, rows: np.ndarray, y: np.ndarray) -> None:
    """The rows, fainter as they are more. A censored one is a cross."""
    (bottom, top), rng, notes = axes.get_ylim(), np.random.default_rng(0), []
    if outside := int(((y[rows] < bottom) | (y[rows] > top)).sum()):
        notes.append(f"{outside:,} beyond the frame")
    if len(rows) > MOST_POINTS:
        notes.append(f"{MOST_POINTS:,} of {len(rows):,} rows")
        rows = rng.choice(rows, MOST_POINTS, replace=False)
    across = fit.design.frame[x].to_numpy()[rows]
    if not is_numeric(fit, x):
        across = pd.Index(grid).get_indexer(across) + rng.uniform(-0.35, 0.35, len(rows))
    censored, fewness = (
        fit._dataset.outcome.censored(fit._dataset.y)[rows],
        np.clip(300 / len(rows), 300 / MOST_POINTS, 1) ** 0.3,
    )
    style: dict[str, Any] = {"color": "0.25", "alpha": 0.6 * fewness, "zorder": 2, "rasterized": len(rows) > 1000}
    axes.scatter(across[~censored], y[rows][~censored], 11 * fewness, lw=0, **style)
    if censored.any():
        axes.scatter(across[censored], y[rows][censored], 20 * fewness, marker="+", lw=0.7, **style)
        notes.append("+ censored")
    if notes:
        axes.text(0.01, 1, "; ".join(notes), transform=axes.transAxes, va="top", color=GREY, fontsize="x-small")
