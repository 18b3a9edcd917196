"""Figures. They are built without pyplot, so they change none of its state."""

import io
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxqr import checks
from jaxqr.fitting.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 60  # more are slow to draw and too many to read
BLUE, ORANGE = "#1f6fb2", "#d9661f"


def chosen(fit: Fitted, terms: Any) -> list[int]:
    """The columns to draw: those named, or all, or the largest if they are many."""
    if terms is not None:
        return checks.columns("terms", terms, fit.design.positions)
    if (count := len(fit.design.terms)) > MOST_PANELS:
        checks.warn(f"showing the {MOST_PANELS} largest of {count} coefficients: choose others with terms=")
    size = np.abs(fit.beta).max(0) * fit.design.basis.spread
    return sorted(np.argsort(-size)[:MOST_PANELS])


def coefficients(fit: Fitted, table: pd.DataFrame, terms: Any, classical: np.ndarray | None) -> "Figure":
    """One panel for each term, across τ."""
    columns = chosen(fit, terms)
    across = min(len(columns), 2 if len(columns) == 4 else 3 if len(columns) <= 9 else 4)
    down = -(-len(columns) // across)
    figure = _figure(max(3.4 * across, 5), 2.6 * down + 0.5)
    for number, column in enumerate(columns, 1):
        axes, rows = figure.add_subplot(down, across, number), table.iloc[column :: len(fit.design.terms)]
        if len(fit.levels) > 1:
            axes.fill_between(fit.levels, rows["lower"], rows["upper"], color=BLUE, alpha=0.2, lw=0)
        else:
            axes.vlines(fit.levels, rows["lower"], rows["upper"], color=BLUE)
        axes.plot(fit.levels, rows["estimate"], "o-", color=BLUE, ms=4, label="estimate")
        if classical is not None:
            axes.plot(fit.levels, classical[:, column], "x--", color=ORANGE, lw=1, label="classical")
        if rows["lower"].min() < 0 < rows["upper"].max():
            axes.axhline(0, color="0.5", lw=0.7)
        axes.set(title=_text(fit.design.terms[column]), xlabel="τ", xlim=(0, 1))
    if classical is not None:
        figure.axes[0].legend(frameon=False, fontsize="small")
    some = terms is None and len(columns) < len(fit.design.terms)
    note = f"; the {len(columns)} largest of {len(fit.design.terms)} coefficients" if some else ""
    figure.suptitle(_text(table.attrs["interval"] + note), fontsize="small")
    return figure


def curves(fit: Fitted, x: str | None, predict: Callable[[pd.DataFrame], pd.DataFrame]) -> "Figure":
    """The fitted quantiles along one numeric column."""
    from matplotlib import colormaps

    frame, used = fit.design.frame, fit.design.predictors
    numeric = [name for name in used if not used[name] and frame[name].dtype != "category"]
    if not numeric:
        raise ValueError("the formula has no numeric column to draw the quantiles against")
    x = numeric[0] if x is None else x
    checks.choice("x", x, numeric)
    grid = np.linspace(float(frame[x].min()), float(frame[x].max()), 200)
    typical = {name: frame[name].median() if name in numeric else frame[name].mode()[0] for name in used}
    table = predict(pd.DataFrame(typical | {x: grid}))

    figure = _figure(6.4, 4.2)
    axes, some = figure.add_subplot(), slice(None, None, max(1, len(frame) // 5000))
    axes.scatter(frame[x][some], fit.design.observed()[some], s=9, color="0.55", alpha=0.6, lw=0)
    for tau in fit.levels[::-1]:
        colour = colormaps["viridis"](0.85 * tau)
        axes.plot(grid, table["estimate", tau], color=colour, label=f"τ = {tau:g}")
        if "lower" in table:
            axes.fill_between(grid, table["lower", tau], table["upper", tau], color=colour, alpha=0.15, lw=0)
    held = checks.listed((f"{k} = {v:.4g}" if k in numeric else f"{k} = {v}" for k, v in typical.items() if k != x), 4)
    axes.set(xlabel=_text(x), ylabel=_text(fit.design.response))
    axes.set_title(_text(f"at {held}") if held else "", fontsize="small")
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def traces(panels: Mapping[str, Mapping[str, np.ndarray]]) -> "Figure":
    """A column for each title, and in it a trace and a histogram for each (chain, draw) array."""
    from arviz_stats.base import array_stats

    down = max(map(len, panels.values()))
    figure = _figure(max(5.2 * len(panels), 7), 1.1 * down + 0.8)
    grid = figure.subplots(down, 2 * len(panels), squeeze=False, width_ratios=[3, 1] * len(panels))
    for column, (title, series) in enumerate(panels.items()):
        for row, (name, draws) in enumerate(series.items()):
            trace, histogram = grid[row, 2 * column : 2 * column + 2]
            trace.plot(draws.T, lw=0.4, alpha=0.8)
            trace.set(ylabel=_text(name), xlim=(0, draws.shape[1]))
            trace.tick_params(labelbottom=row == down - 1, labelsize="small")
            histogram.hist(draws.ravel(), 40, density=True, orientation="horizontal", color=BLUE, alpha=0.45)
            if np.ptp(draws) > 0 and (draws != 0).all():
                points, density, _ = array_stats.kde(draws.ravel().astype(float))
                histogram.plot(density, points, color=BLUE, lw=1)
            histogram.set(ylim=trace.get_ylim())
            histogram.set_axis_off()
        grid[0, 2 * column].set_title(_text(title))
        grid[-1, 2 * column].set_xlabel("kept draw")
    return figure


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")

    def png() -> bytes:
        figure.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    vars(figure)["_repr_png_"] = png  # notebooks show it even if pyplot was never imported
    return figure


def _text(name: str) -> str:
    return name.replace("$", r"\$")
