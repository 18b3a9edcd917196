"""Each smooth with its band."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxqr.fitting import canvas
from jaxqr.fitting.canvas import Labels, text
from jaxqr.fitting.plots import MOST_PANELS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_MARKS = 1000  # rows that are marked under a curve or on a surface
MOST_CURVES, MOST_SURFACES = 9, 3  # levels that are drawn, from the first to the last
PANEL = 4.0, 3.0  # inches


class Drawn(NamedTuple):
    """One smooth."""

    name: str
    curve: pd.DataFrame  # as from `Fit.curve`
    freedom: pd.Series  # at each level
    places: list[np.ndarray]  # of its rows, in each variable


def figure(smooths: Sequence[Drawn], note: str, ax: Any = None, labels: Labels = None) -> "Figure":
    """A panel for each curve, which holds all the levels, and one for each surface at each level."""
    levels = smooths[0].freedom.index.to_numpy()
    curves, surfaces = (levels[canvas.few_levels(levels, most)] for most in (MOST_CURVES, MOST_SURFACES))
    panels = [(one, tau) for one in smooths for tau in ([None] if len(one.places) == 1 else surfaces)]
    if len(panels) > MOST_PANELS:
        raise ValueError(f"the smooths would fill {len(panels)} panels: choose at most {MOST_PANELS} with terms=")
    note += "; on a surface, dashes mark their half-width" * any(tau for _, tau in panels)
    made, grid = canvas.panels(len(panels), ax, PANEL, note)
    for axes, (one, tau) in zip(grid, panels, strict=True):
        marks = [x[:: len(x) // MOST_MARKS + 1] for x in one.places]
        if tau is None:
            _curves(axes, one, curves, marks[0], labels)
        else:
            _surface(axes, one, tau, marks, labels)
    if lines := [axes for axes, (_, tau) in zip(grid, panels, strict=True) if tau is None]:
        lines[0].legend(frameon=False, fontsize="small", reverse=True)
    return made


def _curves(axes: "Axes", one: Drawn, levels: np.ndarray, marks: np.ndarray, labels: Labels) -> None:
    for tau, colour in zip(levels, canvas.level_colours(levels), strict=True):
        part = one.curve.loc[tau]
        axes.plot(part.index, part["estimate"], color=colour, label=f"τ = {tau:g}")
        axes.fill_between(part.index, part["lower"], part["upper"], color=colour, alpha=0.15, lw=0)
    axes.plot(marks, 0 * marks, "|", color=canvas.GREY, alpha=0.3, transform=axes.get_xaxis_transform())
    span = " to ".join(dict.fromkeys(f"{value:.1f}" for value in (one.freedom.min(), one.freedom.max())))
    axes.set(title=f"{text(one.name, labels)}, edf {span}", xlabel=text(one.curve.index.names[1], labels))


def _surface(axes: "Axes", one: Drawn, tau: float, marks: list[np.ndarray], labels: Labels) -> None:
    part, (lowest, highest) = one.curve.loc[tau], one.curve["estimate"].agg(["min", "max"])
    heights, widths = part["estimate"].unstack(0), (part["upper"] - part["lower"]).unstack(0) / 2
    shown = axes.pcolormesh(heights.columns, heights.index, heights, vmin=lowest, vmax=highest, shading="gouraud")
    axes.figure.colorbar(shown, ax=axes)
    dashes = axes.contour(heights.columns, heights.index, widths, 3, colors="white", linestyles="--", linewidths=0.8)
    axes.clabel(dashes, fmt="±%.2g", fontsize="x-small")
    axes.scatter(marks[0], marks[1], s=2, color="black", alpha=0.3, lw=0)
    x, z = (text(name, labels) for name in part.index.names)
    axes.set(title=f"{text(one.name, labels)} at τ = {tau:g}, edf {one.freedom[tau]:.1f}", xlabel=x, ylabel=z)
